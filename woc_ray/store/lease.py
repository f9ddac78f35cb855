"""A lock for object storage: a file that its holder keeps rewriting.

Each claimant writes a file of its own and then lists the others'. Listings show every finished write, so two cannot
both find themselves alone. Ages are differences of the server's own timestamps, so no two clocks need agree.
"""

import os
import random
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import psutil

from woc_ray.types import digest

RENEWAL = 2.0  # seconds
LIFETIME = 45.0  # seconds without renewal until another may take over; the holder trusts it for a third of that


class Store(Protocol):
    def modified_times(self, directory: str) -> dict[str, float]: ...
    def put(self, name: str, content: bytes) -> None: ...
    def remove(self, name: str) -> None: ...


class Lease:
    def __init__(self, store: Store, directory: str) -> None:
        self._store, self._directory = store, directory
        self._name = f"{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"
        self._renewed_at = 0.0  # by the wall clock, which goes on while a laptop sleeps
        self._lost = False
        self._renewing, self._released = threading.Lock(), threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="woc-lease", daemon=True)

    def take(self, wait: float) -> bool:
        """Take the lock. Return False if its holder still renews it after `wait` seconds; outwait one that does not."""
        deadline, first_seen = time.monotonic() + wait, dict[str, float]()
        while rivals := self._claim():
            self._store.remove(self._path(self._name))
            renewed = any(first_seen.setdefault(name, written) != written for name, written in rivals.items())
            if renewed and time.monotonic() >= deadline:
                return False
            self._name = f"{self._name.rpartition('-')[0]}-{secrets.token_hex(4)}"  # or it would look like a renewal
            time.sleep(RENEWAL * random.uniform(0.2, 0.6))
        self._renewer.start()
        return True

    def is_held(self) -> bool:
        if not self._is_fresh():
            self._renew()
        return not self._lost

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(OSError):  # it runs out by itself
            self._store.remove(self._path(self._name))

    def _claim(self) -> dict[str, float]:
        """Write our claim, and return those of other processes that may be alive."""
        began = time.time()
        self._store.put(self._path(self._name), b"held")
        rivals = self._store.modified_times(self._directory)
        now = rivals.pop(self._name, 0.0)
        for name in [name for name, written in rivals.items() if now - written > LIFETIME or _has_died_here(name)]:
            self._store.remove(self._path(name))
            del rivals[name]
        self._renewed_at = 0.0 if rivals else began
        return rivals

    def _is_fresh(self) -> bool:
        return 0 <= time.time() - self._renewed_at < LIFETIME / 3

    def _renew(self) -> None:
        with self._renewing:
            began, lapsed = time.time(), not self._is_fresh()
            # Whoever takes over removes this file, and may have come and gone since.
            self._lost |= lapsed and self._name not in self._store.modified_times(self._directory)
            if not self._lost:
                self._store.put(self._path(self._name), b"held")
                self._lost = lapsed and len(self._store.modified_times(self._directory)) > 1
                self._renewed_at = began

    def _keep_renewing(self) -> None:
        while not (self._released.wait(RENEWAL) or self._lost):
            with suppress(OSError):
                self._renew()

    def _path(self, name: str) -> str:
        return f"{self._directory}/{name}"


def _machine() -> str:
    """Return an id that is the same for processes that can see each other's process ids."""
    identity: list[object] = [socket.gethostname()]
    try:
        identity += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    except OSError:
        identity.append(psutil.boot_time())
    return digest(identity)[:12]


def _has_died_here(name: str) -> bool:
    """Return whether a claim is that of a dead process on this machine, whose lock can be taken at once."""
    machine, _, rest = name.partition("-")
    try:
        return machine == _machine() and psutil.Process(int(rest.partition("-")[0])).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except (psutil.Error, ValueError):
        return False
