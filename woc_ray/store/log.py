"""An append-only table: small numbered journal files, which are compacted into large Parquet files.

A Parquet file's name says which journal files it replaces, and readers ignore those. So the one rename that publishes
the Parquet file also retires them, and a kill at any point loses and doubles nothing.
"""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from woc_ray.errors import InputError, StorageError
from woc_ray.lazy import pc, pq
from woc_ray.store.folder import Folder
from woc_ray.types import REQUESTS, SAMPLES

_ROW_GROUP_BYTES = 8 << 20
_READ_AHEAD = 16
_BATCH_ROWS = 8192


@dataclass(frozen=True)
class Log:
    """The files of one table in a run folder: the samples or the ledger."""

    name: str
    schema: pa.Schema

    def journal_name(self, number: int) -> str:
        return f"journal/{self.name}-{number:09d}.arrow"

    def journal_numbers(self, folder: Folder) -> list[int]:
        matches = (re.fullmatch(rf"{self.name}-(\d+)\.arrow", name) for name in folder.names("journal"))
        return [int(match[1]) for match in matches if match]

    def compacted_files(self, folder: Folder) -> dict[str, int]:
        """Return the name of each Parquet file, with the number of the last journal file that it replaces."""
        matches = (re.fullmatch(r"batches-\d+-(\d+)\.parquet", name) for name in folder.names(self.name))
        return {f"{self.name}/{match[0]}": int(match[1]) for match in matches if match}

    def last_compacted(self, folder: Folder) -> int:
        return max(self.compacted_files(folder).values(), default=0)

    def append(self, folder: Folder, number: int, rows: pa.RecordBatch) -> None:
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with (
            folder.writing(self.journal_name(number)) as file,
            pa.ipc.new_file(file, self.schema, options=options) as out,
        ):
            out.write_batch(rows)

    def scan(self, folder: Folder, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield every row once, in the order written and in bounded memory.

        This raises FileNotFoundError if a writer compacts meanwhile, so call it under `read_consistently`.
        """
        # List the journal first, so that rows that are compacted between the two listings are in at least one.
        journal = self.journal_numbers(folder)
        compacted = self.compacted_files(folder)
        for name in compacted:
            yield from read_parquet(folder, name, columns)
        last_compacted = max(compacted.values(), default=0)
        yield from self.read_journal(folder, [number for number in journal if number > last_compacted], columns)

    def read_journal(
        self, folder: Folder, numbers: Sequence[int], columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        # The threads only fetch: Arrow's allocator would keep megabytes for each one that decoded.
        with ThreadPoolExecutor(_READ_AHEAD) as pool:
            for start in range(0, len(numbers), _READ_AHEAD):
                names = [self.journal_name(number) for number in numbers[start : start + _READ_AHEAD]]
                for name, content in zip(names, pool.map(folder.read, names), strict=True):
                    yield self._decoded(folder, name, content, columns)

    def compact(self, folder: Folder, numbers: Sequence[int]) -> None:
        """Replace these journal files with one Parquet file. The caller has copied their pending rows."""
        last_compacted = self.last_compacted(folder)  # an earlier try may only have seemed to fail
        if fresh := [number for number in numbers if number > last_compacted]:
            self._write_parquet(folder, fresh)
            pa.default_memory_pool().release_unused()  # or each thread that compacts would keep its own
        with suppress(StorageError, OSError):  # readers ignore them, and the next writer deletes them
            folder.delete(*map(self.journal_name, numbers))

    def _write_parquet(self, folder: Folder, numbers: Sequence[int]) -> None:
        name = f"{self.name}/batches-{numbers[0]:09d}-{numbers[-1]:09d}.parquet"
        with folder.writing(name) as file, pq.ParquetWriter(file, self.schema, compression="zstd") as out:
            group, size = [], 0
            for rows in self.read_journal(folder, numbers):
                group.append(rows.filter(pc.field("status") != "pending") if "status" in self.schema.names else rows)
                size += rows.nbytes
                if size >= _ROW_GROUP_BYTES:
                    out.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                out.write_table(pa.Table.from_batches(group))

    def _decoded(self, folder: Folder, name: str, content: bytes, columns: Sequence[str] | None) -> pa.RecordBatch:
        wanted = [self.schema.get_field_index(column) for column in columns or self.schema.names]
        options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
        try:
            return pa.ipc.open_file(content, options=options).get_batch(0).select(columns or self.schema.names)
        except (pa.ArrowInvalid, OSError):
            raise _damaged(folder, name) from None


def read_parquet(folder: Folder, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    with folder.open(name) as file:
        try:
            yield from pq.ParquetFile(file).iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
        except (pa.ArrowInvalid, OSError) as error:
            folder.raise_if_unreachable(error)
            raise _damaged(folder, name) from None


def _damaged(folder: Folder, name: str) -> InputError:
    return InputError(
        f"{name} in {folder.location} is damaged. Restore it from a copy, or move it out of the folder "
        "and run again to draw its samples anew."
    )


SAMPLE_LOG = Log("samples", SAMPLES)
REQUEST_LOG = Log("requests", REQUESTS)


class LogWriter:
    """Appends to a log's journal, and says when it is due to be compacted. Needs the folder's journal lock."""

    MAX_ROWS = 100_000
    MAX_BYTES = 256 << 20
    MAX_FILES = 2_000

    def __init__(self, log: Log, folder: Folder) -> None:
        self.log, self._folder = log, folder
        last_compacted = log.last_compacted(folder)
        numbers = log.journal_numbers(folder)
        # A kill during compaction leaves these behind.
        folder.delete(*(log.journal_name(number) for number in numbers if number <= last_compacted))
        self._in_journal = [number for number in numbers if number > last_compacted]
        self._last = max(self._in_journal, default=last_compacted)
        self._rows = self._bytes = 0

    @property
    def is_due(self) -> bool:
        return self._rows >= self.MAX_ROWS or self._bytes >= self.MAX_BYTES or len(self._in_journal) >= self.MAX_FILES

    def append(self, rows: pa.RecordBatch) -> None:
        if rows.num_rows:
            self.log.append(self._folder, self._last + 1, rows)
            self._last += 1
            self._in_journal.append(self._last)
            self._rows += rows.num_rows
            self._bytes += rows.nbytes

    def start_compacting(self) -> list[int]:
        self._rows = self._bytes = 0
        return list(self._in_journal)

    def mark_compacted(self, numbers: Sequence[int]) -> None:
        del self._in_journal[: len(numbers)]
