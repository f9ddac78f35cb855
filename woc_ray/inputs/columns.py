"""A sheet's rows as an Arrow table, so that they can be written out again beside their estimates."""

import datetime
from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from woc_ray.inputs.sheets import NumberCell, Sheet, TypedCell, displayed, to_cell

_MAX_DIGITS = 15  # a spreadsheet rounds a longer number


def with_question_ids(sheet: Sheet, ids: Mapping[int, str]) -> pa.Table:
    """Return a sheet's rows and columns, and last a column with the id of each row's question, by the row's number."""
    if sheet.original is not None:
        table, numbers = sheet.original, list(range(1, sheet.original.num_rows + 1))
    else:
        header = sheet.rows[0][1]
        rows = [(number, cells) for number, cells in sheet.rows[1:] if sheet.has_header or cells != header]
        columns, names, numbers = [], [], [number for number, _ in rows]
        for position in range(max(len(cells) for _, cells in sheet.rows)):
            name, *cells = (cells[position] if position < len(cells) else "" for _, cells in [sheet.rows[0], *rows])
            if name or any(cells):
                names.append(displayed(name))
                columns.append(_column(cells, sheet))
        table = pa.table(columns, names=names)
    return table.append_column("question_id", pa.array(map(ids.get, numbers), pa.string()))


def _column(cells: Sequence[str], sheet: Sheet) -> pa.Array:
    """Return a column of numbers, dates or booleans if every cell is one, and otherwise a column of text."""
    with suppress(ValueError, OverflowError, pa.ArrowException):
        values = [_value(cell, is_csv=bool(sheet.separator)) if cell else None for cell in cells]
        kinds = {float if type(value) is int else type(value) for value in values if value is not None}
        if len(kinds) == 1:
            return pa.array(values)
    return pa.array([displayed(cell, sheet.is_workbook) or None for cell in cells], pa.string())


def _value(cell: str, *, is_csv: bool) -> object:
    """Return the value that a cell stands for, or raise ValueError if it is text. 007 and 1.50 are text."""
    if isinstance(cell, TypedCell) and isinstance(cell.stored, datetime.date | datetime.time | bool):
        return cell.stored
    if isinstance(cell, NumberCell) or (is_csv and len(cell) <= _MAX_DIGITS):
        number = int(cell) if cell.lstrip("-").isdecimal() else float(cell)
        if isinstance(written := to_cell(number), NumberCell) and written == cell:
            return number
    raise ValueError(cell)
