"""A long `woc run` on real Ray and both real SDKs, with failing requests and kills. Exits with 1 if a check fails.

python -m benchmarks.soak [--minutes 30] [--seed 1] [--keep DIR]

The kills come at the start and the end. In between nothing is killed, since a restart would hide a leak.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import soak_audit
from benchmarks.processes import family, footprint, is_alive
from benchmarks.soak_server import PRICES, TIMEOUT, FaultyApi

# OpenAI's requests hold up to 128 samples each, and Anthropic's one.
RPM = {"openai:x": 360, "anthropic:x": 1500}
ENDLESS = 1_000_000
CALM = (0.2, 0.75)  # as shares of the time
KILLS = ("API actor", "reducer", "SIGKILL", "SIGTERM", "SIGINT")
MINUTES_PER_ROUND = 10  # of each kill once
TITLES = {"ray::ReducerActor": "reducer", "ray::ApiActor": "API actors"}
WARM_UP, MAX_WAIT = 30, 600  # seconds; a new actor takes a while to import its SDK


class Soak:
    def __init__(self, root, luck):
        self.out, self.temporary, self._root, self._luck = root / "run", root / "tmp", root, luck
        self.kills, self.readings, self.surprises = [], [], []
        self.seen, self.failed_starts = set(), 0
        self._command, self._disturbed_at = None, 0
        self.temporary.mkdir()
        models = [{"name": name, "rpm": rpm, "timeout": TIMEOUT, "prices": PRICES} for name, rpm in RPM.items()]
        (root / "study.yaml").write_text(json.dumps({"questions": "marbles", "models": models, "max_cost": 1e6}))

    def run(self, minutes):
        rounds = max(1, round(minutes / MINUTES_PER_ROUND))
        kills = [kill for _ in range(rounds) for kill in self._luck.sample(KILLS, len(KILLS))]
        seconds, began = 60 * minutes, time.monotonic()
        before = round(len(kills) * CALM[0] / (CALM[0] + 1 - CALM[1]))
        self._start("-n", ENDLESS)
        self._storm(kills[:before], began + CALM[0] * seconds)
        self._calm((CALM[1] - CALM[0]) * seconds)
        self._storm(kills[before:], began + seconds)
        self._until(self._is_storing)
        self._stop("SIGINT")

    def fill_gaps(self):
        """The models go at different rates, so each is finished at its own highest index. Gives each one's n."""
        targets = soak_audit.indexes_reached(self.out)
        for model, n in targets.items():
            self._start("-m", model, "-n", n)
            self._until(lambda: self._command.poll() == 0)
        return targets

    def survivors(self):
        self.seen.update(self._family())
        psutil.wait_procs([process for process in self.seen if is_alive(process)], 10)
        return [process for process in self.seen if is_alive(process)]

    def _storm(self, kills, until):
        slot = max(0, until - time.monotonic()) / len(kills)
        for number, kill in enumerate(kills):
            due = until - slot * (len(kills) - number - self._luck.random())
            self._until(lambda: time.monotonic() > due)  # noqa: B023
            self._until(self._is_storing)
            _say(kill)
            if kill.startswith("SIG"):
                self._stop(kill)
                self._start(*self._flags)
            else:
                victim = self._luck.choice(self._roles()["API actors" if kill == "API actor" else kill])
                self._note(kill)
                victim.kill()
        self._until(lambda: time.monotonic() > until)

    def _calm(self, seconds):
        self._until(self._is_storing)
        _say("calm")
        began, ours = time.monotonic(), self._ours()
        while (elapsed := time.monotonic() - began) < seconds:
            when = {"seconds": elapsed, "files": len(list(self.out.glob("samples/*.parquet")))}
            if elapsed >= min(WARM_UP, seconds / 2):
                self.readings.append(when | {role: footprint(of) for role, of in self._roles().items()})
            time.sleep(2)
        if not all(map(is_alive, ours)):
            self.surprises.append("a process died while nothing was being killed")

    def _start(self, *flags):
        command = [sys.executable, "-m", "woc_ray", "run", self._root / "study.yaml", "--out", self.out, *flags]
        environment = {name: value for name, value in os.environ.items() if name != "RAY_TMPDIR"}
        with (self._root / "log").open("w") as log:
            self._command = subprocess.Popen(
                [str(word) for word in command],
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=environment | {"TMPDIR": str(self.temporary)},
                start_new_session=True,
            )
        self._flags, self._disturbed_at = flags, time.time()

    def _stop(self, name):
        self.seen.update(self._family())
        self._note(name)
        send = os.killpg if name == "SIGINT" else os.kill  # a terminal's Ctrl-C goes to the whole group
        send(self._command.pid, signal.Signals[name])
        status = self._command.wait(MAX_WAIT)
        if status != (-signal.SIGKILL if name == "SIGKILL" else 130) or "Traceback" in self._log():
            self.surprises.append(f"{name} gave exit status {status}: {self._log()[-600:]}")

    def _note(self, kill):
        self.kills.append((kill, time.monotonic()))
        self._disturbed_at = time.time()

    def _until(self, condition):
        deadline = time.monotonic() + MAX_WAIT
        while not condition():
            self.seen.update(self._family())
            if time.monotonic() > deadline:
                sys.exit(f"The run is stuck: {self._log()[-600:]}")
            if self._command.poll() is not None and not condition():
                self._start_again()
            time.sleep(0.5)

    def _start_again(self):
        if any(words in self._log() for words in ("Could not start Ray", "Ray did not start")):
            self.failed_starts += 1
        else:
            self.surprises.append(f"it ended by itself with status {self._command.returncode}: {self._log()[-600:]}")
        self._start(*self._flags)

    def _is_storing(self):
        """Whether the run has got over the last kill or start."""
        journal, actors = self.out / "journal", Counter({role: len(of) for role, of in self._roles().items()})
        written = journal.exists() and journal.stat().st_mtime > self._disturbed_at + 5
        return written and (actors["reducer"], actors["API actors"]) == (1, len(RPM))

    def _family(self):
        return list(filter(is_alive, family(self._command.pid))) if self._command.poll() is None else []

    def _roles(self):
        roles = defaultdict(list)
        for process in self._family():
            with suppress(psutil.Error):
                title = "".join(process.cmdline()[:1]).partition(".")[0].strip()
                roles["driver" if process.pid == self._command.pid else TITLES.get(title, "Ray")].append(process)
        return roles

    def _ours(self):
        return [process for role, of in self._roles().items() if role != "Ray" for process in of]

    def _log(self):
        return (self._root / "log").read_text()


def _say(what):
    print(time.strftime("%H:%M:%S"), what, file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", metavar="DIR", help="copy the run folder and the memory readings there")
    arguments = parser.parse_args()
    with FaultyApi(arguments.seed) as api, tempfile.TemporaryDirectory() as scratch:
        os.environ.update(api.environment, RAY_ADDRESS="local")
        soak = Soak(Path(scratch), random.Random(arguments.seed))
        try:
            soak.run(arguments.minutes)
            targets = soak.fill_gaps()
        finally:
            for process in (survivors := soak.survivors()):
                process.kill()
            if arguments.keep:
                Path(scratch, "readings.json").write_text(json.dumps(soak.readings))
                shutil.copytree(scratch, arguments.keep, ignore=shutil.ignore_patterns("tmp"), dirs_exist_ok=True)
        return soak_audit.report(soak, api, targets, survivors)


if __name__ == "__main__":
    sys.exit(main())
