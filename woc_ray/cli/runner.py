"""What commands and jobs share: setting up the process, sampling, printing, and the exit status."""

import io
import json
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from woc_ray.api.terminal import printable
from woc_ray.errors import InputError, WocError
from woc_ray.runtime import in_a_job, on_a_cluster, tune_gc

if TYPE_CHECKING:
    from woc_ray.analysis.run import Run
    from woc_ray.api.compose import RunArguments
    from woc_ray.api.execute import Execution, RunRequest
    from woc_ray.api.sources import StudySource
    from woc_ray.study import BaseStudy

COMPLETE, STOPPED_SHORT, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
_PRINT_AT_ONCE = 1 << 20  # bytes


def print_run(run: "Run", *, as_json: bool) -> None:
    """Print a run's results, and then its warnings."""
    from woc_ray.analysis.run import contents_of

    print_results(contents_of(run).summary, lambda: print_run_tables(run), as_json=as_json)


def print_run_tables(run: "Run") -> None:
    """Print a run's tables, without its warnings."""
    from woc_ray.analysis.run import contents_of
    from woc_ray.cli.tables import print_tables

    print_tables(contents_of(run))


def print_results(results: Mapping[str, Any], print_tables: Callable[[], None], *, as_json: bool) -> None:
    """Print results as JSON or as tables. Their warnings come last, so that they are still on the screen."""
    if as_json:
        _print_json(results)
    else:
        print_tables()
    sys.stdout.flush()
    for warning in results.get("warnings", ()):
        tell(f"Warning: {warning}")


def _print_json(results: Mapping[str, Any]) -> None:
    """Print indented JSON. The standard library indents in Python, which takes seconds for many questions."""
    from pydantic_core import PydanticSerializationError, to_json

    try:
        content = to_json(results, indent=2, ensure_ascii=True, inf_nan_mode="null")
    except PydanticSerializationError:  # half of a surrogate pair, as in a file name that is not UTF-8
        content = json.dumps(results, indent=2, allow_nan=False).encode()
    for start in range(0, len(content), _PRINT_AT_ONCE):
        sys.stdout.write(content[start : start + _PRINT_AT_ONCE].decode().replace("\x7f", r"\u007f"))
    print()


@contextmanager
def telling_warnings() -> Iterator[None]:
    """Collect the Python warnings that a block issues, and print them as plain messages once it has succeeded."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)  # an earlier run of the same job may have silenced them
        yield
    for warning in caught:
        tell(f"Warning: {warning.message}")


def tell(message: str) -> None:
    """Print a message on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


EXPECTED_ERRORS = (WocError, KeyboardInterrupt, BrokenPipeError)  # these get a message at most, and no traceback


def escape_unencodable_text() -> None:
    """Print a character that the terminal's encoding lacks as an escape, and not fail on it."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def set_up_process(*, is_own: bool) -> None:
    """Make every way of stopping act like Ctrl-C. Call it before any thread starts, since in a Ray job it forks.

    A process that is not our own, such as a test's, is neither forked nor tuned.
    """
    if is_own and in_a_job() and hasattr(os, "fork"):
        from woc_ray.runtime.job_stop import survive_job_stop

        survive_job_stop()
    if is_own:
        tune_gc()
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # mimalloc keeps what each compaction frees
    interrupt_on_signals()


def interrupt_on_signals() -> None:
    """Raise KeyboardInterrupt on SIGTERM, which `ray job stop` sends, and on SIGINT, which background jobs ignore."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)


def silence_logs() -> None:
    """Hide logs and Python warnings until the process ends, since libraries also emit them while they shut down."""
    import logging

    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)


def report_error(error: BaseException) -> int:
    """Print the message for one of `EXPECTED_ERRORS`, and return the exit status."""
    if isinstance(error, KeyboardInterrupt):
        tell("Interrupted. The same command goes on from here.")
        return INTERRUPTED
    if isinstance(error, BrokenPipeError):  # as under `| head`; Python's last flush would otherwise fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return STOPPED_SHORT
    tell(f"Error: {error}")
    return BAD_INPUT if isinstance(error, InputError) else STOPPED_SHORT


