"""The report's sections for these experiments: the paper's plots, with the runs' models added."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import cast

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from woc_ray.analysis.contents import Contents
from woc_ray.errors import WocError
from woc_ray.experiments.cognition import scores, tables
from woc_ray.experiments.cognition.data import COMMIT, REPOSITORY, data_folder
from woc_ray.experiments.cognition.prompts import CONDITIONS
from woc_ray.experiments.cognition.regression import Fitter
from woc_ray.experiments.cognition.scores import METHODS, PEOPLE, RANDOM, Score, respondent_of
from woc_ray.report.content import MISSING, Cell, Figure, Note, Numeric, Part, Section, Table, clip_line
from woc_ray.report.data import ReportData
from woc_ray.report.figures import COLOURS, GREY
from woc_ray.report.privacy import public_message

_TITLE = "Visual cognition"
_STUDY = (
    "The experiments, the five published models' answers and the analysis are those of Schulze Buschoff, Akata, Bethge "
    'and Schulz (2025), "Visual cognition in multimodal large language models", Nature Machine Intelligence 7, 96–106. '
    f"Every figure here is computed from their files, github.com/{REPOSITORY} at {COMMIT[:7]}."
)
_ABOUT = {  # each experiment's title and credits
    "towers": ("Block towers", "Images: Lerer, Gross and Fergus (2016). People: Schulze Buschoff et al. (2025)."),
    "jenga": ("Jenga", "Images and people: Zhou, Smith, Tenenbaum and Gerstenberg (2023)."),
    "michotte": ("Michotte", "Images and people: Gerstenberg, Peterson, Goodman, Lagnado and Tenenbaum (2017)."),
    "astronaut": ("The astronaut", "Images and people: Jara-Ettinger, Schulz and Tenenbaum (2020)."),
    "help_or_hinder": ("Help or hinder", "Images and people: Wu, Sridhar and Gerstenberg (2023)."),
}
_BARS = "Grey bars are the published models, and whiskers are 95% intervals."
_PSEUDO_R = "Pseudo r is the signed root of the Bayesian R² against people, so its interval never crosses zero."
_PROMPTS = "Pearson r is with the human mean. A change is measured from the answers to the unchanged prompt."

_CORRELATIONS = ("pseudo_r", "pearson_r")
_PLOTTED = (*_CORRELATIONS, "accuracy", "accuracy_by_words", "distance", "distance_to_people", "changed", "shift")
_METHOD_COLOURS = {"greedy": COLOURS["greedy"], "single": "#56b4e9", "crowd": COLOURS["median"]}
_PEOPLE_COLOUR = "#e69f00"
_BAR_INCHES, _CHARACTER_INCHES, _PLOT_INCHES = 0.19, 0.066, 2.1


def sections(runs: Sequence[Contents], data: Path | None, announce: Callable[[str], None]) -> list[Section]:
    """Return an opening section, and one for each experiment in these runs. `data` is the user's copy, if any."""
    try:
        folder = data_folder(data, images=False)
    except WocError as error:
        if data:
            raise
        return [Section(_TITLE, [Note(f"The scores are left out. {public_message(str(error))}")])]
    experiments = [name for name in _ABOUT if any(name in scores.experiments_of(run) for run in runs)]
    report, fitter, ours = ReportData(runs), Fitter(announce), []
    for name, run in report.runs.items():
        for row in scores.score_run(run, folder, fitter, with_benchmarks=False):
            ours.append(
                row | {"model": report.model_label({"model": report.public_labels[row["model"]], "source": name})}
            )
    variants = {None, *(row["variant"] for row in ours)}  # the published prompting analysis is shown only beside ours
    results = ours + [row for row in scores.score_published(folder, fitter, experiments) if row["variant"] in variants]
    notes = [*_caveats(report, ours), *scores.fit_warnings(results, fitter)]
    opening: list[Part] = [_STUDY, f"For each model run here, {tables.METHODS_EXPLAINED}", *map(Note, notes)]
    if convergence := tables.convergence(results):
        opening.append(convergence)
    opening.append(Table("cognition", "Every score.", cast(list[dict[str, Cell]], results), on_page=False))
    parts = {name: list(_parts(name, [row for row in results if row["experiment"] == name])) for name in experiments}
    return [Section(_TITLE, opening), *(Section(_ABOUT[name][0], parts[name]) for name in experiments)]


def _caveats(report: ReportData, ours: list[Score]) -> Iterator[str]:
    if wordings := dict.fromkeys(str(row["wording"]) for row in report.estimates if row["wording"]):
        yield (
            f"Wording of the prompts here: {'; '.join(wordings)}. "
            "The published models were asked in the authors' words, and wording moves results."
        )
    if in_part := dict.fromkeys(_ABOUT[row["experiment"]][0] for row in ours if row["n"] < row["n_total"]):
        yield (
            f"Only some of the images were run in: {', '.join(in_part)}. The published models and people are scored "
            "on all of them, so the bars are not of the same images."
        )


