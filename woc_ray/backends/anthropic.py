"""`anthropic:` models, on the Messages API. It has no `n` and no seed, and samples at temperature 1 only."""

import json
import re
from collections.abc import Sequence
from contextlib import aclosing
from urllib.parse import quote, urlsplit

from woc_ray.backends import base
from woc_ray.backends.base import SENDS_NEUTRAL_FIELDS, Adaptation, BackendInfo, ModelSpec, unsupported
from woc_ray.backends.hosted import batches
from woc_ray.backends.hosted.batches import BatchCallFailed, BatchLookup, BatchRejection, BatchResult, BatchStatus
from woc_ray.backends.hosted.client import (
    OUTDATED,
    ApiBackend,
    Body,
    Service,
    SettingFields,
    count,
    identifier,
    text_in,
)
from woc_ray.backends.hosted.costs import tier_in, worth_caching
from woc_ray.backends.hosted.errors import ErrorResponse, mapping
from woc_ray.backends.hosted.neutral import NeutralFields
from woc_ray.study import Model
from woc_ray.types import Completion, Ending, Message, Reply, Request, Usage

SERVICE = Service("ANTHROPIC", "https://api.anthropic.com")
INFO = BackendInfo(no_greedy="Anthropic's API samples at temperature 1 only")

_NEUTRAL = {"temperature": 1.0, "top_p": 1.0, "top_k": 0}  # all the sampling fields that the protocol has had
_ENDINGS: dict[str | None, Ending] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "refused",
}
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d\d?)\b)?")
_FIRST_ADAPTIVE = (4, 6)  # from this version on, models decide how long to think, and refuse a prefill
_MIN_THINKING_BUDGET = 1024

_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_NOT_RUN = {"expired": "expired", "canceled": "cancelled"}

fingerprint = SERVICE.fingerprint


def prepare(model: Model, *, here: bool) -> ModelSpec:
    spec = SERVICE.prepare(model, here=here)
    if model.self_hosted:
        spec.served[SENDS_NEUTRAL_FIELDS] = True
    return spec


def check(model: Model, request: Request) -> None:
    params, start = request.params, request.reply_start
    if params.temperature not in (0, 1):  # the greedy reply is reported as unavailable
        raise unsupported(model, "temperature", "it samples at temperature 1 only. Leave it out.")
    if params.top_k is not None or params.top_p not in (None, 1):
        setting = "top_p" if params.top_k is None else "top_k"
        raise unsupported(model, setting, "Anthropic's API has no such option. Leave it out.")
    if start and (_version(model) or (0, 0)) >= _FIRST_ADAPTIVE:
        raise unsupported(model, "reply_start", "Claude takes no prefill from version 4.6 on. Leave it out.")
    if start != start.rstrip():
        raise unsupported(model, "reply_start", "Anthropic's API refuses one that ends in white space. Remove that.")
    if start and params.thinking:
        raise unsupported(model, "reply_start", "Claude cannot think before a prefill. Set thinking to false.")
    if params.thinking and _needs_thinking_budget(model) and params.max_tokens <= _MIN_THINKING_BUDGET:
        raise unsupported(model, "thinking", f"it needs max_tokens above {_MIN_THINKING_BUDGET}. Raise that.")
    base.check_no_collision(model, request, AnthropicBackend.setting_fields(model, request))


def create(spec: ModelSpec) -> "AnthropicBackend":
    return AnthropicBackend(spec)


class AnthropicBackend(batches.BatchBackend):
    path = "/v1/messages"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, INFO, "anthropic", "AsyncAnthropic")
        self.info.needs_probes = not SERVICE.is_official(spec.model)
        self.has_fields_to_learn = bool(spec.served.get(SENDS_NEUTRAL_FIELDS))
        self._neutral = NeutralFields(dict(_NEUTRAL) if self.has_fields_to_learn else {})

    def basic_body(self, request: Request) -> Body:
        body: Body = {"model": self._model.path, "max_tokens": request.params.max_tokens, **self._neutral.to_send()}
        turns = request.messages
        if turns[0].role == "system":
            body["system"], turns = turns[0].text, turns[1:]
        body["messages"] = messages = [_message(message) for message in turns]
        if worth_caching(request):
            question = messages[-2 if request.reply_start else -1]
            question["content"][-1]["cache_control"] = {"type": "ephemeral"}
        return body

    @staticmethod
    def setting_fields(model: Model, request: Request) -> SettingFields:
        params = request.params
        fields: SettingFields = {}
        if params.stop:
            fields["stop"] = {"stop_sequences": list(params.stop)}
        if params.thinking and _needs_thinking_budget(model):
            budget = max(_MIN_THINKING_BUDGET, params.max_tokens // 2)
            fields["thinking"] = {"thinking": {"type": "enabled", "budget_tokens": budget}}
        elif params.thinking is not None:
            fields["thinking"] = {"thinking": {"type": "adaptive" if params.thinking else "disabled"}}
        return fields

    def parse(self, reply: Body, request: Request, sent: Body) -> Completion:
        content, reason, usage = reply.get("content"), reply.get("stop_reason"), mapping(reply.get("usage"))
        if not (reason or isinstance(content, list)):
            raise ValueError("not a message")
        reason = str(reason) if reason else None
        answer = Reply(text_in(content), _ENDINGS.get(reason, "other"), reason, text_in(content, "thinking") or None)
        served = str(reply.get("model") or "") or None
        return Completion([answer], _usage(usage), seeded=False, served_model=served, tier=tier_in(usage))

    def adapt(self, error: ErrorResponse, request: Request, sent: Body) -> Adaptation | None:
        if error.status not in (400, 422):
            return None
        if self.is_outdated(sent, request):
            return OUTDATED
        return None if self._has_answered else self._neutral.adapt(error, request, sent, self._neutral.values)

    def capabilities(self) -> Body:
        return self._neutral.saved()

    def restore(self, saved: Body) -> None:
        self._neutral = NeutralFields.restored(saved)

    def batches(self) -> "AnthropicBatches":
        return AnthropicBatches(self)


def _version(model: Model) -> tuple[int, int] | None:
    """Return the version in a name such as claude-haiku-4-5. For any other name, the server has to say what works."""
    found = _VERSION.search(model.path)
    return (int(found[1]), int(found[2] or 0)) if found else None


def _needs_thinking_budget(model: Model) -> bool:
    return (_version(model) or _FIRST_ADAPTIVE) < _FIRST_ADAPTIVE


def _message(message: Message) -> Body:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
        for image in message.images
    ]
    return {"role": message.role, "content": [*images, {"type": "text", "text": message.text}]}


