"""What the commands that draw samples share."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from woc_ray.api.calibrating import calibrator_for
from woc_ray.cli import COMPLETE, INTERRUPTED, STOPPED_SHORT
from woc_ray.cli.results import print_results, print_run, tell, telling_warnings

if TYPE_CHECKING:
    from woc_ray.analysis.run import Run
    from woc_ray.study import Study

_STUDY_OPTIONS = (
    "n", "seed", "max_tokens", "extract", "engine_args", "replicas", "rpm", "tpm", "prices", "max_cost", "batch",
    "photos", "until",
)  # fmt: skip
_REASONS_SHOWN = 8


def composed(source: "Study | str", arguments: Namespace) -> "Study":
    from woc_ray.api.compose import compose

    with telling_warnings():
        return compose(source, arguments.models, **{name: getattr(arguments, name, None) for name in _STUDY_OPTIONS})


def sample(study: "Study", arguments: Namespace, *, use_ray: bool, show: "Callable[[Run], None] | None" = None) -> int:
    """`show` takes the place of printing the run's results and warnings."""
    calibrator = calibrator_for(study, arguments.calibration)
    if arguments.dry_run:
        return _dry_run(study, arguments)
    from woc_ray.analysis.run import calibrate
    from woc_ray.api.execute import execute
    from woc_ray.api.progress import watching
    from woc_ray.cli.streams import results_only_on_stdout

    with results_only_on_stdout(verbose=arguments.verbose), watching() as observer:
        ending = execute(study, arguments.out, observer, use_ray=use_ray, verbose=arguments.verbose)
    if calibrator:
        calibrate(ending.run, calibrator)
    if show:
        show(ending.run)
    else:
        print_run(ending.run, as_json=arguments.json)
    status = INTERRUPTED if ending.interrupted else STOPPED_SHORT if ending.reasons else COMPLETE
    if status != COMPLETE:
        more = len(ending.reasons) - _REASONS_SHOWN
        reasons = ending.reasons[:_REASONS_SHOWN] + [f"... and {more} more like these."] * (more > 0)
        tell(("Interrupted. " if ending.interrupted else "Stopped short. ") + "\n".join(reasons))
        run = "Run" if ending.interrupted else "Once the cause is put right, run"
        tell(f"What was drawn is kept in {ending.run.folder}. {run} the same command again to go on.")
    if ending.abandoned:  # an orderly exit would wait for Ray; the janitor ends it instead
        sys.stdout.flush()
        os._exit(status)
    return status


def _dry_run(study: "Study", arguments: Namespace) -> int:
    from woc_ray.cli.tables.costs import print_forecast
    from woc_ray.sampling.forecast import forecast

    expected = forecast(study, arguments.out)
    print_results(expected, lambda: print_forecast(expected, stops_early=bool(study.until)), as_json=arguments.json)
    return COMPLETE
