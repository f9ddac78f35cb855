"""An estimates file: a row per estimate, or a survey's export with a row per person and a column per question."""

import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from woc_ray.errors import InputError, did_you_mean
from woc_ray.inputs.cells import Cells, Sheet, quoted, require_whole, words
from woc_ray.inputs.delimited import find_header, split
from woc_ray.inputs.exports import (
    is_export,
    question_columns,
    require_one_column_each,
    without_previews,
    without_sub_headers,
)
from woc_ray.inputs.familiarity import is_rating, rating_columns
from woc_ray.inputs.names import CONDITIONS, Names
from woc_ray.inputs.sheets import body, find_table, first_row, read_content
from woc_ray.study import Question
from woc_ray.wording import counted

# The first of each that a table has is used.
_QUESTION = ("questionid", "qid", "question", "itemid", "item", "id")
_ESTIMATE = ("estimate", "estimates", "guess", "response", "value", "answer")
_PERSON = ["participant", "participantid", "subject", "subjectid", "respondent", "person", "workerid", "prolificpid"]
_PERSON += ["respondentid", "responseid", "emailaddress", "email"]
_NOBODY = {"", "anonymous", "anon", "unknown", "n a", "nan", "null", "none"}


class Response(NamedTuple):
    number: int  # of its row
    question: Question
    person: str  # empty where the file does not say
    condition: str
    cell: str
    ratings: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    table: Sheet
    responses: list[Response]


def read_survey(questions: Sequence[Question], path: Path) -> Survey:
    names = Names(questions)
    table = _table(path, names)
    is_long = _long_columns(table.rows[0][1], names) is not None
    responses = list(_long(table, names) if is_long else _wide(table, names))
    if not responses:
        raise InputError(f"{path} has no estimates under its header.")
    return Survey(table, _with_conditions(responses, table))


def _table(path: Path, names: Names) -> Sheet:
    score, content = partial(_header_score, names=names), read_content(path)
    if isinstance(content, str):
        separator, _ = find_header(content, score) or (",", [])
        content = [split(content, separator, path)]
    if table := find_table(content, score):
        return table
    raise _no_columns(content, names)


def _no_columns(sheets: list[Sheet], names: Names) -> InputError:
    has = f"has {first_row(sheets)}" if any(sheet.rows for sheet in sheets) else "is empty"
    return InputError(
        f"{sheets[0].source if sheets else 'The estimates file'} {has}. It needs the columns 'question_id' and "
        f"'estimate', or a column per question, named by its text or its id, such as {quoted(names.questions[0].id)}."
    )


def _header_score(cells: Cells, names: Names) -> int:
    if _long_columns(cells, names) is not None or is_export(cells):
        return 2 * len(names.questions) + len(cells)
    matches = [names.match(cell) for cell in cells]
    if any(re.fullmatch(r"[\d.,]+", cell) and not match for cell, match in zip(cells, matches, strict=True)):
        return 0  # a row of a long table holds an id too
    found = {match.question.id for match in matches if match}
    return 2 * len(found) + (len(cells) > 1) if found else 0


def _column(header: Cells, wanted: Sequence[str]) -> int | None:
    plain = [words(name).replace(" ", "") for name in header]
    return next((plain.index(name) for name in wanted if name in plain), None)


def _long_columns(header: Cells, names: Names) -> tuple[int | None, int] | None:
    """The question's column, which a single question does not need, and the estimate's."""
    # Without a person, 'answer' is a questions file's true answer.
    estimate = _column(header, _ESTIMATE if _column(header, _PERSON) is not None else _ESTIMATE[:-1])
    if estimate is None:
        return None
    question = _column(header, _QUESTION[:3])
    if question is None and any(map(names.match, header)):
        return None
    if question is None and len(names.questions) > 1:
        question = _column(header, _QUESTION)
        return None if question is None else (question, estimate)
    return question, estimate


