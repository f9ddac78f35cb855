"""One function per command. Each imports only what it needs, and gives the exit status."""

import json
import os
import sys
import warnings
from argparse import Namespace
from typing import TYPE_CHECKING

from woc_ray._api.terminal import printable
from woc_ray.cli import COMPLETE, INTERRUPTED, STOPPED_SHORT

if TYPE_CHECKING:
    from woc_ray.analysis.run import Run
    from woc_ray.study import Study

_STUDY_OPTIONS = ("n", "seed", "max_tokens", "extract", "engine_args", "rpm", "tpm", "prices", "max_cost")
_REASONS_SHOWN = 8


def ask(arguments: Namespace) -> int:
    from woc_ray._api.compose import one_question
    from woc_ray._api.execute import needs_ray_to_ask

    study = _compose(one_question(arguments.question, arguments.image), arguments)
    return _sample(study, arguments, use_ray=needs_ray_to_ask(study))


def run(arguments: Namespace) -> int:
    return _sample(_compose(arguments.study, arguments), arguments, use_ray=True)


def show(arguments: Namespace) -> int:
    from woc_ray.analysis.run import load

    stored = load(arguments.folder)
    _print_results(stored, as_json=arguments.json)
    if not stored.complete:
        _tell("This run is unfinished. The command that started it goes on from here.")
    return COMPLETE


def _compose(source: "Study | str", arguments: Namespace) -> "Study":
    from woc_ray._api.compose import compose

    with warnings.catch_warnings(record=True) as caught:
        study = compose(source, arguments.models, **{name: getattr(arguments, name) for name in _STUDY_OPTIONS})
    for warning in caught:
        _tell(f"Warning: {warning.message}")
    return study


def _sample(study: "Study", arguments: Namespace, *, use_ray: bool) -> int:
    if arguments.dry_run:
        return _dry_run(study, arguments)
    from woc_ray._api.execute import execute
    from woc_ray._api.progress import watching
    from woc_ray.cli.streams import results_only_on_stdout

    with results_only_on_stdout(verbose=arguments.verbose), watching() as observer:
        ending = execute(study, arguments.out, observer, use_ray=use_ray, verbose=arguments.verbose)
    _print_results(ending.run, as_json=arguments.json)
    status = INTERRUPTED if ending.interrupted else STOPPED_SHORT if ending.reasons else COMPLETE
    if status != COMPLETE:
        more = len(ending.reasons) - _REASONS_SHOWN
        reasons = ending.reasons[:_REASONS_SHOWN] + [f"... and {more} more like these."] * (more > 0)
        _tell(("Interrupted. " if ending.interrupted else "Stopped short. ") + "\n".join(reasons))
        _tell(f"What was drawn is kept in {ending.run.folder}. Run the same command again to go on.")
    if ending.abandoned:  # an orderly exit would wait for Ray; the janitor ends it instead
        sys.stdout.flush()
        os._exit(status)
    return status


def _dry_run(study: "Study", arguments: Namespace) -> int:
    from woc_ray.cli.tables import print_forecast
    from woc_ray.sampling.forecast import forecast

    expected = forecast(study, arguments.out)
    if arguments.json:
        print(json.dumps(expected, indent=2))
    else:
        print_forecast(expected)
    return COMPLETE


def _print_results(stored: "Run", *, as_json: bool) -> None:
    summary = stored.to_dict()
    if as_json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        from woc_ray.cli.tables import print_results

        print_results(summary, stored._distributions())
    sys.stdout.flush()
    for warning in summary["warnings"]:
        _tell(f"Warning: {warning}")


def _tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
