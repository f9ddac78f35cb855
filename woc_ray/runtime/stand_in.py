from woc_ray.runtime.job_stop import survive_job_stop

leave_a_stand_in = survive_job_stop  # TRANSITIONAL
