"""input.parquet: the table that the latest command took its questions from, with each row's question."""

import pyarrow as pa

from woc_ray.errors import InputError, one_line
from woc_ray.lazy import pq
from woc_ray.store.folder import Folder

_NAME = "input.parquet"


def save_input_table(folder: Folder, table: pa.Table | None) -> None:
    """Store the table. If the study came from none, delete any that an earlier study left."""
    if table is not None:
        with folder.writing(_NAME) as file:
            pq.write_table(table, file, compression="zstd", write_page_checksum=True)
    elif _NAME in folder.names():
        folder.delete(_NAME)


def read_input_table(folder: Folder) -> pa.Table | None:
    """Return the stored table, if there is one. Its last column holds the questions' ids."""
    if _NAME not in folder.names():
        return None
    try:
        return pq.ParquetFile(pa.BufferReader(folder.read(_NAME)), page_checksum_verification=True).read()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{_NAME} in {folder.location} is damaged: {one_line(error, 100)}. Repeat the command that drew the "
            "samples, which writes it again at no cost."
        ) from None
