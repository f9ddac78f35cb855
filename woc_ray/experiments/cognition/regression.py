"""Fit the study's regressions, check that they converged, and cache their summaries."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from woc_ray.errors import missing_extra
from woc_ray.experiments.cognition.data import cache_folder
from woc_ray.experiments.cognition.statistics import Design, Undefined
from woc_ray.store import checksum

MAX_R_HAT, MIN_EFFECTIVE_SIZE = 1.01, 400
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
        return self.r_hat <= MAX_R_HAT and self.effective_size >= MIN_EFFECTIVE_SIZE and not self.divergences


class Fitter:
    """Fits each distinct table once. Without NumPyro it fits nothing, and says what to install through `announce`."""

    def __init__(self, announce: Callable[[str], None] = lambda _: None) -> None:
        self.lacks_numpyro = False
        self._announce = announce
        self._fits: dict[str, Fit] = {}

    def __call__(self, design: Design, name: str) -> Fit:
        key = _cache_key(design)
        if key not in self._fits:
            self._fits[key] = _read_cache(key) or _write_cache(key, self._fit(design, name))
        return self._fits[key]

    def _fit(self, design: Design, name: str) -> Fit:
        try:
            from woc_ray.experiments.cognition.posterior import sample
        except ImportError:
            if not self.lacks_numpyro:
                self._announce(str(missing_extra("NumPyro, which fits the regressions,", "cognition")))
            self.lacks_numpyro = True
            raise Undefined("NumPyro is not installed") from None
        self._announce(f"Fitting {name}")
        for acceptance, thinning in _ATTEMPTS:
            draws = sample(design, acceptance=acceptance, thinning=thinning, seed=_SEED)
            r2 = _mean_and_interval(r_squared(design, draws.intercepts, draws.slopes))
            fit = Fit(*_mean_and_interval(draws.slope), *r2, draws.r_hat, draws.effective_size, draws.divergences)
            if fit.converged:
                break
        if not np.isfinite(fit).all():
            raise Undefined("the sampler could not move on these answers")
        return fit


def r_squared(design: Design, intercepts: NDArray[np.float64], slopes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return var(μ) / (var(μ) + var(y - μ)) for each draw. Rows that share a μ are pooled, for speed."""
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


def _mean_and_interval(draws: NDArray[np.float64]) -> tuple[float, float, float]:
    return float(draws.mean()), float(np.quantile(draws, 0.025)), float(np.quantile(draws, 0.975))


def _cache_key(design: Design) -> str:
    """Hash the table and the code that fits it, so that the cache never returns another version's fit."""
    code = [files(__package__).joinpath(name).read_bytes() for name in ("posterior.py", "regression.py")]
    return hashlib.sha256(b"".join([*code, *(np.asarray(part, float).tobytes() for part in design)])).hexdigest()


def _read_cache(key: str) -> Fit | None:
    try:
        content = (cache_folder() / "fits" / f"{key}.json").read_bytes()
        return Fit(**json.loads(content)["fit"]) if checksum.json_is_intact(content) else None
    except (OSError, ValueError, TypeError, KeyError):  # not there, or cut short
        return None


def _write_cache(key: str, fit: Fit) -> Fit:
    with suppress(OSError):  # a cache that cannot be written only costs time
        (cache_folder() / "fits").mkdir(parents=True, exist_ok=True)
        content = checksum.json_with_checksum(json.dumps({"fit": fit._asdict()}))
        (cache_folder() / "fits" / f"{key}.json").write_bytes(content)
    return fit
