from woc_ray.sampling.compiler import compile_crowds, load_images

crowds_of, images_of = compile_crowds, load_images  # TRANSITIONAL