def _usage(usage: Body) -> Usage:
    read, written = count(usage.get("cache_read_input_tokens")), count(usage.get("cache_creation_input_tokens"))
    return Usage(
        input_tokens=count(usage.get("input_tokens")) + read + written,  # Anthropic reports these separately
        output_tokens=count(usage.get("output_tokens")),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=count(mapping(usage.get("output_tokens_details")).get("thinking_tokens")),
    )


class AnthropicBatches(batches.BatchApi):
    """The Message Batches API. A batch has no label, so we can recognise ours only by the ids in its results."""

    path = "/v1/messages/batches"
    max_requests = 100_000

    def __init__(self, backend: ApiBackend) -> None:
        super().__init__(backend)
        self._tokens: dict[str, str] = {}  # by batch id, for the batches whose results have been read

    def line(self, custom_id: str, body: Body) -> bytes:
        return json.dumps({"custom_id": custom_id, "params": body}).encode()

    async def prepare(self, token: str, lines: Sequence[bytes]) -> str | None:
        """Return the id of the account's latest batch, if any. Ours will be listed before it."""
        try:
            async with self._calling():
                return next((identifier(batch["id"]) for batch in (await self._get(self.path, limit=1))["data"]), None)
        except BatchCallFailed as failure:
            if not failure.arrived or failure.status in (401, 429):
                raise
            return None  # a gateway may pass batches on, and yet not list them

    async def create(self, token: str, lines: Sequence[bytes], recovery_id: str | None) -> str:
        return await self._post_batch(self.path, b'{"requests": [%b]}' % b",".join(lines))

    async def find(self, token: str, size: int, recovery_id: str | None, sent_at: float) -> BatchLookup:
        undecided = False
        for listed in await self._listed_since(recovery_id, size):
            status = listed if listed.ended else await self.status(listed.id)  # the list may lag
            if not status.ended:
                undecided = True
            elif await self._token_of(status) == token:
                return BatchLookup(status.id)
        return BatchLookup(undecided=undecided)

    async def status(self, batch_id: str) -> BatchStatus:
        async with self._calling():
            return self._status(await self._get(f"{self.path}/{quote(batch_id, safe='')}"))

    def rejection(self, error: ErrorResponse) -> BatchRejection:
        place = re.match(r"requests\.(\d+)\.", error.message)
        return int(place[1]) if place else None, error

    async def _listed_since(self, recovery_id: str | None, size: int) -> list[BatchStatus]:
        async with self._calling():
            found: list[BatchStatus] = []
            after = None
            while True:
                page = await self._get(self.path, limit=100, after_id=after)
                for batch in page["data"]:
                    if batch["id"] == recovery_id:
                        return found
                    if sum(map(count, batch["request_counts"].values())) == size:
                        found.append(self._status(batch))
                if not page.get("has_more"):
                    return found
                after = page["data"][-1]["id"]

    async def _token_of(self, status: BatchStatus) -> str:
        if status.id not in self._tokens:
            async with aclosing(self.results(status)) as results:
                first = await anext(results, None)
            if first is None:
                raise BatchCallFailed(f"the results of {self._backend.redact(status.id)} cannot be read")
            self._tokens[status.id] = first.custom_id.partition("-")[0]
        return self._tokens[status.id]

    def _status(self, batch: Body) -> BatchStatus:
        batch_id, state, counts = identifier(batch["id"]), batch["processing_status"], batch["request_counts"]
        results = batch.get("results_url") or ""
        ours = urlsplit(str(self._client.base_url))[:2], ("", "")
        if not results or urlsplit(results)[:2] not in ours:  # never send the key to another server
            results = f"{self.path}/{quote(batch_id, safe='')}/results"
        failed = sum(count(counts.get(name)) for name in ("errored", *_NOT_RUN))
        return BatchStatus(batch_id, str(state), state == "ended", count(counts.get("succeeded")), failed, [results])

    def _result(self, line: Body) -> BatchResult:
        custom_id, result = identifier(line["custom_id"]), line["result"]
        if result["type"] == "succeeded":
            return BatchResult(custom_id, reply=result.get("message") or {})
        if result["type"] in _NOT_RUN:
            return BatchResult(custom_id, not_run=_NOT_RUN[result["type"]])
        error = result["error"].get("error", result["error"])
        status = _STATUS_OF_ERROR.get(error.get("type"), 500)
        return BatchResult(custom_id, error=ErrorResponse.from_body(status, error))
