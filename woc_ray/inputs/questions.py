"""Reading a questions file: a table with the column `question`, or a list with a question on each line."""

import os
import re
from collections import Counter
from collections.abc import Container
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from woc_ray import answers
from woc_ray.errors import InputError, did_you_mean
from woc_ray.inputs.formats import find_csv_header, read_csv, read_sheets
from woc_ray.inputs.images import image_path
from woc_ray.inputs.question_list import add_header, read_list
from woc_ray.inputs.sheets import (
    MAX_CELL_LENGTH,
    QUESTIONS,
    Cells,
    ErrorCell,
    ListCell,
    NumberCell,
    Sheet,
    data_rows,
    displayed,
    find_table,
    items,
    likely_header,
    marks_shown_by,
    readings,
    to_cell,
    total_label,
)
from woc_ray.inputs.text import quoted, refuse_surrogates, warn, words
from woc_ray.study import Question, validated
from woc_ray.types import digest
from woc_ray.wording import counted

_COLUMNS = ("question", "id", "answer", "images")
_TYPE_COLUMNS = ("type", "choices", "scale")  # people use these names for other things too
_BLANK = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?"}
_LOOKALIKES = {
    "id": r"question ?id|qid",
    "images": r"(?:image|img|photo|picture)s? ?(?:\d+|paths?|files?)?",
    "answer": r"(?:\w+ )?(?:answers?|truth)|(?:true|correct|actual|expected)(?: ?value)?|gt|gold|label|solution|target",
}
_FILE_PARSER = re.compile(r"(.+\.py):\w+")
_ANY_PARSER = re.compile(r".*\.py\b.*|[^\W\d][\w.]*:[^\W\d][\w.]*", re.S)  # also module:NAME, and a lone FILE.py
# What may stand between a scale's ends, tried in this order. A space or a comma could also be part of a number.
_SCALE_SEPARATORS = [r"(?i)to|\.\.+|[…–—;:]|, ", r"(?<=\S) ?-", r" (?!,)", ","]


class _Row(NamedTuple):
    """A row's cells in the columns that have a meaning of their own. A column that the file lacks is empty."""

    question: str
    id: str
    answer: str
    images: str
    type: str
    choices: str
    scale: str


def read_questions(path: Path) -> list[Question]:
    """Read the questions in a file of any supported format. Its other columns become their metadata."""
    table = _read_table(path)
    QUESTIONS.check(path, len(table.rows) - 1)
    return _QuestionsTable(table, path).questions()


