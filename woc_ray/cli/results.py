"""Results to standard output, and everything else to standard error."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from woc_ray.api.terminal import printable

if TYPE_CHECKING:
    from woc_ray.analysis.run import Run


def print_run(run: "Run", *, as_json: bool) -> None:
    from woc_ray.analysis.run import contents_of

    print_results(contents_of(run).summary, lambda: print_run_tables(run), as_json=as_json)


def print_run_tables(run: "Run") -> None:
    from woc_ray.analysis.run import contents_of
    from woc_ray.cli.tables.run import print_tables

    print_tables(contents_of(run))


def print_results(results: Mapping[str, Any], print_tables: Callable[[], None], *, as_json: bool) -> None:
    """Their warnings come last, where they are seen."""
    if as_json:
        print(json.dumps(results, indent=2, allow_nan=False))
    else:
        print_tables()
    sys.stdout.flush()
    for warning in results.get("warnings", ()):
        tell(f"Warning: {warning}")


@contextmanager
def telling_warnings() -> Iterator[None]:
    """Python's warnings in the block are told as ours are, once it has succeeded."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        tell(f"Warning: {warning.message}")


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
