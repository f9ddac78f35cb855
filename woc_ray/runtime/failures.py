"""Ray's errors in our terms, without their tracebacks."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from ray.exceptions import RayError, RayTaskError

from woc_ray.errors import WocError, one_line
from woc_ray.sampling.sampler import WorkerLost

T = TypeVar("T")
_RESTART_WAIT = 60  # seconds


@contextmanager
def plain_errors() -> Iterator[None]:
    """Around a call to a worker."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, WocError):
            raise type(error.cause)(*error.cause.args) from None
        raise WorkerLost(last_words(error.cause)) from None
    except RayError as error:
        raise WorkerLost(f"its process died ({last_words(error)})") from None


async def despite_a_restart(call: Callable[[], Awaitable[T]]) -> T:
    """Calls fail at once while Ray restarts an actor. Raises WorkerLost if it stays away."""
    for _ in range(_RESTART_WAIT):
        with suppress(WorkerLost), plain_errors():
            return await call()
        await asyncio.sleep(1)
    with plain_errors():
        return await call()


def last_words(error: BaseException | str) -> str:
    """The end of one of Ray's messages, which is where the cause stands."""
    lines = [line for line in str(error).splitlines() if line.strip()]
    return one_line(lines[-1] if lines else error, 300)


def first_logged_error() -> str | None:
    """The first error that this worker's child processes logged. vLLM tells why it failed only there."""
    from ray._private.worker import global_worker

    for path in (global_worker.get_out_file_path(), global_worker.get_err_file_path()):
        with suppress(OSError):
            log = Path(path).read_text(errors="replace")
            if found := re.search(r"\bERROR\b[^\n]*?\] ([\w.]*(?:Error|Exception): .+)", log):
                return one_line(found[1])
    return None
