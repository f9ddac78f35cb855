"""The actor that holds the engines' work queues. It outlives a killed driver, to give the GPUs back."""

import asyncio
import secrets
from collections import defaultdict
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

from woc_ray.backends.base import ModelSpec
from woc_ray.runtime import private
from woc_ray.runtime.remote import Actor, last_line
from woc_ray.runtime.work_queue import BlockLease, PoolStatus, Results, WorkQueue
from woc_ray.sampling.planner import Block
from woc_ray.sampling.worker import WorkerInfo, WorkerLost
from woc_ray.study import label_of
from woc_ray.types import Failure

_PING_INTERVAL = 0.5
_NAME = "woc-dispatcher-"


class DispatcherActor:
    """Has a work queue for each Serve application. The methods are WorkQueue's, with the application's name first."""

    def __init__(self) -> None:
        self._queues: dict[str, WorkQueue] = {}
        self._specs: dict[str, ModelSpec] = {}
        self._opened: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._released = asyncio.Event()
        self._watchers: set[asyncio.Task[None]] = set()

    async def hold(self) -> None:
        """Wait for `release`. The driver owns this call's result, so that result is lost if the driver dies."""
        await self._released.wait()

    async def release(self) -> None:
        self._released.set()

    async def watch_driver(self, holding: list[Any]) -> None:
        """Wait until the driver closes the runtime or dies, then delete its Serve applications and this actor."""
        with suppress(RayError):
            await holding[0]
        try:
            await asyncio.to_thread(self._delete_applications)
        finally:
            ray.kill(ray.get_runtime_context().current_actor)

    async def open(self, application: str, spec: ModelSpec, info: WorkerInfo | None) -> None:
        """Make a queue. The spec has the Hub's token, so replicas get it from here and not from Serve's settings."""
        if application not in self._queues:
            self._queues[application], self._specs[application] = WorkQueue(label_of(spec.model), info), spec
            self._opened[application].set()

    async def draw(self, application: str, block: Block) -> Failure | None:
        return await self._queue(application).draw(block)

    async def stop_run(self, application: str, run_id: str) -> None:
        self._queue(application).stop_run(run_id)

    async def status(self, application: str) -> PoolStatus:
        return self._queue(application).status()

    async def arrive(self, application: str, replica: str, actor: Any) -> ModelSpec:
        await self._opened[application].wait()
        self._queue(application).arrive(replica)
        self._watchers.add(watcher := asyncio.create_task(self._watch_replica(application, replica, actor)))
        watcher.add_done_callback(self._watchers.discard)
        return self._specs[application]

    async def loaded(self, application: str, replica: str, info: WorkerInfo) -> None:
        self._queue(application).loaded(replica, info)

    async def lease(self, application: str, replica: str, load: int) -> BlockLease:
        return await self._queue(application).lease(replica, load)

    async def finish(self, application: str, replica: str, results: Results) -> None:
        self._queue(application).finish(replica, results)

    async def leave(self, application: str, replica: str, why: str, refused: bool) -> None:
        self._queue(application).leave(replica, why, refused=refused)

    def _queue(self, application: str) -> WorkQueue:
        if application not in self._queues:
            raise WorkerLost("the process that hands out its work was restarted")
        return self._queues[application]

    async def _watch_replica(self, application: str, replica: str, actor: Any) -> None:
        try:
            while True:
                await private.ping(actor)
                await asyncio.sleep(_PING_INTERVAL)
        except RayError as error:
            self._queue(application).leave(replica, f"its process died ({last_line(error)})")

    def _delete_applications(self) -> None:
        from ray import serve

        suffix = str(ray.get_runtime_context().get_actor_name()).removeprefix(_NAME)
        for application in serve.status().applications:
            if application.endswith(suffix):
                private.start_deleting(application)


class Dispatcher:
    """The driver's handle on its dispatcher."""

    def __init__(self) -> None:
        self.suffix = secrets.token_hex(4)  # ends each application's name, so that jobs never touch each other's
        self.actor = Actor.start(DispatcherActor, name=_NAME + self.suffix, namespace="woc-ray", lifetime="detached")
        # Ray sends these two again if the actor restarts. In a list, the reference is passed on without being awaited.
        handle = self.actor.handle
        self._holding = handle.hold.options(max_task_retries=-1).remote()
        self._watching = handle.watch_driver.options(max_task_retries=-1).remote([self._holding])

    def close(self) -> None:
        """Tell the actor to clean up and exit, without waiting for that."""
        with suppress(RayError):
            ray.get(self.actor.handle.release.remote(), timeout=10)
