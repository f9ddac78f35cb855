"""The prompting analysis: astronaut 1a under four prompts, scored by Pearson's r with the human mean."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from woc_ray.analysis.cognition.files import numbers, table, where
from woc_ray.analysis.cognition.replies import one_each
from woc_ray.analysis.cognition.scoring import Respondent, score
from woc_ray.analysis.cognition.tasks import Task, astronaut_items
from woc_ray.types import Row

_FILES = {
    "standard_single_number": "1_basic_number",
    "simplified_single_number": "2_easy_number",
    "standard_step_by_step": "3_basic_cot",
    "simplified_step_by_step": "4_easy_cot",
}
_MODELS = {"GPT-4V": "gpt4", "GPT-4V-Preview": "prev", "FUYU": "fuyu"}


def prompting_tasks(tasks: Iterable[Task]) -> list[Task]:
    return [
        replace(task, statistics=("pearson_r",), people=task.people[task.people["item"].str.startswith("1a/")])
        for task in tasks
        if task.experiment == "astronaut" and task.people is not None
    ]


def published_prompting(folder: Path, tasks: Iterable[Task]) -> Iterator[Row]:
    if not (tasks := prompting_tasks(tasks)):
        return
    with table(folder, "data/ASTRONAUT_RESULTS.csv") as rows:
        items = astronaut_items(where(rows, Id="a")).tolist()  # the recorded answers follow these rows in order
    answers = {}
    for variant, condition in _FILES.items():
        with table(folder, f"eval/results/prompt_analysis/{condition}_comb.csv") as rows:
            if [Path(str(image)).stem for image in rows["img"]] != [item.rpartition("/")[2] for item in items]:
                raise ValueError("its images are not those of experiment 1a in ASTRONAUT_RESULTS.csv")
            for model, column in _MODELS.items():
                answers[Respondent(model, variant, "published")] = dict(zip(items, numbers(rows[column]), strict=True))
    for task in tasks:
        for who, given in answers.items():
            yield from score(task, who, one_each(given), None)
