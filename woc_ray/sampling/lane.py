"""One model's share of the driver: its planned blocks go to its worker, a bounded number at a time."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable

from woc_ray.sampling.halt import Halt
from woc_ray.sampling.outbox import Outbox
from woc_ray.sampling.plan import Plan
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.runtime import Worker
from woc_ray.sampling.sampler import GIVE_UPS_PER_CROWD, Readiness, WorkerLost
from woc_ray.types import Block, Failure

# A worker takes all its blocks down with it, so one that was lost twice runs alone to show whether it is the cause.
_SUSPECT, _GUILTY = 2, 3
_MOST_LOSSES = 3  # blocks given up with no other block drawn in between
_MOST_API_LOSSES = 5  # of one block


class Lane:
    def __init__(
        self,
        model: str,
        worker: Worker,
        ready: Readiness,
        reducer: Reducer,
        stop: Halt,
        report: Callable[[Failure], None],
    ) -> None:
        self._model, self._worker, self._ready, self._reducer = model, worker, ready, reducer
        self._stop, self._report = stop, report
        self._in_flight: dict[asyncio.Task[None], Block] = {}
        self._ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        self._load = 0
        self._again: deque[Block] = deque()
        self._closed_crowds: set[str] = set()
        self._given_up: Counter[str] = Counter()
        self._losses = 0
        self._failed = False

    async def run(self, plan: Plan) -> None:
        try:
            while not (self._failed or self._stop.is_set):
                if not self._again and (block := plan.next_block()):
                    self._again.append(block)
                if self._again and self._has_room_for(self._again[0]):
                    self._send(self._again.popleft(), plan)
                elif self._in_flight:
                    await self._until_a_block_ends()
                else:
                    return
            while self._in_flight:
                await self._until_a_block_ends()
        finally:
            for task in self._in_flight:
                task.cancel()

    def _has_room_for(self, block: Block) -> bool:
        if not self._in_flight:
            return True
        alone = self._is_suspect(block) or self._is_suspect(next(iter(self._in_flight.values())))
        return not alone and self._load + block.size <= self._ready.window * self._worker.replicas

    def _is_suspect(self, block: Block) -> bool:
        return self._ready.fragile and block.losses >= _SUSPECT

    def _send(self, block: Block, plan: Plan) -> None:
        if block.crowd.id not in self._closed_crowds:
            task = asyncio.create_task(self._draw(block, plan))
            task.add_done_callback(self._ended.put_nowait)
            self._in_flight[task] = block
            self._load += block.size

    async def _until_a_block_ends(self) -> None:
        task = await self._ended.get()
        self._load -= self._in_flight.pop(task).size
        task.result()

    async def _draw(self, block: Block, plan: Plan) -> None:
        try:
            failure = await self._worker.draw(block)
            self._losses = 0
        except WorkerLost as loss:
            failure = None if self._stop.is_set else await self._recover(block, loss)
        if plan.has_horizon(block.crowd.id):
            plan.move_horizon(block.crowd.id, await self._reducer.horizon(block.crowd.id))
        if failure:
            self._report(failure)
            self._failed |= failure.scope in ("model", "run")
            if failure.scope == "crowd":
                self._closed_crowds.add(block.crowd.id)

    async def _recover(self, block: Block, loss: WorkerLost) -> Failure | None:
        left = await self._reducer.remainder(block)
        if not self._ready.fragile and block.losses >= _MOST_API_LOSSES:
            return Failure("model", f"{self._model} keeps dying: {loss}. Run with --verbose for its log.")
        if not (left and self._ready.fragile) or block.losses + 1 < _GUILTY:
            self._again.extend(left)
            return None
        crowd, outbox = block.crowd, Outbox(self._reducer, self._model, self._report)
        for rest in left:
            for index in [*rest.indexes, *(row["sample_index"] for row in rest.pending)]:
                outbox.add_request(event="given_up", crowd_id=crowd.id, first_index=index, n=1, error=str(loss))
        await outbox.delivered(hurry=True)
        self._losses += 1
        self._given_up[crowd.id] += 1
        if self._losses > _MOST_LOSSES:
            return Failure("model", f"{self._model} dies on every block: {loss}. Run with --verbose for its log.")
        message = f"{self._model} died each time on a block of '{crowd.question_id}', which was given up: {loss}"
        return Failure("crowd" if self._given_up[crowd.id] >= GIVE_UPS_PER_CROWD else "block", message)
