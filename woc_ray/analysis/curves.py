"""Error against the number of samples, from subsets of each crowd's answers."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from woc_ray import stats
from woc_ray.analysis.estimates import GROUP, group_columns, group_of, is_scored
from woc_ray.analysis.paired import Floats
from woc_ray.types import Row, digest

RESAMPLINGS = 30
_SIZES = (1, 3, 5, 10, 15, 25, 50, 100, 250, 500, 1_000, 2_500, 10_000)
_FEW_ENOUGH_TO_SHUFFLE = 4  # times the answers to be drawn
_METHODS = ("median", "mode")

Indexes = NDArray[np.intp]


def curves(estimates: Sequence[Row], distributions: Sequence[stats.Counts], seed: int) -> list[Row]:
    """A row per model, variant, condition, method and number of samples. The last is that of the whole crowds."""
    groups = defaultdict(list)
    for estimate, counts in zip(estimates, distributions, strict=True):
        if is_scored(estimate) and counts:
            groups[group_of(estimate)].append((estimate, counts))
    return [group_columns(group) | point for group, crowds in groups.items() for point in _curve(crowds, seed)]


def one_sample_error(counts: stats.Counts, truth: float) -> float | None:
    """The exact expected error of one answer drawn from the crowd."""
    if not counts:
        return None
    weights = np.fromiter(counts.values(), float, len(counts))
    return float(_errors(np.fromiter(counts, float, len(counts)), truth) @ (weights / weights.sum()))


def _curve(crowds: list[tuple[Row, stats.Counts]], seed: int) -> Iterator[Row]:
    largest = max(sum(counts.values()) for _, counts in crowds)
    sizes = [*(size for size in _SIZES if size < largest), largest]
    means = np.zeros((len(_METHODS), len(sizes), RESAMPLINGS))
    for estimate, counts in crowds:
        lot = digest(seed, estimate["question_id"], *(estimate[key] for key in GROUP))
        means += _resampled_errors(estimate, counts, sizes, np.random.default_rng(int(lot, 16))) / len(crowds)
    for method, by_size in zip(_METHODS, means, strict=True):
        for size, resampled in zip(sizes, by_size, strict=True):
            error, se = stats.mean_and_se(resampled.tolist())
            yield {"method": method, "n_samples": size, "error": error, "se": se, "n_questions": len(crowds)}


def _resampled_errors(estimate: Row, counts: stats.Counts, sizes: list[int], random: np.random.Generator) -> Floats:
    """By method, size and resampling. A crowd with too few answers for a size gives its own estimate."""
    values = np.fromiter(counts, float, len(counts))
    order = np.argsort(values)
    cumulative = np.fromiter(counts.values(), np.intp, len(counts))[order].cumsum()
    chosen = np.empty((len(_METHODS), len(sizes), RESAMPLINGS))
    chosen[:] = np.array([estimate[method] for method in _METHODS])[:, None, None]
    if smaller := [size for size in sizes if size < cumulative[-1] and size <= _SIZES[-1]]:
        drawn = _draw(cumulative, smaller[-1], random)
        medians = [np.sort(drawn[:, :size], axis=1)[:, (size - 1) // 2] for size in smaller]
        chosen[:, : len(smaller)] = values[order][np.array([medians, _modes(drawn, smaller)])]
    return _errors(chosen, estimate["answer"])


def _draw(cumulative: Indexes, size: int, random: np.random.Generator) -> Indexes:
    """A row per resampling: which distinct values were drawn, without replacement and in random order."""
    n = int(cumulative[-1])
    if n <= _FEW_ENOUGH_TO_SHUFFLE * size:
        answers = np.repeat(np.arange(len(cumulative)), np.diff(cumulative, prepend=0))
        bits = len(cumulative).bit_length()  # sorting under random high bits is quicker than shuffling
        keys = random.integers(1 << 62, size=(RESAMPLINGS, n)) & -1 << bits | answers
        return np.sort(keys, axis=1)[:, :size] & (1 << bits) - 1
    ranks = np.array([random.choice(n, size, replace=False) for _ in range(RESAMPLINGS)])
    return np.searchsorted(cumulative, ranks, side="right")


def _modes(drawn: Indexes, sizes: list[int]) -> Indexes:
    """By size and row. The value that is first to reach the top count wins: in a random order, that is a fair lot."""
    rows, positions = np.arange(len(drawn)), np.arange(drawn.shape[1])
    bits = len(positions).bit_length()
    keys = np.sort(drawn << bits | positions, axis=1)  # several times quicker than a stable argsort
    ordered, starts = keys >> bits, np.zeros_like(drawn)
    starts[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) * positions[1:]
    times_before = np.empty_like(drawn)
    times_before[rows[:, None], keys & (1 << bits) - 1] = positions - np.maximum.accumulate(starts, axis=1)
    return np.asarray(drawn[rows, np.array([times_before[:, :size].argmax(axis=1) for size in sizes])])


def _errors(values: Floats, truth: float) -> Floats:
    """An error too large for a float counts as nearly the largest, so that means of errors stay finite."""
    with np.errstate(over="ignore"):
        return np.minimum(np.abs(values - truth) / abs(truth), 0.999 * sys.float_info.max)