def _long(table: Sheet, names: Names) -> Iterator[Response]:
    header = table.rows[0][1]
    asked, estimate = _long_columns(header, names) or (None, 0)
    if [words(name) for name in header].count(words(header[estimate])) > 1:
        raise InputError(f"{table.source} has the column {quoted(header[estimate])} twice. Remove or rename one.")
    asked = _naming_column(table, names) if asked is None else asked
    person, condition = _column(header, _PERSON), _column(header, ["condition"])
    ratings = [column for column, name in enumerate(header) if is_rating(name)]
    unknown: dict[str, list[int]] = {}
    blank, used = [], 0
    for number, row in body(table, lambda row: bool(names.match(_at(row, asked)))):
        name = names.questions[0].id if asked is None else row[asked]
        if not row[estimate]:
            blank.append(number)
        elif match := names.match(name):
            used, rated = used + 1, tuple(row[column] for column in ratings)
            named = _at(row, condition) or match.condition
            yield Response(number, match.question, _person(row, person), named, row[estimate], rated)
        else:
            unknown.setdefault(name, []).append(number)
    if blank:
        some = counted(len(blank), "row has", "rows have")
        warnings.warn(f"{some} no estimate, the first at {table.place(blank[0])}.", stacklevel=1)
    if unknown and not used:
        raise InputError(_about_unknown(unknown, table, names))
    if unknown:
        warnings.warn(_about_unknown(unknown, table, names), stacklevel=1)


def _naming_column(table: Sheet, names: Names) -> int | None:
    """With a single question, `item` or `id` may name it among others, or may just number the rows."""
    column = _column(table.rows[0][1], _QUESTION)
    if column is None:
        return None
    found = [row[column] for _, row in table.rows[1:] if column < len(row) and names.match(row[column])]
    return column if len(found) > 1 or (found and not found[0].isdigit()) else None


def _about_unknown(unknown: dict[str, list[int]], table: Sheet, names: Names) -> str:
    name, numbers = next(iter(unknown.items()))
    advice = did_you_mean(name, [question.id for question in names.questions])
    some = counted(sum(map(len, unknown.values())), "estimate is left out, as its", "estimates are left out, as their")
    return (
        f"{some} question is not in the questions file: "
        f"{', '.join(map(quoted, list(unknown)[:5]))}{', ...' * (len(unknown) > 5)}, first at "
        f"{table.place(numbers[0])}.{f' {advice}' * (len(advice) < 200)}"
    )


def _wide(table: Sheet, names: Names) -> Iterator[Response]:
    titles, rest = without_sub_headers(table, names)
    header, rows = table.rows[0][1], without_previews(table, body(rest))
    columns = question_columns(titles, rows, names)
    if not columns:
        raise _no_columns([table], names)
    person, condition = _column(header, _PERSON), _column(header, ["condition"])
    rated = {column: both for column, both in enumerate(titles) if column not in columns and any(map(is_rating, both))}
    asked = {column: match.question for column, match in columns.items()}
    ratings = rating_columns(rated, asked, names.questions, table.source)
    require_one_column_each(columns, rows, table, has_conditions=condition is not None)
    for number, row in rows:
        for column, match in columns.items():
            if row[column]:
                given = tuple(row[position] for position in ratings.get(match.question.id, ()))
                named = match.condition or _at(row, condition)
                yield Response(number, match.question, _person(row, person), named, row[column], given)


def _at(row: Cells, column: int | None) -> str:
    return "" if column is None else row[column]


def _person(row: Cells, column: int | None) -> str:
    """Everyone may be called "anonymous", as in Microsoft Forms."""
    name = _at(row, column)
    return "" if name == "NA" or words(name) in _NOBODY else name


def _with_conditions(responses: list[Response], table: Sheet) -> list[Response]:
    """Conditions that differ in letter case alone are one. Without any, a question's images decide, as for models."""
    spellings = dict(zip(CONDITIONS, CONDITIONS, strict=True))
    named = {
        name: spellings.setdefault(" ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip("."), name)
        for name in dict.fromkeys(response.condition for response in responses)
    }
    require_whole("".join(named), f"{table.source}: a condition")
    if "" in named and len(named) > 1:
        number = next(response.number for response in responses if not response.condition)
        raise InputError(f"{table.place(number)} has an estimate but no condition, where others have one. Fill it in.")
    return [r._replace(condition=named[r.condition] or CONDITIONS[bool(r.question.images)]) for r in responses]
