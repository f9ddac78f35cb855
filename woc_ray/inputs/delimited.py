"""CSV and its kin, whose separator is the one that shows the wanted header."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from woc_ray.errors import InputError
from woc_ray.inputs.cells import HEADER_WITHIN, LONGEST_CELL, Cells, Sheet
from woc_ray.inputs.sheets import HeaderScore

SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'\s*"?sep=([^\w\n"])', re.I)  # Excel's first line
_RULE = re.compile(r"(?::?-{2,}:?)?")  # under the header of a Markdown table


def find_header(text: str, score: HeaderScore) -> tuple[str, Cells] | None:
    """The separator and the header."""
    declared = _DECLARED.match(text)
    separators = (declared[1] if declared else "") + SEPARATORS
    candidates = [(separator, row) for separator in separators for row in _head(text, separator)]
    best = max(candidates, key=lambda candidate: (score(candidate[1]), len(candidate[1]) > 1), default=None)
    return best if best and score(best[1]) else None


def split(text: str, separator: str, path: Path) -> Sheet:
    """Strict, since a quote that is never closed would swallow the rows after it."""
    text = re.sub(rf'" +(?=[{re.escape(separator)}\n]|\Z)', '"', text)
    rows, number = [], 0
    try:
        for number, row in enumerate(_rows(text, separator, strict=True), 1):
            if any(row) and not (separator == "|" and all(map(_RULE.fullmatch, row))):
                rows.append((number, row))
    except csv.Error as error:
        cause = f"a cell is longer than {LONGEST_CELL:,} characters" if "limit" in str(error) else error
        raise InputError(f"{path} is not a CSV file: {cause}, in row {number + 1}. Check its quotes.") from None
    return Sheet(str(path), rows, separator=separator)


def _head(text: str, separator: str) -> Iterator[Cells]:
    with suppress(csv.Error):  # the separator may be the wrong one
        yield from islice(filter(any, _rows(text[: 64 * LONGEST_CELL], separator, strict=False)), HEADER_WITHIN)


def _rows(text: str, separator: str, *, strict: bool) -> Iterator[Cells]:
    for row in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict):
        yield [cell.strip() for cell in row]
