"""How the process of a command or a job behaves: its signals, its logs, and the errors that end it."""

import io
import os
import signal
import sys
import warnings

from woc_ray.cli.results import BAD_INPUT, INTERRUPTED, STOPPED_SHORT, tell
from woc_ray.errors import InputError, WocError
from woc_ray.runtime import in_a_job, tune_gc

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
