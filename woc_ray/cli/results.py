"""What a command gives back: results on standard output, everything else on standard error, and an exit status."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from woc_ray.api.terminal import printable

if TYPE_CHECKING:
    from woc_ray.analysis.run import Run

COMPLETE, STOPPED_SHORT, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def print_run(run: "Run", *, as_json: bool) -> None:
    """Print a run's results, and then its warnings."""
    from woc_ray.analysis.run import contents_of

    print_results(contents_of(run).summary, lambda: print_run_tables(run), as_json=as_json)


def print_run_tables(run: "Run") -> None:
    """Print a run's tables, without its warnings."""
    from woc_ray.analysis.run import contents_of
    from woc_ray.cli.tables.run import print_tables

    print_tables(contents_of(run))


def print_results(results: Mapping[str, Any], print_tables: Callable[[], None], *, as_json: bool) -> None:
    """Print results as JSON or as tables. Their warnings come last, so that they are still on the screen."""
    if as_json:
        print(json.dumps(results, indent=2, allow_nan=False))
    else:
        print_tables()
    sys.stdout.flush()
    for warning in results.get("warnings", ()):
        tell(f"Warning: {warning}")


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
