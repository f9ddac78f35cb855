"""Progress on standard error: a live bar in a terminal, and plain lines anywhere else."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from woc_ray.api.terminal import console, number, printable
from woc_ray.sampling.driver import Observer, Progress

_LINE_INTERVAL, _IDLE_LINE_INTERVAL = 15.0, 120.0
_RATE_SPAN = 60.0
_MIN_REPLIES_TO_PREDICT = 20  # an engine's first replies come long before the rest
_MEDIANS_SHOWN = 15
_EARLY_WARNING_AFTER = 20  # replies


@contextmanager
def watching(*, quiet: bool = False) -> Iterator[Observer]:
    """Yield an observer that shows a run's notes and progress."""
    display = _Display(quiet)
    try:
        yield display
    finally:
        display.close()


class _Display:
    def __init__(self, quiet: bool) -> None:
        self._console = console(stderr=True)
        self._console.quiet = quiet
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._is_live = self._console.is_interactive and not quiet
        self._history: deque[tuple[float, int]] = deque()
        self._last_line = time.monotonic() - _LINE_INTERVAL + 3
        self._done_at_first, self._done_then, self._said_done = 0, -1, False
        self._warned: set[str] = set()

    def note(self, message: str) -> None:
        self._console.print(printable(message), soft_wrap=True)

    def progress(self, progress: Progress) -> None:
        status, medians = self._status(progress), _medians(progress)
        is_done = progress.sampling and progress.done == progress.total
        self._warn_of_cut_offs(progress)
        if self._is_live:
            bar = Table.grid(padding=(0, 1))
            bar.add_row(ProgressBar(progress.total, progress.done, width=24), Text(status))
            self._live.start()
            self._live.update(Group(bar, Text(medians, style="dim")), refresh=True)
        elif not self._said_done and (is_done or self._line_is_due(progress)):
            self._last_line, self._done_then, self._said_done = time.monotonic(), progress.done, is_done
            self.note("; ".join(filter(None, [status, medians])))

    def _line_is_due(self, progress: Progress) -> bool:
        interval = _IDLE_LINE_INTERVAL if progress.done == self._done_then else _LINE_INTERVAL
        return time.monotonic() - self._last_line >= interval

    def close(self) -> None:
        self._is_live = False
        self._live.stop()
        self._console.quiet = True

    def _status(self, progress: Progress) -> str:
        counts, now = f"{progress.done:,}/{progress.total:,} replies", time.monotonic()
        if not progress.sampling:
            self._done_at_first = progress.done
            return f"{counts}, starting"
        self._history.append((now, progress.done))
        while now - self._history[0][0] > _RATE_SPAN and len(self._history) > 2:
            self._history.popleft()
        since, done_then = self._history[0]
        if progress.done == done_then or now == since:
            return counts
        rate = (progress.done - done_then) / (now - since)
        status = f"{counts}, {rate:,.{0 if rate >= 10 else 2}f}/s"
        if not progress.steady or progress.done - self._done_at_first < _MIN_REPLIES_TO_PREDICT:
            return status
        return f"{status}, {timedelta(seconds=round((progress.total - progress.done) / rate))} left"

    def _warn_of_cut_offs(self, progress: Progress) -> None:
        """Warn while there is still money to save. The results give the exact count later."""
        for model in {crowd.model for crowd, _ in progress.crowds} - self._warned:
            mine = [each for crowd, each in progress.crowds if crowd.model == model]
            stored, cut_off = sum(each.stored for each in mine), sum(each.cut_off for each in mine)
            if stored >= _EARLY_WARNING_AFTER and cut_off > stored / 2 and progress.done < progress.total / 2:
                self._warned.add(model)
                self.note(
                    f"Warning: most replies of {model} are cut off. Consider a new run with a larger --max-tokens."
                )


def _medians(progress: Progress) -> str:
    known = [(crowd, each.median) for crowd, each in progress.crowds if each.median is not None]
    several = len({crowd.model for crowd, _ in progress.crowds}) > 1
    shown = [
        f"{crowd.model + ' ' if several else ''}{crowd.question_id} {number(median)}"
        for crowd, median in known[:_MEDIANS_SHOWN]
    ]
    more = f" and {len(known) - len(shown)} more" if len(known) > len(shown) else ""
    return printable(f"medians: {', '.join(shown)}{more}") if shown else ""
