"""Getting rows to disk: each worker's write buffer, the run's one reducer, and the reducer's journal."""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

import pyarrow as pa

from woc_ray import stats
from woc_ray.errors import StorageError, WocError
from woc_ray.lazy import pc
from woc_ray.sampling.shares import Claim, allowance
from woc_ray.store.folder import Folder
from woc_ray.store.log import REQUEST_LOG, SAMPLE_LOG, LogWriter
from woc_ray.store.manifest import Manifest
from woc_ray.store.state import Key, read_consistently, read_pending, read_state
from woc_ray.store.tally import Tally
from woc_ray.types import REQUESTS, SAMPLES, Failure, LedgerRow, SampleRow, now
from woc_ray.wording import counted

JOURNAL_LOCK_WAIT = 60  # seconds; a killed run's reducer outlives its driver by a moment
_SPARE_BYTES = 4 << 20
_MAX_WRITE_BYTES = 4 << 20  # a journal file is written and read whole, and several are read at once


class CrowdProgress(NamedTuple):
    stored: int
    greedy_unavailable: bool
    cut_off: int
    median: float | None
    sample_limit: int | None
    settled: bool


class Grant(NamedTuple):
    """The answer to a request for money under the cost cap."""

    amount: float  # 0 if too little was left
    others_hold_some: bool  # whether money is reserved or kept for another model, and so may yet come free


