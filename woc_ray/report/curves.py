"""The section on error against the number of samples."""

import math
from functools import partial

from matplotlib.axes import Axes

from woc_ray.analysis.curves import RESAMPLINGS, curves
from woc_ray.report.axis import log_ticks, tick_label
from woc_ray.report.figures import COLOURS
from woc_ray.report.parts import Figure, Section, Table
from woc_ray.report.sources import Sources, by_group, key_of
from woc_ray.report.text import line, with_se
from woc_ray.types import Row
from woc_ray.wording import counted

_MOST_SHARED_DECADES = 4
_KEY_EVERY = 6  # panels
_LAST_DECADE = 308.25  # of a float
_METHOD = (
    f"At each size, {RESAMPLINGS} resamplings draw that many of each question's readable answers, without replacement, "
    "and average the normalised error over the questions. A curve is the mean of the resamplings, and its band one "
    f"standard error each way: their standard deviation divided by √{RESAMPLINGS}. That is the noise of resampling on "
    "these questions, not the uncertainty over questions. A question with fewer answers gives all that it has, so each "
    "curve ends at the table's error, with no band."
)

Limits = tuple[float, float]


def section(sources: Sources) -> Section | None:
    points: list[Row] = [
        {"source": source.name} | point
        for source in sources.all
        for point in curves(source.rows("estimates"), source.distributions, source.seed)
    ]
    if not points:
        return None
    greedy = {key_of(row): row["error"] for row in sources.rows("errors") if row["method"] == "greedy"}
    groups = [(rows, greedy.get(key_of(rows[0]))) for rows in by_group(points)]
    limits = [_limits(*group) for group in groups]
    overall = min(low for low, _ in limits), max(high for _, high in limits)
    is_shared = overall[1] - overall[0] <= _MOST_SHARED_DECADES
    panels = [
        partial(
            _draw, _title(sources, rows[0]), rows, level, overall if is_shared else own, has_key=place % _KEY_EVERY == 0
        )
        for place, ((rows, level), own) in enumerate(zip(groups, limits, strict=True))
    ]
    caption = "Error against the number of samples, on log axes. Greedy decoding is the level line."
    caption += "" if is_shared else " The panels differ too much to share a scale."
    rows = [
        sources.columns_of(point)
        | {"Method": point["method"], "Samples": point["n_samples"], "Error": with_se(point["error"], point["se"])}
        for point in points
    ]
    figure = Figure("error-curves", caption, panels, 3, (3.4, 2.9), (0.66, 0.46, 0.16, 0.62))
    table = Table("error-curves", "Error against the number of samples.", rows, points, on_page=False)
    return Section("Error against the number of samples", [figure, _METHOD, table])


def _title(sources: Sources, row: Row) -> str:
    variant = [row["variant"]] * (row["variant"] != "default")
    details = ", ".join([*variant, row["condition"], counted(row["n_questions"], "question")])
    return f"{line(sources.model_of(row), 44)}\n{line(details, 44)}"


def _limits(points: list[Row], greedy: float | None) -> Limits:
    """In decades. An error of zero is drawn on the lower limit, well below all the others."""
    errors = [point["error"] + side * point["se"] for point in points for side in (0, 1)]
    errors += [greedy] * (greedy is not None)
    decades = [min(math.log10(error), _LAST_DECADE) for error in errors if error] or [0]
    margin = max(0.12 * (max(decades) - min(decades)), 0.08)
    return min(decades) - margin * (2 if 0 in errors else 1), min(max(decades) + margin, _LAST_DECADE)


def _draw(title: str, points: list[Row], greedy: float | None, limits: Limits, axes: Axes, *, has_key: bool) -> None:
    """The logarithms go on linear axes, since matplotlib's log axis overflows before errors do."""
    low, high = limits

    def height(error: float) -> float:
        return min(max(low, math.log10(error)), high) if error > 0 else low

    for method, shape in (("median", "v"), ("mode", "D")):
        curve = [point for point in points if point["method"] == method]
        across = [math.log10(point["n_samples"]) for point in curve]
        lower, middle, upper = ([height(point["error"] + side * point["se"]) for point in curve] for side in (-1, 0, 1))
        axes.fill_between(across, lower, upper, color=COLOURS[method], alpha=0.2, linewidth=0)
        style: Row = {"color": COLOURS[method], "clip_on": False, "zorder": 4 if method == "median" else 3}
        axes.plot(across, middle, marker=shape, markersize=3, linewidth=1.4, label=method, **style)
    if greedy is not None:
        axes.axhline(height(greedy), color=COLOURS["greedy"], linestyle="--", lw=1.4, label="greedy", clip_on=False)
    _draw_scales(points[-1]["n_samples"], limits, greedy == 0 or any(point["error"] == 0 for point in points), axes)
    axes.text(-0.22, 1.16, title, transform=axes.transAxes, fontsize=9)
    if has_key:
        axes.legend(loc="lower right", bbox_to_anchor=(1.03, 0.97), ncols=3, columnspacing=1, handlelength=1.6)


def _draw_scales(largest: int, limits: Limits, has_zero: bool, axes: Axes) -> None:
    low, high = limits
    sizes = [size for size in log_ticks(1, max(largest, 2)) if size.is_integer()]
    axes.set_xticks([math.log10(size) for size in sizes], map(tick_label, sizes))
    ticks = {math.log10(tick): tick_label(tick) for tick in log_ticks(10 ** max(low, -307), 10 ** max(high, -306))}
    if has_zero:
        ticks = {low: "0"} | {at: label for at, label in ticks.items() if at > low + (high - low) / 12}
    axes.set_yticks(list(ticks), ticks.values())
    axes.set(ylim=limits, xlabel="Samples per question", ylabel="Normalised error")
    axes.grid(axis="y", color="#e6e9ed", linewidth=0.6)
    axes.xaxis.set_label_coords(0.5, -0.15)  # quicker than having them placed
    axes.yaxis.set_label_coords(-0.19, 0.5)
