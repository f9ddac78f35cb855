"""A panel per question and statistic, with a bar per model, method or group of people."""

from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from woc_ray.analysis.cognition.layout import HEADINGS, respondent
from woc_ray.analysis.cognition.runs import METHODS
from woc_ray.analysis.cognition.tasks import HUMAN, RANDOM
from woc_ray.experiments.cognition.prompting import CONDITIONS
from woc_ray.report.figures import COLOURS
from woc_ray.report.parts import Figure
from woc_ray.report.text import line
from woc_ray.types import Row

_SHARES = ("accuracy", "accuracy_by_words", "changed")
_CORRELATIONS = ("pseudo_r", "pearson_r")
_PLOTTED = (*_SHARES, *_CORRELATIONS, "distance", "distance_to_people", "shift")
_OF_METHOD = {"greedy": COLOURS["greedy"], "single": "#56b4e9", "crowd": COLOURS["median"]}
_PEOPLE, _MUTED = "#e69f00", "#57606a"
_BAR_INCHES, _CHARACTER_INCHES, _PLOT_INCHES = 0.19, 0.066, 2.1


def bar_figure(name: str, caption: str, results: Sequence[Row]) -> Figure:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in results:
        if row["statistic"] in _PLOTTED:
            is_condition = row["variant"] in CONDITIONS
            title = f"{row['question']}, {row['variant']}" if is_condition else row["question"]
            groups.setdefault((title, row["statistic"]), []).append(row | {"variant": None} if is_condition else row)
    panels = [partial(_panel, title.replace("_", " "), statistic, rows) for (title, statistic), rows in groups.items()]
    labels = [_labels(rows) for rows in groups.values()]
    left = 0.25 + _CHARACTER_INCHES * max(len(label) for each in labels for label in each)
    size = (left + _PLOT_INCHES + 0.25, 0.75 + _BAR_INCHES * max(map(len, labels)))
    return Figure(name, caption, panels, panel_inches=size, margin_inches=(left, 0.45, 0.25, 0.3))


def _labels(rows: Sequence[Row]) -> list[str]:
    """Without a model's owner, unless that is what tells two apart."""
    ours = {row["model"] for row in rows if row["method"] in METHODS}
    short = {model: model.rpartition("/")[2] for model in ours}
    names = {row["model"]: str(row["model"]) for row in rows}
    names |= short if len(set(short.values())) == len(ours) else {}
    return [
        "people" if _is_people(row) else respondent(row | {"model": line(names[row["model"]], 24)})
        for row in rows
        if row["model"] != RANDOM
    ]


def _is_people(row: Row) -> bool:
    return bool(row["model"] == HUMAN)


def _panel(title: str, statistic: str, rows: Sequence[Row], axes: Axes) -> None:
    bars = [row for row in rows if row["model"] != RANDOM]
    for position, row in enumerate(bars):
        _bar(axes, position, row)
    axis = HEADINGS[statistic].replace("by colour", "accuracy, by colour")
    for row in rows:
        if row["model"] == RANDOM:
            axes.axvline(row["value"], color=_MUTED, linewidth=0.8, linestyle="--")
            axis += " (dashed: random)"
    axes.set_yticks(range(len(bars)), _labels(rows))
    axes.tick_params(axis="y", length=0)
    axes.set(title=title, xlabel=axis, ylim=(len(bars) - 0.4, -0.6))
    if statistic in _SHARES:
        axes.set(xlim=(0, 1.02), xticks=(0, 0.25, 0.5, 0.75, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    elif statistic in _CORRELATIONS:
        axes.set(xlim=(-1, 1), xticks=(-1, -0.5, 0, 0.5, 1))
        axes.axvline(0, color=_MUTED, linewidth=0.6)
    else:
        axes.set_xlim(left=0)


def _bar(axes: Axes, position: int, row: Row) -> None:
    if row["value"] is None:  # which is not a score of zero
        paper = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        place = axes.get_yaxis_transform()
        axes.text(0.03, position, _why(row), transform=place, va="center", fontsize=7, color=_MUTED, bbox=paper)
        return
    colour = _PEOPLE if _is_people(row) else _OF_METHOD.get(row["method"], COLOURS["answers"])
    axes.barh(position, row["value"], height=0.7, color=colour)
    axes.plot(row["value"], position, "|", color=colour, markersize=8, clip_on=False)  # so that a zero shows
    if row["low"] is not None and row["high"] is not None:
        axes.plot([row["low"], row["high"]], [position, position], color=COLOURS["truth"], linewidth=0.9)


def _why(row: Row) -> str:
    note = row["note"].partition(",")[0]
    return note if len(note) <= 40 else "none: see the table"
