"""The questions' distributions as figures for a paper, a sheet of cards to each.

A sheet is one pair of axes, measured in inches from its top left corner. Axes for each card would take far longer.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from woc_ray.report.axis import WIDTH
from woc_ray.report.cards import HEIGHT, MARKS, Card, Strip
from woc_ray.report.figures import COLOURS
from woc_ray.report.parts import Figure
from woc_ray.report.text import line

_COLUMNS, _SHEET_HEIGHT = 3, 16
_CARD_WIDTH, _MARGIN, _KEY, _HEAD, _STRIP, _BAR, _FOOT = 3.4, 0.2, 0.4, 0.26, 0.46, 0.26, 0.3
_BIN = (_CARD_WIDTH - 2 * _MARGIN) / WIDTH
_HEIGHTS = {"median": 1.0, "mode": 0.55, "greedy": 0.15}  # within a strip, so that no mark hides another

Point = tuple[float, float]


def sheets(cards: Sequence[Card]) -> Iterator[Figure]:
    card_height = _HEAD + _STRIP * max(len(card.strips) for card in cards) + _FOOT
    per_sheet = _COLUMNS * max(1, int(_SHEET_HEIGHT / card_height))
    for number, start in enumerate(range(0, len(cards), per_sheet), 1):
        some = cards[start : start + per_sheet]
        size = _CARD_WIDTH * min(len(some), _COLUMNS), _KEY + card_height * -(-len(some) // _COLUMNS)
        name = "distributions" if len(cards) <= per_sheet else f"distributions-{number}"
        yield Figure(name, "", [partial(_draw, some, card_height, size)], 1, size, (0, 0, 0, 0), on_page=False)


def _draw(cards: Sequence[Card], card_height: float, size: Point, axes: Axes) -> None:
    axes.set_axis_off()
    axes.set(xlim=(0, size[0]), ylim=(size[1], 0))
    placed = []
    for place, card in enumerate(cards):
        left, top = _MARGIN + _CARD_WIDTH * (place % _COLUMNS), _KEY + card_height * (place // _COLUMNS)
        floors = [top + _HEAD + _STRIP * (row + 1) for row in range(len(card.strips))]
        _label(card, left, top, floors, axes)
        placed += [(card, strip, left, floor) for strip, floor in zip(card.strips, floors, strict=True)]
    bars = [_outline(strip, left, floor) for _, strip, left, floor in placed]
    axes.add_collection(PolyCollection(bars, facecolors=COLOURS["answers"], linewidths=0))
    rules = [rule for card, strip, left, floor in placed for rule in _rules(card, strip, left, floor)]
    axes.add_collection(LineCollection(rules, colors="#57606a", linewidths=0.5))
    truths = [(x + _BIN * card.truth_at, y - _BAR / 2) for card, _, x, y in placed if card.truth_at is not None]
    _mark(truths, "truth", "|", 72 * _BAR, axes)
    for method, shape in MARKS.items():
        rise = _BAR * _HEIGHTS[method]
        points = [(x + _BIN * strip.marks[method], y - rise) for _, strip, x, y in placed if method in strip.marks]
        _mark(points, method, shape, 4, axes)
    axes.legend(loc="upper left", ncols=4, columnspacing=1, handletextpad=0.1)


def _label(card: Card, left: float, top: float, floors: list[float], axes: Axes) -> None:
    title = line(card.id, 34) + " (linear axis)" * card.is_linear
    axes.text(left, top + 0.2, title, fontsize=9)  # bold would embed a second font
    for strip, floor in zip(card.strips, floors, strict=True):
        if label := ": ".join(filter(None, [line(strip.label, 48), "no answers" * (not any(strip.heights))])):
            axes.text(left, floor - _BAR - 0.06, label, fontsize=6.5)
    for at, text in card.ticks:
        axes.text(left + _BIN * at, floors[-1] + 0.15, text, ha="center", fontsize=7)


def _outline(strip: Strip, left: float, floor: float) -> list[Point]:
    steps = [(at + side, height) for at, height in enumerate(strip.heights) for side in (0, 1)]
    return [(left + _BIN * at, floor - _BAR * height / HEIGHT) for at, height in [(0, 0), *steps, (WIDTH, 0)]]


def _rules(card: Card, strip: Strip, left: float, floor: float) -> Iterator[list[Point]]:
    yield [(left + _BIN * end, floor) for end in card.scale]
    for at, _ in card.ticks if strip is card.strips[-1] else ():
        yield [(left + _BIN * at, floor), (left + _BIN * at, floor + 0.04)]


def _mark(points: list[Point], name: str, shape: str, size: float, axes: Axes) -> None:
    axes.plot([x for x, _ in points], [y for _, y in points], shape, color=COLOURS[name], markersize=size, label=name)
