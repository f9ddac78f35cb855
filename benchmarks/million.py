"""A million samples in one run beside a hundred thousand, on real Ray against a fast loopback server.

python -m benchmarks.million
"""

import os
import random
import tempfile
import time
from pathlib import Path

import woc_ray
from benchmarks.processes import family, footprint
from tests.fake_api import FakeApi
from tests.helpers import started, woc

QUESTIONS = 15
WORDS = "the cup holds about cubic inches and each marble takes up so with a packing of we divide by get roughly"


def fast_replies():
    """Some 500 characters each, all different, from a stock that spares the server's time."""
    luck = random.Random(1)
    stock = [(" ".join(luck.choices(WORDS.split(), k=90)), round(luck.lognormvariate(5, 1))) for _ in range(10_007)]
    return lambda call, seed: "Reasoning: {2:x} {0}.\nFinal answer: {1}".format(*stock[seed % len(stock)], seed)


def measured(*command):
    """Seconds, and the peak of all its processes' memory in MB, with shared pages split among them (PSS)."""
    peak, began = 0, time.perf_counter()
    with started(*command) as process:
        while process.poll() is None:
            peak = max(peak, footprint(family(process.pid))["pss"])
            time.sleep(0.5)
        assert process.returncode == 0, process.stderr.read()
    return time.perf_counter() - began, peak


def timed(*command):
    began = time.perf_counter()
    assert woc(*command).returncode == 0
    return time.perf_counter() - began


def main():
    figures = []
    with FakeApi() as api, tempfile.TemporaryDirectory() as scratch:
        os.environ.update(api.environment, RAY_ADDRESS="local")
        api.keeps_calls, api.reply = False, fast_replies()
        for samples in (100_000, 1_000_000):
            out, n = Path(scratch, str(samples)), -(-samples // QUESTIONS)
            command = ["run", "marbles", "-m", "openai:x", "--out", out, "-n"]
            figures.append(measured(*command, n))
            assert woc_ray.load(out).estimates.n_read.tolist() == [n] * QUESTIONS
            files = sum(path.is_file() for path in out.rglob("*"))
            print(f"{n * QUESTIONS:,} samples: {figures[-1][0]:.1f} s, {figures[-1][1]:.0f} MB, {files} files")
        (small_time, small_peak), (time_taken, peak) = figures
        print(f"10 times as many: {time_taken / small_time:.2f} times the time, {peak / small_peak:.2f} the memory")
        print(f"woc show: {timed('show', out):.1f} s; the same command again: {timed(*command, n):.1f} s")
        print(f"one more sample of each question, starting Ray: {timed(*command, n + 1):.1f} s")


if __name__ == "__main__":
    main()
