"""One question's answers, laid out: a strip per crowd over one axis. The page and the figure both draw from this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from woc_ray.report.axis import LabelAxis, NumberAxis, Tick, number_axis
from woc_ray.report.sources import Answers
from woc_ray.report.text import line, number
from woc_ray.types import NUMERIC_TYPES, Row

HEIGHT = 20
MARKS = {"median": "v", "mode": "D", "greedy": "o"}  # each one's shape, as matplotlib names it
_STOPPING = {"settled": "settled early", "ceiling": "not settled at the ceiling"}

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
    methods = [method for method in MARKS if row[method] is not None]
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
