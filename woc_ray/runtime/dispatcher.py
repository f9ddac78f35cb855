"""The actor that holds a run's dispatches. It outlives a killed driver, to give the run's GPUs back."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import WocError
from woc_ray.runtime.failures import last_words
from woc_ray.runtime.reducing import find_reducer
from woc_ray.sampling.dispatch import Dispatch, Handout, Roll
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.sampler import Readiness, WorkerLost
from woc_ray.types import Block, Failure

_LOOK_INTERVAL = 0.5


class DispatcherActor:
    def __init__(self, run: str) -> None:
        """`run` ends the name of each of the run's Serve applications."""
        self._run = run
        self._dispatches: dict[str, Dispatch] = {}
        self._settings: dict[str, tuple[ModelSpec, Any]] = {}
        self._opened: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._watchers: set[asyncio.Future[None]] = {asyncio.ensure_future(self._watch_run())}

    # The driver's calls.

    async def open(self, application: str, spec: ModelSpec, images: list[Any], first: Readiness | None) -> None:
        """`images` holds a reference. The spec has the token, so it passes through memory alone."""
        if application not in self._dispatches:
            self._dispatches[application] = Dispatch(spec.model.name, first)
            self._settings[application] = spec, images[0]
            self._opened[application].set()

    async def roll(self, application: str) -> Roll:
        return self._of(application).roll()

    async def draw(self, application: str, block: Block) -> Failure | None:
        return await self._of(application).draw(block)

    # The replicas' calls.

    async def arrive(self, application: str, replica: str, actor: Any) -> tuple[ModelSpec, Any, Reducer]:
        await self._opened[application].wait()
        self._of(application).arrive(replica)
        self._watchers.add(watcher := asyncio.create_task(self._watch_replica(application, replica, actor)))
        watcher.add_done_callback(self._watchers.discard)
        return *self._settings[application], await asyncio.to_thread(find_reducer, self._run)

    async def begin(self, application: str, replica: str, readiness: Readiness) -> None:
        self._of(application).begin(replica, readiness)

    async def take(self, application: str, replica: str, load: int) -> Handout:
        return await self._of(application).take(replica, load)

    async def finish(self, application: str, replica: str, outcomes: Mapping[int, Failure | None]) -> None:
        self._of(application).finish(replica, outcomes)

    async def leave(self, application: str, replica: str, why: str, refused: bool) -> None:
        self._of(application).leave(replica, why, refused=refused)

    def _of(self, application: str) -> Dispatch:
        if application not in self._dispatches:
            raise WorkerLost("the process that hands out its work was restarted")
        return self._dispatches[application]

    async def _watch_replica(self, application: str, replica: str, actor: Any) -> None:
        try:
            while True:
                await actor.__ray_ready__.remote()
                await asyncio.sleep(_LOOK_INTERVAL)
        except RayError as error:
            self._of(application).leave(replica, f"its process died ({last_words(error)})")

    async def _watch_run(self) -> None:
        with suppress(WocError):  # the reducer dies for good only with the driver
            reducer = await asyncio.to_thread(find_reducer, self._run)
            while True:
                for dispatch in self._dispatches.values() if await reducer.is_stopping() else ():
                    dispatch.stop()
                await asyncio.sleep(_LOOK_INTERVAL)
        try:
            await asyncio.to_thread(self._delete_applications)
        finally:
            ray.kill(ray.get_runtime_context().current_actor)

    def _delete_applications(self) -> None:
        from ray import serve

        for name in serve.status().applications:
            if name.endswith(self._run):
                serve.delete(name, _blocking=False)
