"""Tokens per second through the whole path (driver, Serve, reducer, disk) against the same engine called directly.

    python benchmarks/engines.py local:HuggingFaceTB/SmolLM2-135M-Instruct [--engine-arg KEY=VALUE]...

Both sides get the same MARBLES prompts and seeds, in the order direct, whole, whole, direct. Loading is left out.

By default each turn is a fresh process, and the whole path is `woc_ray.run`, from its first request until its Parquet
file is written. With --keep-loaded both engines stay loaded and take short turns, which a machine whose speed drifts
needs; the whole path is then timed until a turn's rows are in the journal, and Ray idles beside the direct turns.
"""

import argparse
import asyncio
import multiprocessing
import os
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import woc_ray
from woc_ray.api.compose import compose
from woc_ray.backends import provider
from woc_ray.cli.flags import parse_setting
from woc_ray.runtime import ray_runtime
from woc_ray.sampling.cancellation import Cancellation, Control
from woc_ray.sampling.compiler import compile_crowds
from woc_ray.sampling.driver import Scheduler
from woc_ray.sampling.planner import Block
from woc_ray.sampling.prepare import open_run
from woc_ray.store.state import read_state


def whole_path(study):
    warnings.simplefilter("ignore")  # of the many replies that the low token cap cuts off
    with tempfile.TemporaryDirectory() as out:
        ledger = woc_ray.run(study, out=out, progress=False).requests
        compacted = max(file.stat().st_mtime for file in Path(out, "samples").iterdir())
    first_sent = min(row.created_at.timestamp() - row.seconds for row in ledger.itertuples())
    return ledger.output_tokens.sum(), compacted - first_sent


def direct(study):
    async def once():
        model = study.models[0]
        engine = provider(model).create(provider(model).prepare(model, here=True))
        crowds = [crowd for crowd, _ in compile_crowds(study, study.seed, {})]
        result = await direct_turn(engine, crowds, range(-1, study.n))
        await engine.close()
        return result

    return asyncio.run(once())


async def direct_turn(engine, crowds, indexes):
    requests = [crowd.next_request(index, None, {}) for index in indexes for crowd in crowds]
    started = time.perf_counter()
    completions = await asyncio.gather(*map(engine.complete, requests))
    return sum(completion.usage.output_tokens for completion in completions), time.perf_counter() - started


def in_fresh_processes(study, sides, record):
    for side in sides:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            record(side, *pool.submit(side, study).result())


def kept_loaded(study, sides, record):
    async def take_turns(run, runtime):
        (spec,), turns = run.specs, Counter()
        async with runtime.open_run(run) as context, runtime.open_model(spec, lambda: 1) as worker:
            engine = await asyncio.to_thread(provider(spec.model).create, spec)
            info = await worker.ready()

            def tokens_stored():
                return int(read_state(run.folder).totals[spec.model.name]["output_tokens"])

            for side in sides:
                indexes = range(turns[side] * study.n, (turns[side] + 1) * study.n)
                turns[side] += 1
                if side is direct:
                    record(side, *await direct_turn(engine, run.crowds, indexes))
                    continue
                before, started = tokens_stored(), time.perf_counter()
                blocks = (Block(context, crowd, indexes) for crowd in run.crowds)
                planner = SimpleNamespace(next_block=partial(next, blocks, None), has_sample_limit=lambda _: False)
                await Scheduler(planner, worker, info, Control(Cancellation(), print, print)).run()
                seconds = time.perf_counter() - started
                record(side, tokens_stored() - before, seconds)
            await engine.close()

    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # Ray's threads do not survive a fork
    with (
        tempfile.TemporaryDirectory() as out,
        open_run(study, out, here=True) as run,
        ray_runtime(verbose=False, note=print) as runtime,
    ):
        asyncio.run(take_turns(run, runtime))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("-n", type=int, default=7)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--engine-arg", action="append", type=parse_setting)
    parser.add_argument("--keep-loaded", action="store_true")
    given = parser.parse_args()
    study = compose(
        "marbles",
        given.model,
        n=given.n,
        max_tokens=given.max_tokens,
        seed=1,
        extract="never",
        engine_args=dict(given.engine_arg or ()),
    )
    results = {direct: [], whole_path: []}

    def record(side, tokens, seconds):
        results[side].append((tokens, seconds))
        print(f"{side.__name__:>10}: {tokens:,} tokens in {seconds:.1f} s, {tokens / seconds:.1f} a second", flush=True)

    measure = kept_loaded if given.keep_loaded else in_fresh_processes
    measure(study, [direct, whole_path, whole_path, direct] * given.rounds, record)
    rates = {side: sum(t for t, _ in runs) / sum(s for _, s in runs) for side, runs in results.items()}
    print(f"whole path / direct: {rates[whole_path] / rates[direct]:.1%}")


if __name__ == "__main__":
    main()
