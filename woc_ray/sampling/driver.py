"""The driver: runs a scheduler for each model, side by side, and reports how the run is going."""

import asyncio
import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError, WocError
from woc_ray.sampling.batches.executor import BatchExecutor
from woc_ray.sampling.cancellation import Cancellation, Control, Stopped
from woc_ray.sampling.crowd import Crowd
from woc_ray.sampling.planner import Block, Planner, RunContext, block_sizes, index_ranges
from woc_ray.sampling.prepare import PreparedRun
from woc_ray.sampling.recorder import MAX_GIVE_UPS
from woc_ray.sampling.reducer import CrowdProgress, Reducer, WriteBuffer
from woc_ray.sampling.worker import GRACE, Worker, WorkerInfo, WorkerLost, open_backend
from woc_ray.study import APIS, label_of
from woc_ray.types import Failure, Images

log = logging.getLogger(__name__)

Backlog = Callable[[], int]  # returns how many samples a model has yet to draw

_PROGRESS_INTERVAL = 1.5
# An engine takes all its blocks down with it. A block that was lost twice runs alone, to show whether it is the cause.
_LOSSES_TO_RUN_ALONE, _LOSSES_TO_GIVE_UP = 2, 3
_MAX_BLOCKS_GIVEN_UP = 3  # in a row, after which the engine counts as broken
_MAX_API_LOSSES = 5  # of one block
_NOT_BEGUN = CrowdProgress(stored=0, greedy_unavailable=False, cut_off=0, median=None, sample_limit=None, settled=False)


class WorkerHandle(Protocol):
    """A model's workers as the driver sees them: one in this process, one Ray actor, or a pool of replicas."""

    @property
    def replicas(self) -> int:
        """How many workers of the size that `ready` reported would do the same work at once."""

    async def ready(self) -> WorkerInfo:
        """Wait for the model to load."""

    async def draw(self, block: Block) -> Failure | None:
        """Return once the block's rows are on disk, or raise WorkerLost if its worker dies first."""


class Runtime(Protocol):
    """Where reducers and workers live. woc_ray.runtime puts them on Ray."""

    def open_run(self, run: PreparedRun) -> AbstractAsyncContextManager[RunContext]: ...

    def open_model(self, spec: ModelSpec, backlog: Backlog) -> AbstractAsyncContextManager[WorkerHandle]: ...


class InProcess:
    """The runtime that needs no Ray."""

    @asynccontextmanager
    async def open_run(self, run: PreparedRun) -> AsyncIterator[RunContext]:
        async def load_images() -> Images:
            return run.images

        yield RunContext(secrets.token_hex(4), Reducer(run.folder, run.manifest), load_images)

    @asynccontextmanager
    async def open_model(self, spec: ModelSpec, backlog: Backlog) -> AsyncIterator[WorkerHandle]:
        worker = await self.start_worker(spec)
        try:
            yield _InProcessWorker(worker)
        finally:
            await worker.close()

    async def start_worker(self, spec: ModelSpec) -> Worker:
        return await Worker.start(spec)


@dataclass
class _InProcessWorker:
    worker: Worker
    replicas: int = 1

    async def ready(self) -> WorkerInfo:
        return self.worker.info

    async def draw(self, block: Block) -> Failure | None:
        try:
            return await self.worker.draw(block)
        except WorkerLost as loss:  # nothing replaces an engine here, so sending the block again would prove nothing
            return Failure("model", f"{block.crowd.model} died: {loss}")


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    crowds: list[tuple[Crowd, CrowdProgress]]
    sampling: bool  # False while every model is still loading
    steady: bool  # whether the rate so far says when the run will end
    pending: int = 0  # replies that await the extraction step, and so are not done


class Observer(Protocol):
    def note(self, message: str) -> None: ...

    def progress(self, progress: Progress) -> None: ...


class _Counts:
    """A run's totals of replies. An update takes time only for the crowds that have changed."""

    def __init__(self, run: PreparedRun) -> None:
        self._greedy_models = run.greedy_models
        self._crowds = {crowd.id: (crowd, _NOT_BEGUN) for crowd in run.crowds}
        self.done = self.total = 0
        self.backlogs = Counter[str]()  # what each model has yet to draw
        for crowd in run.crowds:
            self._add(crowd, _NOT_BEGUN, 1)

    def update(self, changed: Mapping[str, CrowdProgress]) -> None:
        for crowd_id, count in changed.items():
            if crowd_id in self._crowds:
                crowd, before = self._crowds[crowd_id]
                self._add(crowd, before, -1)
                self._add(crowd, count, 1)
                self._crowds[crowd_id] = crowd, count

    def begun(self) -> list[tuple[Crowd, CrowdProgress]]:
        return [each for each in self._crowds.values() if each[1].stored]

    def _add(self, crowd: Crowd, count: CrowdProgress, sign: int) -> None:
        greedy = crowd.model in self._greedy_models and not count.greedy_unavailable
        done = min(crowd.n + greedy, count.stored)
        self.done += sign * done
        self.total += sign * (done if count.settled else crowd.n + greedy)
        self.backlogs[crowd.model] += sign * max(0, min(crowd.n, count.sample_limit or crowd.n) + greedy - count.stored)


