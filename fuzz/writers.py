"""Writers that save a table in each format that a questions file may have. The first row is the header."""

import csv
import io
import json
import struct
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from xml.sax.saxutils import escape

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

Value = str | float | None
Table = Sequence[Sequence[Value]]

_SECTOR = 512
_END_OF_CHAIN, _FREE, _ALLOCATION = -2, -1, -3


def delimited(table: Table, delimiter: str = ",", encoding: str = "utf-8", *, quote_all: bool = False) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL).writerows(table)
    return text.getvalue().encode(encoding)


def records(table: Table) -> list[dict[Value, Value]]:
    return [dict(zip(table[0], row, strict=True)) for row in table[1:]]


def columns(table: Table) -> dict[Value, list[Value]]:
    return {name: list(values) for name, *values in zip(*table, strict=True)}


def parquet(table: Table, compression: str = "snappy") -> bytes:
    pq.write_table(pa.table(columns(table)), saved := io.BytesIO(), compression=compression, store_schema=False)
    return saved.getvalue()


def xlsx(table: Table) -> bytes:
    book = openpyxl.Workbook()
    for row in table:
        book.active.append(row)
        for cell in book.active[book.active.max_row]:
            if cell.data_type in "fe":  # openpyxl takes "=1" for a formula, and "#N/A" for an error
                cell.data_type = "s"
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def zipped(parts: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return saved.getvalue()


def unzipped(data: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def ods(table: Table) -> bytes:
    def cell(value: Value) -> str:
        if not isinstance(value, str):
            number = "" if value is None else f' office:value-type="float" office:value="{value}"'
            return f"<table:table-cell{number}/>"
        lines = "".join(f"<text:p>{escape(line)}</text:p>" for line in value.split("\n"))
        return f'<table:table-cell office:value-type="string">{lines}</table:table-cell>'

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in table)
    content = f'<office:spreadsheet><table:table table:name="s">{rows}</table:table></office:spreadsheet>'
    kind, manifest = b"application/vnd.oasis.opendocument.spreadsheet", b"<manifest:manifest/>"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": manifest, "content.xml": content.encode()})


def xls(table: Table) -> bytes:
    """Write an xls workbook from the fewest BIFF8 records that make one."""

    def record(kind: int, content: bytes = b"") -> bytes:
        return struct.pack("<HH", kind, len(content)) + content

    def cell(row: int, column: int, value: str | float) -> bytes:
        if not isinstance(value, str):
            return record(0x203, struct.pack("<HHHd", row, column, 0, value))
        text = value.encode("utf-16-le")
        return record(0x204, struct.pack("<HHHHB", row, column, 0, len(text) // 2, 1) + text)

    def part(kind: int, content: bytes) -> bytes:
        return record(0x809, struct.pack("<HH12x", 0x600, kind)) + content + record(0xA)

    def workbook(sheet_at: int) -> bytes:
        return part(0x5, record(0x85, struct.pack("<IHBB", sheet_at, 0, 1, 0) + b"s"))

    cells = [cell(y, x, value) for y, row in enumerate(table) for x, value in enumerate(row) if value is not None]
    extent = record(0x200, struct.pack("<IIHH2x", 0, len(table), 0, len(table[0])))
    return _compound_file(workbook(len(workbook(0))) + part(0x10, extent + b"".join(cells)))


def _compound_file(stream: bytes) -> bytes:
    """Wrap a stream in the container that xls uses. It is padded, since a short one would need mini sectors."""

    def entry(name: str, kind: int, child: int, start: int, size: int) -> bytes:
        title = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBB3i36xiQ", title, len(title), kind, 1, _FREE, _FREE, child, start, size)

    count = max(8, len(stream) // _SECTOR + 1)
    fields = struct.pack("<5H10x2i4x5i", 0x3E, 3, 0xFFFE, 9, 6, 1, 1, 4096, _END_OF_CHAIN, 0, _END_OF_CHAIN, 0)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(16) + fields + bytes(4)
    chains = struct.pack(f"<{count + 2}i", _ALLOCATION, _END_OF_CHAIN, *range(3, count + 2), _END_OF_CHAIN)
    directory = entry("Root Entry", 5, 1, _END_OF_CHAIN, 0) + entry("Workbook", 2, _FREE, 2, count * _SECTOR)
    sectors = [header.ljust(_SECTOR, b"\xff"), chains.ljust(_SECTOR, b"\xff"), directory.ljust(_SECTOR, b"\0")]
    return b"".join(sectors) + stream.ljust(count * _SECTOR, b"\0")


TEXT_WRITERS: dict[str, Callable[[Table], bytes]] = {
    "csv": delimited,
    "csv, all quoted": partial(delimited, quote_all=True, encoding="utf-8-sig"),
    "tsv": partial(delimited, delimiter="\t", encoding="utf-16"),
    "semicolons": partial(delimited, delimiter=";"),
    "bars": partial(delimited, delimiter="|"),
    "json": lambda table: json.dumps(records(table), ensure_ascii=False).encode(),
    "json, nested": lambda table: json.dumps({"questions": records(table)}, indent=1).encode(),
    "json, columns": lambda table: json.dumps(columns(table)).encode(),
    "json, split": lambda table: json.dumps({"columns": table[0], "data": table[1:]}).encode(),
    "json lines": lambda table: "\n".join(map(json.dumps, records(table))).encode(),
}
PACKED_WRITERS: dict[str, Callable[[Table], bytes]] = {"xlsx": xlsx, "xls": xls, "ods": ods, "parquet": parquet}


def study(table: Table) -> bytes:
    return yaml.safe_dump({"questions": records(table)}, allow_unicode=True).encode()
