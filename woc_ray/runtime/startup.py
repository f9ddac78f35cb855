"""Starting a private Ray, or joining a cluster. Ray reads its settings on import, so it is imported only here."""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from woc_ray.errors import WocError, one_line
from woc_ray.runtime.process import SharedContext, has_private_ray, on_a_cluster

ARROW_SETTINGS = {"ARROW_DEFAULT_MEMORY_POOL": "system"}  # under mimalloc, the reducer grows with each compaction
_ALWAYS = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the working directory, .env included
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # that handler takes SIGTERM for a crash, and aborts 3 s later
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback
    "RAY_worker_niceness": "0",
    "RAY_raylet_start_wait_time_s": "120",
    "RAY_enable_worker_prestart": "0",
    **ARROW_SETTINGS,
    # Ray's housekeeping shares a laptop's cores with the engine.
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "10000",
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "500",
    "RAY_get_check_signal_interval_milliseconds": "1000",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
}
_TOKEN = secrets.token_hex(32)  # one for the whole process, since Ray reads it only once
_OBJECT_STORE_BYTES = 512 << 20
_MAX_TEMPORARY_ROOT = 25  # bytes; Ray's sockets lie 78 deeper, and a socket's path ends at 103


@SharedContext
@contextmanager
def shared_ray(*, verbose: bool) -> Iterator[bool]:
    """Have a Ray for as long as any thread needs one, and yield whether it is a cluster that was joined.

    It is started in a thread of its own, because Linux kills Ray's processes when the thread that started them ends.
    """
    join, started, unneeded = on_a_cluster(), Future[None](), threading.Event()

    def hold() -> None:
        try:
            with ray_started(join=join, verbose=verbose):
                started.set_result(None)
                unneeded.wait()
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    if not join:
        has_private_ray.set()
    holder = threading.Thread(target=hold, name="woc-ray", daemon=True)
    holder.start()
    try:
        started.result()
        yield join
    finally:
        unneeded.set()
        holder.join()
        has_private_ray.clear()


@contextmanager
def ray_started(*, join: bool, verbose: bool) -> Iterator[None]:
    """Join the cluster, or start a private Ray that ends with the block. A Ray that is already running stays."""
    with ExitStack() as stack:
        stack.enter_context(_environment(_ALWAYS if join else _ALWAYS | _EMBEDDED))
        import ray

        from woc_ray.runtime import private

        if not ray.is_initialized():
            stack.enter_context(private.applied_settings(embedded=not join, verbose=verbose))
            level = logging.INFO if verbose else logging.CRITICAL
            try:
                if join:
                    ray.init(log_to_driver=verbose, logging_level=level)
                    stack.callback(ray.shutdown)
                else:
                    _start_embedded(stack, level, verbose)
            except Exception as error:
                what = f"join the Ray cluster at {os.environ.get('RAY_ADDRESS')}" if join else "start Ray"
                raise WocError(f"Could not {what}: {one_line(error)} Run with --verbose for its log.") from error
        yield


def _start_embedded(stack: ExitStack, level: int, verbose: bool) -> None:
    import ray

    from woc_ray.runtime import private

    if "RAY_AUTH_TOKEN_PATH" not in os.environ and not (Path.home() / ".ray" / "auth_token").exists():
        stack.enter_context(_environment({"RAY_AUTH_TOKEN": _TOKEN}))  # or Ray would write one there, and say so
    scratch = None if verbose or "RAY_TMPDIR" in os.environ else _scratch_folder()  # or Ray keeps its logs
    reaper = stack.enter_context(_start_reaper(scratch))
    before = set(psutil.Process().children())
    stack.callback(ray.shutdown)
    ray.init(
        address="local",
        include_dashboard=False,
        object_store_memory=_OBJECT_STORE_BYTES,
        log_to_driver=verbose,
        logging_level=level,
        **private.temporary_folder_option(scratch),
    )
    assert reaper.stdin
    rays = (child.pid for child in psutil.Process().children() if child not in before and _is_rays(child))
    print(*rays, file=reaper.stdin, flush=True)


def _is_rays(process: psutil.Process) -> bool:
    """Return whether Ray started this process, and not another thread of the user's program."""
    try:
        return any(f"{os.sep}ray{os.sep}" in word for word in process.cmdline())
    except psutil.Error:
        return False


def _scratch_folder() -> str:
    fits = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TEMPORARY_ROOT or sys.platform == "win32"
    return tempfile.mkdtemp(prefix="woc-", dir=None if fits else "/tmp")


def _start_reaper(scratch: str | None) -> "subprocess.Popen[str]":
    command = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py")), *([scratch] if scratch else [])]
    return subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the block, apart from those that the user has set."""
    added = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
