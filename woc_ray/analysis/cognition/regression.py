"""A regression's summary, checked for convergence and cached by its inputs."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from woc_ray.analysis.cognition.design import Design, Undefined
from woc_ray.experiments.cognition.data import cache_folder
from woc_ray.extras import missing_extra

if TYPE_CHECKING:
    from woc_ray.analysis.cognition.posterior import Posterior

LARGEST_R_HAT, SMALLEST_EFFECTIVE_SIZE = 1.01, 400
_ATTEMPTS = ((0.9, 1), (0.97, 8))  # target acceptance and steps per draw; the second runs if the first fails
_SEED = 0


class Fit(NamedTuple):
    b: float
    b_low: float
    b_high: float
    r2: float
    r2_low: float
    r2_high: float
    r_hat: float
    effective_size: float
    divergences: int

    @property
    def converged(self) -> bool:
        return self.r_hat <= LARGEST_R_HAT and self.effective_size >= SMALLEST_EFFECTIVE_SIZE and not self.divergences


class Fitter:
    """Fits each distinct table once. Without NumPyro it fits nothing, and announces what to install."""

    def __init__(self, announce: Callable[[str], None] = lambda _: None) -> None:
        self.lacks_numpyro = False
        self._announce = announce
        self._fits: dict[str, Fit] = {}

    def __call__(self, design: Design, name: str) -> Fit:
        key = _key(design)
        if key not in self._fits:
            self._fits[key] = _recall(key) or _remember(key, self._fit(design, name))
        return self._fits[key]

    def _fit(self, design: Design, name: str) -> Fit:
        try:
            from woc_ray.analysis.cognition.posterior import sample
        except ImportError:
            if not self.lacks_numpyro:  # not among the warnings, which go into reports: the command has local paths
                self._announce(str(missing_extra("NumPyro, which fits the regressions,", "cognition")))
            self.lacks_numpyro = True
            raise Undefined("NumPyro is not installed") from None
        self._announce(f"Fitting {name}")
        for acceptance, thinning in _ATTEMPTS:
            fit = _summarise(design, sample(design, acceptance=acceptance, thinning=thinning, seed=_SEED))
            if fit.converged:
                break
        if not np.isfinite(fit).all():
            raise Undefined("the sampler could not move on these answers")
        return fit


def r_squared(design: Design, intercepts: NDArray[np.float64], slopes: NDArray[np.float64]) -> NDArray[np.float64]:
    """var(μ) / (var(μ) + var(y - μ)) over the rows, for each draw. Rows that share a μ are taken together."""
    cells, cell_of_row = np.unique(np.column_stack([design.person, design.x]), axis=0, return_inverse=True)
    person, n = cells[:, 0].astype(int), len(design.y)
    expected = intercepts[:, person] + slopes[:, person] * cells[:, 1]
    if design.trials:
        expected = design.trials * expit(expected)
    weights = np.bincount(cell_of_row.ravel()) / n
    expected -= (expected @ weights)[:, None]
    explained = expected**2 @ weights
    covariance = expected @ np.bincount(cell_of_row.ravel(), design.y) / n
    return np.asarray(explained / (2 * explained + design.y.var() - 2 * covariance))


def _summarise(design: Design, posterior: "Posterior") -> Fit:
    b, r2 = (
        (float(draws.mean()), float(np.quantile(draws, 0.025)), float(np.quantile(draws, 0.975)))
        for draws in (posterior.slope, r_squared(design, posterior.intercepts, posterior.slopes))
    )
    return Fit(*b, *r2, posterior.r_hat, posterior.effective_size, posterior.divergences)


def _key(design: Design) -> str:
    """Of the table and of the code that fits it, so that no other version's fit is ever served."""
    code = [files(__package__).joinpath(name).read_bytes() for name in ("posterior.py", "regression.py")]
    return hashlib.sha256(b"".join([*code, *(np.asarray(part, float).tobytes() for part in design)])).hexdigest()


def _recall(key: str) -> Fit | None:
    try:
        return Fit(**json.loads((cache_folder() / "fits" / f"{key}.json").read_bytes()))
    except (OSError, ValueError, TypeError):  # not there, or cut short
        return None


def _remember(key: str, fit: Fit) -> Fit:
    with suppress(OSError):  # a cache that cannot be written only costs time
        (cache_folder() / "fits").mkdir(parents=True, exist_ok=True)
        (cache_folder() / "fits" / f"{key}.json").write_text(json.dumps(fit._asdict()), encoding="utf-8")
    return fit
