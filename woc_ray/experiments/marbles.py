"""MARBLES: how many marbles, M&Ms or quarters fill each of five containers.

The questions, true answers and prompts are those of Chuang, Harlalka, Narendran, Cheung, Gao, Suresh, Hu and Rogers,
"Probing LLM World Models: Enhancing Guesstimation with Wisdom of Crowds Decoding", arXiv 2501.17310.
Each true answer is the median of three counts. The prompts are the defaults of `Variant`.
"""

import csv
import re
from importlib.resources import files
from pathlib import Path

from woc_ray.errors import InputError
from woc_ray.inputs.images import photos_by_question
from woc_ray.study import BaseStudy, Question
from woc_ray.types import Row

CITATION = (
    "Chuang, Harlalka, Narendran, Cheung, Gao, Suresh, Hu and Rogers, “Probing LLM World Models: Enhancing "
    "Guesstimation with Wisdom of Crowds Decoding”, arXiv 2501.17310, first version"
)


def questions() -> list[Question]:
    rows = _read_table("marbles.csv")
    return [Question(id=row["id"], question=row["question"], answer=float(row["answer"])) for row in rows]


def with_photos(study: BaseStudy, folder: Path) -> BaseStudy:
    """Return the study in both conditions: in words alone, and with the photographs in the folder."""
    ids = [question.id for question in questions()]
    if any(question.id not in ids or question.images for question in study.questions):
        raise InputError(
            "--photos is for marbles. For questions of your own, name their images in the file's `images` column; "
            "`both_conditions: true` in a study file asks them without the images too."
        )
    photos = photos_by_question(folder, ids)
    shown = tuple(question.model_copy(update={"images": photos.get(question.id, ())}) for question in study.questions)
    return study.model_copy(update={"questions": shown, "both_conditions": True})


def published_errors() -> list[Row]:
    """Return the paper's errors, by condition, model and method. Two greedy errors are infinite, as published."""
    rows = _read_table("marbles-published.csv")
    return [row | {key: float(row[key]) if row[key] else None for key in ("error", "low", "high")} for row in rows]


def is_same_model(ours: str, published: str) -> bool:
    """Return whether a name such as 'vllm:meta-llama/Meta-Llama-3.1-8B' means the paper's 'llama-3.1-8b'."""
    names = (ours.partition(":")[2].rpartition("/")[2], published)
    return len({re.sub("^meta-|-hf$", "", name.lower()) for name in names}) == 1


def _read_table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((files(__package__) / name).read_text(encoding="utf-8").splitlines()))
