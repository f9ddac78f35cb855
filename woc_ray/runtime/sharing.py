"""What the runs of a session share: loaded engines, and each API model's rate limits. This file needs no Ray."""

import asyncio
import math
from collections.abc import AsyncIterator, Hashable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace

from woc_ray.backends.base import ModelSpec
from woc_ray.backends.hosted.costs import PromptSizes
from woc_ray.sampling.driver import Backlog, InProcess, Runtime, WorkerHandle
from woc_ray.sampling.limits import PrioritySemaphore, RateLimiter, Result
from woc_ray.sampling.planner import Block, RunContext
from woc_ray.sampling.prepare import PreparedRun
from woc_ray.sampling.worker import Worker, WorkerInfo
from woc_ray.study import APIS, label_of
from woc_ray.types import Completion, Failure, Request


def identity(spec: ModelSpec) -> Hashable:
    """Return what is equal for two runs if they can share an API's limits or a loaded engine."""
    model = spec.model
    if model.provider in APIS:
        return label_of(model), model.name, model.base_url, spec.secret
    return repr([model.model_dump(exclude={"max_tokens"}), spec.served, spec.weights, spec.chat_template])


class SharedLimits:
    """Starts workers whose requests to the same API model count against one limiter.

    Each run still has a client of its own. What a client learns of a server, such as a sampling field that it refuses,
    has to be in the ledger of every run that it affects.
    """

    def __init__(self) -> None:
        self._limiters: dict[Hashable, RateLimiter] = {}

    async def start_worker(self, spec: ModelSpec) -> Worker:
        worker, key = await Worker.start(spec), identity(spec)
        if worker.is_api:
            if key not in self._limiters:
                sizes = PromptSizes(spec.model.name)
                self._limiters[key] = RateLimiter(spec.model, replace(worker.backend.info), sizes, worker.policy)
            self._limiters[key].apply_settings(spec.model)
            worker.limiter = _RunLimiter(self._limiters[key], worker)
        return worker


class _RunLimiter:
    """One run's use of a shared limiter. Only its next request waits in the shared queue, so runs take turns."""

    def __init__(self, shared: RateLimiter, worker: Worker) -> None:
        self.window, self.timeout = shared.window, shared.timeout
        self._shared, self._info, self._sizes = shared, worker.backend.info, worker.sizes
        self._next = PrioritySemaphore(1)
        # The first request goes alone, since its answer shows what the server takes and how it bills.
        self._in_flight = PrioritySemaphore(1)

    async def acquire(self, request: Request, priority: int, *, first_alone: bool) -> Request:
        await self._in_flight.acquire(priority, lambda: request)
        try:
            await self._next.acquire(priority, lambda: request)
            try:
                allowed = replace(request, n=min(request.n, self._info.max_choices))
                return await self._shared.acquire(allowed, 0, first_alone=first_alone)
            finally:
                self._next.release()
        except BaseException:
            self._in_flight.release()
            raise

    def release(self, request: Request, result: Result, sent_at: float) -> None:
        self._shared.release(request, result, sent_at)
        if isinstance(result, Completion):
            self._in_flight.size = math.inf
            if result.usage:
                self._sizes.learn(request, result.usage)
        self._in_flight.release()


class _InProcessWithLimits(SharedLimits, InProcess):
    """The runtime that needs no Ray, with shared limits."""


