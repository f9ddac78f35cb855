"""Rows of cells, which every form of file is turned into. A cell is text; its class says what else the file knew."""

import ast
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from woc_ray.errors import InputError
from woc_ray.inputs.text import plain_spaces

MOST_ROWS = 2_000_000
MOST_CELLS = 20_000_000
LONGEST_CELL = 131_072  # characters; the csv module's own limit
LARGEST_UNPACKED = 500 << 20
HEADER_WITHIN = 200  # rows

Cells = list[str]
Rows = list[tuple[int, Cells]]  # each with the number that the user knows it by

_HALF_A_CHARACTER = re.compile(r"[\ud800-\udfff]")


class Exact(str):
    """A number that was stored as one, so its point is a decimal point."""

    @property
    def value(self) -> float:
        return float(self.removesuffix("%"))


class Listed(str):
    """Several values, such as a question's images."""

    items: Cells


class Faulty(str):
    """A spreadsheet's error, or a formula that was saved without its value."""


@dataclass(frozen=True)
class Sheet:
    source: str  # the file, and the sheet if there are several
    rows: Rows  # no empty ones
    unit: str = "row"
    separator: str = ""
    keyed: bool = False  # the format itself names the columns, in the first row

    def place(self, number: int) -> str:
        return f"{self.source}, {self.unit} {number}"


def cell(value: object) -> str:
    if isinstance(value, str):
        return value if isinstance(value, Exact | Faulty) else plain_spaces(value).strip()
    if isinstance(value, float | Decimal):
        number = float(value)
        if not math.isfinite(number):
            return "" if math.isnan(number) else str(number)
        return Exact(int(number) if number.is_integer() and abs(number) < 1e16 else number)  # the id 7, not 7.0
    if isinstance(value, int) and not isinstance(value, bool):
        return Exact(value) if abs(value) < 10**308 else "inf"
    if isinstance(value, list | dict):
        parts = value.values() if isinstance(value, dict) else value
        texts = [str(text) for text in map(cell, parts) if text]  # a nested list would keep a copy at each depth
        listed = Listed("; ".join(texts))
        listed.items = texts
        return listed
    if isinstance(value, bytes):
        return cell(value[: LONGEST_CELL + 1].decode(errors="replace"))
    return "" if value is None else str(value)


def numbered(rows: Iterable[Sequence[object]], path: Path, first: int = 1) -> Rows:
    """Counts as it goes, since a small packed file can hold a vast table."""
    kept, cells, characters = [], 0, 0
    for number, row in enumerate(rows, first):
        texts = [cell(value) for value in row]
        cells, characters = cells + len(texts), characters + sum(map(len, texts))
        check_size(path, rows=number, cells=cells, unpacked=characters)
        if any(texts):
            kept.append((number, texts))
    return kept


def check_size(path: Path | str, *, rows: int = 0, cells: int = 0, unpacked: int = 0) -> None:
    if rows > MOST_ROWS:
        raise InputError(f"{path} has more than {MOST_ROWS:,} rows. Split it.")
    if cells > MOST_CELLS:
        raise InputError(f"{path} has more than {MOST_CELLS:,} cells. Split it, or remove the columns not needed.")
    if unpacked > LARGEST_UNPACKED:
        raise InputError(f"{path} unpacks to more than {LARGEST_UNPACKED >> 20} MB. Save only the table, or split it.")


def require_whole(text: str, what: str) -> None:
    """An escape can spell half of a surrogate pair, which no run could store."""
    if _HALF_A_CHARACTER.search(text):
        raise InputError(f"{what} holds half of a character, as a cut emoji leaves. Remove it.")


def items(cell: str) -> Cells:
    """The several values in one cell."""
    if isinstance(cell, Listed):
        return cell.items
    if cell.startswith("[") and cell.endswith("]") and len(cell) <= LONGEST_CELL:  # as pandas writes a list as text
        unparsable = ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError
        with suppress(*unparsable), warnings.catch_warnings(action="ignore"):  # Python's, of odd escapes
            return [str(item) for item in ast.literal_eval(cell.replace("' '", "', '"))]
    return [name.strip() for name in re.split(r"[;\n]", cell) if name.strip()]


def words(text: str) -> str:
    """For comparing names: without letter case, punctuation or a difference in how accents are stored."""
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def quoted(text: str) -> str:
    return "'" + " ".join(text[:60].split()) + "..." * (len(text) > 60) + "'"
