"""How much of a median's error is bias, which more samples cannot remove, and how much is noise."""

import math
import statistics
from collections.abc import Iterable

import numpy as np

from woc_ray.stats import Counts, log_ratio
from woc_ray.types import Row

FEWEST_ANSWERS = 5


def split_error(crowds: Iterable[tuple[Counts, float | None, float | None]]) -> Row:
    """From each question's counts, median and true answer.

    A squared log error is on average the squared bias plus the median's variance. The variance can be estimated from
    the crowd alone, and the bias is what remains.
    """
    squares, variances = [], []
    for counts, median, truth in crowds:
        if median and (error := log_ratio(median, truth)) is not None and sum(counts.values()) >= FEWEST_ANSWERS:
            squares.append(error**2)
            variances.append(log_median_variance(counts, median))
    if not squares:
        return {"bias": None, "noise": None, "bias_share": None, "n_questions": 0}
    variance = statistics.fmean(variances)
    squared_bias = max(0.0, statistics.fmean(squares) - variance)
    return {
        "bias": math.sqrt(squared_bias),
        "noise": math.sqrt(variance),
        "bias_share": squared_bias / (squared_bias + variance) if squared_bias + variance else None,
        "n_questions": len(squares),
    }


def log_median_variance(counts: Counts, median: float) -> float:
    """The variance of ln |median| over all resamples of the crowd: the bootstrap, in closed form."""
    from scipy.special import betainc

    values = np.fromiter(counts, float, len(counts))
    order = np.argsort(values)
    cumulative = np.fromiter(counts.values(), float, len(counts))[order].cumsum()
    n = cumulative[-1]
    rank, reach = (n + 1) // 2, 5 * math.sqrt(n)  # ten standard deviations of a resampled median's rank
    first, last = np.searchsorted(cumulative, [rank - reach, rank + reach])
    chances = np.diff(betainc(rank, n + 1 - rank, cumulative[first : last + 1] / n), prepend=0)
    sizes = values[order[first : last + 1]] * math.copysign(1, median)
    # An answer of zero or of the other sign has no logarithm, and counts as the nearest that has.
    logs = np.log(np.maximum(sizes, sizes[sizes > 0].min()))
    logs -= logs[chances.argmax()]  # so that a unanimous crowd has exactly none
    return float(chances @ (logs - chances @ logs) ** 2)
