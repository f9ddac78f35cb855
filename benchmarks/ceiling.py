"""How many samples a second one core carries in each process that a run has only one of.

python -m benchmarks.ceiling

The driver, the dispatcher and the reducer are the real ones, on real Ray. The replicas are stand-ins that take blocks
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
from woc_ray.sampling.driver import Driver
from woc_ray.sampling.rows import first_row
from woc_ray.sampling.sampler import Readiness
from woc_ray.sampling.session import open_session
from woc_ray.types import REQUESTS, SAMPLES, Reply, now

PLACES = 321  # vLLM's with max_num_seqs=256
# Llama 3.1 8B in FP8 on one H100 under vLLM 0.10.0: Red Hat's MLPerf Inference v5.1 result, offline scenario.
H100_TOKENS_A_SECOND, TOKENS_A_REPLY = 5777, 300
H100 = H100_TOKENS_A_SECOND / TOKENS_A_REPLY


class StandIns:
    """All the replicas, in one actor."""

    async def work(self, dispatcher, reducer, replicas, rows_a_call):
        self._dispatcher, self._reducer, self._rows_a_call, self._stock = dispatcher, reducer, rows_a_call, {}
        await asyncio.gather(*map(self._replica, map(str, range(replicas))))

    async def _replica(self, name):
        import ray

        who = ("application", name)
        await self._dispatcher.arrive.remote(*who, ray.get_runtime_context().current_actor)
        await self._dispatcher.begin.remote(*who, Readiness({}, 6 * PLACES, PLACES, fragile=True))
        while True:
            # A real replica asks when it is nearly full, and so gets a block or a few.
            handout = await self._dispatcher.take.remote(*who, max(0, 2 * PLACES - self._rows_a_call))
            samples, requests = map(pa.concat_batches, zip(*map(self._rows, handout.blocks.values()), strict=True))
            for start in range(0, samples.num_rows, self._rows_a_call):
                part = pa.array(range(start, min(samples.num_rows, start + self._rows_a_call)))
                await self._reducer.add(samples.take(part), requests.take(part))
            await self._dispatcher.finish.remote(*who, dict.fromkeys(handout.blocks))

    def _rows(self, block):
        if block.crowd.id not in self._stock:
            luck, row = random.Random(1), partial(first_row, block.crowd, 0, seeded=True, attempt=1, request_id="a-1")
            texts = [f"{luck.randbytes(300).hex(' ', 3)}\nFinal answer: {luck.randrange(999)}" for _ in range(128)]
            request = {"request_id": "a-1", "model": block.crowd.model, "event": "ok", "output_tokens": 300}
            self._stock[block.crowd.id] = (
                pa.RecordBatch.from_pylist([row(Reply(text, "stop")) for text in texts], SAMPLES),
                pa.RecordBatch.from_pylist([request | {"created_at": now()}] * 128, REQUESTS),
            )
        samples, requests = (rows[: block.size] for rows in self._stock[block.crowd.id])
        position = SAMPLES.get_field_index("sample_index")
        return samples.set_column(position, SAMPLES.field(position), pa.array(block.indexes)), requests


class Fed:
    """Ray's runtime, with the stand-ins in place of Serve."""

    def __init__(self, replicas, rows_a_call):
        from woc_ray.runtime.actors import RayRuntime

        self.replicas, self._rows_a_call, self.cpu = replicas, rows_a_call, {}
        runtime = RayRuntime(joined=False, verbose=False, note=print)
        self.reducer, self._run = runtime.reducer, runtime._run

    @asynccontextmanager
    async def worker(self, spec, reducer, backlog):
        import ray

        from woc_ray.runtime.dispatcher import DispatcherActor
        from woc_ray.runtime.metrics import Metered

        self._dispatcher = ray.remote(DispatcherActor).options(max_concurrency=100_000).remote(self._run)
        stand_ins = ray.remote(StandIns).remote()
        await self._dispatcher.open.remote("application", spec, [None], None)
        stand_ins.work.remote(self._dispatcher, reducer, self.replicas, self._rows_a_call)
        while (roll := await self._dispatcher.roll.remote("application")).running < self.replicas:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        self._readiness, processes = roll.readiness, {"driver": psutil.Process()}
        for name, actor in {"dispatcher": self._dispatcher, "reducer": reducer._actor}.items():
            processes[name] = psutil.Process(await actor.__ray_call__.remote(lambda _: psutil.Process().pid))
        before, began = {name: sum(each.cpu_times()[:2]) for name, each in processes.items()}, time.perf_counter()
        yield Metered(self, spec.model.name)
        self.cpu = {name: sum(each.cpu_times()[:2]) - before[name] for name, each in processes.items()}
        self.seconds = time.perf_counter() - began
        for actor in (stand_ins, self._dispatcher):
            ray.kill(actor)

    async def ready(self):
        return self._readiness

    async def draw(self, block):
        return await self._dispatcher.draw.remote("application", block)


def measure(title, replicas, rows_a_call, n):
    study, runtime = compose("marbles", "openai:unused", n=n), Fed(replicas, rows_a_call)
    with tempfile.TemporaryDirectory() as out, open_session(study, out, here=True) as session:
        assert asyncio.run(Driver(session, Notes()).run(runtime)) == []
    samples = len(session.crowds) * (n + 1)
    print(f"{title}: {samples:,} samples, {samples / runtime.seconds:,.0f} a second with all on this machine")
    for name, seconds in runtime.cpu.items():
        print(f"  {name}: {samples / seconds:,.0f} samples a CPU-second, or {samples / seconds / H100:,.0f} H100s")


if __name__ == "__main__":
    os.environ |= {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "OPENAI_API_KEY": "unused"}
    with ray_started(join=False, verbose=False):
        measure("8 very fast replicas", replicas=8, rows_a_call=640, n=30_000)
        measure("128 replicas that send what an H100 makes in half a second", 128, round(H100 / 2), n=8_000)
