"""`woc_ray.run` and `woc_ray.ask`, and the path from a study to its results that the commands share."""

import asyncio
import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from woc_ray.analysis.aggregators import load_aggregators
from woc_ray.analysis.contents import contents_from
from woc_ray.analysis.run import IncompleteRun, Run, add_aggregates, calibrate, run_of
from woc_ray.api.compose import (
    DEFAULTS,
    FilePath,
    Models,
    Options,
    StudySource,
    TableOptions,
    check_names,
    compose,
    one_question,
    takes_options,
)
from woc_ray.api.progress import watching
from woc_ray.api.terminal import printable
from woc_ray.errors import InputError, WocError
from woc_ray.runtime import in_a_job, on_a_cluster, ray_is_asked_for, ray_runtime
from woc_ray.sampling.driver import Driver, InProcess, Observer, Runtime
from woc_ray.sampling.prepare import PreparedRun, open_run
from woc_ray.study import APIS, BaseStudy, Question
from woc_ray.types import GREEDY_INDEX, Failure
from woc_ray.wording import counted

if TYPE_CHECKING:
    from woc_ray.analysis.calibration import Calibrator


RAY_START_TIMEOUT = 240.0
MIN_REPLIES_FOR_RAY = 1_000_000  # from API models
_STOPPED_JOB_WAIT = 20.0  # Ray calls a job stopped while its driver is still storing the last replies


@dataclass(frozen=True)
class Execution:
    """How a run ended."""

    run: Run
    reasons: list[str]  # why samples that this study asks for are missing; empty if none are
    interrupted: bool
    abandoned: bool  # the driver's thread is still running


@takes_options
def run(
    study: StudySource, models: Models | None = None, *, photos: FilePath | None = None, **options: Unpack[TableOptions]
) -> Run:
    """Sample a study, or whatever its folder still lacks, and return the results.

    An option that is left out, or is None, leaves the study's own setting.

    Args:
        study: A `Study`, "marbles", the path of a questions file or a study file, or a frame as for `estimate`.
        models: A name such as "openai:gpt-5.4-mini", a `Model`, or a list of them, in place of the study's models.
            The name or alias of one of the study's models selects it with its settings.
        photos: With "marbles", a folder of photographs. Each question is then asked with and without its own.
        **options: See `Options`.

    Raises:
        InputError: The study or an option cannot be used. Nothing has been paid for.
        IncompleteRun: The run stopped short. The error's `run` holds what was drawn, and the same call goes on.

    Example:
        run = woc_ray.run("marbles", "openai:gpt-5.4-mini", n=100, max_cost=5)
        print(run.estimates[["question_id", "median", "answer"]])
    """
    check_names(options, run)
    request = RunRequest(study, models, photos=photos, **options)
    return _result_of(request.carry_out(use_ray=True))


@takes_options
def ask(
    question: str | Question | Iterable[str | Question],
    models: Models | None = None,
    *,
    images: FilePath | Sequence[FilePath] = (),
    **options: Unpack[Options],
) -> Run:
    """Sample one question, 32 times unless `n` is given, and return the results. Ray starts only for vLLM.

    Args:
        question: A text, a `Question`, or a list of them. An answer should be a number, unless a type is given.
        models: A name such as "openai:gpt-5.4-mini", a `Model`, or a list of them. By default, a small local model.
        images: The paths of images to show with the question.
        **options: See `Options`.

    Raises:
        InputError: The question or an option cannot be used. Nothing has been paid for.
        IncompleteRun: The run stopped short. The error's `run` holds what was drawn, and the same call goes on.

    Example:
        run = woc_ray.ask("How many beans are in a kilogram?", "openai:gpt-5.4-mini", n=50)
        print(run.estimates["median"].item())
    """
    check_names(options, ask)
    request = RunRequest(one_question(question, images), models, **options)
    return _result_of(request.carry_out(use_ray=False))


