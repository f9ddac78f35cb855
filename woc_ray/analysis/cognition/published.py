"""The scores of the study's five models and its people."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from woc_ray.analysis.cognition.prompting import published_prompting
from woc_ray.analysis.cognition.regression import Fitter
from woc_ray.analysis.cognition.scoring import Respondent, benchmarks, score
from woc_ray.analysis.cognition.tasks import Task, load_tasks
from woc_ray.experiments.cognition import EXPERIMENTS
from woc_ray.types import Row


def score_published(folder: Path, fitter: Fitter | None, experiments: Iterable[str] = EXPERIMENTS) -> list[Row]:
    tasks = load_tasks(folder, experiments)  # every file is read before the first slow fit
    prompting = list(published_prompting(folder, tasks))
    return [row for task in tasks for row in _score(task, fitter)] + prompting


def _score(task: Task, fitter: Fitter | None) -> Iterator[Row]:
    for model, replies in task.published.items():
        yield from score(task, Respondent(model, None, "published"), replies, fitter)
    yield from benchmarks(task, task.items, fitter)
