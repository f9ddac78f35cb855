from woc_ray.runtime import tune_gc

collect_less_often = tune_gc  # TRANSITIONAL
