"""A questions file: CSV with the columns `question` and, optionally, `id`, `answer` and `images`."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

from woc_ray.errors import InputError
from woc_ray.questions.text import decode, read_bytes
from woc_ray.records import digest
from woc_ray.study import Question, validated

_COLUMNS = ("question", "id", "answer", "images")
_NO_ANSWER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}


def read_questions(path: Path) -> list[Question]:
    text = decode(read_bytes(path), path)
    for separator in ",;\t|":
        for line, header in enumerate(_rows(text, separator, path, strict=False)):
            if "question" in (columns := [cell.lower() for cell in header]):
                if twice := [name for name in _COLUMNS if columns.count(name) > 1]:
                    raise InputError(f"{path} has the column '{twice[0]}' twice. Remove or rename one.")
                body = enumerate(_rows(text, separator, path, strict=True)[line + 1 :], line + 2)
                rows = {number: row for number, row in body if any(row) and row != header}
                return _told_apart([_question(columns, row, separator, path, number) for number, row in rows.items()])
    raise InputError(f"{path} has no column named 'question'. Save it as CSV, with that name in its first row.")


def _rows(text: str, separator: str, path: Path, *, strict: bool) -> list[list[str]]:
    """`strict` refuses a quote that is never closed, which would swallow the rows after it."""
    if strict:
        text = re.sub(rf'" +(?=[{separator}\n]|\Z)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        return [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}, by line {reader.line_num}. Check its quotes.") from None


def _question(columns: list[str], row: list[str], separator: str, path: Path, number: int) -> Question:
    where = f"{path}, row {number}"
    if any(row[len(columns) :]):
        raise InputError(f"{where} has more cells than the header. Put quotes around text that holds a separator.")
    cells = dict.fromkeys(_COLUMNS, "") | dict(zip(columns, row, strict=False))
    images = [path.parent / name.strip() for name in cells["images"].split(";") if name.strip()]
    answer = _answer(cells["answer"], separator, where)
    return validated(
        Question, {"question": cells["question"], "id": cells["id"], "answer": answer, "images": images}, where
    )


def _answer(cell: str, separator: str, where: str) -> str | None:
    if cell.lower() in _NO_ANSWER:
        return None
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", cell).replace("−", "-")
    readings = {}
    for group, point in (",.", ".,"):
        if re.fullmatch(rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)(?:[{point}]\d+)?(?:[eE][-+]?\d+)?", text):
            readings[point] = text.replace(group, "").replace(point, ".")
    if separator != ";" and "," not in text and "." in readings:
        return readings["."]  # 1.250 is a decimal, except in the semicolon files of places where it is not
    if len(set(readings.values())) != 1:
        raise InputError(f"{where}: the answer '{cell}' is not clearly one number. Write it as in 1250 or 1.25.")
    return next(iter(readings.values()))


def _told_apart(questions: list[Question]) -> list[Question]:
    """One text may be asked of several pictures; then the pictures' names go into the id."""
    ids = Counter(question.id for question in questions)
    return [
        question.model_copy(update={"id": f"{question.id}-{digest([image.name for image in question.images])[:6]}"})
        if ids[question.id] > 1 and question.images and question.id == Question(question=question.question).id
        else question
        for question in questions
    ]
