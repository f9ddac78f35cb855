"""Exact statistics of a crowd, from its counts per distinct answer. Each is None if there are no answers."""

import math
import statistics
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from typing import Any, TypedDict, TypeVar

from woc_ray.stopping import sequence_rank
from woc_ray.types import digests

Counts = Mapping[float, int]
Error = Callable[[float | None, float | None], float | None]
A = TypeVar("A", float, str)

_MAX_EXACT_N = 2000  # up to here, counting with whole numbers is quicker than importing SciPy


class MethodErrors(TypedDict):
    """One method's mean normalised error and mean log error, with standard errors and numbers of questions."""

    method: str
    error: float | None
    se: float | None
    n_questions: int
    log_error: float | None
    log_se: float | None
    n_log_questions: int


class Quantiles(TypedDict):
    """How far the answers spread: 5%, 25%, 75% and 95% of them are at most these."""

    p05: float | None
    p25: float | None
    p75: float | None
    p95: float | None


def order_statistics(counts: Counts, ranks: Sequence[int]) -> list[float]:
    """Return the values at these ranks, 1 being the smallest."""
    values = sorted(counts)
    cumulative = list(accumulate(map(counts.__getitem__, values)))
    return [values[bisect_left(cumulative, rank)] for rank in ranks]


def lower_median(counts: Counts) -> float | None:
    """Return the ceil(n/2)-th smallest answer, which is always one that was given."""
    n = sum(counts.values())
    return order_statistics(counts, [(n + 1) // 2])[0] if n else None


def quantiles(counts: Counts) -> tuple[float | None, ...]:
    """Return the 5th, 25th, 75th and 95th percentiles: the ceil(p n)-th smallest answers, as the median is."""
    n = sum(counts.values())
    ranks = [(percent * n + 99) // 100 for percent in (5, 25, 75, 95)]
    return tuple(order_statistics(counts, ranks)) if n else (None,) * len(ranks)


def mode(counts: Mapping[A, int], tie_breaker: object) -> A | None:
    """Return the most frequent answer. A hash of `tie_breaker` breaks ties, so the order of arrival never does."""
    most = max(counts.values(), default=0)
    tied = [answer for answer, count in counts.items() if count == most]
    return min(zip(digests(tie_breaker, tied), tied, strict=True))[1] if len(tied) > 1 else next(iter(tied), None)


def mean(counts: Counts) -> float | None:
    """Return the mean. It is summed as fractions, so it cannot overflow and does not depend on the order."""
    n = sum(counts.values())
    above, below = 0, 1
    for value, count in counts.items():
        numerator, denominator = value.as_integer_ratio()
        if denominator > below:  # each is a power of two, so the larger is a multiple of the smaller
            above, below = above * (denominator // below), denominator
        above += count * numerator * (below // denominator)
    return above / (below * n) if n else None


def pooled(members: Iterable[Mapping[A, int]]) -> dict[A, int]:
    """Return all the members' answers, with counts scaled so that each member with answers has the same weight."""
    answering = [(counts, n) for counts in members if (n := sum(counts.values()))]
    whole = math.lcm(*(n for _, n in answering))  # whole weights keep an even split exact
    together: dict[A, int] = {}
    for counts, n in answering:
        weight = whole // n
        for answer, count in counts.items():
            together[answer] = together.get(answer, 0) + count * weight
    return together


def median_interval(counts: Counts) -> tuple[float | None, float | None]:
    """Return the distribution-free 95% interval for the median, two order statistics. It needs six answers."""
    return _in_from_each_end(counts, _interval_rank(sum(counts.values())))


def pooled_interval(members: Sequence[Counts]) -> tuple[float | None, float | None]:
    """Return a 95% interval for the median of the members' equal mixture.

    Draws from unlike members fall on each side of that median at least as evenly as coin tosses do (Hoeffding, 1956),
    so one crowd's interval holds for members of equal size. Unequal ones count for their effective sample size.
    """
    sizes = [n for counts in members if (n := sum(counts.values()))]
    n = math.floor(len(sizes) ** 2 / sum(Fraction(1, size) for size in sizes)) if sizes else 0
    if not (rank := _interval_rank(n)):
        return None, None
    counts = pooled(members)
    return _in_from_each_end(counts, (rank - 1) * sum(counts.values()) // n + 1)


@lru_cache(maxsize=1024)
def _interval_rank(n: int) -> int:
    """Return the least k such that n fair coins show at most k heads more than 2.5% of the time."""
    if n > _MAX_EXACT_N:
        from scipy.special import bdtr

        return bisect_left(range(n // 2 + 1), True, key=lambda k: bool(bdtr(k, n, 0.5) > 0.025))
    ways = accumulate(range(n // 2), lambda ways, k: ways * (n - k) // (k + 1), initial=1)
    return bisect_right(list(accumulate(ways)), 2**n // 40)


def sequence_interval(counts: Counts) -> tuple[float | None, float | None]:
    """Return the anytime-valid 95% interval for the median, which holds even if the answers decide when to stop."""
    return _in_from_each_end(counts, sequence_rank(sum(counts.values())))


def _in_from_each_end(counts: Counts, rank: int) -> tuple[float | None, float | None]:
    if rank == 0:
        return None, None
    low, high = order_statistics(counts, [rank, sum(counts.values()) + 1 - rank])
    return low, high


def normalised_error(estimate: float | None, truth: float | None) -> float | None:
    """Return |estimate - truth| / |truth|, or None if the true answer is zero."""
    if estimate is None or not truth:
        return None
    error = abs(estimate - truth) / abs(truth)
    return error if math.isfinite(error) else None


def log_ratio(estimate: float | None, truth: float | None) -> float | None:
    """Return ln(estimate / truth), or None if either is zero, or their signs differ."""
    if not estimate or not truth or (estimate < 0) != (truth < 0):
        return None
    return math.log(abs(estimate)) - math.log(abs(truth))


def log_error(estimate: float | None, truth: float | None) -> float | None:
    """Return |ln(estimate / truth)|, by which half and double are equally wrong."""
    ratio = log_ratio(estimate, truth)
    return None if ratio is None else abs(ratio)


def expected_error(counts: Mapping[Any, int], truth: float | None, measure: Error) -> float | None:
    """Return the expected error of one answer, drawn at random from those that have such an error."""
    errors: Counter[float] = Counter()
    for answer, count in counts.items():
        if (error := measure(answer, truth)) is not None:
            errors[error] += count
    return mean(errors)


def mean_errors(method: str, pairs: Sequence[tuple[float | None, float | None]]) -> MethodErrors:
    """Return both mean errors of (estimate, truth) pairs, each over the pairs that have it."""
    return error_row(method, [normalised_error(*pair) for pair in pairs], [log_error(*pair) for pair in pairs])


def error_row(method: str, normalised: Sequence[float | None], logs: Sequence[float | None]) -> MethodErrors:
    """Return the means of these errors, leaving out the missing ones."""
    known, known_logs = ([error for error in each if error is not None] for each in (normalised, logs))
    (error, se), (log_mean, log_se) = mean_and_se(known), mean_and_se(known_logs)
    return {
        "method": method,
        "error": error,
        "se": se,
        "n_questions": len(known),
        "log_error": log_mean,
        "log_se": log_se,
        "n_log_questions": len(known_logs),
    }


def mean_and_se(values: Sequence[float]) -> tuple[float | None, float | None]:
    """Return the mean and its standard error, s / sqrt(n)."""
    if not values:
        return None, None
    return statistics.mean(values), statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
