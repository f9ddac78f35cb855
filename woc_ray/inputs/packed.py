"""Tables in files that are not text: workbooks and Parquet."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from woc_ray.errors import InputError, one_line
from woc_ray.inputs.cells import Exact, Faulty, Rows, Sheet, check_size, numbered, quoted
from woc_ray.inputs.confined import confined

_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15"
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_ESCAPED_SPACE = re.compile(r"_x(000[9ADad])_")  # a tab or a line's end, which openpyxl leaves so
_LITERAL = re.compile(r'"[^"]*"|\\.')  # in a number format


def packed_sheets(data: bytes, path: Path) -> list[Sheet] | None:
    """None if the file is of neither kind."""
    if not data.startswith((_ZIP, _OLD_EXCEL, _PARQUET)):
        return None
    try:
        if data.startswith(_PARQUET):
            return [confined(_parquet, data, path)]
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that openpyxl does not keep
            named = _zipped(data, path) if data.startswith(_ZIP) else confined(_other_workbook, data, path)
    except InputError:
        raise
    except Exception as error:  # a damaged file fails in countless ways
        raise InputError(
            f"Cannot read {path}, which may be damaged or have a password: {one_line(error, 100)}. Save it again."
        ) from None
    return [Sheet(f"{path}, sheet {quoted(name)}" if len(named) > 1 else str(path), named[name]) for name in named]


def _zipped(data: bytes, path: Path) -> dict[str, Rows]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_size(path, unpacked=sum(entry.file_size for entry in archive.infolist()))
        names = archive.namelist()
        about = archive.read("xl/workbook.xml") if "xl/workbook.xml" in names else b""
        if about and b"purl.oclc.org/ooxml" not in about:  # openpyxl cannot read "Strict Open XML"
            has_formulas = any(_FORMULA.search(archive.read(name)) for name in names if "/worksheets/" in name)
            return _xlsx(data, path, has_formulas=has_formulas, calculated=b'fullCalcOnLoad="1"' not in about)
    if not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"} & set(names):
        raise InputError(f"{path} is an archive or a document, not a workbook. Unzip it, or save it as CSV or xlsx.")
    return confined(_other_workbook, data, path)


def _xlsx(data: bytes, path: Path, *, has_formulas: bool, calculated: bool) -> dict[str, Rows]:
    """With openpyxl, since calamine sees neither number formats nor formulas that lack a value."""
    from openpyxl import load_workbook

    def rows(name: str) -> Iterator[list[object]]:
        for book in books:
            book[name].reset_dimensions()  # some programs record them wrongly
        for same_row in zip(*(book[name].iter_rows() for book in books), strict=True):
            yield [_as_shown(same[0], same[-1], calculated) for same in zip(*same_row, strict=True)]

    views = (True, False) if has_formulas else (True,)
    books = [load_workbook(io.BytesIO(data), read_only=True, data_only=values) for values in views]
    visible = [sheet.title for sheet in books[0].worksheets if sheet.sheet_state == "visible"]
    return {name: numbered(rows(name), path) for name in visible}


def _as_shown(stored: Any, written: Any, calculated: bool) -> object:
    value = stored.value
    # Libraries that write formulas cannot work them out: they leave no value, or a 0 and a request to recalculate.
    if written.data_type == "f" and stored.data_type == "n" and (value is None or (value == 0 and not calculated)):
        return Faulty(getattr(written.value, "text", written.value))
    if isinstance(value, str) and stored.data_type == "e":
        return Faulty(value)
    if isinstance(value, str):
        return _ESCAPED_SPACE.sub(lambda code: chr(int(code[1], 16)), value)
    if type(value) in (int, float):
        shape = _LITERAL.sub("", stored.number_format or "")
        if "%" in shape:
            return Exact(f"{value * 100:.12g}%")
        if re.fullmatch("00+", stored.number_format or "") and value == int(value):
            return Exact(f"{int(value):0{len(shape)}}")  # the id 007
    return value


def _other_workbook(data: bytes, path: Path) -> dict[str, Rows]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book, named = CalamineWorkbook.from_filelike(io.BytesIO(data)), {}
    for name in [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]:
        sheet = book.get_sheet_by_name(name)
        check_size(path, cells=(sheet.total_height + 1) * (sheet.total_width + 1))
        named[name] = numbered(sheet.to_python(skip_empty_area=False), path)
    return named


def _parquet(data: bytes, path: Path) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def rows() -> Iterator[Sequence[object]]:
        for batch in file.iter_batches(batch_size=256):
            # Through text, a 32-bit 0.1 stays 0.1.
            wide = [part.cast("string").cast("float64") if part.type == pa.float32() else part for part in batch]
            yield from zip(*(part.to_pylist() for part in wide), strict=True)

    file = pq.ParquetFile(pa.BufferReader(data))
    about = file.metadata
    unpacked = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    check_size(path, rows=about.num_rows, cells=about.num_rows * about.num_columns, unpacked=unpacked)
    return Sheet(str(path), numbered(chain([file.schema_arrow.names], rows()), path, first=0), keyed=True)
