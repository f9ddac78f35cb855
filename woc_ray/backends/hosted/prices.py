from woc_ray.backends.hosted.costs import *  # noqa: F403  # TRANSITIONAL
