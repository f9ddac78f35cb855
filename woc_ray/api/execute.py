"""Carrying out a study. The event loop gets a thread of its own, so this also works inside a notebook's loop."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass

from woc_ray.analysis.run import Run, contents_of
from woc_ray.errors import InputError, WocError
from woc_ray.runtime import in_a_job, on_a_cluster, ray_runtime
from woc_ray.sampling.driver import Driver, InProcess, Observer, Runtime
from woc_ray.sampling.prepare import PreparedRun, open_run
from woc_ray.study import APIS, BaseStudy
from woc_ray.types import Failure
from woc_ray.wording import counted

RAY_START_TIMEOUT = 240.0
_STOPPED_JOB_WAIT = 20.0  # Ray calls a job stopped while its driver is still storing the last replies


@dataclass(frozen=True)
class Execution:
    """How a run ended."""

    run: Run
    reasons: list[str]  # why samples that this study asks for are missing; empty if none are
    interrupted: bool
    abandoned: bool  # the driver's thread is still running


def execute(
    study: BaseStudy, out: str | None, observer: Observer, *, use_ray: bool, verbose: bool = False
) -> Execution:
    """Draw what the folder lacks of the study. A first KeyboardInterrupt stops in order, and a second at once."""
    here, wait = not (use_ray and on_a_cluster()), _STOPPED_JOB_WAIT if in_a_job() else 0
    with open_run(study, out, here=here, wait=wait, note=observer.note) as prepared:
        missing = prepared.n_missing(prepared.crowds)
        observer.note(_opening_note(prepared, missing))
        only_batches = study.batch and all(model.provider in APIS for model in study.models)
        runtime: AbstractContextManager[Runtime] = nullcontext(InProcess())
        if use_ray and missing and not only_batches:
            runtime = ray_runtime(verbose=verbose, note=observer.note)
        thread = _DriverThread(prepared, observer, runtime)
        interrupts = thread.supervise()
        run = Run(prepared.folder.location)
        state = contents_of(run).state
        if prepared.record_results(state):
            run = Run(prepared.folder.location)
    if thread.error:
        raise thread.error
    left = sum(state.tallies[crowd.id].n_missing(study.n) for crowd in prepared.crowds)
    reasons = [failure.message for failure in thread.failures]
    if left and not reasons:
        reasons = [f"{counted(left, 'sample is', 'samples are')} missing."]
    if left == missing and thread.failures and all(failure.bad_input for failure in thread.failures):
        raise InputError("\n".join(reasons))
    return Execution(run, reasons, interrupts > 0, thread.is_alive())


def _opening_note(prepared: PreparedRun, missing: int) -> str:
    where, total = prepared.folder.location, (prepared.study.n + 1) * len(prepared.crowds)
    if prepared.awaits_batches(prepared.crowds):
        return f"Going on with the batches of {where}."
    if not missing and prepared.study.until:
        return f"Each crowd in {where} has settled or reached -n. A tighter --until or a larger -n adds to it."
    if not missing:
        return f"{where} already holds every sample. A larger -n adds to it; another --out starts afresh."
    if prepared.study.until:
        return f"Drawing into {where} until each median is known to within {prepared.study.until}, or -n is reached."
    if missing < total:
        return f"Adding the missing {missing:,} of {total:,} replies to {where}."
    return f"Drawing {total:,} replies into {where}."


class _DriverThread(threading.Thread):
    """Runs the driver, while the calling thread waits and handles Ctrl-C."""

    def __init__(self, prepared: PreparedRun, observer: Observer, runtime: AbstractContextManager[Runtime]) -> None:
        super().__init__(name="woc-driver", daemon=True)
        self._driver, self._observer, self._runtime = Driver(prepared, observer), observer, runtime
        self._loop = asyncio.new_event_loop()
        self._began, self._ended = threading.Event(), threading.Event()
        self._task: asyncio.Task[list[Failure]] | None = None
        self._stopping = False
        self.failures: list[Failure] = []
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            with self._runtime as runtime, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                self._began.set()
                runner.run(self._drive(runtime))
        except* asyncio.CancelledError:
            pass
        except* WocError as errors:
            self.failures.append(Failure("run", str(errors.exceptions[0])))
        except* BaseException as errors:
            self.error = errors.exceptions[0] if len(errors.exceptions) == 1 else errors
        finally:
            self._ended.set()

    def supervise(self) -> int:
        """Run to the end, and return the number of interrupts."""
        self.start()
        deadline, interrupts = time.monotonic() + RAY_START_TIMEOUT, 0
        while interrupts < 2:
            try:
                if interrupts and not self._stopping:
                    self._stopping = True
                    self._observer.note("Stopping: waiting briefly for the replies in flight. Ctrl-C again quits now.")
                    self._tell_loop(self._driver.stop)
                if self._ended.wait(0.1):
                    self.join()
                    return interrupts
                if not self._began.is_set() and time.monotonic() > deadline:
                    message = f"Ray did not start within {RAY_START_TIMEOUT:.0f} s. Run with --verbose for its log."
                    self.failures.append(Failure("run", message))
                    break
            except KeyboardInterrupt:
                interrupts += 1
        self._stopping = True
        self._tell_loop(lambda: self._task and self._task.cancel())
        return interrupts

    async def _drive(self, runtime: Runtime) -> None:
        if not self._stopping:
            self._task = asyncio.create_task(self._driver.run(runtime))
            self.failures += await self._task

    def _tell_loop(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback)


def needs_ray_to_ask(study: BaseStudy) -> bool:
    """Return whether `ask` needs Ray. Starting it would be most of the wait, but vLLM needs a process of its own."""
    return any(model.provider == "vllm" for model in study.models)
