"""A 95% interval for the mean of paired differences, made for few questions with skewed errors."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MIN_PAIRS = 6  # five wins out of five happen by chance more often than 2.5% of the time
_MAX_TO_ENUMERATE = 15
_RANDOM_SUBSETS = 10_000
_CHUNK = 500

Floats = NDArray[np.float64]


def paired_interval(differences: Sequence[float], seed: int) -> tuple[float | None, float | None]:
    """Return the sign-flip interval, which is exact if neither side is better, widened towards a long tail."""
    if len(differences) < MIN_PAIRS:
        return None, None
    scale = max(map(abs, differences)) or 1.0  # so that no power of a wild error overflows
    scaled = np.array(differences) / scale
    ends = [*_sign_flip_interval(scaled, seed), _end_in_the_tail(scaled)]
    low, high = min(ends) * scale, max(ends) * scale
    return (low, high) if math.isfinite(low) and math.isfinite(high) else (None, None)


def _sign_flip_interval(differences: Floats, seed: int) -> tuple[float, float]:
    """Return the shifts that a sign-flip test accepts: two quantiles of the subsets' means (Hartigan, 1969)."""
    n = len(differences)
    if n <= _MAX_TO_ENUMERATE:
        sums, sizes = np.zeros(1), np.zeros(1)
        for difference in differences:
            sums, sizes = np.append(sums, sums + difference), np.append(sizes, sizes + 1)
    else:
        sums, sizes = _random_subsets(differences, np.random.default_rng(seed))
    means = np.sort(sums[sizes > 0] / sizes[sizes > 0])
    rank = (len(means) + 1) // 40
    return float(means[rank - 1]), float(means[-rank])


def _random_subsets(differences: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the sums and sizes of random subsets.

    For speed, all 256 subsets of each eight differences are summed once, and a random byte picks one of them.
    """
    eights = np.pad(differences + 1j, (0, -len(differences) % 8)).reshape(-1, 8)  # imaginary parts sum to the size
    table = eights @ np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0)
    offsets = 256 * np.arange(len(eights))
    picks = (random.integers(256, size=(_CHUNK, len(eights)), dtype=np.uint8) for _ in range(_RANDOM_SUBSETS // _CHUNK))
    totals = np.concatenate([table.take(offsets + chunk).sum(axis=1) for chunk in picks])
    return totals.real, totals.imag


def _end_in_the_tail(differences: Floats) -> float:
    """Return the tail's end of Student's interval, with its skewness removed by a cubic (Hall, 1992).

    The other end is not used, because one huge error takes it past zero even if the same side won every question.
    """
    from scipy.special import stdtrit

    n, mean, spread = len(differences), float(differences.mean()), float(differences.std())
    if not spread:
        return mean
    skew = float((((differences - mean) / spread) ** 3).mean()) / math.sqrt(n)
    shifted = -math.copysign(stdtrit(n - 1, 0.975), skew) - skew / 6
    root = math.cbrt(1 + skew * shifted)
    return mean - spread / math.sqrt(n - 1) * 3 * shifted / (root**2 + root + 1)
