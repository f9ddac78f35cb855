"""A crowd's answers, drawn in text."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping

from woc_ray.api.terminal import number
from woc_ray.stats import Counts, lower_median, order_statistics

_BINS, _WIDTH = 12, 40


def histogram(counts: Counts, *, ascii_only: bool = False) -> list[str]:
    """Return a line per answer, or per span of answers where there are many."""
    if not counts:
        return ["No answer was read."]
    values, median = sorted(counts), lower_median(counts)
    edges = values[1:] if len(values) <= _BINS else _edges(counts)
    bins: dict[int, Counter[float]] = {}
    for value in values:
        bins.setdefault(bisect_right(edges, value), Counter())[value] = counts[value]
    labels = [" to ".join(dict.fromkeys([number(min(held)), number(max(held))])) for held in bins.values()]
    marks = ["median" if median in held else "" for held in bins.values()]
    return _bars(list(zip(labels, (held.total() for held in bins.values()), marks, strict=True)), ascii_only)


def label_histogram(counts: Mapping[str, int], mode: str, *, ascii_only: bool = False) -> list[str]:
    """Return a line per answer, the most frequent first, and one for all the rare ones."""
    ranked = sorted(counts, key=lambda label: (label != mode, -counts[label], label))
    bars = [(label, counts[label], "mode" if label == mode else "") for label in ranked]
    if len(bars) > _BINS:
        rare = ranked[_BINS - 1 :]
        bars[_BINS - 1 :] = [(f"{len(rare):,} others", sum(counts[label] for label in rare), "")]
    return _bars(bars, ascii_only)


def _bars(bars: list[tuple[str, int, str]], ascii_only: bool) -> list[str]:
    tallest, label_width = max(count for _, count, _ in bars), max(len(label) for label, _, _ in bars)
    return [
        f"{label:>{label_width}} {('#' if ascii_only else '█') * max(1, round(_WIDTH * count / tallest))} "
        f"{count:,}{f'  <- {mark}' if mark else ''}"
        for label, count, mark in bars
    ]


def _edges(counts: Counts) -> list[float]:
    """Return bin edges over the middle 90% of the answers, so as to ignore outliers. Steps are geometric above 0."""
    n = sum(counts.values())
    low, high = order_statistics(counts, [n // 20 + 1, n - n // 20])
    steps = [step / (_BINS - 2) for step in range(_BINS - 1)]
    if low <= 0 < high and min(counts) >= 0:
        low = min(value for value in counts if value > 0)
    return [low ** (1 - step) * high**step if low > 0 else low * (1 - step) + high * step for step in steps]
