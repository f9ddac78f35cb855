"""The one writer of a run's rows: it stores each index once and keeps the running counts."""

import asyncio
import secrets
from dataclasses import dataclass

import pyarrow as pa

from woc_ray import stats
from woc_ray.errors import StorageError, WocError
from woc_ray.lazy import pc
from woc_ray.sampling.journal import Journal
from woc_ray.sampling.plan import LARGEST_BLOCK, runs
from woc_ray.store.folder import Folder
from woc_ray.store.log import REQUEST_LOG
from woc_ray.store.state import MONEY, read_consistently, read_pending, read_state
from woc_ray.types import REQUESTS, Block, Failure, Row, now
from woc_ray.wording import counted


@dataclass(frozen=True)
class CrowdProgress:
    stored: int
    cut_off: int
    median: float | None
    horizon: int | None
    settled: bool


class Reducer:
    def __init__(self, folder: Folder, *, restarted: bool = False) -> None:
        """`restarted` says that it replaces a reducer that died, whose last batches may be sent again."""
        self._folder, self._restarted = folder, restarted
        self._stopping = asyncio.Event()
        self._failure: Failure | None = None
        self._senders: set[str] = set()
        self._arrived: list[tuple[pa.RecordBatch, pa.RecordBatch]] = []
        self._journal = Journal(folder, self._take_in, lambda: self._pending.values(), self._fail)
        self._state = read_state(folder)
        self._pending = read_pending(folder, self._state)
        self._written_off = {model: totals["reserved"] for model, totals in self._state.totals.items()}
        try:
            self._journal.hold_spare_space()
        except StorageError as error:
            self._failure = Failure("run", str(error), bad_input=True)

    async def failure(self) -> Failure | None:
        return self._failure

    async def add(self, samples: pa.RecordBatch, requests: pa.RecordBatch) -> Failure | None:
        """Store and count a worker's rows. Rows of an index that is already there are dropped."""
        self._arrived.append((samples, self._not_yet_in_ledger(requests)))
        await self._journal.written()
        return self._failure

    async def remainder(self, block: Block) -> list[Block]:
        """What is left of a block whose worker died."""
        self._take_in()
        crowd, losses = block.crowd, block.losses + 1
        indexes = [*block.indexes, *(row["sample_index"] for row in block.pending)]
        left = [index for index in indexes if not self._state.tallies[crowd.id].has(index)]
        pending: list[Row] = [self._pending[crowd.id, index] for index in left if (crowd.id, index) in self._pending]
        undrawn = (index for index in left if (crowd.id, index) not in self._pending)
        blocks = [Block(crowd, indexes, losses=losses) for indexes in runs(undrawn, LARGEST_BLOCK)]
        await self._journal.written()  # what is counted must outlast this process, since nobody will send it again
        return blocks + ([Block(crowd, pending=tuple(pending), losses=losses)] if pending else [])

    async def reserve(
        self, model: str, least: float, most: float, cap: float, request_id: str | None = None
    ) -> tuple[float, bool]:
        """Set money aside under the cap: how much, 0 if `least` does not fit, and whether other workers hold any."""
        totals = self._state.totals
        left = cap - sum(of_a_model[name] for of_a_model in totals.values() for name in MONEY)
        granted = min(most, left) if left >= least else 0.0
        if granted:
            request_id = request_id or secrets.token_hex(8)
            row = {"request_id": request_id, "model": model, "event": "reservation", "reserved": granted}
            rows = pa.RecordBatch.from_pylist([row | {"created_at": now()}], REQUESTS)
            self._journal.add(requests=rows)
            self._state.add_requests(rows)
            await self._journal.written()
        held = (totals[other]["reserved"] - self._written_off.get(other, 0) for other in totals if other != model)
        return 0.0 if self._journal.has_failed else granted, any(amount > 1e-9 for amount in held)

    async def write_off(self, model: str) -> None:
        """What a model's past workers still have reserved stays counted, and nobody should wait for its return."""
        self._written_off[model] = self._state.totals[model]["reserved"]

    async def progress(self) -> dict[str, CrowdProgress]:
        return {
            crowd_id: CrowdProgress(
                tally.n_stored + bool(tally.greedy_unavailable and not tally.greedy),
                tally.count(ending="cut_off"),
                stats.lower_median(tally.values),
                tally.horizon,
                tally.stopping_index is not None,
            )
            for crowd_id, tally in self._state.tallies.items()
        }

    async def horizon(self, crowd_id: str) -> int | None:
        return self._state.tallies[crowd_id].horizon

    async def stop(self) -> None:
        self._stopping.set()

    async def is_stopping(self) -> bool:
        return self._stopping.is_set()

    async def until_stopped(self) -> None:
        """Every worker waits here, which lets one call reach all replicas."""
        await self._stopping.wait()

    async def close(self) -> Failure | None:
        self._stopping.set()
        if lost := await self._journal.close():
            return Failure(
                "run",
                f"{self._failure and self._failure.message} {counted(lost, 'reply', 'replies')} could not be stored.",
            )
        return self._failure

    def _take_in(self) -> None:
        """All that has arrived since the last write, as one batch: the busier the reducer, the less each costs."""
        if not self._arrived:
            return
        samples, requests = map(pa.concat_batches, zip(*self._arrived, strict=True))
        self._arrived, samples = [], self._without_repeats(samples)
        self._journal.add(requests=requests, samples=samples)
        self._count(samples, requests)
        for row in samples.filter(pc.equal(samples["status"], "pending")).to_pylist():
            self._pending[row["crowd_id"], row["sample_index"]] = row
        self._pending = {key: self._pending[key] for key in self._state.pending}

    def _count(self, samples: pa.RecordBatch, requests: pa.RecordBatch) -> None:
        self._state.add_requests(requests)
        self._state.add_samples(samples)

    def _without_repeats(self, samples: pa.RecordBatch) -> pa.RecordBatch:
        keys = list(zip(samples["crowd_id"].to_pylist(), samples["sample_index"].to_pylist(), strict=True))
        kept: dict[tuple[str, int], int] = {}
        statuses = samples["status"].to_pylist()
        for position, key in enumerate(keys):
            if not self._state.tallies[key[0]].has(key[1]) and (key not in kept or statuses[kept[key]] == "pending"):
                kept[key] = position
        return samples if len(kept) == len(keys) else samples.take(pa.array(kept.values(), pa.int64()))

    def _not_yet_in_ledger(self, requests: pa.RecordBatch) -> pa.RecordBatch:
        # A worker sends one batch at a time, so only its first to this reducer can be a repeat.
        sender = requests["request_id"][0].as_py().partition("-")[0] if requests.num_rows else None
        if not self._restarted or sender is None or sender in self._senders:
            return requests
        self._senders.add(sender)
        first = requests["request_id"][0]
        ids = read_consistently(self._folder, lambda: list(REQUEST_LOG.scan(self._folder, ["request_id"])))
        return requests[:0] if any(pc.index(rows["request_id"], first).as_py() >= 0 for rows in ids) else requests

    def _fail(self, error: WocError) -> None:
        self._failure = self._failure or Failure("run", str(error))
        self._stopping.set()
