"""`anthropic:` models, on the Messages API. It has no `n` and no seed, and samples at temperature 1 only."""

from typing import Any

from woc_ray.backends.base import BackendInfo, ModelSpec
from woc_ray.backends.hosted.anthropic_batches import AnthropicBatches
from woc_ray.backends.hosted.client import ApiBackend, Body, count
from woc_ray.backends.hosted.endpoint import Service
from woc_ray.backends.hosted.tokens import worth_caching
from woc_ray.study import Model
from woc_ray.types import Completion, Ending, Reply, Request, Usage

SERVICE = Service("ANTHROPIC", "https://api.anthropic.com")
INFO = BackendInfo(hosted=True, no_greedy="Anthropic's API samples at temperature 1 only")

_ENDINGS: dict[str | None, Ending] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "refused",
}


def check(model: Model, request: Request) -> None:
    """TRANSITIONAL."""


def fingerprint(model: Model) -> dict[str, Any]:
    return SERVICE.fingerprint(model)


def prepare(model: Model, *, here: bool) -> ModelSpec:
    return SERVICE.prepare(model)


def create(spec: ModelSpec) -> "AnthropicBackend":
    return AnthropicBackend(spec)


class AnthropicBackend(ApiBackend):
    path = "/v1/messages"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, INFO, "anthropic", "AsyncAnthropic")

    def body(self, request: Request) -> Body:
        pictures = [
            {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
            for image in request.images
        ]
        cache = {"cache_control": {"type": "ephemeral"}} if worth_caching(request) else {}
        return {
            "model": self._model.path,
            "max_tokens": request.max_tokens,
            **({"system": request.system} if request.system else {}),
            "messages": [{"role": "user", "content": [*pictures, {"type": "text", "text": request.prompt, **cache}]}],
            **self._model.request_args,
        }

    def parse(self, reply: Body, request: Request, sent: Body) -> Completion:
        def joined(kind: str) -> str:
            return "".join(block[kind] for block in reply["content"] if block["type"] == kind)

        reason = reply["stop_reason"]
        answer = Reply(
            joined("text"), _ENDINGS.get(reason, "other"), reason and str(reason), joined("thinking") or None
        )
        served = str(reply.get("model") or "") or None
        return Completion([answer], _usage(reply.get("usage")), seeded=False, served_model=served)

    def batches(self) -> AnthropicBatches:
        return AnthropicBatches(self)


def _usage(usage: Body | None) -> Usage | None:
    if not usage:
        return None
    read, written = count(usage.get("cache_read_input_tokens")), count(usage.get("cache_creation_input_tokens"))
    return Usage(
        input_tokens=count(usage.get("input_tokens")) + read + written,  # Anthropic counts the three apart
        output_tokens=count(usage.get("output_tokens")),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=count((usage.get("output_tokens_details") or {}).get("thinking_tokens")),
    )
