"""Axes on which every answer has a place: what a scale cannot hold gets a slot of its own beside it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from woc_ray.report.sources import Answers
from woc_ray.report.text import line, number

WIDTH = 64  # in bins
_SLOT, _CHARACTER = 6, 1.3  # their widths
_MOST_LABELS = 8
_MOST_TICKS = 6
_REACH = 1000  # how many times beyond the medians and the truth a scale goes for stray answers
_LARGEST = 1e305
_NEGATIVE, _ZERO, _LESS, _MORE = "< 0", "0", "less", "more"

Tick = tuple[float, str]


@dataclass(frozen=True)
class NumberAxis:
    """Positions run from 0 to WIDTH."""

    low: float
    high: float
    is_log: bool
    slots: dict[str, int] = field(default_factory=dict)  # the middle of each
    start: int = 0
    end: int = WIDTH

    def slot_of(self, value: float) -> str | None:
        if self.is_log and value <= 0:
            return _NEGATIVE if value else _ZERO
        return _LESS if value < self.low else _MORE if value > self.high else None

    def position(self, value: float) -> float:
        return self.slots[slot] if (slot := self.slot_of(value)) else float(self._on_scale(value))

    def heights(self, counts: Answers) -> list[float]:
        values, weights = np.array(list(counts), dtype=float), np.array(list(counts.values()))
        within = (values >= self.low) & (values <= self.high)
        heights = np.bincount(self._on_scale(values[within]).astype(int), weights[within], WIDTH).astype(float)
        for value in values[~within].tolist():
            middle = int(self.position(value))
            heights[middle - 1 : middle + 1] += counts[value]
        return list(heights.tolist())

    def ticks(self) -> list[Tick]:
        values = log_ticks(self.low, self.high) if self.is_log else _even_ticks(self.low, self.high)
        ticks: list[Tick] = [(middle, slot) for slot, middle in self.slots.items()]
        for value in values:
            at, label = self.position(value), tick_label(value)
            if all(abs(at - taken) >= _CHARACTER * (len(label) + len(other) + 1) / 2 for taken, other in ticks):
                ticks.append((at, label))
        return ticks

    def remark(self, crowds: Sequence[Answers]) -> str:
        """What lies off the scale."""
        off: Counter[str | None] = Counter()
        for counts in crowds if self.slots else ():
            for value in (value for value in counts if not self.low <= value <= self.high):
                off[self.slot_of(value)] += counts[value]
        if not off:
            return ""
        values = [value for counts in crowds for value in counts]
        least = min((value for value in values if value > 0 or not self.is_log), default=None)
        words = {
            _NEGATIVE: f"below zero (down to {number(min(values))})",
            _ZERO: "of zero",
            _LESS: f"below {number(self.low)} (down to {number(least)})",
            _MORE: f"above {number(self.high)} (up to {number(max(values))})",
        }
        return (
            "Answers off the scale: " + "; ".join(f"{off[slot]:,} {words[slot]}" for slot in words if off[slot]) + "."
        )

    def _on_scale(self, values: Any) -> Any:
        low, high, values = (np.log10(each) if self.is_log else each for each in (self.low, self.high, values))
        return self.start + 1.5 + (values - low) / (high - low) * (self.end - self.start - 3)


class LabelAxis:
    """A bar for each of the marked and the commonest labels."""

    is_log = False
    start, end = 0, WIDTH

    def __init__(self, crowds: Sequence[Answers], marked: Iterable[Any]) -> None:
        common = sum(map(Counter, crowds), Counter()).most_common()
        self._all = list(dict.fromkeys([*marked, *(label for label, _ in common)]))
        self._shown = sorted(self._all[:_MOST_LABELS], key=str)
        self._step = WIDTH // (min(len(self._all), _MOST_LABELS + 1) or 1)

    def position(self, label: Any) -> float:
        return self._step * ((self._shown.index(label) if label in self._shown else _MOST_LABELS) + 0.5)

    def heights(self, counts: Answers) -> list[float]:
        heights = np.zeros(WIDTH)
        for label, count in counts.items():
            middle, half = self.position(label), min(self._step / 2 - 1, 5)
            heights[math.ceil(middle - half) : math.floor(middle + half)] += count
        return list(heights.tolist())

    def ticks(self) -> list[Tick]:
        named = [(self.position(label), line(str(label), self._step)) for label in self._shown]
        return named + [(self.position(label), "other") for label in self._all[_MOST_LABELS:][:1]]

    def remark(self, crowds: Sequence[Answers]) -> str:
        return ""


def number_axis(crowds: Sequence[Answers], central: list[float], marked: list[float], *, is_log: bool) -> NumberAxis:
    """A scale over the central values and, within reach of them, the marked ones and 99% of each crowd."""
    low, high = (_log_range if is_log else _linear_range)(crowds, central, marked)
    scale = NumberAxis(low, high, is_log)
    values = (*central, *marked, *(value for counts in crowds for value in counts))
    needed = {scale.slot_of(value) for value in values if not low <= value <= high}
    left = [slot for slot in (_NEGATIVE, _ZERO, _LESS) if slot in needed]
    slots = {slot: _SLOT * place + _SLOT // 2 for place, slot in enumerate(left)}
    slots |= {_MORE: WIDTH - _SLOT // 2} if _MORE in needed else {}
    return NumberAxis(low, high, is_log, slots, _SLOT * len(left), WIDTH - _SLOT * (_MORE in needed))


def log_ticks(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(low)), math.floor(math.log10(high))
    if high / low < 5:
        return _even_ticks(low, high)
    stride = math.ceil((last - first + 1) / _MOST_TICKS)
    for digits, step in [((1, 2, 5), 1), ((1, 3), 1), ((1,), 1), ((1,), stride)]:
        ticks = (float(f"{digit}e{power}") for power in range(first, last + 1) if power % step == 0 for digit in digits)
        if len(within := [tick for tick in ticks if low <= tick <= high]) <= _MOST_TICKS:
            break
    return within


def tick_label(value: float) -> str:
    digits, _, power = f"{value:.5e}".partition("e")
    return f"{float(digits):g}e{int(power)}" if abs(value) >= 1e6 or value in (1e4, 1e5) else number(value)


def _even_ticks(low: float, high: float) -> list[float]:
    ticks = MaxNLocator(_MOST_TICKS - 1, steps=[1, 2, 5, 10]).tick_values(low, high)
    return [float(tick) for tick in ticks if low <= tick <= high]


def _log_range(crowds: Sequence[Answers], central: list[float], marked: list[float]) -> tuple[float, float]:
    positive = [value for value in central if value > 0]
    positive = positive or [min((value for each in (marked, *crowds) for value in each if value > 0), default=1.0)]
    central = [min(max(value, 1 / _LARGEST), _LARGEST) for value in positive]
    low, high = _extent(crowds, central, marked, min(central) / _REACH, min(max(central) * _REACH, _LARGEST))
    return (low / 2, high * 2) if high < low * 1.05 else (low, high)


def _linear_range(crowds: Sequence[Answers], central: list[float], marked: list[float]) -> tuple[float, float]:
    central = [min(max(value, -_LARGEST), _LARGEST) for value in central or [0.0]]
    size = max(map(abs, central))
    size = size if size > 1 / _LARGEST else 0
    reach = 20 * size or _REACH
    low, high = _extent(crowds, central, marked, min(central) - reach, max(central) + reach)
    margin = size / 2 or 1
    return (low - margin, high + margin) if high - low <= max(size / 100, 1 / _LARGEST) else (low, high)


def _extent(
    crowds: Sequence[Answers], central: list[float], marked: list[float], floor: float, ceiling: float
) -> tuple[float, float]:
    """Between floor and ceiling: the marks, the middle 99% of each crowd, and its extremes too if they lie close by."""
    held = central + [value for value in marked if floor <= value <= ceiling]
    for counts in crowds:
        values, weights = np.fromiter(counts, float), np.fromiter(counts.values(), int)
        order = np.argsort(values)
        near = order[(values[order] >= floor) & (values[order] <= ceiling)]
        if n := weights[near].sum():
            ranks = np.searchsorted(weights[near].cumsum(), [1, 1 + n // 200, n - n // 200, n])
            least, low, high, most = values[near[ranks]].tolist()
            held += [low, high, *(value for value in (least, most) if low / 5 <= value <= high * 5)]
    return min(held), max(held)
