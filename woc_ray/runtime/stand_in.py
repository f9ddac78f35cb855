"""Making `ray job stop` act like Ctrl-C.

Ray kills a job's processes three seconds after asking them to stop, which would lose the replies in flight. So the
process that Ray knows only stands in for the command, which runs outside its family under a keeper:

    stand-in --signals--> keeper --interrupts--> command
    stand-in <--status--- keeper
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

_LAST_WAIT = 90.0  # seconds that the command may outlive its job


def leave_a_stand_in() -> None:
    """Returns in a new process. Call it before any thread starts."""
    sys.stdout.flush()
    (hear_stop, say_stop), (hear_status, say_status) = os.pipe(), os.pipe()
    if go_between := os.fork():
        os.close(hear_stop)
        os.close(say_status)
        os.waitpid(go_between, 0)
        _stand_in(say_stop, hear_status)
    os.close(say_stop)
    os.close(hear_status)
    os.setsid()
    if os.fork():
        os._exit(0)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})  # Ray blocks it in all that it starts
    if command := os.fork():
        _keep(command, hear_stop, say_status)
    os.close(hear_stop)
    os.close(say_status)


def _stand_in(say_stop: int, hear_status: int) -> NoReturn:
    def pass_on(*_: object) -> None:
        with suppress(OSError):
            os.write(say_stop, b"!")

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, pass_on)
    os._exit(next(iter(os.read(hear_status, 1)), 1))


def _keep(command: int, hear_stop: int, say_status: int) -> NoReturn:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    listening, stops, deadline = [hear_stop], 0, float("inf")
    while not (ended := os.waitpid(command, os.WNOHANG))[0]:
        if select.select(listening, [], [], 0.1)[0]:
            asked = os.read(hear_stop, 1)
            if not asked:  # the stand-in was killed
                listening, deadline = [], time.monotonic() + _LAST_WAIT
            if asked or not stops:
                stops += 1
                os.kill(command, signal.SIGINT)
        if time.monotonic() > deadline:
            os.kill(command, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(ended[1])
    with suppress(OSError):
        os.write(say_status, bytes([status if status >= 0 else 128 - status]))
    os._exit(0)
