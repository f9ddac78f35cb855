"""The Ray Serve replica that holds a self-hosted model's sampler. It takes its work from the dispatcher."""

import asyncio
import logging
import os
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import psutil
import ray
from filelock import AsyncFileLock
from ray.exceptions import RayError

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import WocError, one_line
from woc_ray.runtime.failures import first_logged_error
from woc_ray.runtime.silence import Silence
from woc_ray.sampling.dispatch import Handout
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.sampler import Sampler
from woc_ray.sampling.shift import Shift
from woc_ray.types import Failure, digest

_LISTENING_INTERVAL = 5  # seconds


class Replica:
    async def __init__(self, dispatcher: Any, application: str) -> None:  # type: ignore[misc]
        self._dispatcher, self._who = dispatcher, (application, secrets.token_hex(8))
        self._sampler: Sampler | None = None
        self._silence = Silence()
        # Not awaited: Serve cannot stop a replica in its constructor, and loading can take many minutes.
        self._life = asyncio.create_task(self._live())

    async def take(self, load: int) -> Handout:
        handout: Handout = await self._dispatcher.take.remote(*self._who, load)
        self._silence.expect(handout.blocks.values(), time.monotonic())
        return handout

    async def finish(self, outcomes: Mapping[int, Failure | None]) -> None:
        await self._dispatcher.finish.remote(*self._who, outcomes)

    async def check_health(self) -> None:
        if self._sampler:
            self._sampler.check_health()

    async def __del__(self) -> None:
        self._life.cancel()
        sampler, self._sampler = self._sampler, None
        if sampler:
            with suppress(WocError):  # the reducer has gone
                await sampler.close()

    async def _live(self) -> None:
        try:
            me = ray.get_runtime_context().current_actor
            spec, images, reducer = await self._dispatcher.arrive.remote(*self._who, me)
            self._sampler = await _started(replace(spec, images=await images), reducer)
            await self._dispatcher.begin.remote(*self._who, await self._sampler.ready())
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._listen(self._sampler, spec.model.start_timeout))
                await Shift(self._sampler, self).work()
        except Exception as error:
            logging.getLogger(__name__).exception("The replica cannot go on")
            cause = error
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
            refused = isinstance(cause, WocError) and not self._sampler
            with suppress(RayError):
                await self._dispatcher.leave.remote(*self._who, str(cause) if refused else one_line(cause), refused)
            _exit_with_the_engine()  # Serve starts another

    async def _listen(self, sampler: Sampler, start_timeout: float) -> None:
        while True:
            self._silence.check(sampler.load.size, time.monotonic(), start_timeout)
            await asyncio.sleep(_LISTENING_INTERVAL)


def _exit_with_the_engine() -> NoReturn:
    for child in psutil.Process().children(recursive=True):  # one that hangs would keep its GPU
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


async def _started(spec: ModelSpec, reducer: Reducer) -> Sampler:
    try:
        async with _turn_on_a_shared_gpu(spec):
            return await Sampler.start(spec, reducer)
    except WocError as error:
        if cause := "root cause" in str(error) and first_logged_error():
            raise WocError(f"{spec.model.name} could not start: {cause} Options go in --engine-arg.") from error
        raise


@asynccontextmanager
async def _turn_on_a_shared_gpu(spec: ModelSpec) -> AsyncIterator[None]:
    """An engine sizes its cache by watching the GPU's free memory, which a neighbour that is loading would move."""
    if (spec.model.gpus or 1) == 1:
        yield
        return
    gpu = digest(ray.get_runtime_context().get_node_id(), ray.get_gpu_ids())[:16]
    async with AsyncFileLock(Path(tempfile.gettempdir()) / f"woc-gpu-{gpu}.lock"):
        yield
