"""Keeping other libraries' chatter out of the results."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def results_only_on_stdout(*, verbose: bool) -> Iterator[None]:
    """Ray prints its workers' logs on standard output; they belong on standard error, and only if asked for."""
    with redirect_stdout(sys.stderr):
        if not verbose:
            warnings.simplefilter("ignore")
            logging.disable(logging.CRITICAL)
        yield
