"""What a report is made of. All text here is plain: the writers of each format escape it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from woc_ray.report.cards import Card


class Numeric(str):
    """Numbers already set as text, such as '0.41 ± 0.05'. They are aligned as numbers, and never wrapped."""


class Verdict(str):
    """A verdict on a claim, which the page sets as a badge."""


Cell = str | int | float | None
Panel = Callable[["Axes"], None]


@dataclass(frozen=True)
class Table:
    """Shown on the page, and written as NAME.csv and NAME.tex."""

    name: str
    caption: str
    rows: Sequence[Mapping[str, Cell]]  # the keys are the headings
    data: Sequence[Mapping[str, Cell]] | None = None  # what the CSV holds, where `rows` has rounded or joined numbers
    on_page: bool = True


@dataclass(frozen=True)
class Figure:
    """Panels that wrap to the page's width, and are written as one grid in NAME.pdf and NAME.svg.

    Each panel is called more than once, with fresh axes. Mathtext is off, so a log axis needs a plain formatter.
    Pass users' text through `text.plain`.
    """

    name: str
    caption: str
    panels: Sequence[Panel]
    columns: int = 3
    panel_inches: tuple[float, float] = (3.4, 2.7)
    margin_inches: tuple[float, float, float, float] | None = None  # left, bottom, right, top; quicker than fitting
    on_page: bool = True


@dataclass(frozen=True)
class Note:
    """A paragraph that warns."""

    text: str


@dataclass(frozen=True)
class Heading:
    text: str
    verdicts: Sequence[tuple[str, str]] = ()  # each verdict, and whom it is for


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class File:
    """Written beside the page."""

    name: str
    content: str


@dataclass(frozen=True)
class Cards:
    """A card per question. They are made one by one, until the page is full."""

    cards: Iterable["Card"]
    total: int


Part = str | Note | Heading | Code | Table | Figure | File | Cards  # a str is a paragraph


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]
