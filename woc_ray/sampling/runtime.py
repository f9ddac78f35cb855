from woc_ray.sampling.driver import InProcess as InProcess  # TRANSITIONAL
