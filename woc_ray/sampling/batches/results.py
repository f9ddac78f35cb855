"""Passing a batch's results to the recorder, as if each had answered a live request."""

from collections.abc import Sequence
from dataclasses import replace

from woc_ray.backends.base import RequestFailed
from woc_ray.backends.hosted.batches import BatchBackend, BatchRejection, BatchResult
from woc_ray.backends.hosted.client import PARSE_ERRORS, Body
from woc_ray.backends.hosted.errors import ErrorResponse
from woc_ray.sampling.batches.backlog import Backlog
from woc_ray.sampling.budget import Budget
from woc_ray.sampling.recorder import Job
from woc_ray.sampling.retry import ADAPTATIONS
from woc_ray.store.batches import BatchItem, BatchRecord
from woc_ray.types import Completion, LedgerRow, Request


class ResultReader:
    """Reads one batch. Requests for crowds that this command does not name are left for a command that does."""

    def __init__(self, record: BatchRecord, backend: BatchBackend, backlog: Backlog, budget: Budget) -> None:
        self.any_succeeded = False
        self._record, self._backend, self._backlog = record, backend, backlog
        self._recorder, self._budget = backlog.recorder, budget
        self._backend_as_sent = backend.with_capabilities(record.capabilities)
        self._unread = {record.request_id(position): position for position in range(len(record.items))}
        self._answered_crowds: set[str] = set()

    @property
    def n_read(self) -> int:
        return len(self._record.items) - len(self._unread)

    def read(self, result: BatchResult) -> None:
        position = self._unread.pop(result.custom_id, None)
        if position is None or not self._is_wanted(position):
            return
        item = self._record.items[position]
        if result.not_run:
            failure = RequestFailed("transient", f"it was {result.not_run} before the provider ran it")
            self._failed(position, failure, result.not_run)
        elif result.error:
            self._errored(position, result.error)
        else:
            try:
                completion = self._backend.completion(result.reply or {}, *self._as_sent(item))
            except PARSE_ERRORS:
                self._errored(position, ErrorResponse.from_body(200, result.reply or {}))
            else:
                self._answered(position, completion)

    def finish(self, ended_early: str | None, *, maybe_billed: bool) -> None:
        """Count the requests that have no result as failed."""
        message = "the batch's results leave it out" if maybe_billed else f"its batch ended as {ended_early}"
        for position in filter(self._is_wanted, self._unread.values()):
            failure = RequestFailed("transient", message, maybe_billed=maybe_billed)
            self._failed(position, failure, None if maybe_billed else ended_early)
        # Results come in any order, so failures that were read in a row say nothing about a crowd that was answered.
        self._recorder.closed_crowds -= self._answered_crowds

    def read_rejections(self, rejections: Sequence[BatchRejection]) -> RequestFailed | None:
        """Handle a batch of which nothing was run. Return the failure if there is no point in sending another."""
        items, first_error = self._record.items, rejections[0][1]
        wanted = list(filter(self._is_wanted, self._unread.values()))
        at_fault = {position: error for position, error in rejections if position in range(len(items))}
        for position in wanted:
            item = items[position]
            if position in at_fault:
                self._failed(position, self._classify(item, at_fault[position]))
            else:
                self._backlog.put_back(item.crowd_id, item.indexes, item.attempt + 1, item.faults)
        attempts = max((items[position].attempt for position in wanted if position not in at_fault), default=0)
        if at_fault:
            failure = RequestFailed("adapted", self._backend.describe(first_error))
        else:  # the provider names no request, so the backend sees one of each kind until it finds a field to change
            kinds = {(items[position].temperature == 0, items[position].n > 1): position for position in wanted}
            for _, position in sorted(kinds.items(), reverse=True):
                if (failure := self._classify(items[position], first_error)).kind in ADAPTATIONS:
                    break
        return None if self._recorder.policy.allows(failure.kind, attempts, attempts) else failure

    def _is_wanted(self, position: int) -> bool:
        crowd_id = self._record.items[position].crowd_id
        return crowd_id in self._backlog.crowds and crowd_id not in self._record.collected

    def _as_sent(self, item: BatchItem) -> tuple[Request, Body]:
        """Return an item's request and body without the images, which are large and not needed to read a result."""
        request = self._backlog.request(item)
        request = replace(request, messages=tuple(replace(message, images=()) for message in request.messages))
        return request, self._backend_as_sent.body(request)

    def _classify(self, item: BatchItem, error: ErrorResponse) -> RequestFailed:
        info, max_choices = self._backend.info, self._backend.info.max_choices
        failure = self._backend.failure(error, *self._as_sent(item))
        if info.max_choices < max_choices:
            # Halving its way down would take a batch for each step.
            info.max_choices = min(info.max_choices, error.upper_bound or 1)
        return failure

    def _errored(self, position: int, error: ErrorResponse) -> None:
        item = self._record.items[position]
        if completion := self._backend.reply_in(error, *self._as_sent(item)):
            self._answered(position, completion)
        else:
            self._failed(position, self._classify(item, error))

    def _answered(self, position: int, completion: Completion) -> None:
        item = self._record.items[position]
        request = self._backlog.request(item)
        if completion.usage and item.purpose != "extraction":
            self._budget.sizes.learn(request, completion.usage)
        if job := self._log(position, request, completion, {}):
            self._answered_crowds.add(item.crowd_id)
            self._backlog.put_back(item.crowd_id, item.indexes)
            for rest in self._recorder.answered(job, request, completion, self._record.request_id(position)):
                self._backlog.put_back(item.crowd_id, rest.indexes, rest.attempt)

    def _failed(self, position: int, failure: RequestFailed, error_kind: str | None = None) -> None:
        item = self._record.items[position]
        if job := self._log(position, self._backlog.request(item), failure, {"error_kind": error_kind or failure.kind}):
            # A provider that gets through part of each batch is making progress, so that costs no faults.
            counts = failure.kind not in ADAPTATIONS and (failure.maybe_billed or not self.any_succeeded)
            job.faults[failure.kind] = item.faults
            if self._recorder.failed(job, failure, self._record.request_id(position), counts=counts):
                self._backlog.put_back(item.crowd_id, item.indexes, job.attempt, job.faults[failure.kind])

    def _log(self, position: int, request: Request, result: Completion | RequestFailed, row: LedgerRow) -> Job | None:
        """Write a request's ledger row. Return its job, unless it is an extraction step that is no longer needed."""
        item, record = self._record.items[position], self._record
        row.update({"request_id": record.request_id(position), "batch_id": record.batch_id, "purpose": item.purpose})
        row.update(self._budget.bill(request, result, item.max_cost))
        row["reserved"] = -item.max_cost or None
        job = self._backlog.job(item)
        self._recorder.log(job, result, row)
        return job if job.purpose == item.purpose else None
