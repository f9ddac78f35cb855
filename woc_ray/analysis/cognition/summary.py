"""What `woc cognition score` gives: the scores of a run, of the published answers or of both, with their warnings."""

from collections.abc import Callable, Iterator
from pathlib import Path

from woc_ray.analysis.cognition.published import score_published
from woc_ray.analysis.cognition.regression import Fitter
from woc_ray.analysis.cognition.runs import experiments_of, score_run
from woc_ray.analysis.cognition.scoring import fit_warnings
from woc_ray.analysis.contents import Contents
from woc_ray.analysis.summary import Summary
from woc_ray.errors import InputError
from woc_ray.experiments.cognition import parse_id
from woc_ray.experiments.cognition.data import data_folder
from woc_ray.types import Row
from woc_ray.wording import agreeing


def summarise_scores(
    run: Contents | None, data: Path | None, *, published: bool, announce: Callable[[str], None]
) -> Summary:
    if run and not experiments_of(run):
        raise InputError(
            f"{run.folder.location} holds none of the visual cognition experiments. "
            "Name a folder that `woc cognition run` wrote, or see this one with `woc show`."
        )
    folder, fitter = data_folder(data, images=False), Fitter(announce)
    results = score_run(run, folder, fitter, with_benchmarks=not published) if run else []
    warnings = list(_run_warnings(run, results)) if run else []
    results += score_published(folder, fitter) if published else []
    warnings += fit_warnings(results, fitter)
    warnings += run.summary["warnings"] if run else []
    return {"results": results, "warnings": warnings}


def _run_warnings(run: Contents, results: list[Row]) -> Iterator[str]:
    if not run.complete:
        yield "This run is unfinished, and is scored on what it holds. Its command goes on from here."
    if in_part := dict.fromkeys(row["experiment"] for row in results if row["n"] < row["n_total"]):
        yield (
            f"The run holds only some of the images of {', '.join(in_part)}. "
            "Its scores are of those, so they cannot be set beside the published ones."
        )
    if foreign := {row["question_id"] for row in run.summary["estimates"] if not parse_id(row["question_id"])}:
        count = len(foreign)
        yield agreeing(count, f"{count:,} question[ is|s are] of none of these experiments, and [is|are] not scored.")
