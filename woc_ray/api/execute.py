"""Carrying out a study. The event loop gets a thread of its own, so a notebook's is no obstacle."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass

from woc_ray.analysis.run import Run, contents_of
from woc_ray.errors import InputError, WocError
from woc_ray.runtime import in_a_job, on_a_cluster, ray_runtime
from woc_ray.sampling.driver import Driver
from woc_ray.sampling.progress import Observer
from woc_ray.sampling.runtime import InProcess, Runtime
from woc_ray.sampling.session import Session, open_session
from woc_ray.study import APIS, Study
from woc_ray.types import Failure
from woc_ray.wording import counted

RAY_START_TIMEOUT = 240.0
_STOPPED_JOB_WAIT = 20.0  # Ray calls a job stopped while its driver is still storing the last replies


@dataclass(frozen=True)
class Ending:
    run: Run
    reasons: list[str]  # why samples that this study asks for are missing; empty if none are
    interrupted: bool
    abandoned: bool  # the driver's thread is still running


def execute(study: Study, out: str | None, observer: Observer, *, use_ray: bool, verbose: bool = False) -> Ending:
    """A first KeyboardInterrupt stops in order, and a second at once."""
    wait = _STOPPED_JOB_WAIT if in_a_job() else 0
    with open_session(study, out, here=not (use_ray and on_a_cluster()), wait=wait) as session:
        missing = session.n_missing(session.crowds)
        observer.note(_opening_note(session, missing))
        only_waits = study.batch and all(model.provider in APIS for model in study.models)
        needs_ray, runtime = use_ray and missing and not only_waits, ray_runtime(verbose=verbose, note=observer.note)
        drive = _Drive(session, observer, runtime if needs_ray else nullcontext(InProcess()))
        interrupts = drive.supervise()
        run = Run(session.folder.location)
        session.record_stops(contents_of(run).state.tallies)
    if drive.error:
        raise drive.error
    wanted = {(crowd.model, crowd.question_id, crowd.variant, crowd.condition) for crowd in session.crowds}
    left = sum(
        row["n_missing"]
        for row in run.to_dict()["estimates"]
        if (row["model"], row["question_id"], row["variant"], row["condition"]) in wanted
    )
    reasons = [failure.message for failure in drive.failures]
    if left and not reasons:
        reasons = [f"{counted(left, 'sample is', 'samples are')} missing."]
    if left == missing and drive.failures and all(failure.bad_input for failure in drive.failures):
        raise InputError("\n".join(reasons))
    return Ending(run, reasons, interrupts > 0, drive.is_alive())


def _opening_note(session: Session, missing: int) -> str:
    where, total = session.folder.location, (session.study.n + 1) * len(session.crowds)
    if session.awaits_batches(session.crowds):
        return f"Going on with the batches of {where}."
    if not missing and session.study.until:
        return f"Each crowd in {where} has settled or reached -n. A tighter --until or a larger -n adds to it."
    if not missing:
        return f"{where} already holds every sample. A larger -n adds to it; another --out starts afresh."
    if session.study.until:
        return f"Drawing into {where} until each median is known to within {session.study.until}, or -n is reached."
    if missing < total:
        return f"Adding the missing {missing:,} of {total:,} replies to {where}."
    return f"Drawing {total:,} replies into {where}."


class _Drive(threading.Thread):
    def __init__(self, session: Session, observer: Observer, runtime: AbstractContextManager[Runtime]) -> None:
        super().__init__(name="woc-driver", daemon=True)
        self._driver, self._observer, self._runtime = Driver(session, observer), observer, runtime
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
        """Run to the end, and give the number of interrupts."""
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


def needs_ray_to_ask(study: Study) -> bool:
    """Ray's start would be most of the wait for one question, except beside vLLM's, which needs its own process."""
    return any(model.provider == "vllm" for model in study.models)
