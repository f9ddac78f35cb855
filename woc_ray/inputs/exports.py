"""The habits of survey tools, whose exports have a row per person and a column per question."""

import warnings
from collections import defaultdict
from dataclasses import replace

from woc_ray.errors import InputError
from woc_ray.inputs.cells import Cells, Rows, Sheet, quoted, words
from woc_ray.inputs.names import Match, Names
from woc_ray.wording import agreeing

_STAMPS = {"startdate", "responseid", "respondentid"}
_SUB_HEADER = {"start date", "response id", "response type", "open ended response"}
_NOT_PEOPLE = {"status": {"survey preview", "survey test", "spam"}, "distributionchannel": {"preview", "test"}}


def is_export(header: Cells) -> bool:
    """Qualtrics and SurveyMonkey may name the questions only in the row below this one."""
    return any(name.lower().replace(" ", "") in _STAMPS for name in header)


def without_sub_headers(table: Sheet, names: Names) -> tuple[list[Cells], Sheet]:
    """Each column's name and, if a second header row gives one, its label; and the table without such rows."""
    (_, header), *rows = table.rows
    titles = [[name] for name in header]
    if rows and any(words(cell) in _SUB_HEADER or _is_a_text(cell, names) for cell in rows[0][1]):
        above = ""
        for title, label in zip(titles, rows.pop(0)[1], strict=False):
            above = title[0] or above  # SurveyMonkey names a grid over its first column only
            if label and words(label) not in ("response", "open ended response"):
                title[:] = [above, label]
    if rows and any(cell.startswith('{"ImportId"') for cell in rows[0][1]):
        del rows[0]
    return titles, replace(table, rows=[table.rows[0], *rows])


def _is_a_text(cell: str, names: Names) -> bool:
    return bool((match := names.match(cell)) and match.by_text)


def without_previews(table: Sheet, rows: Rows) -> Rows:
    marks = [(column, _NOT_PEOPLE.get(name.lower())) for column, name in enumerate(table.rows[0][1])]
    tests = {number for column, values in marks if values for number, row in rows if row[column].lower() in values}
    if tests:
        first = table.place(min(tests))
        responses = agreeing(len(tests), "preview, test or spam [response is|responses are]")
        warnings.warn(f"{len(tests):,} {responses} left out, first at {first}.", stacklevel=1)
    return [row for row in rows if row[0] not in tests]


def question_columns(titles: list[Cells], rows: Rows, names: Names) -> dict[int, Match]:
    """A text goes before an id: Qualtrics calls its first question Q1, whatever that asks."""
    matches = [[match for name in title if (match := names.match(name))] for title in titles]
    by_text = {column: match for column, found in enumerate(matches) for match in found if match.by_text}
    taken = {match.question.id for match in by_text.values()}
    columns = {}
    for column, found in enumerate(matches):
        if column in by_text:
            of_its_name = [match for match in found if match.condition and match.question == by_text[column].question]
            columns[column] = next(iter(of_its_name), by_text[column])
        elif found and (found[0].question.id not in taken or len(titles[column]) == 1):
            columns[column] = found[0]
    # Under an id, more ids are the sign of a long table whose header was not understood.
    return {column: match for column, match in columns.items() if not _holds_names(column, rows, names)}


def _holds_names(column: int, rows: Rows, names: Names) -> bool:
    return bool(rows) and all(not row[column][:1].isdigit() and names.match(row[column]) for _, row in rows[:20])


def require_one_column_each(columns: dict[int, Match], rows: Rows, table: Sheet, *, has_conditions: bool) -> None:
    """A block per condition repeats each question, which is clear if each person has a condition and saw one block."""
    groups = defaultdict(list)
    for column, match in columns.items():
        groups[match.question.id, match.condition].append(column)
    for (question_id, _), group in groups.items():
        if len(group) > 1 and (not has_conditions or any(sum(bool(row[at]) for at in group) > 1 for _, row in rows)):
            raise InputError(
                f"{table.source}: columns {group[0] + 1} and {group[1] + 1} both stand for {quoted(question_id)}. "
                f"Remove one, or name them as in '{question_id} verbal' and '{question_id} multimodal'."
            )