def _parts(experiment: str, results: list[Score]) -> Iterator[Part]:
    yield _ABOUT[experiment][1]
    if main := [row for row in results if row["statistic"] not in tables.PROMPTING_STATISTICS]:
        yield _bar_figure(f"cognition-{experiment}", f"{_BARS} {_PSEUDO_R}", main)
    if prompting := [row for row in results if row["statistic"] in tables.PROMPTING_STATISTICS]:
        yield _bar_figure(f"cognition-{experiment}-prompts", f"The prompting analysis. {_PROMPTS} {_BARS}", prompting)
    for table in tables.score_tables(results):
        if len(table.headings) > 2:  # a table of one statistic and its count would only repeat the plot
            yield _report_table(table)


def _report_table(table: tables.ScoreTable) -> Table:
    rows: list[dict[str, Cell]] = []
    for who, cells in table.rows.items():
        figures = (Numeric(MISSING if text in ("", "-") else text) for text in cells)
        rows.append({"Who": who, **dict(zip(table.headings, figures, strict=True))})
        if table.notes:
            rows[-1]["note"] = " ".join(note for whose, note in table.notes if whose == who) or None
    name = "-".join(["cognition", table.experiment, *re.findall(r"\w+", table.question)])
    caption = f"{_ABOUT[table.experiment][0]}: {table.question.replace('_', ' ')}. Brackets hold 95% intervals."
    return Table(name, caption, rows)


def _bar_figure(name: str, caption: str, results: Sequence[Score]) -> Figure:
    """Return a figure with a panel per question and statistic, and a bar per respondent."""
    groups: dict[tuple[str, str], list[Score]] = {}
    for row in results:
        title = row["question"]
        if row["variant"] in CONDITIONS:  # each gets its own panel
            title, row = f"{title}, {row['variant']}", row | {"variant": None}
        if row["statistic"] in _PLOTTED:
            groups.setdefault((title.replace("_", " "), row["statistic"]), []).append(row)
    panels = [partial(_draw_panel, *key, rows) for key, rows in groups.items()]
    labels = [_bar_labels(rows) for rows in groups.values()]
    left = 0.25 + _CHARACTER_INCHES * max(len(label) for each in labels for label in each)
    size = (left + _PLOT_INCHES + 0.25, 0.75 + _BAR_INCHES * max(map(len, labels)))
    return Figure(name, caption, panels, panel_inches=size, margin_inches=(left, 0.45, 0.25, 0.3))


def _bar_labels(rows: Sequence[Score]) -> list[str]:
    """Return each bar's label. A model's owner is left out, unless two models differ only in that."""
    short = {row["model"]: row["model"].rpartition("/")[2] for row in rows if row["method"] in METHODS}
    if len(set(short.values())) < len(short):
        short = {}
    labels = []
    for who in map(respondent_of, rows):
        if who != RANDOM:
            named = who._replace(model=clip_line(short.get(who.model, who.model), 24))
            labels.append("people" if who == PEOPLE else tables.respondent_label(named))
    return labels


def _draw_panel(title: str, statistic: str, rows: Sequence[Score], axes: Axes) -> None:
    bars = [row for row in rows if respondent_of(row) != RANDOM]
    for position, row in enumerate(bars):
        _draw_bar(axes, position, row)
    axis = tables.HEADINGS[statistic].replace("by colour", "accuracy, by colour")
    for row in rows:
        if respondent_of(row) == RANDOM and row["value"] is not None:
            axes.axvline(row["value"], color=GREY, linewidth=0.8, linestyle="--")
            axis += " (dashed: random)"
    axes.set_yticks(range(len(bars)), _bar_labels(rows))
    axes.tick_params(axis="y", length=0)
    axes.set(title=title, xlabel=axis, ylim=(len(bars) - 0.4, -0.6))
    if statistic in tables.SHARES:
        axes.set(xlim=(0, 1.02), xticks=(0, 0.25, 0.5, 0.75, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    elif statistic in _CORRELATIONS:
        axes.set(xlim=(-1, 1), xticks=(-1, -0.5, 0, 0.5, 1))
        axes.axvline(0, color=GREY, linewidth=0.6)
    else:
        axes.set_xlim(left=0)


def _draw_bar(axes: Axes, position: int, row: Score) -> None:
    if row["value"] is None:  # say why, so that it is not taken for a score of zero
        why = (row["note"] or "").partition(",")[0]
        text, box = why if len(why) <= 40 else "none: see the table", {"fc": "white", "ec": "none", "pad": 0.5}
        axes.text(0.03, position, text, transform=axes.get_yaxis_transform(), va="center", size=7, c=GREY, bbox=box)
        return
    colour = _PEOPLE_COLOUR if respondent_of(row) == PEOPLE else _METHOD_COLOURS.get(row["method"], COLOURS["answers"])
    axes.barh(position, row["value"], height=0.7, color=colour)
    axes.plot(row["value"], position, "|", color=colour, markersize=8, clip_on=False)  # so that a zero shows
    if row["low"] is not None and row["high"] is not None:
        axes.plot([row["low"], row["high"]], [position, position], color=COLOURS["truth"], linewidth=0.9)
