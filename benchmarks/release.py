"""This checkout against another, such as the last release: CPU per sample, a million samples, and an engine's speed.

    git worktree add ../released d16b5dc
    python -m benchmarks.release ../released [cpu] [million] [engine] [--model NAME] [--engine-arg KEY=VALUE]...

Both run `woc run` on real Ray in this environment, and take turns in the order this, other, other, this.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean

import woc_ray
from benchmarks import million
from benchmarks.peers.__main__ import QUESTIONS
from benchmarks.peers.meter import cost_of
from benchmarks.peers.setting import IN_FLIGHT, MAX_TOKENS, MODEL, WholeApi, stock_of_replies
from tests.helpers import SMALL_MODEL, woc
from tests.shared_data import ROOT


def cpu(api, given):
    """Return the milliseconds of CPU for a sample, from a long run less a short one, as in benchmarks.peers."""
    replies, found = stock_of_replies(), {}
    api.rpm, api.reply, api.delay = 10**7, lambda call, seed: next(replies), lambda call: 0.05
    study = {"questions": "marbles", "models": [{"name": f"openai:{MODEL}", "concurrency": IN_FLIGHT}]}
    Path("study.yaml").write_text(json.dumps(study | {"max_tokens": MAX_TOKENS}))

    def seconds(n):
        command = [sys.executable, "-m", "woc_ray", "run", "study.yaml", "-n", str(n), "--out", f"run-{n}"]
        before = api.count
        return cost_of(command, lambda: api.count > before).by_process.total()

    for choices, short, long in [(1, 10, 1000), (128, 128, 10_240)]:
        api.honours_n = choices > 1
        samples = (long - short) * len(QUESTIONS)
        found[f"CPU ms a sample, {choices} a request"] = 1000 * (seconds(long) - seconds(short)) / samples
    return found


def a_million(api, given):
    api.rpm, api.reply, api.delay, api.honours_n = None, million.fast_replies(), lambda call: 0, True
    n = -(-1_000_000 // len(QUESTIONS))
    seconds, peak = million.measured("run", "marbles", "-m", "openai:x", "-n", n, "--out", "run")
    return {"a million samples, s": seconds, "a million samples, MB": peak, "woc show, s": million.timed("show", "run")}


def engine(api, given):
    """Return the seconds for a thousand tokens, from the first request to the last reply."""
    flags = ["-n", given.n, "--max-tokens", given.max_tokens, "--seed", 1, "--extract", "never", "--out", "run"]
    done = woc("run", "marbles", "-m", given.model, *flags, *(f"--engine-arg={each}" for each in given.engine_arg))
    assert done.returncode == 0, done.stderr
    ledger = woc_ray.load("run").requests
    ends = [time.timestamp() for time in ledger.created_at]
    seconds = max(ends) - min(ends - ledger.seconds)
    return {f"{given.model.partition(':')[0]}: s for 1,000 tokens": 1000 * seconds / ledger.output_tokens.sum()}


BENCHMARKS = {"cpu": cpu, "million": a_million, "engine": engine}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("benchmarks", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--model", default=f"local:{SMALL_MODEL}")
    parser.add_argument("--engine-arg", action="append", default=[])
    parser.add_argument("-n", type=int, default=7)
    parser.add_argument("--max-tokens", type=int, default=64)
    given = parser.parse_args()
    checkouts, figures = {"this": ROOT, "other": given.other.resolve()}, {}
    with WholeApi() as api:
        api.keeps_calls = False
        os.environ.update(api.environment, RAY_ADDRESS="local")
        for name in given.benchmarks:
            for side in ["this", "other", "other", "this"] * given.rounds:
                with tempfile.TemporaryDirectory() as scratch:
                    os.chdir(scratch)
                    os.environ["PYTHONPATH"] = str(checkouts[side])
                    for figure, value in BENCHMARKS[name](api, given).items():
                        figures.setdefault(figure, {"this": [], "other": []})[side].append(value)
                        print(f"{side}: {figure}: {value:.4g}", file=sys.stderr)
                    os.chdir(ROOT)
    print("| Lower is better | This | Other | Ratio |")
    for figure, sides in figures.items():
        this, other = mean(sides["this"]), mean(sides["other"])
        print(f"| {figure} | {this:.3g} | {other:.3g} | {this / other:.2f} |")


if __name__ == "__main__":
    main()
