"""CPU per sample: `woc run` on Ray beside a plain SDK loop, Inspect AI and Bespoke Curator, in one run.

    python -m benchmarks.peers.environments    # once
    python -m benchmarks.peers

Each asks the 15 MARBLES questions, with 200 requests in flight, and the clients take turns. A sample's cost is
the difference between a long run and a short one, so that what a client spends on starting and exiting drops out.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.peers.environments import NO_TELEMETRY
from benchmarks.peers.meter import cost_of
from benchmarks.peers.setting import IN_FLIGHT, MAX_TOKENS, MODEL, peer_command, server
from tests.helpers import assert_every_index_once
from woc_ray import load
from woc_ray.experiments import marbles

CHOICES = 128
QUESTIONS = [question.question for question in marbles.questions()]


class Trial(NamedTuple):
    client: str
    n: int  # a question
    honours_n: bool = False

    def shortened(self):
        return self._replace(n=CHOICES if self.honours_n else 10)


TRIALS = [
    Trial("plain", 1000),
    Trial("woc", 1000),
    Trial("curator", 300),
    Trial("inspect", 40),
    Trial("woc", 80 * CHOICES, honours_n=True),
    Trial("curator", 80 * CHOICES, honours_n=True),
    Trial("inspect", 20 * CHOICES, honours_n=True),
]


def command_for(trial, scratch):
    if trial.client == "woc":
        study = {"questions": "marbles", "models": [{"name": f"openai:{MODEL}", "concurrency": IN_FLIGHT}]}
        (scratch / "study.yaml").write_text(json.dumps(study | {"n": trial.n, "max_tokens": MAX_TOKENS}))
        return [sys.executable, "-m", "woc_ray", "run", "study.yaml", "--out", "run"]
    return peer_command(trial.client, scratch, QUESTIONS, trial.n, choices=CHOICES if trial.honours_n else 1)


def carry_out(trial, api):
    api.honours_n, before = trial.honours_n, api.count
    with tempfile.TemporaryDirectory() as name:
        scratch, environment = Path(name), os.environ | api.environment | NO_TELEMETRY | {"RAY_ADDRESS": "local"}
        cost = cost_of(command_for(trial, scratch), lambda: api.count > before, cwd=scratch, env=environment)
        if trial.client == "woc":
            assert_every_index_once(scratch / "run", trial.n, len(QUESTIONS))
            assert set(load(scratch / "run").estimates.n_read) == {trial.n}
        else:
            assert int(cost.output.split()[-1]) == trial.n * len(QUESTIONS), cost.output
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=["woc", "inspect", "curator"], help="beside the plain loop")
    given = parser.parse_args()
    trials = [trial for trial in TRIALS if trial.client in ("plain", *(given.only or [trial.client]))]
    costs, starts = defaultdict(list), defaultdict(list)
    with server() as api:
        for trial in trials * given.rounds:
            short, cost = carry_out(trial.shortened(), api), carry_out(trial, api)
            more_samples = (trial.n - trial.shortened().n) * len(QUESTIONS)
            costs[trial].append(1000 * (cost.by_process.total() - short.by_process.total()) / more_samples)
            starts[trial].append(short.starting)
            shares = ", ".join(f"{name} {seconds:.1f}" for name, seconds in cost.by_process.most_common(6))
            print(f"{trial}: {costs[trial][-1]:.3f} ms a sample, in {cost.seconds:.0f} s ({shares})", file=sys.stderr)
    print("| Client | Choices a request | Samples | CPU, ms a sample | Against the plain loop | CPU to start, s |")
    for trial in trials:
        ratios = [own / plain for own, plain in zip(costs[trial], costs[trials[0]], strict=True)]
        print(
            f"| {trial.client} | {CHOICES if trial.honours_n else 1} | {trial.n * len(QUESTIONS):,} "
            f"| {median(costs[trial]):.3g} | {median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g}) "
            f"| {median(starts[trial]):.1f} |"
        )


if __name__ == "__main__":
    main()
