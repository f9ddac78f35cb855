"""The Ray Serve replica that holds a self-hosted model's sampler."""

import asyncio
import logging
import os

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError, WocError
from woc_ray.records import Block, Failure
from woc_ray.runtime.failures import first_logged_error
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.sampler import Readiness, Sampler, WorkerLost

EXIT_DELAY = 0.3  # seconds for a dying replica's last answer to get out


class Replica:
    async def __init__(self, spec: ModelSpec, reducer: Reducer) -> None:  # type: ignore[misc]
        self._sampler: Sampler | None = None
        try:
            self._sampler = await Sampler.start(spec, reducer)
        except WocError as error:
            # Raised here, it would reach the user as Serve's traceback, and only after more tries.
            cause = first_logged_error() if "root cause" in str(error) else None
            self._why_not = (
                f"{spec.model.name} could not start: {cause} Options go in --engine-arg." if cause else str(error)
            )
            logging.getLogger(__name__).exception("The engine did not start")

    async def ready(self) -> Readiness:
        if self._sampler is None:
            raise InputError(self._why_not)
        return await self._sampler.ready()

    async def draw(self, block: Block) -> Failure | None:
        if self._sampler is None:
            return Failure("model", self._why_not)
        try:
            return await self._sampler.draw(block)
        except WorkerLost:
            # At once, not at the next health check: until then every block sent here would fail and take the blame.
            asyncio.get_running_loop().call_later(EXIT_DELAY, os._exit, 1)
            raise

    async def check_health(self) -> None:
        if self._sampler:
            self._sampler.check_health()

    async def __del__(self) -> None:
        sampler, self._sampler, self._why_not = self._sampler, None, "its replica has shut down"
        if sampler:
            await sampler.close()
