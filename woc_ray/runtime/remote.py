"""Starting and calling Ray actors, with types that mypy checks and errors in our own terms."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, cast

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from woc_ray.errors import WocError, one_line
from woc_ray.runtime.sharing import SharedModels
from woc_ray.sampling.worker import WorkerLost

T = TypeVar("T")
P = TypeVar("P")

_MAX_RESTARTS = 20
_RESTART_WAIT = 60  # seconds


class RayOptions(NamedTuple):
    joined: bool  # the Ray is a cluster that others may use and that may grow, not a private one
    verbose: bool
    note: Callable[[str], None]
    shared: SharedModels | None = None  # the session's models, unless this Ray is for one run


@dataclass
class Actor(Generic[T]):
    """A handle to an actor of class T, all of whose methods are async."""

    handle: Any

    @classmethod
    def start(cls, kind: type[T], **options: Any) -> "Actor[T]":
        """Start an actor on the driver's node: the folder is there, keys stay there, and no autoscaler removes it.

        It takes no constructor arguments, because Ray would keep those, keys included, in its control store.
        """
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options |= {"num_cpus": 0, "max_concurrency": 100_000, "max_restarts": _MAX_RESTARTS}
        return cls(cast(Any, ray.remote(kind)).options(scheduling_strategy=here, **options).remote())

    @property
    def call(self) -> T:
        """The actor's methods. They raise the actor's own WocError, and WorkerLost for anything else."""
        return cast(T, _Methods(self._invoke))

    def part(self, kind: type[P], key: str) -> P:
        """Return the methods of an object in the actor, whose `forward(key, name, ...)` passes calls on to it."""
        return cast(P, _Methods(partial(self._invoke, "forward", key)))

    def kill(self) -> None:
        ray.kill(self.handle)

    async def _invoke(self, name: str, *arguments: object, **keywords: object) -> Any:
        try:
            return await getattr(self.handle, name).remote(*arguments, **keywords)
        except RayTaskError as error:
            if isinstance(error.cause, WocError):
                raise type(error.cause)(*error.cause.args) from None
            raise WorkerLost(last_line(error.cause)) from None
        except RayError as error:
            raise WorkerLost(f"its process died ({last_line(error)})") from None


@dataclass
class _Methods:
    invoke: Callable[..., Awaitable[Any]]

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        return partial(self.invoke, name)


async def through_restarts(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call while Ray restarts its actor. Raise WorkerLost if the actor does not come back."""
    for _ in range(_RESTART_WAIT):
        with suppress(WorkerLost):
            return await call()
        await asyncio.sleep(1)
    return await call()


def last_line(error: BaseException | str) -> str:
    """Return the end of one of Ray's messages, which is where the cause stands."""
    lines = [line for line in str(error).splitlines() if line.strip()]
    return one_line(lines[-1] if lines else error, 300)


def log_scheduling() -> None:
    """Write this actor's debug log to standard error, which Ray relays to the driver under --verbose."""
    logger = logging.getLogger("woc_ray")
    logger.setLevel(logging.DEBUG)
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
