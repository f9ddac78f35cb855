"""The local engine against commit d16b5dc, batched `generate`, llama.cpp and the limit that matrix products set.

    git worktree add ../released d16b5dc
    python -m benchmarks.local_engine.prepare
    python -m benchmarks.local_engine ../released [short] [image] [long] [tiles] [--dtype bfloat16] [--scale 0.1]

Each side is a process. They take turns of a second, the others being suspended, so a machine whose speed drifts slows
all alike. Loading is left out. The passes over the prompt and the image are not.
"""

import argparse
import json
import math
import os
import select
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from PIL import Image, ImageDraw

from benchmarks.local_engine.prepare import MODELS, PYTHON
from tests.shared_data import ROOT
from woc_ray.api.compose import compose
from woc_ray.backends import machine
from woc_ray.experiments.cognition.jenga import RESPONSIBILITY
from woc_ray.sampling.compiler import compile_crowds

# Each work has its settings, and then its sides with what they change. The slow ones do less, and are compared by rate.
WORKS = {
    "short": (
        {"folder": "text", "n": 3000, "max_tokens": 4},
        [("generate", {"n": 64}), ("llama_cpp", {"n": 640}), ("limit", {"n": 30})],
    ),
    "image": (
        {"folder": "vision", "n": 1000, "max_tokens": 24},
        [("generate", {"n": 4}), ("llama_cpp", {}), ("limit", {"n": 30})],
    ),
    "long": (
        {"folder": "endless", "n": 64, "max_tokens": 300},
        [("generate", {"max_tokens": 100}), ("llama_cpp", {}), ("limit", {"n": 100})],
    ),
    "tiles": ({"folder": "tiles", "n": 1000, "max_tokens": 24}, []),
}


@dataclass
class Side:
    name: str
    job: dict
    process: psutil.Popen
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    prefill_seconds: float = 0.0
    result: dict | None = None


def start(name, job, released, log):
    command = [PYTHON if name == "llama_cpp" else sys.executable, Path(__file__).with_name("sides.py")]
    environment = os.environ | {"PYTHONPATH": str(released if name == "released" else ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
    return Side(name, job, psutil.Popen([*command, name, json.dumps(job)], env=environment, **pipes))


def receive(side, log):
    if not (line := side.process.stdout.readline()):
        sys.exit(f"{side.name} failed:\n{Path(log.name).read_text()[-3000:]}")
    return json.loads(line)


def take_turn(side, log):
    began = time.perf_counter()
    side.process.resume()
    has_message = select.select([side.process.stdout], [], [], 1.0)[0]
    side.seconds += time.perf_counter() - began
    message = receive(side, log) if has_message else None
    side.process.suspend()
    if message == "prefilled":
        side.prefill_seconds = side.seconds
    elif message is not None:
        side.result = message
        side.cpu_seconds += sum(side.process.cpu_times()[:2])


def measure(jobs, released, log):
    sides = []
    try:
        # The limit loads last and alone, because it times the libraries as it does so.
        for is_limit in (False, True):
            loading = [start(name, job, released, log) for name, job in jobs if (name == "limit") == is_limit]
            sides += loading
            for side in loading:
                receive(side, log)
                side.process.suspend()
                side.cpu_seconds = -sum(side.process.cpu_times()[:2])
                side.process.stdin.write(b"go\n")
        while running := [side for side in sides if side.result is None]:
            for side in running:
                take_turn(side, log)
    finally:
        for side in sides:
            with suppress(psutil.NoSuchProcess):
                side.process.kill()
    return sides


def report(work, sides):
    this, released = sides[:2]
    unit = "tokens" if work == "long" else "replies"

    def amount(side):
        if side.name == "limit":  # the share of the work that as many rows of this engine did
            return amount(this) * side.result["rows"] / this.result["rows"]
        return side.job["n"] * (side.job["max_tokens"] if unit == "tokens" else 1)

    print(f"\n| {work} | Work | Seconds | CPU-seconds | {unit.capitalize()} a second | This engine / it |")
    for side in sides:
        name, rate = side.name, amount(side) / side.seconds
        size = f"{side.job['n']} steps" if side.name == "limit" else f"{side.job['n']} of {side.job['max_tokens']}"
        ratio = amount(this) / this.seconds / rate
        print(f"| {name} | {size} | {side.seconds:.1f} | {side.cpu_seconds:.1f} | {rate:.1f} | {ratio:.2f} |")
    n, tokens = this.job["n"], this.result["tokens"]
    differ = sum(a != b for a, b in zip(this.result["texts"], released.result["texts"], strict=True))
    print(f"{tokens:,} tokens, for which {this.result['rows']:,} rows did the work of {tokens - n:,}.")
    rest = [side.seconds - side.prefill_seconds for side in (this, released)]
    print(f"After the pass over the prompt: {rest[0]:.1f} s against {rest[1]:.1f} s, or {rest[1] / rest[0]:.1f} times.")
    print(f"{differ} of {n:,} replies differ from the release's.", flush=True)


def draw_bricks(file):
    picture = Image.new("RGB", (512, 512), "white")
    for level, (left, colour) in enumerate([(180, "red"), (215, "dimgray"), (170, "red"), (230, "red"), (200, "red")]):
        ImageDraw.Draw(picture).rectangle((left, 400 - 60 * level, left + 120, 460 - 60 * level), colour, "black")
    picture.save(file)
    return str(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("released", type=Path)
    parser.add_argument("works", nargs="*", default=["short", "image", "long"])
    parser.add_argument("--scale", type=float, default=1.0, help="do this share of each side's work")
    parser.add_argument("--dtype", default="float32", help="of this engine, `generate` and the limit")
    parser.add_argument("--threads", type=int, default=machine.cores())
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    crowd, _ = next(iter(compile_crowds(compose("marbles", "local:unused"), 1, {})))
    marbles = {"system": crowd.template.messages[0].text, "prompt": crowd.template.prompt, "image": None}
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("a") as log:
        rating = {"system": "", "prompt": RESPONSIBILITY, "image": draw_bricks(Path(scratch, "bricks.png"))}
        for work in given.works:
            settings, peers = WORKS[work]
            common = (rating if work in ("image", "tiles") else marbles) | settings
            common |= {"folder": str(MODELS / settings["folder"]), "threads": given.threads, "dtype": given.dtype}
            peers = [(name, changes) for name, changes in peers if name == "limit" or not given.no_peers]
            engines = [("this", {}), ("released", {"dtype": "float32"})]  # the release's own choice on a CPU
            jobs = [(name, common | changes) for name, changes in [*engines, *peers]]
            for name, job in jobs:
                scaled = "max_tokens" if work == "long" and name != "limit" else "n"
                job[scaled] = math.ceil(job[scaled] * given.scale)
            report(work, measure(jobs, given.released.resolve(), log))


if __name__ == "__main__":
    main()
