from woc_ray.experiments.cognition import scores as runs  # TRANSITIONAL  # noqa: F401
