"""Stopping a run: ending its waits early, and saying why."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from woc_ray.types import Failure


class Stopped(Exception):
    """The work was dropped because the run is stopping. Its indexes stay missing."""


class Cancellation:
    """A switch that interrupts whatever is being awaited in one of its scopes, and nothing else."""

    def __init__(self) -> None:
        self.is_set = False
        self._scopes: set[asyncio.Timeout] = set()

    def set(self) -> None:
        self.is_set = True
        for scope in self._scopes:
            if not scope.expired():
                scope.reschedule(0)

    @asynccontextmanager
    async def scope(self) -> AsyncIterator[None]:
        """Raise Stopped from the block as soon as the switch is set."""
        if self.is_set:
            raise Stopped
        try:
            async with asyncio.timeout(None) as scope:
                self._scopes.add(scope)
                try:
                    yield
                finally:
                    self._scopes.remove(scope)
        except TimeoutError:
            if scope.expired():
                raise Stopped from None
            raise

    async def sleep(self, seconds: float) -> None:
        async with self.scope():
            await asyncio.sleep(seconds)


@dataclass(frozen=True)
class Control:
    """How the driver's parts learn of a stop, tell the user something, and report why samples are missing."""

    stop: Cancellation
    note: Callable[[str], None]
    report: Callable[[Failure], None]
