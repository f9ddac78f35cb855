from woc_ray.backends.hosted.errors import ErrorResponse as Fault  # noqa: F401  # TRANSITIONAL
