"""The backends: one module for each provider, imported on first use. Internal.

To add a provider whose models are called `NAME:...`:

1. Write `backends/NAME.py` with a function `create(spec)` that returns a `base.Backend`. A backend needs an `info`
   and an async `complete(request)`.
2. Add "NAME" to ENGINES (we run the model) or APIS (a server does) in `study.py`.

The module may also define any other field of `Provider`. Until it defines `check`, the optional settings of a
variant, such as `top_p`, are refused for its models, so that none is ignored by accident.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from woc_ray.backends.base import Backend, BackendInfo, ModelSpec, optional_settings, unsupported
from woc_ray.study import Model, public_url
from woc_ray.types import Request


@dataclass(frozen=True)
class Provider:
    """A provider module's contents, in the order of their use. Each check raises InputError."""

    # What is known about the backend without opening it.
    INFO: BackendInfo
    # Refuse, by name, any setting in the request that the model cannot honour. Downloads nothing.
    check: Callable[[Model, Request], None]
    # Refuse a model that takes no images, if that can be known without its weights.
    check_images: Callable[[Model], None]
    # Refuse a model whose optional packages are not installed. A dry run warns with it.
    check_installed: Callable[[], None]
    # Return the model's settings that shape its replies, under the names that a user sees when one has changed.
    fingerprint: Callable[[Model], dict[str, Any]]
    # `prepare(model, here=...)` finds the key or the weights, in the driver. `here` says that the model will run there.
    prepare: Callable[..., ModelSpec]
    # Like `check`, for what can be known only after `prepare`, such as what the chat template can do.
    check_prepared: Callable[[ModelSpec, Request], None]
    # Open the backend, in the process where it will run.
    create: Callable[[ModelSpec], Backend]


def provider(model: Model) -> Provider:
    """Return the model's provider, with a default for all that its module leaves out."""
    module = importlib.import_module(f"{__name__}.{model.provider}")
    return Provider(
        INFO=getattr(module, "INFO", BackendInfo()),
        check=getattr(module, "check", _refuse_optional_settings),
        check_images=getattr(module, "check_images", lambda model: None),
        check_installed=getattr(module, "check_installed", lambda: None),
        fingerprint=getattr(module, "fingerprint", _fingerprint_all_arguments),
        prepare=getattr(module, "prepare", lambda model, here: ModelSpec(model)),
        check_prepared=getattr(module, "check_prepared", lambda spec, request: None),
        create=module.create,
    )


def _refuse_optional_settings(model: Model, request: Request) -> None:
    used = optional_settings(request) + [name for name in ("chat_template", "request_args") if getattr(model, name)]
    if used:
        raise unsupported(model, used[0], f"{model.provider}: models do not support it. Leave it out.")


def _fingerprint_all_arguments(model: Model) -> dict[str, Any]:
    found = {f"engine argument {key}": value for key, value in model.engine_args.items()}
    found |= {f"request argument {key}": value for key, value in model.request_args.items()}
    return found | {"endpoint": public_url(model.base_url)} if model.base_url else found
