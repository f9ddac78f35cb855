"""TRANSITIONAL: use `provider(model).check_images(model)`, and set `spec.max_images`."""

from woc_ray.backends import provider
from woc_ray.backends.base import ModelSpec
from woc_ray.study import Model


def check_supports_images(model: Model) -> None:
    provider(model).check_images(model)


def allow_images(spec: ModelSpec, max_images: int) -> None:
    spec.max_images = max_images
