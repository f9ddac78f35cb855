"""The driver: runs a lane for each model, side by side, and tells the user how it is going."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError, WocError
from woc_ray.sampling.batches import Batches
from woc_ray.sampling.halt import Halt, Halted
from woc_ray.sampling.lane import Lane
from woc_ray.sampling.plan import Plan, block_size
from woc_ray.sampling.progress import Observer, backlogs, progress_of
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.requester import GRACE
from woc_ray.sampling.runtime import Runtime
from woc_ray.sampling.session import Session
from woc_ray.types import Failure

PROGRESS_INTERVAL = 1.5


class Driver:
    def __init__(self, session: Session, observer: Observer) -> None:
        self._session, self._observer = session, observer
        self._stop = Halt()
        self._stop_asked = asyncio.Event()
        self._sampling = False
        self._failures: dict[Failure, None] = {}
        names = [spec.model.name for spec in session.specs]
        self._backlogs = Counter({name: session.n_missing(session.crowds_of(name)) for name in names})
        self._batches = Batches(session, self._stop, observer.note, self._report)

    def stop(self) -> None:
        """Send nothing new, and wait briefly for what is in flight."""
        self._stop.set()
        self._stop_asked.set()

    async def run(self, runtime: Runtime) -> list[Failure]:
        async with runtime.reducer(self._session.folder) as reducer:
            try:
                if failure := await reducer.failure():
                    return [failure]
                await self._run_lanes(runtime, reducer)
                await self._take_stock(reducer)
            finally:
                if failure := await reducer.close():
                    self._report(failure)
        return list(self._failures)

    async def _run_lanes(self, runtime: Runtime, reducer: Reducer) -> None:
        async with asyncio.TaskGroup() as tasks:
            lanes = [tasks.create_task(self._run_lane(runtime, reducer, spec)) for spec in self._session.specs]
            helpers = [tasks.create_task(self._watch(reducer)), tasks.create_task(self._relay_stop(reducer, lanes))]
            if lanes:
                await asyncio.wait(lanes)
            for helper in helpers:
                helper.cancel()

    async def _run_lane(self, runtime: Runtime, reducer: Reducer, spec: ModelSpec) -> None:
        try:
            if await self._batches.run(spec, reducer):
                await self._draw_directly(runtime, reducer, spec)
        except Halted:
            pass
        except WocError as error:
            self._report(Failure("model", str(error), bad_input=isinstance(error, InputError)))
        await reducer.write_off(spec.model.name)

    async def _draw_directly(self, runtime: Runtime, reducer: Reducer, spec: ModelSpec) -> None:
        session, name = self._session, spec.model.name
        async with AsyncExitStack() as stack:
            async with self._stop.scope():
                worker = await stack.enter_async_context(runtime.worker(spec, reducer, lambda: self._backlogs[name]))
                ready = await worker.ready()
            session.confirm_served(name, ready.served)
            self._sampling = True
            crowds = session.crowds_of(name)
            largest = min(ready.largest_block, block_size(crowds, ready.window))
            plan = Plan(crowds, session.state.tallies, session.pending, largest)
            await Lane(name, worker, ready, reducer, self._stop, self._report).run(plan)

    async def _relay_stop(self, reducer: Reducer, lanes: list[asyncio.Task[None]]) -> None:
        await self._stop_asked.wait()
        await reducer.stop()
        await asyncio.sleep(GRACE + 5)
        for lane in lanes:  # whose workers did not answer in time
            lane.cancel()

    async def _watch(self, reducer: Reducer) -> None:
        while True:
            started = time.monotonic()
            await self._take_stock(reducer)
            await asyncio.sleep(max(PROGRESS_INTERVAL, 20 * (time.monotonic() - started)))

    async def _take_stock(self, reducer: Reducer) -> None:
        crowds, counts, in_batches = self._session.crowds, await reducer.progress(), self._batches.started
        self._backlogs = backlogs(crowds, counts)
        steady = not (self._session.study.until or in_batches)
        self._observer.progress(progress_of(crowds, counts, sampling=self._sampling or in_batches, steady=steady))

    def _report(self, failure: Failure) -> None:
        if failure not in self._failures and failure.scope == "model" and len(self._session.specs) > 1:
            self._observer.note(f"The other models go on. {failure.message}")
        self._failures[failure] = None
        if failure.scope == "run":
            self.stop()
