"""`woc_ray.run` and `woc_ray.ask`, and the path from a study to its results that the commands share.

A `RunRequest` applies the options to a study. `execute` then prepares its folder, has a session's thread draw the
missing samples (see drawing.py), and returns an `Execution`: the results, and how the run ended.
"""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from woc_ray.analysis.aggregators import load_aggregators
from woc_ray.analysis.contents import contents_from
from woc_ray.analysis.run import IncompleteRun, Run, add_aggregates, calibrate, contents_of, run_of
from woc_ray.api.compose import DEFAULTS, Models, Options, TableOptions, check_names, compose, takes_options
from woc_ray.api.drawing import Call, SessionThread, current_call
from woc_ray.api.progress import watching
from woc_ray.api.sources import FilePath, StudySource, study_to_ask
from woc_ray.api.terminal import printable
from woc_ray.errors import InputError
from woc_ray.inputs.text import warn
from woc_ray.runtime import SharedContext, in_a_job, on_a_cluster
from woc_ray.sampling.driver import Observer
from woc_ray.sampling.prepare import PreparedRun, open_run
from woc_ray.sampling.unused_units import as_first_asked
from woc_ray.stopping import MAJORITY
from woc_ray.study import BaseStudy, Question
from woc_ray.types import GREEDY_INDEX
from woc_ray.wording import counted

if TYPE_CHECKING:
    from woc_ray.analysis.calibrator import Calibrator


_STOPPED_JOB_WAIT = 20.0  # Ray calls a job stopped while its driver is still storing the last replies


@dataclass(frozen=True)
class Execution:
    """How a run ended."""

    run: Run
    reasons: list[str]  # why samples that this study asks for are missing; empty if none are
    interrupted: bool
    abandoned: bool  # the call did not wait for the run to end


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
    request = RunRequest(study_to_ask(question, images), models, **options)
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
        self.study = as_first_asked(self.study, self.out)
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
    from woc_ray.analysis.calibrator import Calibrator
    from woc_ray.sampling.compiler import load_images, unseeded_crowds

    calibrator = Calibrator(file)
    calibrator.require_fit((entry for _, entry in unseeded_crowds(study, load_images(study))), of_all=True)
    return calibrator


def _result_of(execution: Execution) -> Run:
    """Return a complete run, and issue its warnings. Raise for a run that was interrupted or stopped short."""
    error: BaseException
    if execution.interrupted:
        folder = execution.run.folder
        error = KeyboardInterrupt(f"The samples so far are in {folder}. The same call goes on from there.")
    elif execution.reasons:
        error = IncompleteRun("\n".join(execution.reasons), execution.run)
    elif call := current_call.get():
        call.warnings += contents_of(execution.run).summary["warnings"]
        return execution.run
    else:
        for warning in contents_of(execution.run).summary["warnings"]:
            warn(warning)
        return execution.run
    vars(error)["_execution"] = execution  # for `execution_of`
    raise error


def execution_of(error: BaseException) -> Execution | None:
    """Return how a run ended, if `run` or `ask` raised this error for it. A job prints the results so far from it."""
    return vars(error).get("_execution")


@SharedContext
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
    call = current_call.get() or Call(SessionThread(for_one_run=True))
    turn = partial(call.session.turn, call)
    with open_run(study, out, here=here, wait=wait, note=observer.note, turn=turn) as prepared:
        missing = prepared.n_missing(prepared.crowds)
        observer.note(_opening_note(prepared, missing))
        drawing = call.session.draw(call, prepared, observer, use_ray=use_ray, verbose=verbose)
        state = prepared.finish()
        run = run_of(contents_from(prepared.folder, prepared.manifest.as_stored(), state))
    if drawing.error:
        raise drawing.error
    left = sum(state.tallies[crowd.id].n_missing(study.n) for crowd in prepared.crowds)
    reasons = [failure.message for failure in drawing.failures]
    if left and not reasons:
        reasons = [f"{counted(left, 'sample is', 'samples are')} missing."]
    if left == missing and drawing.failures and all(failure.bad_input for failure in drawing.failures):
        raise InputError("\n".join(reasons))
    return Execution(run, reasons, call.interrupts > 0, drawing.is_abandoned)


def _opening_note(prepared: PreparedRun, missing: int) -> str:
    where = prepared.folder.location
    if prepared.awaits_batches(prepared.crowds):
        return f"Going on with the batches of {where}."
    if not missing and prepared.study.until == MAJORITY:
        return f"Each crowd in {where} has stopped early or reached -n. Without --until, each is drawn to -n."
    if not missing and prepared.study.until:
        return f"Each crowd in {where} has stopped early or reached -n. A tighter --until or a larger -n adds to it."
    if not missing:
        return (
            f"{where} already holds every sample, and all count. A larger -n adds to it; another --out starts afresh."
        )
    if prepared.study.until == MAJORITY:
        return f"Drawing into {where} until each vote is settled, or -n is reached."
    if prepared.study.until:
        return f"Drawing into {where} until each median is known to within {prepared.study.until}, or -n is reached."
    total = 0
    for crowd in prepared.crowds:
        tally = prepared.state.tallies[crowd.id]
        is_possible = crowd.model in prepared.greedy_models
        total += crowd.n + (is_possible and not tally.greedy_unavailable)
        missing -= not is_possible and GREEDY_INDEX in tally.missing(0)  # it will never be drawn
    if missing < total:
        return f"Adding the missing {missing:,} of {total:,} replies to {where}."
    return f"Drawing {total:,} replies into {where}."


def needs_ray_to_ask(study: BaseStudy) -> bool:
    """Return whether `ask` needs Ray. Starting it would be most of the wait, but vLLM needs a process of its own."""
    return any(model.provider == "vllm" for model in study.models)