class Reducer:
    """The one writer of a run's rows. It stores each index once, and keeps the running counts.

    Ray sends a call again if the reducer died during it, so every method must be safe to repeat.
    """

    def __init__(self, folder: Folder, manifest: Manifest | None = None, *, restarted: bool = False) -> None:
        """`manifest`, if given, saves reading run.json."""
        self._folder, self._restarted = folder, restarted
        self._stopping = asyncio.Event()
        self._failure: Failure | None = None
        self._senders: set[str] = set()
        self._last_grants: dict[str, tuple[str, float]] = {}  # for each model, a reservation's id and amount
        self._claims: Mapping[str, Claim] = {}
        self._arrived: list[tuple[pa.RecordBatch, pa.RecordBatch]] = []
        self._journal = Journal(folder, self._accept_arrived, lambda: self._pending.values(), self._fail)
        self._state = read_state(folder, manifest)
        self._changed = set(self._state.tallies)  # the crowds that `progress` has yet to report
        self._pending = read_pending(folder, self._state)
        self._written_off = {model: totals["reserved"] for model, totals in self._state.totals.items()}
        try:
            self._journal.hold_spare_space()
        except StorageError as error:
            self._failure = Failure("run", str(error), bad_input=True)

    async def failure(self) -> Failure | None:
        return self._failure

    async def add(self, samples: pa.RecordBatch, requests: pa.RecordBatch) -> Failure | None:
        """Store and count a worker's rows, and return once they are on disk. A repeated index is dropped."""
        self._arrived.append((samples, self._not_yet_in_ledger(requests)))
        await self._journal.written()
        return self._failure

    async def unfinished(self, crowd_id: str, indexes: Sequence[int]) -> dict[int, SampleRow | None]:
        """Return those of the indexes that have no final row, each with its pending row if it has one."""
        self._accept_arrived()
        tally = self._state.tallies[crowd_id]
        left = {index: self._pending.get((crowd_id, index)) for index in indexes if not tally.has(index)}
        await self._journal.written()  # nobody will send the others again, so they must be on disk
        return left

    async def reserve(self, request_id: str, model: str, least: float, most: float, cap: float) -> Grant:
        """Reserve up to `most` in the ledger under the id given, or nothing if the model may not have `least`."""
        totals, used = self._state.totals, self._state.money_used()
        left = cap - sum(used.values())
        held = {name: totals[name]["reserved"] - self._written_off.get(name, 0) for name in totals if name != model}
        allowed = allowance(model, least, left, self._claims, used=used, held=held)
        amount = self._earlier_grant(request_id, model)
        if amount is None:
            amount = min(most, allowed) if allowed >= least else 0.0
            self._last_grants[model] = request_id, amount
            if amount:
                row: LedgerRow = {"request_id": request_id, "model": model, "event": "reservation", "reserved": amount}
                rows = pa.RecordBatch.from_pylist([row | {"created_at": now()}], REQUESTS)
                self._journal.add(requests=rows)
                self._state.add_requests(rows)
        if amount:
            await self._journal.written()
        may_come_free = allowed < least <= left or any(each > 1e-9 for each in held.values())
        return Grant(0.0 if self._journal.has_failed else amount, may_come_free)

    async def share_cap(self, claims: Mapping[str, Claim]) -> None:
        """Set which models the cost cap is shared among."""
        self._claims = claims

    async def write_off(self, model: str, still_held: float = 0.0) -> None:
        """Note that a model's reservations will never be released, apart from `still_held`. They still count."""
        self._written_off[model] = self._state.totals[model]["reserved"] - still_held

    async def progress(self) -> dict[str, CrowdProgress]:
        """Return the counts of the crowds that have changed since the last call. A new reducer returns them all."""
        changed, self._changed = self._changed, set()
        return {crowd_id: _progress_of(self._state.tallies[crowd_id]) for crowd_id in changed}

    async def n_pending(self) -> int:
        """Count the stored replies that await the extraction step."""
        return len(self._state.pending)

    async def sample_limit(self, crowd_id: str) -> int | None:
        return self._state.tallies[crowd_id].sample_limit

    async def stop(self) -> None:
        self._stopping.set()

    async def until_stopped(self) -> None:
        """Wait for the run to stop. Every worker waits here, so one call to `stop` reaches all replicas."""
        await self._stopping.wait()

    async def close(self) -> Failure | None:
        self._stopping.set()
        if lost := await self._journal.close():
            cause = self._failure and self._failure.message
            return Failure("run", f"{cause} {counted(lost, 'reply', 'replies')} could not be stored.")
        return self._failure

    def count(self, samples: pa.RecordBatch, requests: pa.RecordBatch) -> None:
        self._state.add_requests(requests)
        self._state.add_samples(samples)
        self._changed.update(samples["crowd_id"].to_pylist(), requests["crowd_id"].drop_null().to_pylist())

    def _accept_arrived(self) -> None:
        """Count all that has arrived since the last write as one batch, so that a busy reducer does less per row."""
        if not self._arrived:
            return
        samples, requests = map(_joined, zip(*self._arrived, strict=True))
        self._arrived, samples = [], self._without_repeats(samples)
        self._journal.add(requests=requests, samples=samples)
        self.count(samples, requests)
        for row in samples.filter(pc.equal(samples["status"], "pending")).to_pylist():
            self._pending[row["crowd_id"], row["sample_index"]] = row
        self._pending = {key: self._pending[key] for key in self._state.pending}

    def _without_repeats(self, samples: pa.RecordBatch) -> pa.RecordBatch:
        keys = list(zip(samples["crowd_id"].to_pylist(), samples["sample_index"].to_pylist(), strict=True))
        kept: dict[Key, int] = {}
        statuses = samples["status"].to_pylist()
        for position, key in enumerate(keys):
            if not self._state.tallies[key[0]].has(key[1]) and (key not in kept or statuses[kept[key]] == "pending"):
                kept[key] = position
        return samples if len(kept) == len(keys) else samples.take(pa.array(kept.values(), pa.int64()))

    def _not_yet_in_ledger(self, requests: pa.RecordBatch) -> pa.RecordBatch:
        if not (self._restarted and requests.num_rows):
            return requests
        # A worker sends one batch at a time, so only its first after a restart can be a repeat.
        first_id = requests["request_id"][0].as_py()
        if (sender := first_id.partition("-")[0]) in self._senders:
            return requests
        self._senders.add(sender)
        return requests if self._reserved_by(first_id) is None else requests[:0]

    def _earlier_grant(self, request_id: str, model: str) -> float | None:
        """Return what was granted, if this is a repeat of the model's last call to `reserve`."""
        if model not in self._last_grants:
            return self._reserved_by(request_id) if self._restarted else None
        last_id, amount = self._last_grants[model]
        return amount if last_id == request_id and amount else None

    def _reserved_by(self, request_id: str) -> float | None:
        """Look a row up in the stored ledger, and return what it reserved, or None if it is not there."""

        def search() -> float | None:
            for rows in REQUEST_LOG.scan(self._folder, ["request_id", "reserved"]):
                if (position := pc.index(rows["request_id"], request_id).as_py()) >= 0:
                    return rows["reserved"][position].as_py() or 0.0
            return None

        return read_consistently(self._folder, search)

    def _fail(self, error: WocError) -> None:
        self._failure = self._failure or Failure("run", str(error))
        self._stopping.set()


