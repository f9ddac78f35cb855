"""A study: questions x models x variants, and the settings that they share."""

from woc_ray.study.model import APIS, DEFAULT_MODEL, ENGINES, Model, Prices, label_of, public_url
from woc_ray.study.question import Question
from woc_ray.study.settings import slug, validated
from woc_ray.study.study import BaseStudy
from woc_ray.study.variant import Example, Variant, extraction_prompt, fill_prompts

__all__ = [
    "APIS",
    "DEFAULT_MODEL",
    "ENGINES",
    "BaseStudy",
    "Example",
    "Model",
    "Prices",
    "Question",
    "Variant",
    "extraction_prompt",
    "fill_prompts",
    "label_of",
    "public_url",
    "slug",
    "validated",
]
