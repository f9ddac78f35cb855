"""TRANSITIONAL."""

from woc_ray.inputs.estimates import read_values as read_values  # TRANSITIONAL
