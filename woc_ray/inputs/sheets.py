"""The table in a file of any form, which is told by its content. Questions and estimates are both read here."""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from woc_ray.errors import InputError
from woc_ray.inputs.cells import HEADER_WITHIN, Cells, Rows, Sheet, check_size, quoted
from woc_ray.inputs.json_sheets import json_sheets
from woc_ray.inputs.packed import packed_sheets
from woc_ray.inputs.text import decode, read_bytes, unfenced

HeaderScore = Callable[[Cells], int]  # how much a row looks like the wanted header; 0 for not at all

_DOCUMENT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:%PDF-|\{\\rtf|<\?xml|<!doctype html|<html|<table)", re.I)
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum|mean|average|median):?", re.I)


def read_content(path: Path) -> list[Sheet] | str:
    """The file's sheets, or its text where it is plain text."""
    data = read_bytes(path)
    if _DOCUMENT.match(data):
        raise InputError(f"{path} is a formatted document. Save it as plain text, CSV or xlsx.")
    if (sheets := packed_sheets(data, path)) is not None:
        return sheets
    text = unfenced(decode(data, path))
    check_size(path, rows=text.count("\n"), cells=max(map(text.count, ",;\t|")))
    sheets = json_sheets(text, path)
    return text if sheets is None else sheets


def find_table(sheets: list[Sheet], score: HeaderScore) -> Sheet | None:
    """The sheet with the best header, from that header down."""
    found = []
    for sheet in sheets:
        scores = [score(cells) for _, cells in sheet.rows[: 1 if sheet.keyed else HEADER_WITHIN]]
        if best := max(scores, default=0):
            found.append((best, replace(sheet, rows=sheet.rows[scores.index(best) :])))
    if not found:
        return None
    _, table = max(found, key=lambda scored: (len(scored[1].rows) > 1, scored[0]))
    if others := [sheet.source for _, sheet in found if sheet.source != table.source and len(sheet.rows) > 1]:
        warnings.warn(f"Only {table.source} was read. To use {others[0]}, save it as a file of its own.", stacklevel=1)
    return table


def body(table: Sheet, is_data: Callable[[Cells], bool] = lambda _: False) -> Rows:
    """The rows under the header, each as wide as it. `is_data` keeps a row that only looks like a closing total."""
    (_, header), rows = table.rows[0], []
    check_size(table.source, cells=len(header) * len(table.rows))
    for number, cells in table.rows[1:]:
        if table.separator and any(cells[len(header) :]):
            raise InputError(
                f"{table.place(number)} has more cells than the header. Put quotes around text that holds a separator."
            )
        cells = cells if len(cells) == len(header) else (cells + [""] * len(header))[: len(header)]
        if any(cells) and (cells != header or table.keyed):  # files that were joined repeat their header
            rows.append((number, cells))
    while len(rows) > 1 and (label := total_label(rows[-1][1])) and not is_data(rows[-1][1]):
        warnings.warn(f"{table.place(rows.pop()[0])} is left out, as {quoted(label)} marks a summary.", stacklevel=1)
    return rows


def first_row(sheets: list[Sheet]) -> str:
    """For a message about a missing header: the likeliest row, quoted."""
    rows = [cells for sheet in sheets for _, cells in sheet.rows[:HEADER_WITHIN]]
    likeliest = next((cells for cells in rows if sum(map(bool, cells)) > 1), rows[0] if rows else [])
    return quoted(", ".join(filter(None, likeliest)))


def total_label(cells: Cells) -> str | None:
    label, *others = filter(None, cells)
    only_figures = not any(re.match(r"[^\W\d]", other) for other in others)
    return label if only_figures and _TOTAL.fullmatch(label) else None