class Driver:
    """Draws what a prepared run lacks."""

    def __init__(self, run: PreparedRun, observer: Observer) -> None:
        self._run, self._observer = run, observer
        self._stop = Cancellation()
        self._control = Control(self._stop, observer.note, self._report)
        self._sampling = self._in_batches = False
        self._failures: dict[Failure, None] = {}  # in order, without repeats
        self._claims = run.claims()  # of the models that are still drawing

    @cached_property
    def _counts(self) -> _Counts:
        return _Counts(self._run)

    def stop(self) -> None:
        """Send nothing new, and wait briefly for what is in flight."""
        self._stop.set()

    async def run(self, runtime: Runtime) -> list[Failure]:
        """Draw every model to its end, and return the reasons why samples are still missing."""
        if not (self._run.specs or self._run.folder.names("journal")):  # nothing to draw, and nothing to compact
            return []
        async with runtime.open_run(self._run) as context:
            reducer = context.reducer
            try:
                if failure := await reducer.failure():
                    return [failure]
                await reducer.share_cap(self._claims)
                self._counts.update(await reducer.progress())  # so that no replica starts for samples that are stored
                await self._run_models(runtime, context)
                await self._update_progress(reducer)
            finally:
                if failure := await reducer.close():
                    self._report(failure)
        return list(self._failures)

    async def _run_models(self, runtime: Runtime, context: RunContext) -> None:
        async with asyncio.TaskGroup() as tasks:
            models = [tasks.create_task(self._run_model(runtime, context, spec)) for spec in self._run.specs]
            watching = tasks.create_task(self._watch_progress(context.reducer))
            relaying = tasks.create_task(self._relay_stop(context.reducer, models))
            if models:
                await asyncio.wait(models)
            watching.cancel()
            relaying.cancel()

    async def _run_model(self, runtime: Runtime, context: RunContext, spec: ModelSpec) -> None:
        run, label = self._run, label_of(spec.model)
        context = replace(context, max_cost=run.max_cost)
        try:
            if spec.model.provider in APIS and (run.study.batch or label in run.models_with_batches):
                self._in_batches = True
                backend = await open_backend(spec)
                try:
                    can_go_on = await BatchExecutor(run, spec, backend, context, self._control).run()
                finally:
                    await backend.close()
                if run.study.batch or not can_go_on:
                    return
            if run.n_missing(run.crowds_of(label)):
                await self._draw_live(runtime, replace(context, served_model=run.state.served_models.get(label)), spec)
        except Stopped:
            pass
        except WocError as error:
            self._report(Failure("model", str(error), bad_input=isinstance(error, InputError)))
        finally:
            self._claims = {model: claim for model, claim in self._claims.items() if model != label}
            await context.reducer.share_cap(self._claims)
            await context.reducer.write_off(label)

    async def _draw_live(self, runtime: Runtime, context: RunContext, spec: ModelSpec) -> None:
        run, label = self._run, label_of(spec.model)
        async with AsyncExitStack() as stack:
            async with self._stop.scope():
                worker = await stack.enter_async_context(runtime.open_model(spec, lambda: self._counts.backlogs[label]))
                info = await worker.ready()
            run.confirm_served(label, info.served)
            self._sampling = True
            crowds = run.crowds_of(label)
            sizes = block_sizes(crowds, info.window, info.max_block, info.max_choices)
            log.debug("%s is ready: %s, and %d samples in flight a replica", label, sizes, info.window)
            planner = Planner(context, crowds, run.state.tallies, run.pending, sizes)
            await Scheduler(planner, worker, info, self._control).run()

    async def _relay_stop(self, reducer: Reducer, models: list[asyncio.Task[None]]) -> None:
        with suppress(Stopped):
            async with self._stop.scope():
                await asyncio.Future()
        log.debug("stopping: no new requests are sent")
        await reducer.stop()
        await asyncio.sleep(GRACE + 5)
        for model in models:  # their workers did not answer in time
            model.cancel()

    async def _watch_progress(self, reducer: Reducer) -> None:
        while True:
            started = time.monotonic()
            await self._update_progress(reducer)
            await reducer.share_cap(self._claims)  # a reducer that Ray has restarted has forgotten them
            await asyncio.sleep(max(_PROGRESS_INTERVAL, 20 * (time.monotonic() - started)))

    async def _update_progress(self, reducer: Reducer) -> None:
        counts = self._counts
        counts.update(await reducer.progress())
        sampling, steady = self._sampling or self._in_batches, not (self._run.study.until or self._in_batches)
        pending = await reducer.n_pending()
        self._observer.progress(Progress(counts.done, counts.total, counts.begun(), sampling, steady, pending))

    def _report(self, failure: Failure) -> None:
        if failure not in self._failures and failure.scope == "model" and len(self._run.specs) > 1:
            self._observer.note(f"The other models go on. {failure.message}")
        self._failures[failure] = None
        if failure.scope == "run":
            self.stop()


