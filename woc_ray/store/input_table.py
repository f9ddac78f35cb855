"""input.parquet: the table that the latest command took its questions from, with each row's question."""

import os
from pathlib import Path

import pyarrow as pa

from woc_ray.errors import InputError, one_line
from woc_ray.lazy import pq
from woc_ray.store.folder import Folder
from woc_ray.study import Origin

_NAME = "input.parquet"
_FILE_KEY = b"woc_ray.file"  # the input's path, so that `woc show --table` never replaces it


def save_input_table(folder: Folder, origin: Origin) -> None:
    """Store a study's table. If it came from none, delete any that an earlier study left."""
    if origin.table is None:
        if _NAME in folder.names():
            folder.delete(_NAME)
        return
    source = {_FILE_KEY: os.fsencode(origin.file.absolute())} if origin.file else {}
    table = origin.table.replace_schema_metadata((origin.table.schema.metadata or {}) | source)
    with folder.writing(_NAME) as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def read_input_table(folder: Folder) -> Origin:
    """Return the stored table and the file that it came from, as far as the folder has them."""
    if _NAME not in folder.names():
        return Origin()
    content = pa.BufferReader(folder.read(_NAME))
    try:
        table = pq.ParquetFile(content, page_checksum_verification=True).read()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{_NAME} in {folder.location} is damaged: {one_line(error, 100)}. Repeat the command that drew the "
            "samples, which writes it again at no cost."
        ) from None
    metadata = dict(table.schema.metadata or {})
    file = metadata.pop(_FILE_KEY, None)
    return Origin(table.replace_schema_metadata(metadata), file=Path(os.fsdecode(file)) if file else None)
