from woc_ray.backends.hosted.costs import *  # noqa: F403  # TRANSITIONAL
from woc_ray.backends.hosted.costs import estimate_tokens as guess  # noqa: F401
