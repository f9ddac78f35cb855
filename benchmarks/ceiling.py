"""How many samples a second one core carries in each process that a run has only one of.

python -m benchmarks.ceiling

The driver, the dispatcher and the reducer are the real ones, on real Ray. The replicas are fakes that lease blocks
and send ready-made rows as fast as they may, so the figure is samples over the CPU time of the process measured.
"""

import asyncio
import os
import random
import tempfile
import time
from contextlib import asynccontextmanager
from functools import partial

import psutil
import pyarrow as pa

from tests.helpers import Notes
from woc_ray.api.compose import compose
from woc_ray.runtime.startup import ray_started
from woc_ray.runtime.work_queue import WorkQueue
from woc_ray.sampling.crowd import Origin
from woc_ray.sampling.driver import Driver
from woc_ray.sampling.prepare import open_run
from woc_ray.sampling.worker import WorkerInfo
from woc_ray.types import REQUESTS, SAMPLES, Reply, now

CONCURRENCY = 321  # vLLM's with max_num_seqs=256
# Llama 3.1 8B in FP8 on one H100 under vLLM 0.10.0: Red Hat's MLPerf Inference v5.1 result, offline scenario.
H100_TOKENS_A_SECOND, TOKENS_A_REPLY = 5777, 300
H100 = H100_TOKENS_A_SECOND / TOKENS_A_REPLY


class FakeReplicas:
    """All the replicas, in one actor."""

    async def work(self, dispatcher, replicas, rows_a_call):
        self._dispatcher, self._rows_a_call, self._stock, self._reducer = dispatcher, rows_a_call, {}, None
        await asyncio.gather(*map(self._replica, map(str, range(replicas))))

    async def _replica(self, name):
        import ray

        queue = self._dispatcher.part(WorkQueue, "application")
        await self._dispatcher.call.arrive("application", name, ray.get_runtime_context().current_actor)
        await queue.loaded(name, WorkerInfo({}, 6 * CONCURRENCY, CONCURRENCY, is_engine=True))
        while True:
            # A real replica asks when it is nearly full, and so gets a block or a few.
            blocks = (await queue.lease(name, max(0, 2 * CONCURRENCY - self._rows_a_call))).blocks
            self._reducer = self._reducer or next(iter(blocks.values())).run.reducer
            samples, requests = map(pa.concat_batches, zip(*map(self._rows, blocks.values()), strict=True))
            for start in range(0, samples.num_rows, self._rows_a_call):
                part = pa.array(range(start, min(samples.num_rows, start + self._rows_a_call)))
                await self._reducer.add(samples.take(part), requests.take(part))
            await queue.finish(name, dict.fromkeys(blocks))

    def _rows(self, block):
        if block.crowd.id not in self._stock:
            luck, row = random.Random(1), partial(block.crowd.apply, 0, None, origin=Origin("a-1", 1, True))
            texts = [f"{luck.randbytes(300).hex(' ', 3)}\nFinal answer: {luck.randrange(999)}" for _ in range(128)]
            request = {"request_id": "a-1", "model": block.crowd.model, "event": "ok", "output_tokens": 300}
            self._stock[block.crowd.id] = (
                pa.RecordBatch.from_pylist([row(Reply(text, "stop")) for text in texts], SAMPLES),
                pa.RecordBatch.from_pylist([request | {"created_at": now()}] * 128, REQUESTS),
            )
        samples, requests = (rows[: block.size] for rows in self._stock[block.crowd.id])
        position = SAMPLES.get_field_index("sample_index")
        return samples.set_column(position, SAMPLES.field(position), pa.array(block.indexes)), requests


class FakePool:
    """Ray's runtime, with the fake replicas in place of Serve."""

    def __init__(self, replicas, rows_a_call):
        self.replicas, self._rows_a_call, self.cpu = replicas, rows_a_call, {}

    @asynccontextmanager
    async def open_run(self, run):
        from woc_ray.runtime.actors import RayRuntime
        from woc_ray.runtime.remote import RayOptions

        async with RayRuntime(RayOptions(False, False, print)).open_run(run) as self._context:
            yield self._context

    @asynccontextmanager
    async def open_model(self, spec, backlog):
        import ray

        from woc_ray.runtime.dispatcher import DispatcherActor
        from woc_ray.runtime.metrics import MeteredWorker
        from woc_ray.runtime.remote import Actor

        dispatcher, replicas = Actor.start(DispatcherActor), ray.remote(FakeReplicas).remote()
        self._queue = dispatcher.part(WorkQueue, "application")
        await dispatcher.call.open("application", spec, None)
        replicas.work.remote(dispatcher, self.replicas, self._rows_a_call)
        while (status := await self._queue.status()).running < self.replicas:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        self._info, processes = status.info, {"driver": psutil.Process()}
        for name, actor in {"dispatcher": dispatcher.handle, "reducer": self._context.reducer._handle}.items():
            processes[name] = psutil.Process(await actor.__ray_call__.remote(lambda _: psutil.Process().pid))
        before, began = {name: sum(each.cpu_times()[:2]) for name, each in processes.items()}, time.perf_counter()
        yield MeteredWorker(self, spec.model.name)
        self.cpu = {name: sum(each.cpu_times()[:2]) - before[name] for name, each in processes.items()}
        self.seconds = time.perf_counter() - began
        ray.kill(replicas)
        dispatcher.kill()

    async def ready(self):
        return self._info

    async def draw(self, block):
        return await self._queue.draw(block)


def measure(title, replicas, rows_a_call, n):
    study, runtime = compose("marbles", "openai:unused", n=n), FakePool(replicas, rows_a_call)
    with tempfile.TemporaryDirectory() as out, open_run(study, out, here=True) as run:
        assert asyncio.run(Driver(run, Notes()).run(runtime)) == []
    samples = len(run.crowds) * (n + 1)
    print(f"{title}: {samples:,} samples, {samples / runtime.seconds:,.0f} a second with all on this machine")
    for name, seconds in runtime.cpu.items():
        print(f"  {name}: {samples / seconds:,.0f} samples a CPU-second, or {samples / seconds / H100:,.0f} H100s")


if __name__ == "__main__":
    os.environ |= {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "OPENAI_API_KEY": "unused"}
    with ray_started(join=False, verbose=False):
        measure("8 very fast replicas", replicas=8, rows_a_call=640, n=30_000)
        measure("128 replicas that send what an H100 makes in half a second", 128, round(H100 / 2), n=8_000)
