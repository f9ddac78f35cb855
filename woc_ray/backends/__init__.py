"""One module per provider, each imported on first use. Internal.

A provider module has `fingerprint(model)`, `prepare(model, here)`, which checks what can be checked before anything
starts, and `create(spec)`, which opens the backend where it will run.
"""

import importlib
from typing import Any, Protocol, cast

from woc_ray.backends.base import Backend, BackendInfo, ModelSpec
from woc_ray.study import Model
from woc_ray.types import Request


class Provider(Protocol):
    INFO: BackendInfo  # what is known without opening a backend

    def check(self, model: Model, request: Request) -> None:
        """Raise InputError, naming the setting, if the model cannot honour something in this request."""

    def fingerprint(self, model: Model) -> dict[str, Any]:
        """The model's settings that shape its distribution, by the names that a refusal shows."""

    def prepare(self, model: Model, *, here: bool) -> ModelSpec:
        """`here` says that the model will run on this machine."""

    def create(self, spec: ModelSpec) -> Backend: ...


def provider(model: Model) -> Provider:
    return cast(Provider, importlib.import_module(f"{__name__}.{model.provider}"))
