"""The only code that imports Ray, and it does so on first use. Internal."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from woc_ray.sampling.runtime import Runtime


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
    ray = sys.modules.get("ray")
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local") or bool(ray and ray.is_initialized())


@contextmanager
def ray_runtime(*, verbose: bool, note: Callable[[str], None]) -> Iterator["Runtime"]:
    from woc_ray.runtime.startup import ray_started

    joined = on_a_cluster()
    with ray_started(join=joined, verbose=verbose):
        from woc_ray.runtime.actors import RayRuntime

        yield RayRuntime(joined=joined, verbose=verbose, note=note)


def cluster_offers_gpus() -> bool:
    from woc_ray.runtime.startup import ray_started

    with ray_started(join=True, verbose=False):
        from woc_ray.runtime.capacity import has_or_can_add_a_gpu

        return has_or_can_add_a_gpu()