_MAX_REASONS_SHOWN = 8


def sample(
    source: "StudySource", arguments: Namespace, *, use_ray: bool, show: "Callable[[Run], None] | None" = None
) -> int:
    """Sample a study as the flags say, print the results, and return the exit status.

    `show`, if given, is called in place of printing the run's results and warnings.
    """
    request = run_request(source, arguments)
    if arguments.dry_run:
        print_dry_run(request, as_json=arguments.json)
        return COMPLETE
    if not arguments.verbose:
        silence_logs()
    with redirect_stdout(sys.stderr):  # whatever a library prints must not get into the results
        execution = request.carry_out(use_ray=use_ray)
    try:
        write_table(execution.run, arguments, request.study)  # first, since `| head` ends the command as it prints
    finally:
        if show:
            show(execution.run)
        else:
            print_run(execution.run, as_json=arguments.json)
    return report_execution(execution)


def write_table(run: "Run", arguments: Namespace, study: "BaseStudy | None" = None) -> None:
    """Write the file that --table names, if the command has that flag and it was given."""
    if (name := getattr(arguments, "table", None)) is not None:
        from woc_ray.analysis.run import contents_of
        from woc_ray.cli.table_file import write_table_file

        write_table_file(name, contents_of(run), tell, study)


def run_arguments(arguments: Namespace) -> "RunArguments":
    """Return the flags as the keywords of `woc_ray.run`."""
    from woc_ray.api.compose import RunArguments

    given = {name: value for name, value in vars(arguments).items() if name in RunArguments.__annotations__}
    if given.get("columns"):
        given["columns"] = dict(given["columns"])
    return cast(RunArguments, given | {"engine_args": dict(arguments.engine_args or ())})


def run_request(source: "StudySource", arguments: Namespace) -> "RunRequest":
    """Apply the flags to a study, check them, and print any warnings about its files."""
    from woc_ray.api.compose import OptionError
    from woc_ray.api.execute import RunRequest

    try:
        with telling_warnings():
            request = RunRequest(source, **run_arguments(arguments))
    except OptionError as error:
        raise InputError(error.for_flag) from None
    if (name := getattr(arguments, "table", None)) is not None:
        from woc_ray.cli.table_file import check_table_file

        check_table_file(name, request.study, request.study._origin)
    return request


def print_dry_run(request: "RunRequest", *, as_json: bool) -> None:
    """Print the requests, tokens, cost and time to expect."""
    from woc_ray.backends import provider
    from woc_ray.cli.tables import print_forecast
    from woc_ray.sampling.forecast import forecast

    study, expected = request.study, forecast(request.study, request.out)
    print_tables = partial(print_forecast, expected, stops_early=bool(study.until), models=study.models)
    print_results(expected, print_tables, as_json=as_json)
    for model in () if on_a_cluster() else study.models:  # a cluster's workers have packages of their own
        try:
            provider(model).check_installed()
        except InputError as error:
            tell(f"Warning: {model.name} cannot run here yet. {error}")


def report_execution(execution: "Execution") -> int:
    """Say why an unfinished run stopped and how to go on, and return the exit status."""
    status = INTERRUPTED if execution.interrupted else STOPPED_SHORT if execution.reasons else COMPLETE
    if status != COMPLETE:
        reasons = execution.reasons[:_MAX_REASONS_SHOWN]
        if more := len(execution.reasons) - len(reasons):
            reasons.append(f"... and {more} more like these.")
        tell(("Interrupted. " if execution.interrupted else "Stopped short. ") + "\n".join(reasons))
        run = "Run" if execution.interrupted else "Once the cause is put right, run"
        tell(f"What was drawn is kept in {execution.run.folder}. {run} the same command again to go on.")
    if execution.abandoned:  # an orderly exit would wait for Ray, so leave Ray to the process reaper
        sys.stdout.flush()
        os._exit(status)
    return status
