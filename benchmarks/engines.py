"""Tokens per second through the whole path (driver, Serve, reducer, disk) against the same engine called directly.

    python benchmarks/engines.py local:HuggingFaceTB/SmolLM2-135M-Instruct [--engine-arg KEY=VALUE]...

Both sides get the same MARBLES prompts and seeds, each in a fresh process, in the order direct, whole, whole, direct.
Loading is left out of both. The whole path is timed from its first request until its Parquet file is sealed.
"""

import argparse
import asyncio
import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import woc_ray
from woc_ray._api.compose import compose
from woc_ray.backends import provider
from woc_ray.cli.arguments import parse_setting
from woc_ray.records import Request
from woc_ray.sampling.crowds import crowds_of


def whole_path(study):
    warnings.simplefilter("ignore")  # of the many replies that the low token cap cuts off
    with tempfile.TemporaryDirectory() as out:
        ledger = woc_ray.run(study, out=out, progress=False).requests
        sealed = max(file.stat().st_mtime for file in Path(out, "samples").iterdir())
    first_sent = min(row.created_at.timestamp() - row.seconds for row in ledger.itertuples())
    return ledger.output_tokens.sum(), sealed - first_sent


def direct(study):
    return asyncio.run(_direct(study))


async def _direct(study):
    model = study.models[0]
    engine = provider(model).create(provider(model).prepare(model, here=True))
    requests = [
        Request(crowd.system, crowd.prompt, float(index >= 0), crowd.max_tokens, crowd.seed(index))
        for index in range(-1, study.n)
        for crowd, _ in crowds_of(study, study.seed, {})
    ]
    started = time.perf_counter()
    completions = await asyncio.gather(*map(engine.complete, requests))
    seconds = time.perf_counter() - started
    await engine.close()
    return sum(completion.usage.output_tokens for completion in completions), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("-n", type=int, default=7)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--engine-arg", action="append", type=parse_setting)
    given = parser.parse_args()
    study = compose(
        "marbles",
        given.model,
        n=given.n,
        max_tokens=given.max_tokens,
        seed=1,
        extract="never",
        engine_args=given.engine_arg,
    )
    results = {direct: [], whole_path: []}
    for side in [direct, whole_path, whole_path, direct] * given.rounds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            tokens, seconds = pool.submit(side, study).result()
        results[side].append((tokens, seconds))
        print(f"{side.__name__:>10}: {tokens:,} tokens in {seconds:.1f} s, {tokens / seconds:.1f} a second", flush=True)
    rates = {side: sum(t for t, _ in runs) / sum(s for _, s in runs) for side, runs in results.items()}
    print(f"whole path / direct: {rates[whole_path] / rates[direct]:.1%}")


if __name__ == "__main__":
    main()