class _QuestionsTable:
    """Turns rows into questions, after deciding from whole columns what their cells mean."""

    def __init__(self, table: Sheet, path: Path) -> None:
        self._table, self._path, self._header = table, path, table.rows[0][1]
        names = [name.lower() for name in self._header]
        if twice := [name for name in _COLUMNS if names.count(name) > 1]:
            raise InputError(f"{path} has the column '{twice[0]}' twice. Remove or rename one.")
        self._positions = {name: position for position, name in enumerate(names)}
        self._pick = itemgetter(*(self._positions.get(name, -1) for name in _Row._fields))
        self._cells = dict(data_rows(table, self._is_question))
        self._rows = {number: self._row(cells) for number, cells in self._cells.items()}
        if not self._rows:
            raise InputError(f"{path} needs at least one question, and has none.")
        for number, row in self._rows.items():
            _check_cells(row, table.place(number))
        self._has_types = self._type_column_is_used()
        self._types = {number: self._type(number) if self._has_types else "number" for number in self._rows}

    def questions(self) -> list[Question]:
        """Return a question for each row."""
        truths = [
            row.answer for number, row in self._rows.items() if answers.has_plain_number_as_truth(self._types[number])
        ]
        # Where no cell proves the decimal mark it is a point, unless the file has semicolons: those come from places
        # where 1.250 is over a thousand. An answer such as 1,250 is then unclear too, but a scale's 1,000 is not.
        proven = marks_shown_by(truths)
        assumed = {".", ","} if self._table.separator == ";" else {"."}
        marks = proven or ({".", ","} if any("," in truth for truth in truths) else assumed)
        scales = self._scales(proven, assumed)
        choices = {number: found for number in self._rows if (found := self._choices(number))}
        used = {"type": self._has_types, "choices": bool(choices), "scale": bool(scales)}
        columns = self._metadata_columns({*_COLUMNS, *(name for name in _TYPE_COLUMNS if used[name])})
        questions = {}
        for number, row in self._rows.items():
            place, cells = self._table.place(number), self._cells[number]
            settings = {
                "question": str(row.question),
                "id": str(row.id),
                "type": self._types[number],
                "choices": choices.get(number, ()),
                "scale": scales.get(number),
                "answer": _truth(row.answer, self._types[number], choices.get(number, []), marks, place),
                "images": [image_path(name, self._path.parent, place) for name in items(row.images)],
                "metadata": {name: displayed(cells[at], self._table.is_workbook) for name, at in columns.items()},
            }
            questions[number] = validated(Question, settings, place)
        self._warn_of_unused_scales(scales)
        return _with_unique_ids(questions, self._table)

    def _row(self, cells: Cells) -> _Row:
        return _Row(*self._pick([*cells, ""]))  # the extra cell stands in for missing columns

    def _is_question(self, cells: Cells) -> bool:
        """Tell a last question from a closing total. "Mean" is a total if it has only a figure, under sentences."""
        row = self._row(cells)
        if row.question != total_label(cells):
            return bool(row.question)
        among_sentences = " " in self._row(self._table.rows[1][1] + [""] * len(self._header)).question
        return bool(row.id or row.images) or not (row.answer and among_sentences)

    def _type_column_is_used(self) -> bool:
        """Return whether the column `type` holds types of answer, rather than topics such as "volume"."""
        known = answers.type_names()
        names = {cell: _type_name(cell) for cell in {row.type for row in self._rows.values()}}
        named = set(names.values()) - {""}
        others = sorted(named.difference(known))
        if not others:
            return bool(named)
        # "number", "colour" and "rating" could be topics. These could not, so a typo in another row is an error.
        if "yes_no" in named or any(_ANY_PARSER.fullmatch(name) and ".py" in name for name in others):
            return True
        with_choices = {names[row.type] for row in self._rows.values() if row.choices}.intersection(known)
        if any(answers.answer_type(name).takes_choices for name in with_choices):
            return True
        advice, file = did_you_mean(others[0], known), self._path.parent / f"{others[0].partition('_')[0]}.py"
        is_parser = _ANY_PARSER.fullmatch(others[0]) or os.path.isfile(file)
        if is_parser:
            advice = "A table names a parser as FILE.py:NAME."
        if len(others) < len(named) or advice.startswith("Did") or is_parser:
            warn(
                f"{self._path}: the column 'type' is not used, since {quoted(others[0])} is no type of answer, so "
                f"every question asks for a number. {advice}"
            )
        return False

    def _type(self, number: int) -> str:
        """Return a row's type. A table may be a download, so it can name only code that is in its own folder."""
        name, place = _type_name(self._rows[number].type) or "number", self._table.place(number)
        if not _ANY_PARSER.fullmatch(name):
            return name
        file = _FILE_PARSER.fullmatch(name)
        if not file or file[1].startswith(("/", "~")) or ".." in Path(file[1]).parts:
            raise InputError(
                f"{place}: the type {quoted(name)} is not allowed. Write FILE.py:NAME, with a function's name and a "
                "file in the table's own folder, or name the parser in a study file. If the column 'type' holds "
                "something else, rename it."
            )
        return answers.relative_to(name, self._path.parent)

    def _choices(self, number: int) -> Cells:
        cell, name = self._rows[number].choices, self._types[number]
        if not cell or not answers.answer_type(name).takes_choices:
            return []
        found = items(cell)
        if len(found) == 1 and not isinstance(cell, ListCell):
            found = cell.split("|" if "|" in cell else ",")
        refuse_surrogates("".join(found), f"{self._table.place(number)}: a choice")
        return found

    def _scales(self, proven: set[str], assumed: set[str]) -> dict[int, list[str]]:
        """Return the ends of each row's scale.

        `proven` are the decimal marks that the true answers prove, and `assumed` those to allow if nothing does.
        """
        cells = {number: row.scale for number, row in self._rows.items() if row.scale.lower() not in _BLANK}
        if not self._has_types:  # the column may then mean anything, and a warning says that it is not used
            return {}
        ends = {number: found for number, cell in cells.items() if (found := _scale_ends(cell))}
        marks = (proven | marks_shown_by(end for pair in ends.values() for end in pair)) or assumed
        return {
            number: [_number(end, marks, f"{self._table.place(number)}: the scale's end") for end in pair]
            for number, pair in ends.items()
        }

    def _warn_of_unused_scales(self, used: Container[int]) -> None:
        unused = {n: row.scale for n, row in self._rows.items() if n not in used and row.scale.lower() not in _BLANK}
        if unused:
            first = next((number for number, cell in unused.items() if not _scale_ends(cell)), min(unused))
            warn(
                f"{self._table.place(first)}: the scale {quoted(unused[first])} is not used, which leaves "
                f"{counted(len(unused), 'question')} without one. For a range of answers, write '0 to 10' and the type "
                "'number'. If the column means something else, rename it."
            )

    def _metadata_columns(self, used: set[str]) -> dict[str, int]:
        """Return the position of each other column by its name, and warn of those that may be mistakes."""
        columns: dict[str, int] = {}
        for position, name in enumerate(map(displayed, self._header)):
            if not name or name.lower() in used or name.startswith(("Unnamed: ", "__index")):  # pandas' index
                continue
            about = f"{self._path}: the column {quoted(name)}"
            if columns.setdefault(name, position) != position:
                warn(f"{about} is there twice. A prompt that names it gets the first.")
            for meant, pattern in _LOOKALIKES.items():
                if (meant == "images" or meant not in self._positions) and re.fullmatch(pattern, words(name)):
                    warn(f"{about} is only kept as metadata. Did you mean '{meant}'?")
            column = (cells[position] for cells in self._cells.values())
            if error := next((cell for cell in column if isinstance(cell, ErrorCell)), None):
                warn(f"{about} has a formula with no value. A prompt that names it gets the text {quoted(error)}.")
        return columns


