"""The CPU time and memory of a command with all its descendants."""

import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import psutil

_POLL = 0.1  # seconds; a process's last moments can be missed


@dataclass
class Cost:
    starting: float  # CPU-seconds until the first request
    by_process: Counter  # CPU-seconds from then until the exit
    seconds: float  # on the clock, from the first request
    output: str
    megabytes: float  # the peak of all the processes' resident memory together

    @property
    def total(self):
        return self.starting + self.by_process.total()


def cost_of(command, has_begun=lambda: True, **options):
    """Polled, since Ray's raylet does not wait for its workers, whose time then counts for no parent."""
    latest, at_first_request, began, names, peak = Counter(), None, None, {}, 0
    with (
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as errors,
        psutil.Popen(command, stdout=output, stderr=errors, stdin=subprocess.DEVNULL, **options) as process,
    ):
        while True:
            has_ended, resident = process.status() == psutil.STATUS_ZOMBIE, 0
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    latest[each.pid] = sum(each.cpu_times()[:2])
                    names[each.pid] = "main" if each is process else each.name()
                    resident += each.memory_info().rss
            peak = max(peak, resident)
            if at_first_request is None and has_begun():
                at_first_request, began = latest.copy(), time.perf_counter()
            if has_ended:
                break
            time.sleep(_POLL)
        output.seek(0), errors.seek(0)
        assert process.wait() == 0, errors.read()
        by_process = Counter()
        for pid, seconds in (latest - at_first_request).items():
            by_process[names.get(pid)] += seconds
        return Cost(at_first_request.total(), by_process, time.perf_counter() - began, output.read(), peak / 1e6)
