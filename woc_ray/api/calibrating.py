"""A calibration for a study that is about to be drawn."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from woc_ray.analysis.calibrated import Calibrator
    from woc_ray.study import Study


def calibrator_for(study: "Study", file: str | os.PathLike[str] | None) -> "Calibrator | None":
    """Refuses a file that does not fit every crowd, before anything is paid for."""
    if file is None:
        return None
    from woc_ray.analysis.calibrated import Calibrator
    from woc_ray.sampling.crowds import crowds_of, images_of

    calibrator = Calibrator(file)
    calibrator.require_fit((entry for _, entry in crowds_of(study, 0, images_of(study))), of_all=True)
    return calibrator
