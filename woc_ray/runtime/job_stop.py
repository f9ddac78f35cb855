"""Making `ray job stop` act like Ctrl-C.

Ray kills a job's processes three seconds after asking them to stop, which would lose the replies in flight. So the
process that Ray knows becomes a proxy. The command runs in a detached process, which Ray does not kill:

    proxy --signals--> supervisor --interrupts--> command
    proxy <--status--- supervisor
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

_MAX_WAIT = 90.0  # seconds that the command may outlive its job


def survive_job_stop() -> None:
    """Fork, and return in the detached process. Call this before any thread starts."""
    sys.stdout.flush()
    (stop_reader, stop_writer), (status_reader, status_writer) = os.pipe(), os.pipe()
    if child := os.fork():
        os.close(stop_reader)
        os.close(status_writer)
        os.waitpid(child, 0)
        _proxy(stop_writer, status_reader)
    os.close(stop_writer)
    os.close(status_reader)
    os.setsid()
    if os.fork():
        os._exit(0)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})  # Ray blocks it in all that it starts
    if command := os.fork():
        _supervise(command, stop_reader, status_writer)
    os.close(stop_reader)
    os.close(status_writer)


def _proxy(stop_writer: int, status_reader: int) -> NoReturn:
    """Pass Ray's signals on, and exit with the command's status."""

    def pass_on(*_: object) -> None:
        with suppress(OSError):
            os.write(stop_writer, b"!")

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, pass_on)
    os._exit(next(iter(os.read(status_reader, 1)), 1))


def _supervise(command: int, stop_reader: int, status_writer: int) -> NoReturn:
    """Interrupt the command when the proxy is signalled or killed, and report how the command ended."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    listening, stops, deadline = [stop_reader], 0, float("inf")
    while not (ended := os.waitpid(command, os.WNOHANG))[0]:
        if select.select(listening, [], [], 0.1)[0]:
            asked = os.read(stop_reader, 1)
            if not asked:  # the proxy was killed
                listening, deadline = [], time.monotonic() + _MAX_WAIT
            if asked or not stops:
                stops += 1
                os.kill(command, signal.SIGINT)
        if time.monotonic() > deadline:
            os.kill(command, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(ended[1])
    with suppress(OSError):
        os.write(status_writer, bytes([status if status >= 0 else 128 - status]))
    os._exit(0)
