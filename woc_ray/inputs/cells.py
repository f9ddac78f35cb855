"""TRANSITIONAL."""

from woc_ray.inputs.text import quoted as quoted  # TRANSITIONAL
