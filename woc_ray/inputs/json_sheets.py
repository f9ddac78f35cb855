"""JSON and JSON Lines, in the shapes that people and pandas give a table."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from woc_ray.errors import InputError
from woc_ray.inputs.cells import Sheet, check_size, numbered, quoted, words
from woc_ray.study import Study

_GAP = re.compile(r"(?:[\s,]|//.*)*+")
# A question may open with a bracket or a quote too: "[Hard] How many...".
_SURELY_JSON = re.compile(r"""\[\s*(?:[\[{"'\]]|//|\Z)|\{\s*(?:["'}]|//|\w+\s*:|\Z)""")
_LINE_END = re.compile(r"[ \t]*(?:\n|//|\Z)")
_ROW_NUMBER = re.compile(r"0|[1-9]\d*")
_DEEPEST = 3  # "questions" within "questions"; each level is one more copy of all that it holds


def json_sheets(text: str, path: Path) -> list[Sheet] | None:
    """Each way to see the text as a table, or None if it is not JSON."""
    start = _past_gap(text, 0)
    # Quoted lines are read alike as JSON and as CSV, until one has an escape.
    if not (text.startswith(("[", "{"), start) or (text.startswith('"', start) and "\\" in text)):
        return None
    try:
        values = _values(text, start, path)
        if len(values) > 1:
            return [_of_list([value for _, value in values], path, lines=[line for line, _ in values])]
        [(_, value)] = values
        return list(_of_object(value, path)) if isinstance(value, dict) else [_of_list(_as_list(value), path)]
    except InputError:
        raise
    except json.JSONDecodeError as error:
        if not _SURELY_JSON.match(text, start):
            return None
        closes_after_a_comma = text.startswith(("]", "}"), error.pos) and text[: error.pos].rstrip().endswith(",")
        cause = "remove the comma before the closing bracket" if closes_after_a_comma else error.msg
        raise InputError(f"{path}, line {error.lineno}, column {error.colno} is not valid JSON: {cause}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or has a number too long, for a table.") from None


def _past_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _values(text: str, position: int, path: Path) -> list[tuple[int, Any]]:
    """The values that follow one another, each with the line on which it starts."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path} has the key {quoted(key)} twice in one object. Remove or rename one.")
        return found

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, strict=False)
    values, line, counted = [], 1, 0
    while position < len(text):
        line, counted = line + text.count("\n", counted, position), position
        value, end = decoder.raw_decode(text, position)
        if isinstance(value, str) and (value.strip().lower() == "question" or not _LINE_END.match(text, end)):
            raise json.JSONDecodeError("Extra data", text, end)  # a CSV file with every cell in quotes
        values.append((line, value))
        position = _past_gap(text, end)
    return values


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _of_list(items: list[Any], path: Path, lines: list[int] | None = None) -> Sheet:
    unit, numbers = ("line", lines) if lines else ("item", range(1, len(items) + 1))
    keyed = not all(isinstance(item, list) for item in items)
    rows: Iterator[list[Any]] = iter(items)
    if keyed:
        records = [{"question": item} if isinstance(item, str | None) else item for item in items]
        for number, record in zip(numbers, records, strict=True):
            if not isinstance(record, dict):
                raise InputError(f"{path}, {unit} {number} should be an object or a question in quotes.")
        # Keys in another letter case are the same column, unless one object has both.
        names = {key.strip().lower(): key for record in records for key in record}
        check_size(path, cells=len(names) * len(records))
        rows = chain([list(names.values())], (_in_order(record, names, path) for record in records))
    found = numbered(rows, path, first=0 if keyed else 1)
    return Sheet(str(path), [(index and numbers[index - 1], row) for index, row in found], unit, keyed=keyed)


def _in_order(record: dict[str, Any], names: dict[str, str], path: Path) -> list[Any]:
    lowered = {key.strip().lower(): value for key, value in record.items()}
    if len(lowered) < len(record):
        raise InputError(f"{path} has a key twice in one object, in two letter cases. Remove or rename one.")
    return [lowered.get(name) for name in names]


def _of_object(value: dict[str, Any], path: Path, depth: int = 0) -> Iterator[Sheet]:
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):  # pandas' "split"
        records = [dict(zip(map(str, value["columns"]), _as_list(row), strict=False)) for row in value["data"]]
        index = _as_list(value.get("index"))
        yield _of_index(
            dict(zip(map(str, index if len(index) == len(records) else count()), records, strict=False)), path
        )
        return
    if all(isinstance(part, dict) for part in value.values()):
        yield _of_index(value, path)
        by_row: dict[str, dict[str, Any]] = {}
        for column, part in value.items():
            for key, entry in part.items():
                by_row.setdefault(key, {})[column] = entry
        yield _of_index(by_row, path)
    elif all(isinstance(part, list) and not _holds_records(part) for part in value.values()):
        if len({len(part) for part in value.values()}) == 1:
            yield _of_list([dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)], path)
    elif all(isinstance(part, str) and "?" in part for part in value.values()) and "question" not in map(words, value):
        yield _of_index({key: {"question": part} for key, part in value.items()}, path)
    elif not any(map(_holds_records, value.values())):
        yield _of_list([value], path)
    if depth < _DEEPEST:
        yield from _nested(value, path, depth)


def _nested(value: dict[str, Any], path: Path, depth: int) -> Iterator[Sheet]:
    """As in {"questions": [...]}."""
    for key, part in value.items():
        are_questions = words(key) == "questions"
        if are_questions and (settings := sorted(value.keys() & Study.model_fields.keys() - {key, "name"})):
            warnings.warn(f"{path}: '{settings[0]}' is not used. A study file's name ends in .yaml.", stacklevel=1)
        if are_questions and isinstance(part, dict):
            yield from _of_object(part, path, depth + 1)
        elif _holds_records(part) or (are_questions and isinstance(part, list)):
            sheet = _of_list(part, path)
            yield sheet if len(value) == 1 else replace(sheet, source=f"{path}, {quoted(key)}")


def _holds_records(part: Any) -> bool:
    return isinstance(part, list) and bool(part) and all(isinstance(item, dict) for item in part)


def _of_index(records: dict[str, dict[str, Any]], path: Path) -> Sheet:
    """The keys are ids, unless they are row numbers, which count from 0."""
    has_ids = any(key.strip().lower() == "id" for record in records.values() for key in record)
    if has_ids or ("0" in records and all(map(_ROW_NUMBER.fullmatch, records))):
        return _of_list(list(records.values()), path)
    return _of_list([{"id": key} | record for key, record in records.items()], path)
