"""A questions file: CSV with the columns `question` and, optionally, `id`, `answer` and `images`."""

import csv
import io
import re
from pathlib import Path

from woc_ray.errors import InputError
from woc_ray.questions.text import decode, read_bytes
from woc_ray.study import Question, validated


def read_questions(path: Path) -> list[Question]:
    text = decode(read_bytes(path), path)
    try:
        for separator in ",;\t|":
            rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=separator)]
            for line, row in enumerate(rows):
                if "question" in (header := [cell.lower() for cell in row]):
                    body = enumerate(rows[line + 1 :], line + 2)
                    return [_question(header, row, path, number) for number, row in body if any(row)]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None
    raise InputError(f"{path} has no column named 'question'. Put that name in its first row.")


def _question(header: list[str], row: list[str], path: Path, number: int) -> Question:
    where = f"{path}, row {number}"
    if any(row[len(header) :]):
        raise InputError(f"{where} has more cells than the header. Put quotes around text that holds a separator.")
    cells = dict(zip(header, row, strict=False))
    answer = cells.get("answer") or None
    if answer and not re.fullmatch(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?", answer):
        raise InputError(f"{where}: the answer '{answer}' is not a plain number. Write it as in 1234.5.")
    images = [path.parent / name.strip() for name in cells.get("images", "").split(";") if name.strip()]
    settings = {"question": cells.get("question", ""), "id": cells.get("id", ""), "answer": answer, "images": images}
    return validated(Question, settings, where)