def _progress_of(tally: Tally) -> CrowdProgress:
    return CrowdProgress(
        stored=tally.n_stored,
        greedy_unavailable=bool(tally.greedy_unavailable and not tally.greedy),
        cut_off=tally.totals().cut_off,
        median=stats.lower_median(tally.values),
        sample_limit=tally.sample_limit,
        settled=tally.stopping_index is not None,
    )


class WriteBuffer:
    """Collects one model's rows and sends them to the reducer in batches, as a Ray call costs more than a request."""

    interval = 0.5  # seconds; the promise is a reply on disk within two
    max_rows = 2000
    max_characters = 4 << 20

    def __init__(self, reducer: Reducer, model: str, on_failure: Callable[[], None] = lambda: None) -> None:
        self.failure: Failure | None = None  # why the folder takes no more rows
        self._reducer, self._model, self._on_failure = reducer, model, on_failure
        self._samples: list[SampleRow] = []
        self._requests: list[LedgerRow] = []
        self._characters = 0
        self._sender, self._numbers = secrets.token_hex(4), itertools.count()
        self._send_now = asyncio.Event()
        self._next_send: asyncio.Task[None] | None = None
        self._last_send: asyncio.Task[None] | None = None

    @property
    def is_full(self) -> bool:
        return max(len(self._samples), len(self._requests)) >= self.max_rows or self.has_much_text

    @property
    def has_much_text(self) -> bool:
        return self._characters >= self.max_characters

    def add_sample(self, row: SampleRow) -> None:
        self._samples.append(row)
        self._characters += len(row["text"]) + len(row["reasoning"] or "")
        self._schedule()

    def add_request(self, row: LedgerRow) -> str:
        """Add a row to the ledger, and return its id."""
        row["model"], row["created_at"] = self._model, now()
        if "request_id" not in row:
            row["request_id"] = f"{self._sender}-{next(self._numbers)}"
        self._requests.append(row)
        self._schedule()
        return row["request_id"]

    async def flush(self, *, now: bool = True) -> None:
        """Wait until all that was added so far is on disk. With `now=False`, it goes at the usual time."""
        if now and self._next_send:
            self._send_now.set()
        if self._last_send:
            await asyncio.shield(self._last_send)

    def stored(self, rows: Sequence[SampleRow], samples: pa.RecordBatch, requests: pa.RecordBatch) -> None:
        """Do nothing. A subclass can follow what has reached the disk."""

    def _schedule(self) -> None:
        if self._next_send is None:
            self._next_send = self._last_send = asyncio.create_task(self._send(after=self._last_send))
        elif len(self._samples) >= self.max_rows or self.has_much_text:
            self._send_now.set()

    async def _send(self, after: asyncio.Task[None] | None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._send_now.wait(), self.interval)
        if after:
            await after
        rows, requests = self._samples, pa.RecordBatch.from_pylist(self._requests, REQUESTS)
        self._samples, self._requests, self._characters, self._next_send = [], [], 0, None
        self._send_now.clear()
        samples = pa.RecordBatch.from_pylist(rows, SAMPLES)
        if failure := await self._reducer.add(samples, requests):
            self.failure = self.failure or failure
            self._on_failure()
        else:
            self.stored(rows, samples, requests)