class SharedModels:
    """A session's models. Each stays where its first run put it, in this process or on Ray, so that there is one."""

    def __init__(self) -> None:
        self._in_process = _InProcessWithLimits()
        self._is_on_ray: dict[Hashable, bool] = {}
        self._engines: list[_Engine] = []

    def place(self, specs: Iterable[ModelSpec], *, prefer_ray: bool) -> bool:
        """Choose a place for those of a run's models that have none, and return whether any is on Ray."""
        places = [self._is_on_ray.setdefault(identity(spec), prefer_ray) for spec in specs]
        return any(places)

    def runtime(self, own: Runtime) -> Runtime:
        """Return a runtime that has the session's models. `own` holds the run's reducer, and any models on Ray."""
        return _SessionRuntime(self, own)

    @asynccontextmanager
    async def open_model(self, ray: Runtime, spec: ModelSpec, backlog: Backlog) -> AsyncIterator[WorkerHandle]:
        runtime = ray if self._is_on_ray.get(identity(spec)) else self._in_process
        if spec.model.provider in APIS:
            async with runtime.open_model(spec, backlog) as worker:
                yield worker
            return
        engine = self._engine_for(spec, runtime)
        engine.users.add(user := _EngineUser(engine, backlog))
        try:
            await user.open()
            yield user
        finally:
            engine.users.remove(user)
            if engine.is_broken and not engine.users:
                engine.unload()

    def free_gpus(self) -> None:
        """Unload the engines on Ray that no run is using, because another is waiting for a GPU."""
        for engine in self._engines:
            if not engine.users and self._is_on_ray[identity(engine.spec)]:
                engine.unload()

    async def close(self) -> None:
        for engine in self._engines:
            engine.unload()
        await asyncio.gather(*(engine.task for engine in self._engines))

    def _engine_for(self, spec: ModelSpec, runtime: Runtime) -> "_Engine":
        self._engines = [engine for engine in self._engines if not engine.task.done()]
        for engine in self._engines:
            if engine.can_serve(spec):
                return engine
        # A copy with other settings would hold memory that the new one needs.
        replaced = [e for e in self._engines if not e.users and label_of(e.spec.model) == label_of(spec.model)]
        for engine in replaced:
            engine.unload()
        self._engines.append(_Engine(spec, runtime, after=replaced))
        return self._engines[-1]


@dataclass
class _SessionRuntime:
    models: SharedModels
    own: Runtime

    def open_run(self, run: PreparedRun) -> AbstractAsyncContextManager[RunContext]:
        return self.own.open_run(run)

    def open_model(self, spec: ModelSpec, backlog: Backlog) -> AbstractAsyncContextManager[WorkerHandle]:
        return self.models.open_model(self.own, spec, backlog)


class _Engine:
    """A self-hosted model, held open by a task of its own so that it outlasts the run that loaded it."""

    def __init__(self, spec: ModelSpec, runtime: Runtime, after: list["_Engine"]) -> None:
        self.spec = spec
        self.users: set[_EngineUser] = set()
        self.is_broken = False  # it failed a run, so the next loads the model again
        self.opened: asyncio.Future[WorkerHandle | Exception] = asyncio.get_running_loop().create_future()
        self._unloading = asyncio.Event()
        self.task = asyncio.create_task(self._hold(runtime, after))

    def can_serve(self, spec: ModelSpec) -> bool:
        is_usable = not (self.is_broken or self._unloading.is_set())
        return is_usable and identity(spec) == identity(self.spec) and spec.max_images <= self.spec.max_images

    def unload(self) -> None:
        self._unloading.set()

    async def _hold(self, runtime: Runtime, after: list["_Engine"]) -> None:
        try:
            await asyncio.gather(*(engine.task for engine in after))
            async with runtime.open_model(self.spec, lambda: sum(user.backlog() for user in self.users)) as worker:
                self.opened.set_result(worker)
                await self._unloading.wait()
        except Exception as error:
            self.is_broken = True
            if not self.opened.done():
                self.opened.set_result(error)


@dataclass(eq=False)
class _EngineUser:
    """One run's handle on a shared engine."""

    engine: _Engine
    backlog: Backlog
    _worker: WorkerHandle = field(init=False)

    @property
    def replicas(self) -> int:
        return self._worker.replicas

    async def open(self) -> None:
        opened = await asyncio.shield(self.engine.opened)
        if isinstance(opened, Exception):
            raise opened
        self._worker = opened

    async def ready(self) -> WorkerInfo:
        try:
            return await self._worker.ready()
        except Exception:
            self.engine.is_broken = True
            raise

    async def draw(self, block: Block) -> Failure | None:
        failure = await self._worker.draw(block)
        self.engine.is_broken |= failure is not None and failure.scope == "model"
        return failure
