# TRANSITIONAL
from woc_ray.analysis.calibration_fit import held_out, scores, write_calibration
from woc_ray.analysis.calibration_fit import predict as trial

__all__ = ["held_out", "scores", "trial", "write_calibration"]
