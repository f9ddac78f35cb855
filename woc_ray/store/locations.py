from woc_ray.store.folder import default_location as default_location  # TRANSITIONAL
