"""Reading a table that is in memory: a pandas frame, or any table that Arrow can read, such as Polars'."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from woc_ray.errors import InputError, one_line
from woc_ray.inputs.sheets import Cells, Sheet, to_cell

FRAME = "the frame"


def is_frame(given: object) -> bool:
    return is_pandas(given) or (hasattr(given, "__arrow_c_stream__") and hasattr(given, "schema"))


def is_pandas(given: object) -> bool:
    pandas = sys.modules.get("pandas")  # it is slow to import, and whoever has a frame has imported it
    return pandas is not None and isinstance(given, pandas.DataFrame)


def frame_columns(frame: Any) -> list[tuple[str, Any]]:
    """Return a frame's columns with their names. The named levels of an index count as columns."""
    columns = list(_pandas_columns(frame) if is_pandas(frame) else _arrow_columns(frame))
    if not columns:
        raise InputError("The frame has no columns. Give one that has.")
    return columns


def to_sheet(columns: Sequence[tuple[str, Any]]) -> Sheet:
    """Return some of a frame's columns as a sheet with every row, numbered from 0."""
    rows = enumerate(map(list, zip(*(_cells(column) for _, column in columns), strict=True)))
    return Sheet(FRAME, [(-1, [name for name, _ in columns]), *rows], unit="position", has_header=True)


def _pandas_columns(frame: Any) -> Iterator[tuple[str, Any]]:
    names = [str(name).strip() for name in frame.columns]
    for level, name in enumerate(frame.index.names):
        if name is not None and str(name).strip() not in names:
            yield str(name).strip(), frame.index.get_level_values(level)
    for position, name in enumerate(names):
        yield name, frame.iloc[:, position]


def _arrow_columns(frame: Any) -> Iterator[tuple[str, Any]]:
    try:
        table = frame if isinstance(frame, pa.Table) else pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"Arrow cannot read the frame: {one_line(error, 100)}. Select the columns needed.") from None
    return zip(map(str.strip, table.column_names), table.columns, strict=True)


def _cells(column: Any) -> Cells:
    """Turn a column into cells. Each depends on its own value alone, so that more rows never change a question."""
    if isinstance(column, pa.ChunkedArray):
        return [to_cell(_plain(value)) for value in arrow_values(column)]
    # A Series would widen a 32-bit 0.1 to 0.10000000149 as it yields it, and its array does not.
    return [
        "" if missing else to_cell(_plain(value)) for value, missing in zip(column.array, column.isna(), strict=True)
    ]


def arrow_values(column: pa.Array | pa.ChunkedArray) -> list[object]:
    """Return a column's values as Python's."""
    # Widening through text keeps a 32-bit 0.1 as 0.1, where a direct cast gives 0.10000000149.
    return list((column.cast("string").cast("float64") if column.type == pa.float32() else column).to_pylist())


def _plain(value: object) -> object:
    """Return a value of NumPy's as Python's, and a fraction without the noise of arithmetic: 0.1 + 0.2 is 0.3."""
    if isinstance(value, float | np.floating):
        number = float(str(value))
        return number if number.is_integer() else float(f"{number:.15g}")
    if isinstance(value, np.ndarray | tuple):
        return [_plain(part) for part in value]
    return value.item() if isinstance(value, np.integer | np.bool_) else value
