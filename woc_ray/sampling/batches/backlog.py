"""Which of a model's requests still have to go into a batch, and what each open batch has written to the ledger."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import pyarrow as pa

from woc_ray.lazy import pc
from woc_ray.sampling.crowd import Crowd
from woc_ray.sampling.planner import BlockSizes, fits_one_request, index_ranges, undrawn
from woc_ray.sampling.prepare import PreparedRun
from woc_ray.sampling.recorder import Job, Recorder
from woc_ray.sampling.reducer import Reducer, WriteBuffer
from woc_ray.store.batches import BatchItem, BatchRecord
from woc_ray.store.log import REQUEST_LOG
from woc_ray.types import GREEDY_INDEX, LedgerRow, Request, SampleRow

_FIRST_TRY = (1, 0)  # an item's attempt and faults


class Backlog:
    """All that is missing, less what is in a batch already or was given up."""

    def __init__(self, run: PreparedRun, model: str, recorder: Recorder) -> None:
        self.crowds = {crowd.id: crowd for crowd in run.crowds_of(model)}
        self._run, self.recorder, self._info = run, recorder, recorder.info
        self.wants_greedy = run.study.greedy
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._tries: defaultdict[str, dict[int, tuple[int, int]]] = defaultdict(dict)

    def items(self) -> Iterator[BatchItem]:
        """Yield the extraction steps, then the crowds by turns, so that any first part is a fair share of each."""
        crowds = {key: crowd for key, crowd in self.crowds.items() if key not in self.recorder.closed_crowds}
        for (crowd_id, index), sample in list(self._run.pending.items()):
            if crowd_id in crowds and index not in self._taken[crowd_id]:
                yield self._item(Job.extraction(crowds[crowd_id], sample))
        yield from heapq.merge(*map(self._undrawn_items, crowds.values()), key=lambda item: item.first_index)

    def greedy_jobs(self) -> list[Job]:
        """Return a job for each greedy reply that is still to be asked for."""
        greedy = range(GREEDY_INDEX, 0)
        return [Job(crowd, greedy) for crowd in self.crowds.values() if next(self._free(crowd), 0) == GREEDY_INDEX]

    def job(self, item: BatchItem) -> Job:
        pending = self._run.pending.get((item.crowd_id, item.first_index)) if item.purpose == "extraction" else None
        return Job(self.crowds[item.crowd_id], item.indexes, pending, item.attempt)

    def request(self, item: BatchItem) -> Request:
        """Return an item's request as it was sent, whatever has been learnt of the model since."""
        request = self.recorder.request(self.job(item))
        params = replace(request.params, temperature=item.temperature, max_tokens=item.max_tokens)
        return replace(request, params=params)

    def take(self, items: Iterable[BatchItem]) -> None:
        for item in items:
            self._taken[item.crowd_id].update(item.indexes)

    def put_back(self, crowd_id: str, indexes: Iterable[int], attempt: int = 1, faults: int = 0) -> None:
        """Note that these indexes are in no batch. Those that are still missing will be asked for again."""
        for index in indexes:
            self._taken[crowd_id].discard(index)
            if (attempt, faults) == _FIRST_TRY:
                self._tries[crowd_id].pop(index, None)
            else:
                self._tries[crowd_id][index] = attempt, faults

    def _undrawn_items(self, crowd: Crowd) -> Iterator[BatchItem]:
        most = self._info.max_choices
        sizes = BlockSizes(most, most) if fits_one_request(crowd.n, most) else BlockSizes(most)
        for _, tried_alike in groupby(self._free(crowd), key=self._tries[crowd.id].get):
            for indexes in index_ranges(tried_alike, *sizes):
                if not (indexes.start == GREEDY_INDEX and self._info.no_greedy):
                    yield self._item(Job(crowd, indexes))

    def _free(self, crowd: Crowd) -> Iterator[int]:
        indexes = undrawn(crowd, self._run.state.tallies[crowd.id], self._run.pending)
        return (index for index in indexes if index not in self._taken[crowd.id])

    def _item(self, job: Job) -> BatchItem:
        params, first = self.recorder.request(job).params, job.indexes.start
        tries = self._tries[job.crowd.id].get(first, _FIRST_TRY)
        return BatchItem(
            job.crowd.id, job.purpose, first, len(job.indexes), params.temperature, params.max_tokens, *tries
        )


class BatchBuffer(WriteBuffer):
    """A write buffer that writes each of a batch's ledger rows once, however often its results are read.

    A row's id is the batch's token and a suffix, so it is the same in every run.
    """

    def __init__(self, run: PreparedRun, reducer: Reducer, model: str) -> None:
        super().__init__(reducer, model)
        self._run = run
        self.written: dict[str, dict[str, float]] = {}  # for each open batch, what each of its rows has reserved

    def read_written(self, records: Sequence[BatchRecord]) -> None:
        """Read what an earlier run wrote for these batches."""
        self.written = {record.token: {} for record in records}
        for rows in REQUEST_LOG.scan(self._run.folder, ["request_id", "reserved"]) if records else ():
            for token, written in self.written.items():
                mine = rows.filter(pc.starts_with(pc.field("request_id"), token))
                amounts = mine["reserved"].fill_null(0.0).to_pylist()
                written.update(zip(mine["request_id"].to_pylist(), amounts, strict=True))

    def reserved_for(self, record: BatchRecord) -> float:
        return sum(self.written[record.token].values())

    def add_event(self, record: BatchRecord, suffix: str, row: LedgerRow) -> None:
        self.add_request(row | {"request_id": f"{record.token}-{suffix}", "batch_id": record.batch_id})

    def add_request(self, row: LedgerRow) -> str:
        request_id = row.get("request_id", "")
        if (written := self.written.get(request_id.partition("-")[0])) is not None:
            if request_id in written:
                return request_id
            written[request_id] = row.get("reserved") or 0.0
        return super().add_request(row)

    def stored(self, rows: Sequence[SampleRow], samples: pa.RecordBatch, requests: pa.RecordBatch) -> None:
        """Keep the driver's counts up to date, since the next batch is planned from them."""
        state, pending = self._run.state, self._run.pending
        state.add_requests(requests)
        state.add_samples(samples)
        for row in rows:
            if (key := (row["crowd_id"], row["sample_index"])) in state.pending:
                pending[key] = row
            else:
                pending.pop(key, None)
