"""A questions file: the column `question` and, optionally, `id`, `answer`, `images` and those of an answer's type."""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

from woc_ray.errors import InputError
from woc_ray.inputs.answer_types import TYPE_COLUMNS, has_types, type_settings
from woc_ray.inputs.cells import LONGEST_CELL, Cells, Exact, Faulty, Listed, Sheet, items, quoted, require_whole
from woc_ray.inputs.delimited import find_header, split
from woc_ray.inputs.images import image_path
from woc_ray.inputs.lines import as_column, text_as_column
from woc_ray.inputs.numerals import decimal_marks, readings
from woc_ray.inputs.sheets import body, find_table, first_row, read_content, total_label
from woc_ray.study import Question, validated
from woc_ray.types import NUMERIC_TYPES, digest

MOST_QUESTIONS = 200_000
_COLUMNS = ("question", "id", "answer", "images")
_NO_ANSWER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?"}
_LIKE_IMAGES = re.compile(r"(?:image|img|photo|picture)s?(?:[ _-]?(?:\d+|paths?|files?))?")
_LIKE_ID = re.compile(r"question[ _-]?id|qid")


def read_questions(path: Path) -> list[Question]:
    table = _table(path)
    columns = [name.lower() for name in table.rows[0][1]]
    if twice := [name for name in _COLUMNS if columns.count(name) > 1]:
        raise InputError(f"{path} has the column '{twice[0]}' twice. Remove or rename one.")
    if len(table.rows) > MOST_QUESTIONS + 1:
        raise InputError(f"{path} has more than {MOST_QUESTIONS:,} questions. Split it.")
    rows = _named_rows(table, columns)
    if not rows:
        raise InputError(f"{path} needs at least one question, and has none.")
    typed = has_types([cells for _, cells in rows], path)
    _warn_of_unused([name for name in columns if not (typed and name in TYPE_COLUMNS)], path)
    forms = [type_settings(cells, table.place(number)) if typed else {} for number, cells in rows]
    numeric = [cells["answer"] for (_, cells), form in zip(rows, forms, strict=True) if _is_numeric(form)]
    marks = decimal_marks(numeric, table.separator)
    questions = _told_apart(
        [
            _question(cells, form, marks, table.place(number), path.parent)
            for (number, cells), form in zip(rows, forms, strict=True)
        ]
    )
    _refuse_repeated_rows(questions, [number for number, _ in rows], table)
    return questions


def _table(path: Path) -> Sheet:
    content = read_content(path)
    if isinstance(content, str):
        separator, header = find_header(content, _header_score) or ("", [])
        content = [split(content, separator, path) if len(header) > 1 else text_as_column(content, path)]
    if table := find_table(content, _header_score):
        return table
    filled = [sheet for sheet in content if sheet.rows]
    if not filled:
        raise InputError(f"{path} needs at least one question, and has none.")
    used = {position for _, cells in filled[0].rows for position, cell in enumerate(cells) if cell}
    if len(filled) == len(used) == 1 and not filled[0].keyed:
        return as_column(filled[0])
    raise InputError(f"{path} has no column named 'question', only {first_row(filled)}. Give one that name.")


def _named_rows(table: Sheet, columns: Cells) -> list[tuple[int, dict[str, str]]]:
    def named(row: Cells) -> dict[str, str]:
        return dict.fromkeys(_COLUMNS, "") | dict(zip(columns, row, strict=False))

    def is_a_question(row: Cells) -> bool:
        """Even "Mean" is one, unless it has just a figure and closes a list of sentences."""
        cells = named(row)
        if cells["question"] != total_label(row):
            return bool(cells["question"])
        among_sentences = " " in named(table.rows[1][1])["question"]
        return bool(cells["id"] or cells["images"]) or not (cells["answer"] and among_sentences)

    return [(number, named(row)) for number, row in body(table, is_a_question)]


def _header_score(cells: Cells) -> int:
    names = {cell.lower() for cell in cells}
    return len(names.intersection(_COLUMNS)) if "question" in names else 0


