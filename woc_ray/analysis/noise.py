from woc_ray.analysis.pooling import split_error as split_error  # TRANSITIONAL
