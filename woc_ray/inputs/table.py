"""TRANSITIONAL."""

from woc_ray.inputs.questions import read_questions as read_questions  # TRANSITIONAL
