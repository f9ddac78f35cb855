"""MARBLES: how many marbles, M&Ms or quarters fill each of five containers.

The questions, true answers and prompts are those of Chuang, Harlalka, Narendran, Cheung, Gao, Suresh, Hu and Rogers,
"Probing LLM World Models: Enhancing Guesstimation with Wisdom of Crowds Decoding", arXiv 2501.17310.
Each true answer is the median of three counts. The prompts are the defaults of `Variant`.
"""

import csv
from importlib.resources import files
from pathlib import Path

from woc_ray.errors import InputError
from woc_ray.inputs.photos import photos_by_question
from woc_ray.study import Question, Study


def questions() -> list[Question]:
    rows = csv.DictReader((files(__package__) / "marbles.csv").read_text(encoding="utf-8").splitlines())
    return [Question(id=row["id"], question=row["question"], answer=float(row["answer"])) for row in rows]


def with_photos(study: Study, folder: Path) -> Study:
    """The study in both conditions: in words alone, and with the photographs in the folder."""
    ids = [question.id for question in questions()]
    if any(question.id not in ids or question.images for question in study.questions):
        raise InputError(
            "--photos is for marbles. For questions of your own, name their images in the file's `images` column; "
            "`both_conditions: true` in a study file asks them without the images too."
        )
    photos = photos_by_question(folder, ids)
    shown = tuple(question.model_copy(update={"images": photos.get(question.id, ())}) for question in study.questions)
    return study.model_copy(update={"questions": shown, "both_conditions": True})
