"""This process: whether it is a Ray job or has a cluster to join, and its garbage collector. Imports no Ray."""

import gc
import os
import sys
import threading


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


def ray_is_asked_for() -> bool:
    """Return whether there is a cluster, or RAY_ADDRESS is "local", which is how Ray asks for a new one."""
    return on_a_cluster() or os.environ.get("RAY_ADDRESS") == "local"
