"""The seam between the sampler and whatever makes replies."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from woc_ray.study import Model
from woc_ray.types import Completion, Image, Request

FailureKind = Literal[
    "transient",  # may succeed if sent again
    "timeout",  # likewise, with more time
    "throttled",  # a rate limit: everything that shares it must wait
    "overloaded",  # the server is busy: slow down
    "adapted",  # the backend has changed how it asks: send again at once
    "dropped",  # likewise, without a sampling field, which the user should hear of
    "unavailable",  # the model cannot decode greedily
    "rejected",  # this prompt will never succeed
    "fatal",  # nothing will succeed with this model
]


class RequestFailed(Exception):
    def __init__(
        self,
        kind: FailureKind,
        message: str,
        *,
        retry_after: float | None = None,
        maybe_billed: bool = False,
        limits: dict[str, float] | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.retry_after, self.maybe_billed, self.limits = kind, retry_after, maybe_billed, limits or {}


class EngineDied(Exception):
    """The engine can serve nothing more; its process has to be replaced."""


@dataclass
class ModelSpec:
    """All that is needed to open a model's backend in another process."""

    model: Model
    served: dict[str, Any] = field(default_factory=dict)  # what is known of it before it starts
    weights: str | None = None  # a folder, where the driver has fetched them for this machine
    images: dict[str, Image] = field(default_factory=dict)
    max_images: int = 0  # in one question
    secret: str | None = field(default=None, repr=False)
    withheld_headers: tuple[str, ...] = ()  # that the SDK would add from the environment
    max_cost: float | None = None  # of the whole run, less what the ledger cannot price
    served_model: str | None = None  # what answered to this name in the stored requests
    machine_share: float = 1.0  # of the cores and the memory, when several engines run side by side


class Backend(Protocol):
    served: dict[str, Any]  # what shapes the distribution and is only known once loaded, such as the precision
    concurrency: int  # how many requests keep it full
    no_greedy: str | None  # why it cannot decode at temperature 0, if it cannot

    async def complete(self, request: Request) -> Completion:
        """At least one reply and at most `request.n`, or RequestFailed."""

    def check_health(self) -> None:
        """Raise EngineDied if it has."""

    async def close(self) -> None: ...
