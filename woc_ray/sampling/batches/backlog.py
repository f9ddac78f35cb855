"""What is still to be asked for: all that is missing, less what is in a batch already or was given up."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from woc_ray.sampling.batches.context import Context
from woc_ray.sampling.plan import runs
from woc_ray.sampling.rows import extraction_request
from woc_ray.store.tickets import Item
from woc_ray.types import GREEDY_INDEX, Crowd, Message, Request, SamplingParams

_FIRST_TRY = (1, 0)  # an item's attempt and faults


class Backlog:
    def __init__(self, context: Context) -> None:
        self._context, self._session, self._backend = context, context.session, context.backend
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._tries: defaultdict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
        self.closed_crowds: set[str] = set()
        self.thinks = False  # unseen, so that the extraction step needs the whole token cap

    def items(self) -> Iterator[Item]:
        """Replies that await extraction, then the crowds by turns, so that any part of it is a fair share of each."""
        crowds = {key: crowd for key, crowd in self._context.crowds.items() if key not in self.closed_crowds}
        for (crowd_id, index), row in list(self._session.pending.items()):
            if crowd_id in crowds and index not in self._taken[crowd_id]:
                request = extraction_request(crowds[crowd_id], row, thinks=self.thinks)
                temperature = 1 if self._backend.info.no_greedy else 0
                tries = self._tries[crowd_id].get(index, _FIRST_TRY)
                yield Item(crowd_id, "extraction", index, 1, temperature, request.max_tokens, *tries)
        yield from heapq.merge(*map(self._undrawn, crowds.values()), key=lambda item: item.first_index)

    def without_greedy(self) -> list[Crowd]:
        tallies, crowds = self._session.state.tallies, self._context.crowds.values()
        return [crowd for crowd in crowds if GREEDY_INDEX in self._free(crowd, tallies[crowd.id].missing(0))]

    def request(self, item: Item) -> Request:
        crowd = self._context.crowds[item.crowd_id]
        if item.purpose != "extraction":
            request = crowd.request(self._context.spec.images)
        elif row := self._session.pending.get((crowd.id, item.first_index)):
            request = extraction_request(crowd, row, thinks=False)
        else:  # its row was finished before a kill, and only the bill may be left to read
            request = Request((Message("user", crowd.prompt),), SamplingParams())
        seed = crowd.seed(item.first_index)
        return replace(request, n=item.n, params=SamplingParams(item.temperature, item.max_tokens), seed=seed)

    def take(self, items: Iterable[Item]) -> None:
        for item in items:
            self._taken[item.crowd_id].update(item.indexes)

    def put_back(self, crowd_id: str, indexes: Iterable[int], attempt: int = 1, faults: int = 0) -> None:
        """These are in no batch any more. Those that are still missing will be asked for, with this history."""
        for index in indexes:
            self._taken[crowd_id].discard(index)
            if (attempt, faults) == _FIRST_TRY:
                self._tries[crowd_id].pop(index, None)
            else:
                self._tries[crowd_id][index] = attempt, faults

    def _undrawn(self, crowd: Crowd) -> Iterator[Item]:
        missing = self._free(crowd, self._session.state.tallies[crowd.id].missing(self._session.study.n))
        for tries, alike in groupby(missing, key=lambda index: self._tries[crowd.id].get(index, _FIRST_TRY)):
            for run in runs(alike, self._backend.info.max_choices):
                if run.start != GREEDY_INDEX:
                    yield Item(crowd.id, "sample", run.start, len(run), crowd.temperature, crowd.max_tokens, *tries)
                elif not self._backend.info.no_greedy:
                    yield Item(crowd.id, "greedy", GREEDY_INDEX, 1, 0, crowd.max_tokens, *tries)

    def _free(self, crowd: Crowd, indexes: Iterable[int]) -> Iterator[int]:
        taken, pending = self._taken[crowd.id], self._session.pending
        return (index for index in indexes if index not in taken and (crowd.id, index) not in pending)
