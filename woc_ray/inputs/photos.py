"""TRANSITIONAL."""

from woc_ray.inputs.images import photos_by_question as photos_by_question  # TRANSITIONAL