class Scheduler:
    """Sends one model's blocks to its workers, a bounded number at a time, and sends again what a dead worker lost."""

    def __init__(self, planner: Planner, worker: WorkerHandle, info: WorkerInfo, control: Control) -> None:
        self._planner, self._worker, self._info = planner, worker, info
        self._stop, self._report = control.stop, control.report
        self._waiting: deque[Block] = deque()
        self._running: dict[asyncio.Task[None], Block] = {}
        self._ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        self._load = 0  # samples in the running blocks
        self._closed_crowds: set[str] = set()
        self._given_up: Counter[str] = Counter()  # blocks, by crowd
        self._given_up_in_a_row = 0
        self._failed = False

    async def run(self) -> None:
        try:
            while not (self._failed or self._stop.is_set):
                if not self._waiting and (block := self._planner.next_block()):
                    self._waiting.append(block)
                if self._waiting and self._has_room_for(self._waiting[0]):
                    self._send(self._waiting.popleft())
                elif self._running:
                    await self._until_a_block_ends()
                else:
                    return
            while self._running:
                await self._until_a_block_ends()
        finally:
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)  # they store their last rows as they end

    def _has_room_for(self, block: Block) -> bool:
        if not self._running:
            return True
        if self._runs_alone(block) or self._runs_alone(next(iter(self._running.values()))):
            return False
        return self._load + block.size <= self._info.window * self._worker.replicas

    def _runs_alone(self, block: Block) -> bool:
        return self._info.is_engine and block.losses >= _LOSSES_TO_RUN_ALONE

    def _send(self, block: Block) -> None:
        if block.crowd.id not in self._closed_crowds:
            task = asyncio.create_task(self._draw(block))
            task.add_done_callback(self._ended.put_nowait)
            self._running[task] = block
            self._load += block.size
            log.debug("sent %s; %d samples in flight", block, self._load)

    async def _until_a_block_ends(self) -> None:
        task = await self._ended.get()
        self._load -= self._running.pop(task).size
        task.result()

    async def _draw(self, block: Block) -> None:
        crowd_id = block.crowd.id
        try:
            failure = await self._worker.draw(block)
            self._given_up_in_a_row = 0
            log.debug("finished %s", block)
        except WorkerLost as loss:
            log.debug("lost %s: %r", block, loss)
            failure = None if self._stop.is_set else await self._recover(block, loss)
        if self._planner.has_sample_limit(crowd_id):
            self._planner.set_sample_limit(crowd_id, await block.run.reducer.sample_limit(crowd_id))
        if failure:
            self._report(failure)
            self._failed |= failure.scope in ("model", "run")
            if failure.scope == "crowd":
                self._closed_crowds.add(crowd_id)

    async def _recover(self, block: Block, loss: WorkerLost) -> Failure | None:
        """Queue again what a lost block had not stored, unless the block is what kills its workers."""
        crowd = block.crowd
        left = await block.run.reducer.unfinished(crowd.id, block.all_indexes)
        if not self._info.is_engine and block.losses >= _MAX_API_LOSSES:
            return Failure("model", f"{crowd.model} keeps dying: {loss}. Run with --verbose for its log.")
        if left and self._info.is_engine and block.losses + 1 >= _LOSSES_TO_GIVE_UP:
            return await self._give_up(block, list(left), loss)
        has_samples = block.has_samples or len(left) < block.size
        again = Block(block.run, crowd, has_samples=has_samples, losses=block.losses + 1)
        for indexes in index_ranges(index for index, sample in left.items() if sample is None):
            self._waiting.append(replace(again, indexes=indexes))
        if pending := tuple(filter(None, left.values())):
            self._waiting.append(replace(again, pending=pending))
        return None

    async def _give_up(self, block: Block, indexes: list[int], loss: WorkerLost) -> Failure:
        crowd = block.crowd
        buffer = WriteBuffer(block.run.reducer, crowd.model)
        for index in indexes:
            buffer.add_request(
                {"event": "given_up", "crowd_id": crowd.id, "first_index": index, "n": 1, "error": str(loss)}
            )
        await buffer.flush()
        self._given_up_in_a_row += 1
        self._given_up[crowd.id] += 1
        if self._given_up_in_a_row > _MAX_BLOCKS_GIVEN_UP:
            return Failure("model", f"{crowd.model} dies on every block: {loss}. Run with --verbose for its log.")
        message = f"{crowd.model} died each time on a block of '{crowd.question_id}', which was given up: {loss}"
        return buffer.failure or Failure("crowd" if self._given_up[crowd.id] >= MAX_GIVE_UPS else "block", message)