def _type_name(cell: str) -> str:
    """Return the usual spelling of a type's name. A parser's name is returned as it is."""
    name = answers.normalise_type_name(words(cell))
    return str(cell) if name not in answers.type_names() and _ANY_PARSER.fullmatch(cell) else name


def _scale_ends(cell: str) -> Cells:
    """Split a scale such as "0 to 1,000" into the cells of its two ends. The list is empty if it is no scale."""
    if isinstance(cell, ListCell):
        splits = [[to_cell(end) for end in cell.stored]] if isinstance(cell.stored, list) else [items(cell)]
    else:
        splits = [re.split(separator, cell.strip("[]() "), maxsplit=1) for separator in _SCALE_SEPARATORS]
    return next((ends for ends in splits if len(ends) == 2 and all(map(readings, ends))), [])


def _check_cells(row: _Row, place: str) -> None:
    for name, cell in zip(_COLUMNS, row, strict=False):
        if not cell:
            continue
        if isinstance(cell, ErrorCell) and not (name == "answer" and cell == "#N/A"):
            raise InputError(
                f"{place}: the {name} {quoted(cell)} is a formula with no value. Mend it, or recalculate and save."
            )
        if len(cell) > MAX_CELL_LENGTH:
            raise InputError(f"{place}: the {name} is longer than {MAX_CELL_LENGTH:,} characters. Shorten it.")
        refuse_surrogates(cell, f"{place}: the {name}")
    if not row.question:
        raise InputError(f"{place}: the question is empty. Fill it in, or remove the rest too.")
    if isinstance(row.question, ListCell):
        raise InputError(f"{place}: the question should be one piece of text, not {quoted(row.question)}.")


def _truth(cell: str, type_name: str, choices: Cells, marks: set[str], place: str) -> str | None:
    """Return the true answer in a cell, as text for the answer type to read, or None if there is none."""
    if cell.lower() in _BLANK and cell.lower() not in map(str.lower, choices):  # "none" may be a choice
        return None
    if not answers.has_plain_number_as_truth(type_name):
        return str(cell)
    number = _number(cell, marks, f"{place}: the answer")
    if cell.endswith("%"):
        warn(f"{place}: the answer {quoted(cell)} is read as {number}, as a reply of {quoted(cell)} is.")
    return number


def _number(cell: str, marks: set[str], what: str) -> str:
    """Return a cell's number in plain digits, or refuse it if the possible decimal marks do not give exactly one."""
    if isinstance(cell, NumberCell):
        return str(cell).removesuffix("%")
    numbers = {number for mark, number in readings(cell).items() if mark in marks}
    if len(numbers) != 1:
        doubt = f"could be {' or '.join(sorted(numbers))}" if numbers else "is not clearly one number"
        raise InputError(f"{what} {quoted(cell)} {doubt}. Write it as in 1250 or 1.25.")
    return numbers.pop()


def _with_unique_ids(questions: dict[int, Question], table: Sheet) -> list[Question]:
    """Refuse repeated ids. Where one text is asked of several pictures, their names go into its derived id."""
    counts = Counter(question.id for question in questions.values())
    seen: dict[str, int] = {}
    for number, question in questions.items():
        if counts[question.id] > 1 and question.images and question.id == Question(question=question.question).id:
            suffix = digest([image.name for image in question.images])[:6]
            questions[number] = question = question.model_copy(update={"id": f"{question.id}-{suffix}"})
        if seen.setdefault(question.id, number) != number:
            raise InputError(
                f"{table.place(number)}: the question {quoted(question.id)} is there twice, here and in {table.unit} "
                f"{seen[question.id]}. Remove one, or give each an id of its own."
            )
    return list(questions.values())


def _read_table(path: Path) -> Sheet:
    """Return the file's table, from its header down. A list of questions is given the header 'question'."""
    content = read_sheets(path, QUESTIONS)
    if isinstance(content, str):
        separator, header = find_csv_header(content, _header_score) or ("", [])
        content = [read_csv(content, separator, path, QUESTIONS) if len(header) > 1 else read_list(content, path)]
    if table := find_table(content, _header_score):
        return table
    filled = [sheet for sheet in content if sheet.rows]
    if not filled:
        raise InputError(f"{path} needs at least one question, and has none.")
    used = {position for _, cells in filled[0].rows for position, cell in enumerate(cells) if cell}
    if len(filled) == len(used) == 1 and not filled[0].has_header:
        return add_header(filled[0])
    raise InputError(f"{path} has no column named 'question', only {likely_header(filled)}. Give one that name.")


def _header_score(cells: Cells) -> int:
    names = {cell.lower() for cell in cells}
    return len(names.intersection(_COLUMNS)) if "question" in names else 0
