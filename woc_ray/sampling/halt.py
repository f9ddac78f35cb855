"""A switch that ends waits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Halted(Exception):
    """The work was dropped because the run is stopping. Its indexes stay missing."""


class Halt:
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
        """Whatever is awaited inside raises Halted once the switch is set."""
        if self.is_set:
            raise Halted
        try:
            async with asyncio.timeout(None) as scope:
                self._scopes.add(scope)
                try:
                    yield
                finally:
                    self._scopes.remove(scope)
        except TimeoutError:
            if scope.expired():
                raise Halted from None
            raise

    async def sleep(self, seconds: float) -> None:
        async with self.scope():
            await asyncio.sleep(seconds)
