"""One question's answers, laid out: a strip per crowd over one axis. The page and the figure both draw from this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from woc_ray.records import NUMERIC_TYPES, Row
from woc_ray.report.axis import WIDTH, LabelAxis, NumberAxis, Tick, number_axis
from woc_ray.report.figures import COLOURS
from woc_ray.report.sources import Answers
from woc_ray.report.text import line, number

HEIGHT = 20
_MARKS = {"median": ("v", 1.0), "mode": ("D", 0.55), "greedy": ("o", 0.15)}  # shape, and height in the strip
_STOPPING = {"settled": "settled early", "ceiling": "not settled at the ceiling"}
_STRIP_INCHES, _BAR_INCHES, _HEAD_INCHES, _FOOT_INCHES = 0.46, 0.26, 0.3, 0.34

Scale = tuple[float, float] | None  # a rating's lowest and highest value


@dataclass(frozen=True)
class Strip:
    label: str
    figures: dict[str, str]  # each marked method's estimate
    counts: str
    heights: list[int]  # of each bin, up to HEIGHT
    marks: dict[str, float]

    @property
    def path(self) -> str:
        """The bars' outline, for SVG."""
        steps = "".join(f"V{HEIGHT - height}h{len(list(run))}" for height, run in groupby(self.heights))
        return f"M0 {HEIGHT}{steps}V{HEIGHT}"


@dataclass(frozen=True)
class Card:
    id: str
    question: str
    truth: str | None
    truth_at: float | None
    scale: tuple[int, int]
    is_linear: bool
    ticks: list[Tick]
    remark: str
    strips: list[Strip]
    replies: Sequence[Row]


def card_of(
    rows: Sequence[Row], crowds: Sequence[Answers], labels: Sequence[str], replies: Sequence[Row], scale: Scale
) -> Card:
    truth, axis = rows[0]["answer"], _axis(rows, crowds, scale)
    return Card(
        id=rows[0]["question_id"],
        question=rows[0]["question"],
        truth=None if truth is None else answer_text(truth),
        truth_at=None if truth is None else axis.position(truth),
        scale=(axis.start, axis.end),
        is_linear=isinstance(axis, NumberAxis) and not axis.is_log,
        ticks=axis.ticks(),
        remark=axis.remark(crowds),
        strips=[_strip(*crowd, axis) for crowd in zip(rows, crowds, labels, strict=True)],
        replies=replies,
    )


def answer_text(answer: str | float | None) -> str:
    return line(answer, 40) if isinstance(answer, str) else number(answer)


def _axis(rows: Sequence[Row], crowds: Sequence[Answers], scale: Scale) -> NumberAxis | LabelAxis:
    def known(*keys: str) -> list[Any]:
        return [row[key] for key in keys for row in rows if row[key] is not None]

    central, marked = known("answer", "median"), known("mode", "greedy")
    if rows[0]["type"] not in NUMERIC_TYPES or not central + marked:
        return LabelAxis(crowds, central + marked)
    if scale:
        return number_axis(crowds, [*scale, *central], marked, is_log=False)
    truths = known("answer")
    is_positive = truths[0] > 0 if truths else min(central, default=0) >= 0
    return number_axis(crowds, central, marked, is_log=is_positive)


def _strip(row: Row, counts: Answers, label: str, axis: NumberAxis | LabelAxis) -> Strip:
    heights = axis.heights(counts)
    tallest = max(heights) or 1
    methods = [method for method in _MARKS if row[method] is not None]
    stopping = [_STOPPING[row["stopping"]]] if row.get("stopping") else []
    figures = {method: answer_text(row[method]) for method in methods}
    if row.get("greedy_status") not in (None, "ok", "unavailable"):
        figures["greedy"] = row["greedy_status"].replace("_", " ")
    read = f"n = {row['n']:,}" if row["n_read"] == row["n"] else f"{row['n_read']:,} of {row['n']:,} read"
    return Strip(
        label=label,
        figures=figures,
        counts=", ".join([read, *stopping]),
        heights=[math.ceil(HEIGHT * (height / tallest)) for height in heights],  # so that a single answer shows
        marks={method: axis.position(row[method]) for method in methods},
    )


def panel_inches(n_strips: int) -> tuple[float, float]:
    return 3.4, _HEAD_INCHES + n_strips * _STRIP_INCHES + _FOOT_INCHES


def draw_card(card: Card, n_strips: int, axes: Axes) -> None:
    """In inches from the top, with a few collections: matplotlib's own ticks are too slow for hundreds of panels."""
    axes.set_axis_off()
    axes.set(xlim=(-4, WIDTH + 4), ylim=(panel_inches(n_strips)[1], 0))
    axes.text(0, 0.22, line(card.id, 38) + " (linear)" * card.is_linear, fontweight="bold", fontsize=8)
    floors = [_HEAD_INCHES + _STRIP_INCHES * (place + 1) for place in range(len(card.strips))]
    for strip, floor in zip(card.strips, floors, strict=True):
        if strip.label or not any(strip.heights):
            absent = [] if any(strip.heights) else ["no answers"]
            label = ": ".join(filter(None, [line(strip.label, 48), *absent]))
            axes.text(0, floor - _BAR_INCHES - 0.06, label, fontsize=6.5)
    bars = [_outline(strip, floor) for strip, floor in zip(card.strips, floors, strict=True)]
    axes.add_collection(PolyCollection(bars, facecolors=COLOURS["answers"], linewidths=0))
    rules = [[(end, floor) for end in card.scale] for floor in floors]
    rules += [[(at, floors[-1]), (at, floors[-1] + 0.04)] for at, _ in card.ticks]
    axes.add_collection(LineCollection(rules, colors="#57606a", linewidths=0.5))
    for at, text in card.ticks:
        axes.text(at, floors[-1] + 0.15, text, ha="center", fontsize=7)
    if card.truth_at is not None:
        axes.vlines([card.truth_at] * len(floors), floors, [y - _BAR_INCHES for y in floors], COLOURS["truth"], lw=1.2)
    for method, (shape, height) in _MARKS.items():
        across = [strip.marks.get(method, math.nan) for strip in card.strips]
        axes.plot(across, [floor - height * _BAR_INCHES for floor in floors], shape, color=COLOURS[method], ms=4)


def draw_key(axes: Axes) -> None:
    axes.plot([], [], "|", color=COLOURS["truth"], markeredgewidth=1.2, ms=8, label="truth")
    for method, (shape, _) in _MARKS.items():
        axes.plot([], [], shape, color=COLOURS[method], ms=4, label=method)
    axes.legend(loc="upper left", ncols=2, title="Answers, on a log axis unless marked")
    axes.set_axis_off()


def _outline(strip: Strip, floor: float) -> list[tuple[float, float]]:
    tops = [floor - _BAR_INCHES * height / HEIGHT for height in strip.heights]
    return [(0, floor), *((at + side, top) for at, top in enumerate(tops) for side in (0, 1)), (WIDTH, floor)]
