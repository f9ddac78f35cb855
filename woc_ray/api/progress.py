"""Showing a run's progress: a live bar in a terminal or a notebook, and plain lines anywhere else."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from html import escape
from importlib import import_module
from typing import Protocol

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from woc_ray.api.terminal import console, printable
from woc_ray.runtime import SharedContext
from woc_ray.sampling.driver import Observer, Progress
from woc_ray.wording import number

_LINE_INTERVAL, _IDLE_LINE_INTERVAL = 15.0, 120.0
_RATE_SPAN = 60.0
_MIN_REPLIES_TO_PREDICT = 20  # an engine's first replies come long before the rest
_MEDIANS_SHOWN = 15
_EARLY_WARNING_AFTER = 20  # replies


@contextmanager
def watching(*, quiet: bool = False) -> Iterator[Observer]:
    """Yield an observer that shows a run's notes and progress."""
    stderr = console(stderr=True)
    with ExitStack() as stack:
        view: _View | None
        if quiet:
            view = None
        elif stderr.is_jupyter:
            view = _NotebookOutput()
        elif stderr.is_interactive:
            view = stack.enter_context(_TerminalBar(stack.enter_context(_terminal_bars(stderr))))
        else:
            view = _Lines(stderr)
        display = _Display(view)
        stack.callback(display.close)
        yield display


class _View(Protocol):
    def note(self, message: str) -> None: ...

    def show(self, progress: Progress, status: str, medians: str) -> None: ...


class _Lines:
    """A line now and then, for a log."""

    def __init__(self, stderr: Console) -> None:
        self._console = stderr
        self._last_line = time.monotonic() - _LINE_INTERVAL + 3
        self._done_then, self._said_done = -1, False

    def note(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def show(self, progress: Progress, status: str, medians: str) -> None:
        is_done = progress.sampling and progress.done == progress.total
        interval = _IDLE_LINE_INTERVAL if progress.done == self._done_then else _LINE_INTERVAL
        if not self._said_done and (is_done or time.monotonic() - self._last_line >= interval):
            self._last_line, self._done_then, self._said_done = time.monotonic(), progress.done, is_done
            self.note("; ".join(filter(None, [status, medians])))


class _TerminalBars:
    """The bars of all the runs in this process, one below another. Two live displays would overwrite each other."""

    def __init__(self, stderr: Console) -> None:
        self.live = Live(console=stderr, auto_refresh=False, transient=True, redirect_stdout=False)
        self._bars: dict[object, Group] = {}
        self._lock = threading.Lock()

    def set(self, owner: object, bar: Group | None) -> None:
        with self._lock:
            if bar:
                self._bars[owner] = bar
                self.live.start()
            else:
                self._bars.pop(owner, None)
            self.live.update(Group(*self._bars.values()), refresh=True)


@SharedContext
@contextmanager
def _terminal_bars(stderr: Console) -> Iterator[_TerminalBars]:
    bars = _TerminalBars(stderr)
    try:
        yield bars
    finally:
        bars.live.stop()


class _TerminalBar(AbstractContextManager["_TerminalBar"]):
    def __init__(self, bars: _TerminalBars) -> None:
        self._bars = bars

    def note(self, message: str) -> None:
        self._bars.live.console.print(message, soft_wrap=True)

    def show(self, progress: Progress, status: str, medians: str) -> None:
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(progress.total, progress.done, width=24), Text(status))
        self._bars.set(self, Group(bar, Text(medians, style="dim")))

    def __exit__(self, *_: object) -> None:
        self._bars.set(self, None)


class _NotebookOutput:
    """One output of a notebook's cell, rewritten as the run goes on. It needs no widgets."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._bar, self._status, self._medians = "", "", ""
        # Made in the calling thread, so that it belongs to the calling cell.
        self._output = import_module("IPython.display").display(self._contents(), raw=True, display_id=True)

    def note(self, message: str) -> None:
        self._notes.append(message)
        self._output.update(self._contents(), raw=True)

    def show(self, progress: Progress, status: str, medians: str) -> None:
        self._bar = f'<progress value="{progress.done}" max="{progress.total}"></progress> '
        self._status, self._medians = status, medians
        self._output.update(self._contents(), raw=True)

    def _contents(self) -> dict[str, str]:
        lines = [*map(escape, self._notes), self._bar + escape(self._status), escape(self._medians)]
        # The classes keep a notebook from reading the text between two dollar signs as mathematics.
        html = f'<div class="tex2jax_ignore mathjax_ignore">{"<br>".join(filter(None, lines))}</div>'
        return {"text/html": html, "text/plain": "\n".join(filter(None, [*self._notes, self._status, self._medians]))}


class _Display:
    """Puts a run's progress into words for a view. Without a view, it shows nothing."""

    def __init__(self, view: _View | None) -> None:
        self._view = view
        self._history: deque[tuple[float, int]] = deque()
        self._done_at_first = 0
        self._warned: set[str] = set()

    def note(self, message: str) -> None:
        if view := self._view:
            view.note(printable(message))

    def progress(self, progress: Progress) -> None:
        if view := self._view:
            self._warn_of_cut_offs(progress)
            view.show(progress, self._status(progress), _medians(progress))

    def close(self) -> None:
        self._view = None

    def _status(self, progress: Progress) -> str:
        counts, now = f"{progress.done:,}/{progress.total:,} replies", time.monotonic()
        if not progress.sampling:
            self._done_at_first = progress.done
            return f"{counts}, starting"
        if progress.pending:
            counts += f" and {progress.pending:,} awaiting extraction"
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
