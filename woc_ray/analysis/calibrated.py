from woc_ray.analysis.calibration import Calibrator as Calibrator  # TRANSITIONAL
