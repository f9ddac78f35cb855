"""Whether a model can be shown images. An API model's provider has to say so itself, by refusing the request."""

import re
from contextlib import suppress
from importlib import util
from typing import Any

from woc_ray.backends import weights
from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError
from woc_ray.study import ENGINES, Model

# Loose on purpose: the engine, which knows each architecture, checks again when it starts.
_SIGN_OF_SIGHT = re.compile(r"(?:^|_)(?:vision|visual|image|img|vit|mm|patch_size)(?:_|$)")


def check_supports_images(model: Model, folder: str | None = None) -> None:
    """By its config.json, with no weights downloaded. A model that cannot be found is left for `prepare` to report."""
    config = None
    if model.provider in ENGINES and util.find_spec("huggingface_hub"):
        with suppress(InputError):
            config = weights.config(model, folder)
    if config is not None and not _mentions_images(config):
        raise blind(model)


def allow_images(spec: ModelSpec, max_images: int) -> None:
    """Before anything starts. `max_images` is the most that one question has, which the engine has to allow."""
    check_supports_images(spec.model, spec.weights)
    spec.max_images = max_images


def blind(model: Model) -> InputError:
    return InputError(
        f"{model.name} cannot be given images: it reads text only. Choose a model that sees, such as "
        f"{model.provider}:HuggingFaceTB/SmolVLM-256M-Instruct, or leave the images out."
    )


def _mentions_images(config: Any) -> bool:
    return isinstance(config, dict) and any(
        (value is not None and _SIGN_OF_SIGHT.search(key)) or (key.endswith("_config") and _mentions_images(value))
        for key, value in config.items()
    )
