"""The reducer's writing: rows that arrive during one write share the next, so slow storage makes no queue."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import ExitStack

import pyarrow as pa

from woc_ray.errors import StorageError, WocError
from woc_ray.store.folder import Folder
from woc_ray.store.log import REQUEST_LOG, SAMPLE_LOG, LogWriter
from woc_ray.types import SAMPLES, Row

LOCK_WAIT = 60  # a killed run's reducer outlives its driver by a moment
_SPARE_BYTES = 4 << 20
_LARGEST_WRITE = 64 << 20  # bytes; an Arrow text column ends at 2 GB


class Journal:
    def __init__(
        self,
        folder: Folder,
        gather: Callable[[], None],
        pending: Callable[[], Iterable[Row]],
        fail: Callable[[WocError], None],
    ) -> None:
        """`gather` is called before each write, and `pending` gives the replies that await extraction."""
        self._folder, self._gather, self._pending, self._on_failure = folder, gather, pending, fail
        self._held, self._spare = ExitStack(), ExitStack()
        self._held.enter_context(folder.locked("journal", LOCK_WAIT))
        self._held.enter_context(self._spare)
        self._samples, self._requests = LogWriter(SAMPLE_LOG, folder), LogWriter(REQUEST_LOG, folder)
        # The ledger comes first, so that no stored reply lacks its cost.
        self._unwritten: dict[LogWriter, list[pa.RecordBatch]] = {self._requests: [], self._samples: []}
        self._turn = asyncio.Lock()
        self._next_write: asyncio.Task[None] | None = None
        self._sealing: asyncio.Task[None] | None = None
        self.has_failed = False

    def hold_spare_space(self) -> None:
        """It is given up when the disk fills, so that the replies in flight still fit."""
        self._spare.enter_context(self._folder.spare_space(_SPARE_BYTES))

    def add(self, *, requests: pa.RecordBatch, samples: pa.RecordBatch | None = None) -> None:
        for writer, rows in ((self._requests, requests), (self._samples, samples)):
            if rows is not None and rows.num_rows:
                self._unwritten[writer].append(rows)

    async def written(self) -> None:
        """Wait until all that was added so far is stored, or has failed to be."""
        self._next_write = self._next_write or asyncio.create_task(self._write_in_turn())
        await asyncio.shield(self._next_write)

    async def close(self) -> int:
        """Seals everything, and gives the number of replies that could not be stored."""
        with self._held:
            await self.written()
            if self._sealing:
                await self._sealing
            await self._seal([self._samples, self._requests])
        return sum(rows.num_rows for rows in self._unwritten[self._samples])

    async def _write_in_turn(self) -> None:
        async with self._turn:
            self._next_write = None
            self._gather()
            await self._write()
        if not self.has_failed and (self._sealing is None or self._sealing.done()):
            due = [writer for writer in (self._samples, self._requests) if writer.is_due]
            self._sealing = asyncio.create_task(self._seal(due)) if due else None

    async def _write(self) -> bool:
        counts = {writer: len(batches) for writer, batches in self._unwritten.items()}
        for _ in range(2):  # the second time with the spare space
            try:
                for writer, batches in self._unwritten.items():
                    while counts[writer]:
                        together = _first_few(batches[: counts[writer]])
                        await asyncio.to_thread(writer.append, pa.concat_batches(together))
                        del batches[: len(together)]
                        counts[writer] -= len(together)
                return True
            except StorageError as error:
                self._fail(error)
        return False

    async def _seal(self, writers: list[LogWriter]) -> None:
        for writer in writers:
            async with self._turn:
                numbers = writer.start_sealing()
                if writer is self._samples and numbers and (pending := list(self._pending())):
                    # Sealed files are final, so replies that await extraction move on to a later batch.
                    self._unwritten[writer].append(pa.RecordBatch.from_pylist(pending, SAMPLES))
                if not await self._write():  # which may hold the rows that replace pending ones
                    return
            try:
                if numbers:
                    await asyncio.to_thread(writer.log.seal, self._folder, numbers)
                    writer.mark_sealed(numbers)
            except WocError as error:
                self._fail(error)

    def _fail(self, error: WocError) -> None:
        self.has_failed = True
        self._spare.close()
        self._on_failure(error)


def _first_few(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    size = 0
    for count, rows in enumerate(batches):
        if size > _LARGEST_WRITE:
            return batches[:count]
        size += rows.nbytes
    return batches