def _warn_of_unused(columns: Cells, path: Path) -> None:
    unused = [name for name in columns if name not in ("", *_COLUMNS) and not name.startswith(("unnamed: ", "__index"))]
    for name in unused:
        if _LIKE_IMAGES.fullmatch(name) or (_LIKE_ID.fullmatch(name) and "id" not in columns):
            home = "id" if _LIKE_ID.fullmatch(name) else "images"
            warnings.warn(f"{path}: the column {quoted(name)} is not used. Did you mean '{home}'?", stacklevel=1)
    others = [name for name in unused if not (_LIKE_IMAGES.fullmatch(name) or _LIKE_ID.fullmatch(name))]
    if others and "answer" not in columns:
        first = quoted(others[0])
        warnings.warn(f"{path}: the column {first} is not used. True answers go under 'answer'.", stacklevel=1)


def _question(cells: dict[str, str], form: dict[str, Any], marks: set[str], place: str, folder: Path) -> Question:
    for name in _COLUMNS:
        cell = cells[name]
        if isinstance(cell, Faulty) and not (name == "answer" and cell == "#N/A"):
            raise InputError(
                f"{place}: the {name} {quoted(cell)} is a formula with no value. Mend it, or recalculate and save."
            )
        if len(cell) > LONGEST_CELL:
            raise InputError(f"{place}: the {name} is longer than {LONGEST_CELL:,} characters. Shorten it.")
        require_whole(cell, f"{place}: the {name}")
    if not cells["question"]:
        raise InputError(f"{place}: the question is empty. Fill it in, or remove the rest too.")
    if isinstance(cells["question"], Listed):
        raise InputError(f"{place}: the question should be one piece of text, not {quoted(cells['question'])}.")
    settings = {
        "question": str(cells["question"]),
        "id": str(cells["id"]),
        "answer": _answer(cells["answer"], marks, place) if _is_numeric(form) else _label(cells["answer"], form),
        "images": [image_path(name, folder, place) for name in items(cells["images"])],
    }
    return validated(Question, settings | form, place)


def _is_numeric(form: dict[str, Any]) -> bool:
    return form.get("type", "number") in NUMERIC_TYPES


def _label(cell: str, form: dict[str, Any]) -> str | None:
    is_a_choice = cell.lower() in map(str.lower, form.get("choices", ()))  # as "none" may be
    return None if cell.lower() in _NO_ANSWER and not is_a_choice else str(cell)


def _answer(cell: str, marks: set[str], place: str) -> float | str | None:
    if cell.lower() in _NO_ANSWER:
        return None
    found = {".": cell.removesuffix("%")} if isinstance(cell, Exact) else readings(cell)
    numbers = {number for mark, number in found.items() if mark in marks or isinstance(cell, Exact)}
    if len(numbers) != 1:
        doubt = f"could be {' or '.join(sorted(numbers))}" if numbers else "is not clearly one number"
        raise InputError(f"{place}: the answer {quoted(cell)} {doubt}. Write it as in 1250 or 1.25.")
    number = numbers.pop()
    if cell.endswith("%"):
        shown = quoted(cell)
        warnings.warn(f"{place}: the answer {shown} is read as {number}, as a reply of {shown} is.", stacklevel=1)
    return number


def _told_apart(questions: list[Question]) -> list[Question]:
    """One text may be asked of several pictures; then the pictures' names go into the id."""
    ids = Counter(question.id for question in questions)
    return [
        question.model_copy(update={"id": f"{question.id}-{digest([image.name for image in question.images])[:6]}"})
        if ids[question.id] > 1 and question.images and question.id == Question(question=question.question).id
        else question
        for question in questions
    ]


def _refuse_repeated_rows(questions: list[Question], numbers: list[int], table: Sheet) -> None:
    seen: dict[str, int] = {}
    for number, question in zip(numbers, questions, strict=True):
        if question.id in seen:
            raise InputError(
                f"{table.place(number)}: the question {quoted(question.id)} is there twice, here and in {table.unit} "
                f"{seen[question.id]}. Remove one, or give each an id of its own."
            )
        seen[question.id] = number
