"""Holding a study to its cost cap and its token limits, before anything is sent."""

from collections.abc import Collection, Mapping
from pathlib import Path

from woc_ray.backends import provider
from woc_ray.backends.base import RequestFailed
from woc_ray.backends.hosted.prices import cost, prices_of
from woc_ray.backends.hosted.tokens import PromptSizes
from woc_ray.errors import InputError
from woc_ray.sampling.crowds import crowds_of
from woc_ray.sampling.quota import require_fit
from woc_ray.store.state import RunState
from woc_ray.study import APIS, Model, Prices, Study
from woc_ray.types import Image, Usage


def require_sendable(study: Study, images: Mapping[Path, Image]) -> None:
    by_digest = {image.digest: image for image in images.values()}
    for model in study.models:
        if model.provider in APIS and study.max_cost is not None:
            _known_prices(model)
        if model.tpm:
            sizes, charges_the_cap = PromptSizes(model.name), provider(model).INFO.counts_max_tokens
            try:
                for crowd, _ in crowds_of(study.model_copy(update={"models": (model,)}), 0, images):
                    require_fit(crowd.request(by_digest), sizes, charges_the_cap, "tokens", model.tpm)
            except RequestFailed as failure:
                raise InputError(f"{model.name}: {failure}") from None


def cap_for_the_ledger(stored: Study, state: RunState, asked: Collection[str]) -> float | None:
    """The cap is over the whole folder, so requests made before a price was known are priced now, and taken off it."""
    if (cap := stored.max_cost) is None:
        return None
    for model in stored.models:
        unpriced = state.unpriced[model.name]
        if model.provider in APIS and (unpriced.total() or model.name in asked):
            cap -= cost(_known_prices(model), Usage(**unpriced))
    return cap


def _known_prices(model: Model) -> Prices:
    if prices := prices_of(model):
        return prices
    raise InputError(
        f"The price of {model.name} is not known, so --max-cost cannot be kept. "
        "Give it in US dollars per million tokens, with --price INPUT,OUTPUT or as the model's `prices`."
    )
