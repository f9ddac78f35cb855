"""This process: the Ray that it has or may join, what its threads share, and its garbage collector. Imports no Ray."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

has_private_ray = threading.Event()  # set while the Ray in this process is one that we started


class SharedContext(Generic[P, T]):
    """Decorates a context that changes the whole process. The first thread in enters it, and the last out leaves it."""

    _value: T

    def __init__(self, context: Callable[P, AbstractContextManager[T]]) -> None:
        self._context, self._lock, self._exit, self._users = context, threading.Lock(), ExitStack(), 0

    @contextmanager
    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> Iterator[T]:
        with self._lock:
            if not self._users:
                self._value = self._exit.enter_context(self._context(*arguments, **keywords))
            self._users += 1
        try:
            yield self._value
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._exit.close()


def tune_gc() -> None:
    """Make Python's garbage collector run less often. Call it only in a process that is ours alone.

    By default it runs throughout the imports and after every few requests, and finds almost nothing to free.
    """
    gc.set_threshold(20_000)
    gc.disable()
    after_imports = threading.Timer(5, gc.enable)
    after_imports.daemon = True
    after_imports.start()


def in_a_job() -> bool:
    """Return whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def on_a_cluster() -> bool:
    """Return whether there is a Ray to join, by RAY_ADDRESS or because the program has called `ray.init`."""
    ray = None if has_private_ray.is_set() else sys.modules.get("ray")
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local") or bool(ray and ray.is_initialized())


def ray_is_asked_for() -> bool:
    """Return whether there is a cluster, or RAY_ADDRESS is "local", which is how Ray asks for a new one."""
    return on_a_cluster() or os.environ.get("RAY_ADDRESS") == "local"