class RunRequest:
    """A study with its options applied, ready to sample.

    Making one loads every file that the options name, so that a mistake in one is found before anything is paid for.
    """

    def __init__(
        self,
        source: StudySource,
        models: Models | None,
        *,
        photos: FilePath | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        self.study = compose(source, models, photos=photos, **options)
        self.out = os.fspath(out) if (out := options.get("out")) else None
        self._options = DEFAULTS | options
        self._calibrator = _load_calibrator(self.study, options.get("calibration"))
        self._aggregators = load_aggregators(options.get("aggregators"))

    def carry_out(self, *, use_ray: bool) -> Execution:
        """Draw the missing samples. Without `use_ray`, Ray starts only if a model cannot run in this process."""
        use_ray, verbose = use_ray or needs_ray_to_ask(self.study), self._options["verbose"]
        with verbose_logging() if verbose else nullcontext(), watching(quiet=not self._options["progress"]) as observer:
            execution = execute(self.study, self.out, observer, use_ray=use_ray, verbose=verbose)
        if self._aggregators:
            add_aggregates(execution.run, self._aggregators)
        if self._calibrator:
            calibrate(execution.run, self._calibrator)
        return execution


def _load_calibrator(study: BaseStudy, file: FilePath | None) -> "Calibrator | None":
    """Load a calibration file, and refuse it unless it fits every crowd of the study."""
    if file is None:
        return None
    from woc_ray.analysis.calibration import Calibrator
    from woc_ray.sampling.compiler import compile_crowds, load_images

    calibrator = Calibrator(file)
    calibrator.require_fit((entry for _, entry in compile_crowds(study, 0, load_images(study))), of_all=True)
    return calibrator


def _result_of(execution: Execution) -> Run:
    """Return a complete run, and issue its warnings. Raise for a run that was interrupted or stopped short."""
    error: BaseException
    if execution.interrupted:
        folder = execution.run.folder
        error = KeyboardInterrupt(f"The samples so far are in {folder}. The same call goes on from there.")
    elif execution.reasons:
        error = IncompleteRun("\n".join(execution.reasons), execution.run)
    else:
        for warning in execution.run.to_dict()["warnings"]:
            warnings.warn(warning, stacklevel=3)
        return execution.run
    vars(error)["_execution"] = execution
    raise error


def execution_of(error: BaseException) -> Execution | None:
    """Return how a run ended, if `run` or `ask` raised this error for it. A job prints the results so far from it."""
    return vars(error).get("_execution")


@contextmanager
def verbose_logging() -> Iterator[None]:
    """Write the package's debug log to standard error, with the logs of Ray's workers, which Ray prints to stdout."""
    stderr: Any = _CurrentStderr()
    handler = logging.StreamHandler(stderr)
    handler.setFormatter(_PrintableFormatter("%(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("woc_ray")
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        with redirect_stdout(stderr):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class _CurrentStderr:
    """Whatever `sys.stderr` is at each write. While the progress bar is live, that is a proxy which prints above it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def execute(
    study: BaseStudy, out: str | None, observer: Observer, *, use_ray: bool, verbose: bool = False
) -> Execution:
    """Draw what the folder lacks of the study. A first KeyboardInterrupt stops in order, and a second at once."""
    here, wait = not (use_ray and on_a_cluster()), _STOPPED_JOB_WAIT if in_a_job() else 0
    with open_run(study, out, here=here, wait=wait, note=observer.note) as prepared:
        missing = prepared.n_missing(prepared.crowds)
        observer.note(_opening_note(prepared, missing))
        runtime: AbstractContextManager[Runtime] = nullcontext(InProcess())
        if use_ray and _is_worth_ray(prepared, missing):
            runtime = ray_runtime(verbose=verbose, note=observer.note)
        thread = _DriverThread(prepared, observer, runtime)
        interrupts = thread.supervise()
        state = prepared.finish()
        run = run_of(contents_from(prepared.folder, prepared.manifest.as_stored(), state))
    if thread.error:
        raise thread.error
    left = sum(state.tallies[crowd.id].n_missing(study.n) for crowd in prepared.crowds)
    reasons = [failure.message for failure in thread.failures]
    if left and not reasons:
        reasons = [f"{counted(left, 'sample is', 'samples are')} missing."]
    if left == missing and thread.failures and all(failure.bad_input for failure in thread.failures):
        raise InputError("\n".join(reasons))
    return Execution(run, reasons, interrupts > 0, thread.is_alive())


def _is_worth_ray(prepared: PreparedRun, missing: int) -> bool:
    """Return whether a run gains from Ray. This process can wait for batches, and keep up with most API runs."""
    if any(spec.model.provider not in APIS for spec in prepared.specs):
        return True
    if not missing or prepared.study.batch:
        return False
    return missing >= MIN_REPLIES_FOR_RAY or ray_is_asked_for()


def _opening_note(prepared: PreparedRun, missing: int) -> str:
    where = prepared.folder.location
    if prepared.awaits_batches(prepared.crowds):
        return f"Going on with the batches of {where}."
    if not missing and prepared.study.until:
        return f"Each crowd in {where} has stopped early or reached -n. A tighter --until or a larger -n adds to it."
    if not missing:
        return f"{where} already holds every sample. A larger -n adds to it; another --out starts afresh."
    if prepared.study.until:
        return f"Drawing into {where} until each median is known to within {prepared.study.until}, or -n is reached."
    total = 0
    for crowd in prepared.crowds:
        tally = prepared.state.tallies[crowd.id]
        is_possible = crowd.model in prepared.greedy_models
        total += crowd.n + (is_possible and not tally.greedy_unavailable)
        missing -= not is_possible and GREEDY_INDEX in tally.missing(0)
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
