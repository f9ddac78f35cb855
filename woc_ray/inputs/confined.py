"""Reading in a process of its own. Given a damaged file, native code can abort, hang or take all the memory."""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import TypeVar

from woc_ray.errors import InputError, one_line

T = TypeVar("T")

_BASE_MEMORY, _MEMORY_PER_BYTE = 1 << 30, 500
_BASE_SECONDS, _BYTES_PER_SECOND = 60, 20_000
_LOOK_EVERY = 0.02  # seconds
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


def confined(read: Callable[[bytes, Path], T], data: bytes, path: Path) -> T:
    """`read(data, path)`, with memory and time in proportion to the file. A failure is raised here."""
    with TemporaryFile() as request, TemporaryFile() as reply:
        pickle.dump((read, data, path), request)
        request.seek(0)
        command = [sys.executable, "-c", _START, *sys.path]
        with subprocess.Popen(command, stdin=request, stdout=reply, stderr=subprocess.DEVNULL) as child:
            try:
                _watch(child, len(data))
            finally:
                child.kill()
        if child.returncode:
            raise RuntimeError("its reader crashed")
        reply.seek(0)
        outcome: T | Exception = pickle.load(reply)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _watch(child: subprocess.Popen[bytes], size: int) -> None:
    """From outside, since only Linux enforces a limit on memory, and Arrow reserves far more than it uses."""
    import psutil

    memory, seconds = _BASE_MEMORY + _MEMORY_PER_BYTE * size, _BASE_SECONDS + size // _BYTES_PER_SECOND
    deadline = time.monotonic() + seconds
    while child.poll() is None:
        with suppress(psutil.Error):  # it has just ended
            if psutil.Process(child.pid).memory_info().rss > memory:
                raise MemoryError(f"it takes more than {memory >> 20:,} MB to unpack")
        if time.monotonic() > deadline:
            raise TimeoutError(f"it takes more than {seconds:,} seconds to unpack")
        time.sleep(_LOOK_EVERY)


def _serve() -> None:
    read, data, path = pickle.load(sys.stdin.buffer)
    try:
        outcome = read(data, path)
    except InputError as error:
        outcome = error
    except BaseException as error:  # a panic in Rust is no Exception, and a library's own errors may not pickle
        outcome = RuntimeError(one_line(error))
    pickle.dump(outcome, sys.stdout.buffer)
