"""The visual cognition experiments' part of a report: the paper's plots, with the runs' models added."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from woc_ray.analysis.cognition.layout import METHODS_EXPLAINED, ScoreTable, convergence, score_tables
from woc_ray.analysis.cognition.published import score_published
from woc_ray.analysis.cognition.regression import Fitter
from woc_ray.analysis.cognition.runs import experiments_of, score_run
from woc_ray.analysis.cognition.scoring import fit_warnings
from woc_ray.analysis.contents import Contents
from woc_ray.errors import WocError
from woc_ray.experiments.cognition import EXPERIMENTS
from woc_ray.experiments.cognition.data import COMMIT, REPOSITORY, data_folder
from woc_ray.report.cognition_plots import bar_figure
from woc_ray.report.parts import Cell, Note, Numeric, Part, Section, Table
from woc_ray.report.privacy import public_message
from woc_ray.report.sources import Sources
from woc_ray.report.text import MISSING
from woc_ray.types import Row

_TITLE = "Visual cognition"
_STUDY = (
    "The experiments, the five published models' answers and the analysis are those of Schulze Buschoff, Akata, Bethge "
    'and Schulz (2025), "Visual cognition in multimodal large language models", Nature Machine Intelligence 7, 96–106. '
    f"Every figure here is computed from their files, github.com/{REPOSITORY} at {COMMIT[:7]}."
)
_ABOUT = {
    "towers": ("Block towers", "Images: Lerer, Gross and Fergus (2016). People: Schulze Buschoff et al. (2025)."),
    "jenga": ("Jenga", "Images and people: Zhou, Smith, Tenenbaum and Gerstenberg (2023)."),
    "michotte": ("Michotte", "Images and people: Gerstenberg, Peterson, Goodman, Lagnado and Tenenbaum (2017)."),
    "astronaut": ("The astronaut", "Images and people: Jara-Ettinger, Schulz and Tenenbaum (2020)."),
    "help_or_hinder": ("Help or hinder", "Images and people: Wu, Sridhar and Gerstenberg (2023)."),
}
_OF_PROMPTS = ("pearson_r", "changed", "shift")
_BARS = "Grey bars are the published models, and whiskers are 95% intervals."
_PSEUDO_R = "Pseudo r is the signed root of the Bayesian R² against people, so its interval never crosses zero."
_PROMPTS = "Pearson r is with the human mean. A change is measured from the answers to the unchanged prompt."


def sections(runs: Sequence[Contents], data: Path | None) -> list[Section]:
    """Sections for the runs that are of these experiments."""
    experiments = [name for name in EXPERIMENTS if any(name in experiments_of(run) for run in runs)]
    if not experiments:
        return []
    try:
        folder = data_folder(data, images=False)
    except WocError as error:
        if data:
            raise
        return [Section(_TITLE, [Note(f"The scores are left out. {public_message(str(error))}")])]
    sources, fitter = Sources(runs, []), Fitter(lambda message: print(message, file=sys.stderr, flush=True))
    ours = list(_of_runs(sources, folder, fitter))
    results = ours + _comparable(score_published(folder, fitter, experiments), ours)
    notes = [*_caveats(sources, ours), *fit_warnings(results, fitter)]
    opening: list[Part] = [_STUDY, f"For each model run here, {METHODS_EXPLAINED}", *map(Note, notes)]
    opening += [*filter(None, [convergence(results)]), Table("cognition", "Every score.", results, on_page=False)]
    parts = {name: list(_parts(name, [row for row in results if row["experiment"] == name])) for name in experiments}
    return [Section(_TITLE, opening), *(Section(_ABOUT[name][0], parts[name]) for name in experiments)]


def _of_runs(sources: Sources, folder: Path, fitter: Fitter) -> Iterator[Row]:
    for source in sources.runs:
        assert source.run
        for row in score_run(source.run, folder, fitter, with_benchmarks=False):
            yield row | {"model": sources.model_of({"model": source.models[row["model"]], "source": source.name})}


def _comparable(published: list[Row], ours: list[Row]) -> list[Row]:
    """The published prompting analysis is shown only beside the runs' own."""
    variants = {None, *(row["variant"] for row in ours)}
    return [row for row in published if row["variant"] in variants]


def _caveats(sources: Sources, ours: list[Row]) -> Iterator[str]:
    if wordings := dict.fromkeys(str(row["wording"]) for row in sources.estimates if row["wording"]):
        yield (
            f"Wording of the prompts here: {'; '.join(wordings)}. "
            "The published models were asked in the authors' words, and wording moves results."
        )
    if in_part := dict.fromkeys(_ABOUT[row["experiment"]][0] for row in ours if row["n"] < row["n_total"]):
        yield (
            f"Only some of the images were run in: {', '.join(in_part)}. The published models and people are scored "
            "on all of them, so the bars are not of the same images."
        )


def _parts(experiment: str, results: list[Row]) -> Iterator[Part]:
    yield _ABOUT[experiment][1]
    if main := [row for row in results if row["statistic"] not in _OF_PROMPTS]:
        yield bar_figure(f"cognition-{experiment}", f"{_BARS} {_PSEUDO_R}", main)
    if of_prompts := [row for row in results if row["statistic"] in _OF_PROMPTS]:
        yield bar_figure(f"cognition-{experiment}-prompts", f"The prompting analysis. {_PROMPTS} {_BARS}", of_prompts)
    for table in score_tables(results):
        if len(table.headings) > 2:  # one statistic and its count: the plot says it all
            yield _table(table)


def _table(table: ScoreTable) -> Table:
    """Each note stands in the row that it is about."""
    rows: list[dict[str, Cell]] = []
    for who, cells in table.rows.items():
        figures = (Numeric(MISSING if text in ("", "-") else text) for text in cells)
        notes = [note.removeprefix(f"{who}: ") for note in table.notes if note.startswith(f"{who}: ")]
        noted = {"note": " ".join(notes) or None} if table.notes else {}
        rows.append({"Who": who, **dict(zip(table.headings, figures, strict=True)), **noted})
    name = "-".join(["cognition", *re.findall(r"\w+", table.title)])
    experiment, _, question = table.title.partition(": ")
    return Table(name, f"{_ABOUT[experiment][0]}: {question.replace('_', ' ')}. Brackets hold 95% intervals.", rows)