class Journal:
    """The reducer's writing. Rows that arrive during one write share the next, so slow storage builds no queue."""

    def __init__(
        self,
        folder: Folder,
        before_write: Callable[[], None],
        pending: Callable[[], Iterable[SampleRow]],
        fail: Callable[[WocError], None],
    ) -> None:
        """`pending` returns the replies that await the extraction step."""
        self._folder, self._before_write, self._pending, self._on_failure = folder, before_write, pending, fail
        self._held, self._spare = ExitStack(), ExitStack()
        self._held.enter_context(folder.locked("journal", JOURNAL_LOCK_WAIT))
        self._held.enter_context(self._spare)
        self._samples, self._requests = LogWriter(SAMPLE_LOG, folder), LogWriter(REQUEST_LOG, folder)
        # The ledger comes first, so that no stored reply lacks its cost.
        self._unwritten: dict[LogWriter, list[pa.RecordBatch]] = {self._requests: [], self._samples: []}
        self._lock = asyncio.Lock()
        self._next_write: asyncio.Task[None] | None = None
        self._compacting: asyncio.Task[None] | None = None
        self.has_failed = False

    def hold_spare_space(self) -> None:
        """Hold some disk space, to be freed when the disk fills so that the replies in flight still fit."""
        self._spare.enter_context(self._folder.spare_space(_SPARE_BYTES))

    def add(self, *, requests: pa.RecordBatch, samples: pa.RecordBatch | None = None) -> None:
        for writer, rows in ((self._requests, requests), (self._samples, samples)):
            if rows is not None and rows.num_rows:
                self._unwritten[writer] += _in_pieces(rows)

    async def written(self) -> None:
        """Wait until all that was added so far is stored, or has failed to be."""
        self._next_write = self._next_write or asyncio.create_task(self._write_next())
        await asyncio.shield(self._next_write)

    async def close(self) -> int:
        """Compact everything, and return the number of replies that could not be stored."""
        with self._held:
            await self.written()
            if self._compacting:
                await self._compacting
            await self._compact([self._samples, self._requests])
        return sum(rows.num_rows for rows in self._unwritten[self._samples])

    async def _write_next(self) -> None:
        async with self._lock:
            self._next_write = None
            self._before_write()
            await self._write()
        if not self.has_failed and (self._compacting is None or self._compacting.done()):
            due = [writer for writer in (self._samples, self._requests) if writer.is_due]
            self._compacting = asyncio.create_task(self._compact(due)) if due else None

    async def _write(self) -> bool:
        counts = {writer: len(batches) for writer, batches in self._unwritten.items()}
        for _ in range(2):  # the second time with the spare space
            try:
                for writer, batches in self._unwritten.items():
                    while counts[writer]:
                        together = _first_write(batches[: counts[writer]])
                        await asyncio.to_thread(writer.append, _joined(together))
                        del batches[: len(together)]
                        counts[writer] -= len(together)
                return True
            except StorageError as error:
                self._fail(error)
        return False

    async def _compact(self, writers: list[LogWriter]) -> None:
        for writer in writers:
            async with self._lock:
                numbers = writer.start_compacting()
                if writer is self._samples and numbers and (pending := list(self._pending())):
                    # Parquet files hold only final rows, so copy the pending ones to a later journal file.
                    self._unwritten[writer] += _in_pieces(pa.RecordBatch.from_pylist(pending, SAMPLES))
                if not await self._write():  # this may hold the rows that replace pending ones
                    return
            try:
                if numbers:
                    await asyncio.to_thread(writer.log.compact, self._folder, numbers)
                    writer.mark_compacted(numbers)
            except WocError as error:
                self._fail(error)

    def _fail(self, error: WocError) -> None:
        self.has_failed = True
        self._spare.close()
        self._on_failure(error)


def _joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)  # which would copy even a single one


def _in_pieces(rows: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Cut rows into pieces that each go into one file."""
    size = max(1, rows.num_rows * _MAX_WRITE_BYTES // rows.nbytes)
    return [rows.slice(start, size) for start in range(0, rows.num_rows, size)]


def _first_write(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Return as many of the first batches as go into one file."""
    size = 0
    for count, rows in enumerate(batches):
        size += rows.nbytes
        if count and size > _MAX_WRITE_BYTES:
            return batches[:count]
    return batches
