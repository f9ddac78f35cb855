"""Many questions at n = 5, and small jobs: whole commands, start-up included, beside the peers.

    python -m benchmarks.peers.questions [many] [inspect] [small] [growth] [offline] [replies]

Every figure is the CPU time or the peak memory of all a command's processes.
"""

import itertools
import json
import os
import random
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.peers.environments import NO_TELEMETRY
from benchmarks.peers.meter import cost_of
from benchmarks.peers.setting import IN_FLIGHT, MAX_TOKENS, MODEL, peer_command, server
from tests.helpers import assert_every_index_once

N = 5
WOC = [sys.executable, "-m", "woc_ray"]
OURS = {"woc": WOC, "woc without HTTP": [sys.executable, Path(__file__).with_name("clients") / "without_http.py"]}
RUN = ["run", "study.yaml", "--out", "run", "--json"]


class Job:
    """Some questions in a folder, for each client to ask in turn."""

    def __init__(self, api, scratch, count, n, greedy):
        self._api, self._scratch, self._count, self._n, self._greedy = api, scratch, count, n, greedy
        self._questions = [f"What does product {number} cost in country {number % 190}?" for number in range(count)]
        rows = (f"row-{number},{question}\n" for number, question in enumerate(self._questions))
        (scratch / "questions.csv").write_text("id,question\n" + "".join(rows))
        study = {"questions": "questions.csv", "models": [{"name": f"openai:{MODEL}", "concurrency": IN_FLIGHT}]}
        (scratch / "study.yaml").write_text(json.dumps(study | {"n": n, "max_tokens": MAX_TOKENS, "greedy": greedy}))

    def measure(self, command):
        return cost_of(command, cwd=self._scratch, env=os.environ | self._api.environment | NO_TELEMETRY)

    def ask(self, client):
        """Return what it costs the client to get every reply, and how many requests it makes."""
        before = self._api.count
        if client in OURS:
            cost = self.measure([*OURS[client], *RUN])
            assert_every_index_once(self._scratch / "run", self._n, self._count)
        else:
            # A request of more than 128 choices is refused by OpenAI.
            choices = max(size for size in range(1, 129) if self._n % size == 0)
            command = peer_command(
                client, self._scratch, self._questions, self._n, choices=choices, greedy=self._greedy
            )
            cost = self.measure(command)
            assert int(cost.output.split()[-1]) == self._count * (self._n + self._greedy), cost.output
        return cost, self._api.count - before


@contextmanager
def job(api, count, *, n=N, greedy=True):
    with tempfile.TemporaryDirectory() as scratch:
        yield Job(api, Path(scratch), count, n, greedy)


def compare(work, title, clients):
    """Print each client's cost, and its ratio to the first one's."""
    first = None
    for client in clients:
        cost, requests = work.ask(client)
        first = first or cost
        figures = f"{requests:,} requests, {cost.total:.1f} CPU s ({cost.total / first.total:.2f} x)"
        print(f"{title}, {client}: {figures}, {cost.seconds:.0f} s, {cost.megabytes:.0f} MB", flush=True)
        if client in OURS:
            ours = cost
    return ours


def compare_reading(work, title, rounds=3):
    """Print the cost of opening a finished run, and its ratio to a pandas script's."""
    commands = {
        "pandas": [sys.executable, Path(__file__).with_name("clients") / "medians.py", "run"],
        "show --json": [*WOC, "show", "run", "--json"],
        "resume": [*WOC, *RUN],
    }
    costs = [{name: work.measure(command) for name, command in commands.items()} for _ in range(rounds)]
    for name in commands:
        seconds = median(each[name].total for each in costs)
        ratio = median(each[name].total / each["pandas"].total for each in costs)
        print(f"{title}, {name}: {seconds:.2f} CPU s ({ratio:.1f} x), {costs[0][name].megabytes:.0f} MB", flush=True)


def many(api):
    with job(api, 20_000) as work:
        compare(work, "20,000 questions", ["plain", "woc", "curator"])
        compare_reading(work, "20,000 questions")


def inspect(api):
    with job(api, 1_000, greedy=False) as work:  # Inspect would take a quarter of an hour for the job above
        compare(work, "1,000 questions without greedy replies", ["woc", "inspect"])


def small(api):
    for count, n in [(2, 5), (20, 5), (200, 5), (2_000, 5), (1, 1_000), (10, 10_000)]:
        with job(api, count, n=n, greedy=False) as work:
            compare(work, f"{count:,} x {n:,} samples", ["curator", "woc"])


def growth(api, client="woc"):
    costs = []
    for count in (10_000, 100_000):
        with job(api, count, greedy=False) as work:
            costs.append(compare(work, f"{count:,} questions", [client]))
            compare_reading(work, f"{count:,} questions", rounds=1)
    print(f"ten times the questions: {costs[1].total / costs[0].total:.1f} x the CPU", flush=True)


def offline(api):
    growth(api, "woc without HTTP")


def replies(api, sizes=((3_000, 500), (3_000, 9_500), (9_000, 9_500), (3_000, 36_500))):
    usual, luck = api.reply, random.Random(1)
    for count, length in sizes:  # questions, and the characters of a reply
        stock = [f"{luck.randbytes(length).hex(' ', 3)[:length]}\nFinal answer: {value}" for value in range(1_009)]
        texts = itertools.cycle(stock)
        api.reply = lambda call, seed, texts=texts: next(texts)
        with job(api, count, greedy=False) as work:
            compare(work, f"{count * N * length / 1e6:.0f} MB of replies", ["woc"])
    api.reply = usual


if __name__ == "__main__":
    with server() as fake:
        for benchmark in (many, inspect, small, growth, offline, replies):
            if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
                benchmark(fake)
