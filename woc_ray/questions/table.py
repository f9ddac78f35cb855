"""A questions file: CSV with the columns `question` and, optionally, `id`, `answer` and `images`."""

import csv
import io
import re
import unicodedata
import warnings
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
                rows = {f"{path}, row {number}": row for number, row in body if any(row) and row != header}
                return _questions(columns, rows, separator, path)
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


def _questions(columns: list[str], rows: dict[str, list[str]], separator: str, path: Path) -> list[Question]:
    table = {}
    for where, row in rows.items():
        if any(row[len(columns) :]):
            raise InputError(f"{where} has more cells than the header. Put quotes around text that holds a separator.")
        table[where] = dict.fromkeys(_COLUMNS, "") | dict(zip(columns, row, strict=False))
    if (unused := [name for name in columns if name and name not in _COLUMNS]) and "answer" not in columns:
        warnings.warn(f"{path}: the column '{unused[0]}' is not used. True answers go under 'answer'.", stacklevel=1)
    points = _decimal_points([cells["answer"] for cells in table.values()], separator)
    questions = []
    for where, cells in table.items():
        images = [path.parent / name.strip() for name in cells["images"].split(";") if name.strip()]
        settings = {"question": cells["question"], "id": cells["id"], "images": images}
        questions.append(validated(Question, settings | {"answer": _answer(cells["answer"], points, where)}, where))
    return _told_apart(questions)


def _decimal_points(cells: list[str], separator: str) -> set[str]:
    """Which marks could be this column's decimal point. One cell such as 1250.5 settles it for 1,250 too."""
    settled = {point for cell in cells if len(found := _readings(cell)) == 1 for point in found}
    if not settled and separator != ";" and not any("," in cell for cell in cells):
        return {"."}  # semicolons are the sign of places where 1.250 is over a thousand
    return settled or {".", ","}


def _readings(cell: str) -> dict[str, str]:
    """The number that a cell holds, for each decimal point under which it is one."""
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell)).replace("−", "-")
    return {
        point: text.replace(group, "").replace(point, ".")
        for group, point in ((",", "."), (".", ","))
        if re.fullmatch(rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)(?:[{point}]\d+)?(?:[eE][-+]?\d+)?", text)
    }


def _answer(cell: str, points: set[str], where: str) -> str | None:
    if cell.lower() in _NO_ANSWER:
        return None
    numbers = {number for point, number in _readings(cell).items() if point in points}
    if len(numbers) != 1:
        raise InputError(f"{where}: the answer '{cell}' is not clearly one number. Write it as in 1250 or 1.25.")
    return numbers.pop()


def _told_apart(questions: list[Question]) -> list[Question]:
    """One text may be asked of several pictures; then the pictures' names go into the id."""
    ids = Counter(question.id for question in questions)
    return [
        question.model_copy(update={"id": f"{question.id}-{digest([image.name for image in question.images])[:6]}"})
        if ids[question.id] > 1 and question.images and question.id == Question(question=question.question).id
        else question
        for question in questions
    ]
