"""TRANSITIONAL."""

from woc_ray.inputs.estimates import read_rating as read_rating  # TRANSITIONAL
