"""Drawing through the providers' Batch APIs. It all runs in the driver's process, since it is mostly waiting."""

import asyncio
from collections.abc import Callable

from woc_ray.backends import provider
from woc_ray.backends.base import ModelSpec
from woc_ray.backends.hosted.client import ApiBackend
from woc_ray.sampling.batches.books import Books, SharedCap
from woc_ray.sampling.batches.context import Context
from woc_ray.sampling.batches.lane import BatchLane
from woc_ray.sampling.halt import Halt
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.session import Session
from woc_ray.store.tickets import read_tickets
from woc_ray.study import APIS
from woc_ray.types import Failure


class Batches:
    def __init__(
        self, session: Session, stop: Halt, note: Callable[[str], None], report: Callable[[Failure], None]
    ) -> None:
        self._session, self._stop, self._note, self._report = session, stop, note, report
        self._cap = SharedCap()
        self.started = False

    async def run(self, spec: ModelSpec, reducer: Reducer) -> bool:
        """Collect the model's outstanding batches, and draw the rest in batches if the study says so.

        Gives whether there is more to draw directly. The session's state is kept up to date for that.
        """
        session, name = self._session, spec.model.name
        if spec.model.provider not in APIS:
            return True
        tickets = await asyncio.to_thread(lambda: [each for each in read_tickets(session.folder) if each.model == name])
        if not (tickets or session.study.batch):
            return True
        backend = await asyncio.to_thread(provider(spec.model).create, spec)
        assert isinstance(backend, ApiBackend)
        try:
            self.started = True
            context = Context(session, spec, backend, self._stop, self._note, self._report)
            with self._cap.shared_with(Books(context, reducer, self._cap)) as books:
                all_well = await BatchLane(context, books).run(tickets)
        finally:
            await backend.close()
        return all_well and not session.study.batch and session.n_missing(session.crowds_of(name)) > 0
