"""A sheet's rows as an Arrow table, so that they can be written out again beside their estimates."""

import datetime
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from woc_ray.inputs.sheets import NumberCell, Sheet, TypedCell, displayed, to_cell

_UNTYPED = {b"woc_ray.untyped": b"1"}  # marks a column from a CSV file, which does not say what is text
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,17})?")  # a spreadsheet rounds a longer integer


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
        metadata = _UNTYPED if sheet.separator else None
        fields = [pa.field(name, column.type, metadata=metadata) for name, column in zip(names, columns, strict=True)]
        table = pa.table(columns, schema=pa.schema(fields))
    return table.append_column("question_id", pa.array(map(ids.get, numbers), pa.string()))


def _column(cells: Sequence[str], sheet: Sheet) -> pa.Array:
    """Return a column of numbers, dates or booleans if the file stored every cell as one, and otherwise of text."""
    with suppress(ValueError, OverflowError, pa.ArrowException):
        values = [_stored_value(cell) if cell else None for cell in cells]
        kinds = {float if type(value) is int else type(value) for value in values if value is not None}
        if len(kinds) == 1:
            return pa.array(values)
    return pa.array([displayed(cell, sheet.is_workbook) or None for cell in cells], pa.string())


def _stored_value(cell: str) -> object:
    """Return the value that a cell was stored as, or raise ValueError if it is text or is shown as 007 or 5%."""
    if isinstance(cell, TypedCell) and isinstance(cell.stored, datetime.date | datetime.time | bool):
        return cell.stored
    if isinstance(cell, NumberCell):
        number = int(cell) if cell.lstrip("-").isdecimal() else float(cell)
        if to_cell(number) == cell:
            return number
    raise ValueError(cell)


def with_numbers(table: pa.Table) -> pa.Table:
    """Return the table with numbers in each column from a CSV file that plainly holds them, unlike 007 or 1.10, 1.2."""
    for position, field in enumerate(table.schema):
        if field.metadata == _UNTYPED:
            cells = table.column(position).to_pylist()
            table = table.set_column(position, field.name, _as_numbers(cells) or table.column(position))
    return table


def _as_numbers(cells: Sequence[str | None]) -> pa.Array | None:
    given = set(filter(None, cells))
    if not given or not all(map(_PLAIN_NUMBER.fullmatch, given)):
        return None
    places = {len(cell.partition(".")[2]) for cell in given}
    if len(places) > 1 and any(re.search(r"\.\d+0$", cell) for cell in given):
        return None
    return pa.array([cell and (int if places == {0} else float)(cell) for cell in cells])
