"""An estimates file: what each person answered to each question."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from woc_ray.answers import read_number
from woc_ray.errors import InputError
from woc_ray.questions.text import decode, read_bytes
from woc_ray.study import Question


class Response(NamedTuple):
    question_id: str
    condition: str
    value: float | None


def read_survey(questions: Sequence[Question], path: Path) -> list[Response]:
    rows = csv.DictReader(io.StringIO(decode(read_bytes(path), path)))
    if not {"question_id", "estimate"} <= set(rows.fieldnames or ()):
        raise InputError(f"{path} needs the columns 'question_id' and 'estimate'.")
    responses = [
        Response(row["question_id"], row.get("condition") or "verbal", read_number(row["estimate"])) for row in rows
    ]
    if unknown := {response.question_id for response in responses} - {question.id for question in questions}:
        raise InputError(f"{path} has estimates for '{min(unknown)}', which is not among the questions.")
    return responses
