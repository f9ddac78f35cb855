"""Whether a model can be shown images."""

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError
from woc_ray.study import ENGINES


def require_sight(spec: ModelSpec, most_images: int) -> None:
    """Before anything starts. `most_images` is the most that one question has."""
    if spec.model.provider in ENGINES:
        raise InputError(f"{spec.model.name} cannot be given images. Use an API model, or leave the images out.")
