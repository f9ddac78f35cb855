"""From what came of a batch's requests to rows, and to what has to be asked again."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from woc_ray.answers import visible
from woc_ray.backends.hosted.batches import Outcome, Refusal, fault_of
from woc_ray.backends.hosted.client import PARSE_ERRORS, Body
from woc_ray.backends.hosted.faults import Fault
from woc_ray.sampling.batches.backlog import Backlog
from woc_ray.sampling.batches.books import Books
from woc_ray.sampling.batches.context import Context
from woc_ray.sampling.rows import final_row, first_row
from woc_ray.store.tickets import Item, Ticket
from woc_ray.types import Completion, Failure, Reply, Request, Row

MOST_FAULTS = 5  # of one request, in batches that brought nothing; each try can take a day
MOST_ATTEMPTS = 20  # of one request, whatever came of them
_NO_FAULT = ("adapted", "dropped", "unavailable")


class Reader:
    """Reads one batch. Its requests for crowds that the command does not name are left for a command that does."""

    def __init__(
        self, context: Context, books: Books, backlog: Backlog, ticket: Ticket, *, any_succeeded: bool = False
    ) -> None:
        self._any_succeeded = any_succeeded
        self._context, self._books, self._backlog, self._ticket = context, books, backlog, ticket
        self._backend, self._as_it_was = context.backend, copy.copy(context.backend)
        self._as_it_was.info = replace(context.backend.info)
        self._as_it_was.restore(ticket.ways)
        self._unseen = {ticket.request_id(position): position for position in range(len(ticket.items))}
        self._given_up: dict[str, str] = {}  # the first reason, for each crowd
        self._rejected: set[str] = set()
        self._answered_crowds: set[str] = set()
        self._fatal: str | None = None

    @property
    def n_seen(self) -> int:
        return len(self._ticket.items) - len(self._unseen)

    def read(self, outcome: Outcome) -> None:
        position = self._unseen.pop(outcome.custom_id, None)
        if position is None or not self._is_wanted(position):
            return
        if outcome.unrun:
            self._failed(position, outcome.unrun, f"it was {outcome.unrun} before the provider ran it")
        elif outcome.fault:
            self._faulted(position, outcome.fault)
        else:
            self._answered(position, outcome.reply or {})

    def read_the_absent(self, cut_short: str | None, *, maybe_billed: bool) -> None:
        for position in filter(self._is_wanted, self._unseen.values()):
            message = "the batch's results leave it out" if maybe_billed else f"its batch ended as {cut_short}"
            self._failed(position, "transient" if maybe_billed else cut_short or "", message, maybe_billed=maybe_billed)

    def read_refusals(self, refusals: Sequence[Refusal]) -> None:
        """Nothing was run. The requests at fault are dealt with, and the others go back."""
        wanted = list(filter(self._is_wanted, self._unseen.values()))
        at_fault = {position: fault for position, fault in refusals if position in range(len(self._ticket.items))}
        for position in wanted:
            item = self._ticket.items[position]
            if position in at_fault:
                self._faulted(position, at_fault[position])
            elif at_fault and item.attempt >= MOST_ATTEMPTS:
                self._fatal = f"the provider keeps refusing whole batches: {self._backend.said(refusals[0][1])}"
            else:
                self._backlog.put_back(item.crowd_id, item.indexes, item.attempt + 1, item.faults)
        if not at_fault:
            self._refused_as_a_whole(refusals[0][1], [self._ticket.items[position] for position in wanted])

    def conclude(self) -> None:
        """Report what went wrong, once the rows are stored."""
        context = self._context
        self._backlog.closed_crowds |= self._rejected - self._answered_crowds
        for crowd_id, reason in self._given_up.items():
            context.report(Failure("block", f"{context.model} on '{context.crowds[crowd_id].question_id}': {reason}"))
        if self._fatal:
            context.fail(self._fatal)

    def _is_wanted(self, position: int) -> bool:
        crowd_id = self._ticket.items[position].crowd_id
        return crowd_id in self._context.crowds and crowd_id not in self._ticket.collected

    def _as_sent(self, item: Item) -> tuple[Request, Body]:
        request = self._backlog.request(item)
        request = replace(request, messages=tuple(replace(each, images=()) for each in request.messages))
        return request, self._as_it_was.body(request)

    def _answered(self, position: int, reply: Body) -> None:
        item = self._ticket.items[position]
        try:
            completion = self._backend.completion(reply, *self._as_sent(item))
        except PARSE_ERRORS:
            return self._faulted(position, fault_of(200, reply))
        bill = self._books.bill(item, self._backlog.request(item), completion.usage)
        self._enter(position, event="ok", served_model=completion.served_model, **bill)
        if not self._is_the_same_revision(completion):
            return None
        self._backlog.put_back(item.crowd_id, item.indexes)
        self._answered_crowds.add(item.crowd_id)
        if item.purpose == "extraction":
            return self._extracted(item, completion.replies[0])
        crowd, request_id = self._context.crowds[item.crowd_id], self._ticket.request_id(position)
        for index, answer in zip(item.indexes, completion.replies, strict=True):
            if answer:
                row = first_row(
                    crowd, index, answer, seeded=completion.seeded, attempt=item.attempt, request_id=request_id
                )
                self._books.add_sample(row)
            else:
                self._backlog.put_back(item.crowd_id, [index], item.attempt + 1, item.faults)
        return None

    def _is_the_same_revision(self, completion: Completion) -> bool:
        spec = self._context.spec
        spec.served_model = spec.served_model or completion.served_model
        if completion.served_model in (None, spec.served_model):
            return True
        was, now = (self._backend.quoted(str(name)) for name in (spec.served_model, completion.served_model))
        self._fatal = (
            f"the model revision was {was} and is now {now}, so those replies of "
            f"{self._context.name_of(self._ticket)} were not stored. Mixing them would bias the results. "
            "Choose another --out, and name a dated snapshot if there is one."
        )
        return False

    def _extracted(self, item: Item, reply: Reply | None) -> None:
        crowd = self._context.crowds[item.crowd_id]
        spent_on_thinking = reply and reply.ending == "cut_off" and not visible(reply.text).strip()
        if spent_on_thinking and item.max_tokens < crowd.max_tokens:
            self._backlog.thinks = True
        elif row := self._context.session.pending.get((crowd.id, item.first_index)):
            self._books.add_sample(final_row(row, reply, crowd.form))

    def _faulted(self, position: int, fault: Fault) -> None:
        kind, message = self._judge(self._ticket.items[position], fault)
        self._failed(position, kind, message, maybe_billed=fault.status == 200)

    def _judge(self, item: Item, fault: Fault) -> tuple[str, str]:
        choices = self._backend.info.max_choices
        failure = self._backend.failure(fault, *self._as_sent(item))
        if self._backend.info.max_choices < choices:
            self._backend.info.max_choices = 1  # halving its way down would take a batch for each step
        return failure.kind, str(failure)

    def _failed(self, position: int, kind: str, message: str, *, maybe_billed: bool = False) -> None:
        item = self._ticket.items[position]
        risk = item.worst if maybe_billed else None
        self._enter(position, event="failed", error_kind=kind, error=message, cost_at_risk=risk or None)
        faults = item.faults + (kind not in _NO_FAULT and (maybe_billed or not self._any_succeeded))
        if kind == "fatal":
            self._fatal = self._fatal or message
        elif kind == "rejected" and item.purpose == "extraction":
            self._extracted(item, None)
        elif kind == "rejected" or faults >= MOST_FAULTS or item.attempt >= MOST_ATTEMPTS:
            columns = self._columns(item) | {"error_kind": kind, "error": message}
            self._books.enter(self._ticket, f"{position}-given-up", event="given_up", **columns)
            tried = message if kind == "rejected" else f"given up after {item.attempt} batches: {message}"
            self._given_up.setdefault(item.crowd_id, tried)
            never_answered = not self._context.session.state.tallies[item.crowd_id].n_stored
            if kind == "rejected" and item.purpose == "sample" and never_answered:
                self._rejected.add(item.crowd_id)
        else:
            self._backlog.put_back(item.crowd_id, item.indexes, item.attempt + 1, faults)

    def _refused_as_a_whole(self, fault: Fault, items: Sequence[Item]) -> None:
        """The provider names no request, so the backend gets to see one of each kind."""
        kinds = {(item.temperature == 0, item.n > 1): item for item in items}
        for _, item in sorted(kinds.items(), reverse=True):
            kind, message = self._judge(item, fault)
            if kind in _NO_FAULT:
                break
        self._books.enter(self._ticket, "refused", event="failed", error_kind=kind, error=message)
        most = MOST_ATTEMPTS if kind in _NO_FAULT else MOST_FAULTS
        if kind in ("fatal", "rejected") or max(item.attempt for item in items) >= most:
            self._fatal = f"the provider refused a whole batch, and ran none of it: {message}"

    def _enter(self, position: int, **columns: object) -> None:
        item = self._ticket.items[position]
        self._books.enter(self._ticket, position, reserved=-item.worst or None, **self._columns(item), **columns)

    @staticmethod
    def _columns(item: Item) -> Row:
        return {name: getattr(item, name) for name in ("crowd_id", "purpose", "first_index", "n", "attempt")}
