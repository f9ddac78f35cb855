"""Drawing samples for a command or a job: from its flags to a run, and from the run's end to an exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, cast

from woc_ray.cli.process import silence_logs
from woc_ray.cli.results import COMPLETE, INTERRUPTED, STOPPED_SHORT, print_results, print_run, tell, telling_warnings
from woc_ray.errors import InputError

if TYPE_CHECKING:
    from woc_ray.analysis.run import Run
    from woc_ray.api.execute import Execution
    from woc_ray.api.options import RunArguments
    from woc_ray.api.public import RunRequest
    from woc_ray.api.study import StudySource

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
    if show:
        show(execution.run)
    else:
        print_run(execution.run, as_json=arguments.json)
    return report_execution(execution)


def run_arguments(arguments: Namespace) -> "RunArguments":
    """Return the flags as the keywords of `woc_ray.run`."""
    from woc_ray.api.options import RunArguments

    given = {name: value for name, value in vars(arguments).items() if name in RunArguments.__annotations__}
    return cast(RunArguments, given | {"engine_args": dict(arguments.engine_args or ())})


def run_request(source: "StudySource", arguments: Namespace) -> "RunRequest":
    """Apply the flags to a study, and print any warnings about its files."""
    from woc_ray.api.compose import OptionError
    from woc_ray.api.public import RunRequest

    try:
        with telling_warnings():
            return RunRequest(source, **run_arguments(arguments))
    except OptionError as error:
        raise InputError(error.for_flag) from None


def print_dry_run(request: "RunRequest", *, as_json: bool) -> None:
    """Print the requests, tokens, cost and time to expect."""
    from woc_ray.cli.tables.costs import print_forecast
    from woc_ray.sampling.forecast import forecast

    study, expected = request.study, forecast(request.study, request.out)
    print_tables = partial(print_forecast, expected, stops_early=bool(study.until), models=study.models)
    print_results(expected, print_tables, as_json=as_json)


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
