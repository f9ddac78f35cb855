"""The `woc` command. Its flags and JSON keys are public; this package is internal."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from woc_ray.errors import InputError, WocError
from woc_ray.runtime import in_a_job

COMPLETE, STOPPED_SHORT, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    from woc_ray.cli.arguments import parser

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = parser().parse_args(argv)
    if argv is None and in_a_job() and hasattr(os, "fork"):
        from woc_ray.runtime.stand_in import leave_a_stand_in

        leave_a_stand_in()
    if argv is None:  # the process is the command's own
        from woc_ray.runtime.collector import collect_less_often

        collect_less_often()
    # `ray job stop` sends SIGTERM. SIGINT is set too, since a shell starts background jobs with it ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        status: int = arguments.main(arguments)
        sys.stdout.flush()
        return status
    except WocError as error:
        from woc_ray.api.terminal import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else STOPPED_SHORT
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return STOPPED_SHORT
