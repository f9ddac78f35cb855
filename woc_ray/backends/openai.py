"""`openai:` models: OpenAI's Chat Completions and Batch APIs, and every server that imitates them."""

import json
import re
from collections.abc import Sequence
from urllib.parse import quote, urlsplit

from woc_ray.backends import base
from woc_ray.backends.base import Adaptation, BackendInfo, ModelSpec, request_args, unsupported
from woc_ray.backends.hosted import batches
from woc_ray.backends.hosted.batches import BatchCallFailed, BatchLookup, BatchRejection, BatchResult, BatchStatus
from woc_ray.backends.hosted.client import OUTDATED, Body, Service, SettingFields, count, identifier, text_in
from woc_ray.backends.hosted.costs import tier_in
from woc_ray.backends.hosted.errors import ErrorResponse, mapping
from woc_ray.backends.hosted.neutral import NeutralFields
from woc_ray.study import Model
from woc_ray.types import Completion, Ending, Message, Reply, Request, Usage

SERVICE = Service("OPENAI", "https://api.openai.com/v1")
INFO = BackendInfo(max_choices=128, counts_max_tokens=True)

_NEUTRAL = base.NEUTRAL_FIELDS | {"repeat_penalty": 1.0}  # llama.cpp's name
_MAX_STOP_STRINGS = 4  # on OpenAI's own API
_CAP_NAMES = ("max_tokens", "max_completion_tokens")
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length", "repetition"), "cut_off"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "prohibited_content"), "refused"),
}
_ABOUT_N = re.compile(
    r"""['"`]n['"`]|(?<![\\\w'])n ?(?:[=>]|(?:must|is|should|param|cannot|greater)\b)|\bn_cmpl\b|: n\b|"""
    r"candidate_?[cC]ount|[Mm]ultiple candidates"
)
_UNKNOWN_FIELD = re.compile(r"unsupported|not supported|unrecogni[sz]ed|unknown|not permitted|unexpected|instead", re.I)
_BAD_VALUE = re.compile(rf"{_UNKNOWN_FIELD.pattern}|support|must|only|invalid|allowed|range|greater|positive", re.I)

_OPENROUTER = "openrouter.ai"
_ABOUT_ROUTING = re.compile(r"""['"`]provider['"`](?!: ?['"])|(?:supplied|parameter|field): provider\b""")
# A router does not say which field its providers lack. Those whose defaults do the least harm are left out first.
_ROUTER_FALLBACKS = (
    ("seed", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"),
    ("top_k",),
    ("top_p", "temperature"),
)

_BATCH_ENDPOINT = "/v1/chat/completions"
_BATCH_LABEL = "woc_ray_ticket"  # outstanding batches carry this key in their metadata, so it cannot change
_MAX_CLOCK_ERROR = 2 * 86400  # seconds by which this machine's clock may be off
_NOT_RUN = {"batch_expired": "expired", "batch_cancelled": "cancelled"}

prepare = SERVICE.prepare


def is_self_hosted(model: Model) -> bool:
    return not SERVICE.is_official(model) if model.self_hosted is None else model.self_hosted


def check(model: Model, request: Request) -> None:
    fields = OpenAIBackend.setting_fields(model, request)
    if not is_self_hosted(model):
        for setting in ("reply_start", "top_k"):
            if setting in fields:
                fix = "Leave it out, or use a self-hosted model."
                raise unsupported(model, setting, f"OpenAI's API has no such option. {fix}")
        if len(request.params.stop) > _MAX_STOP_STRINGS:
            raise unsupported(model, "stop", f"OpenAI's API takes at most {_MAX_STOP_STRINGS} strings. Give fewer.")
    elif "thinking" in fields:
        del fields["thinking"]  # it shares chat_template_kwargs with the user's other template variables
        variables = request_args(model, request).get("chat_template_kwargs", {})
        if not isinstance(variables, dict) or "enable_thinking" in variables:
            fix = "must be a mapping without enable_thinking. Leave one of them out."
            raise unsupported(model, "thinking", f"chat_template_kwargs in request_args {fix}")
    base.check_no_collision(model, request, fields)


def fingerprint(model: Model) -> dict[str, object]:
    return SERVICE.fingerprint(model) | {"self_hosted setting": is_self_hosted(model)}


def create(spec: ModelSpec) -> "OpenAIBackend":
    return OpenAIBackend(spec)


class OpenAIBackend(batches.BatchBackend):
    """A client that learns from a server's refusals which fields, and how many choices, the server takes."""

    path = "/chat/completions"
    has_fields_to_learn = True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, INFO, "openai", "AsyncOpenAI")
        self.info.needs_probes = not SERVICE.is_official(spec.model)
        self._self_hosted = is_self_hosted(spec.model)
        # Ollama silently ignores the newer name, and OpenAI's reasoning models refuse the older.
        self._cap_name = self._first_cap_name = _CAP_NAMES[not self._self_hosted]
        self._neutral = NeutralFields(dict(_NEUTRAL))
        # A router may pass a request to a provider that ignores some of its fields, unless it is told not to.
        self._is_router = f".{urlsplit(spec.model.base_url or '').hostname}".endswith(f".{_OPENROUTER}")
        self._answered: set[tuple[bool, bool]] = set()  # of the bodies so far: whether greedy, and whether routed
        self._n_works = False
        self._prompt_tried_without_n: str | None = None

    def basic_body(self, request: Request) -> Body:
        params, messages = request.params, [_message(message) for message in request.messages]
        body = {"model": self._model.path, "messages": messages, self._cap_name: params.max_tokens}
        if self._self_hosted:
            body |= self._neutral.to_send(temperature=1.0, seed=request.seed)
        if params.temperature != 1:
            body["temperature"] = params.temperature
        if request.n > 1:
            body["n"] = request.n
        return body

    def body(self, request: Request) -> Body:
        body = super().body(request)
        routing = body.get("provider", {})
        if self._is_router and isinstance(routing, dict) and "provider" not in self._neutral.left_out:
            body["provider"] = {"require_parameters": True} | routing
        return body

    @staticmethod
    def setting_fields(model: Model, request: Request) -> SettingFields:
        params = request.params
        fields: SettingFields = {}
        if request.reply_start:
            fields["reply_start"] = {"continue_final_message": True, "add_generation_prompt": False}
        for name, value in (("top_p", params.top_p), ("top_k", params.top_k), ("stop", list(params.stop) or None)):
            if value is not None:
                fields[name] = {name: value}
        if params.thinking is not None and is_self_hosted(model):
            others = request_args(model, request).get("chat_template_kwargs")
            variables = (others if isinstance(others, dict) else {}) | {"enable_thinking": params.thinking}
            fields["thinking"] = {"chat_template_kwargs": variables}
        elif params.thinking is not None:
            fields["thinking"] = {"reasoning_effort": "medium" if params.thinking else "none"}
        return fields

    def parse(self, reply: Body, request: Request, sent: Body) -> Completion:
        choices = [mapping(choice) for choice in reply["choices"][: request.n]]
        # A choice's index gives its seed.
        placed = {choice["index"]: choice for choice in choices if choice.get("index") in range(request.n)}
        if len(placed) < len(choices):
            placed = dict(enumerate(choices))
        replies = [_reply(placed[index]) if placed.get(index) else None for index in range(request.n)]
        if not any(replies) or not any(choice.get("message") or choice.get("finish_reason") for choice in choices):
            raise ValueError("no choice came to an end")
        if len(choices) < request.n:
            self.info.max_choices = min(self.info.max_choices, len(choices))
        self._n_works |= len(choices) > 1
        self._answered.add((request.params.temperature == 0, "provider" in sent))
        served_by = self.redact(name) if isinstance(name := reply.get("provider"), str) and name.strip() else None
        self._is_router |= served_by is not None  # it may stand behind a gateway's address
        usage = _usage(mapping(reply.get("usage")))
        if usage and usage.output_tokens > 2 * request.n * request.params.max_tokens:
            self._use_other_cap_name(sent)  # the server ignored the name that was sent
        return Completion(
            replies,
            usage,
            seeded="seed" in sent,
            served_model=str(reply.get("model") or "") or None,
            served_by=served_by,
            cost=_reported_cost(mapping(reply.get("usage"))),
            tier=tier_in(reply),
        )

    def batches(self) -> "OpenAIBatches":
        return OpenAIBatches(self)

    def capabilities(self) -> Body:
        return {
            "choices": self.info.max_choices,
            "no_greedy": self.info.no_greedy,
            "cap_name": self._cap_name,
            "router": self._is_router,
            **self._neutral.saved(),
        }

    def restore(self, saved: Body) -> None:
        self.info.max_choices, self.info.no_greedy = saved["choices"], saved["no_greedy"]
        self._cap_name, self._is_router = saved["cap_name"], saved.get("router", self._is_router)
        self._neutral = NeutralFields.restored(saved)

    def adapt(self, error: ErrorResponse, request: Request, sent: Body) -> Adaptation | None:
        complaint, temperature = error.complaint(request), request.params.temperature

        def is_about(name: str) -> bool:
            return name in sent and error.names(name, request)

        about_n = error.field == "n" or (error.status in (400, 422, 500, 501) and _ABOUT_N.search(complaint))
        if request.n > 1 and (about_n or error.is_too_large_for_the_limit):
            stated = error.upper_bound if about_n else None
            fewer = stated if stated and stated < request.n else request.n // 2
            self.info.max_choices = min(self.info.max_choices, fewer)
            return "adapted", f"the server refused n={request.n}"
        if error.finds_no_provider:
            return OUTDATED if self.is_outdated(sent, request) else self._ask_the_router_for_less(request, sent)
        if error.status not in (400, 422):
            return None
        wrong_name = any(map(is_about, _CAP_NAMES)) and _UNKNOWN_FIELD.search(complaint + error.codes)
        if wrong_name and self._use_other_cap_name(sent):
            return "adapted", f"the server wants {self._cap_name}"
        if is_about("temperature") and temperature == 0 and _BAD_VALUE.search(complaint + error.codes):
            return "unavailable", "it cannot be run at temperature 0"
        if self.is_outdated(sent, request):
            return OUTDATED
        # `failure` has already dealt with the fields that the user set.
        if not self._has_taken_the_fields(request, sent):
            if "provider" in sent and (error.field == "provider" or _ABOUT_ROUTING.search(complaint)):
                self._neutral.left_out.add("provider")
                return "adapted", "the server is no router"
            if adapted := self._neutral.adapt(error, request, sent, self._optional_fields(request)):
                return adapted
        return self._try_without_n(request)

    def _has_taken_the_fields(self, request: Request, sent: Body) -> bool:
        """Return whether the server has answered such a body before, so that its fields cannot be an error's cause.

        An answer to a greedy request says nothing about samples: SGLang checks top_k only when it samples.
        """
        is_routed = "provider" in sent
        return bool(self._answered & {(False, is_routed), (request.params.temperature == 0, is_routed)})

    def _optional_fields(self, request: Request) -> list[str]:
        """Return the fields that we send of our own accord, and so may leave out."""
        asked_for = set(request_args(self._model, request)).union(*self.setting_fields(self._model, request).values())
        if request.params.temperature != 1:
            asked_for.add("temperature")
        return [name for name in (*_NEUTRAL, "seed", "temperature") if name not in asked_for]

    def _ask_the_router_for_less(self, request: Request, sent: Body) -> Adaptation:
        """Leave out more of our own fields, after a router found no provider that takes them all."""
        if "n" in sent:
            self.info.max_choices = 1
            return "adapted", "trying again without n"
        if not self._has_taken_the_fields(request, sent):
            if "max_completion_tokens" in sent and self._use_other_cap_name(sent):
                return "adapted", f"the server wants {self._cap_name}"
            optional = self._optional_fields(request)
            for group in _ROUTER_FALLBACKS:
                if names := [name for name in group if name in sent and name in optional]:
                    return self._neutral.leave_out(names)
        if request.params.temperature == 0:
            return "unavailable", "no provider runs it at temperature 0"
        fields = ", ".join(sorted(sent.keys() - {"model", "messages", "provider"}))
        return "fatal", f"no provider takes all of {fields}. Leave a setting out, or allow other providers"

    def _use_other_cap_name(self, sent: Body) -> bool:
        """Switch to the other name for the token cap, once only. Return whether the body had the first name."""
        if self._first_cap_name in sent:
            self._cap_name = next(name for name in _CAP_NAMES if name != self._first_cap_name)
        return self._first_cap_name in sent

    def _try_without_n(self, request: Request) -> Adaptation | None:
        """Ask for one choice, to find out whether an error that names no field is about `n` or about the prompt."""
        if request.n > 1 and not self._n_works:
            self.info.max_choices, self._prompt_tried_without_n = 1, request.prompt
            return "adapted", "trying again without n"
        if request.prompt == self._prompt_tried_without_n:
            self.info.max_choices, self._prompt_tried_without_n = INFO.max_choices, None
        return None


def _message(message: Message) -> Body:
    if not message.images:
        return {"role": message.role, "content": message.text}
    images = [{"type": "image_url", "image_url": {"url": image.data_url}} for image in message.images]
    return {"role": message.role, "content": [*images, {"type": "text", "text": message.text}]}


def _reply(choice: Body) -> Reply | None:
    """Read a choice, which has no message if it was filtered. Return None if the server broke it off."""
    message, reason = mapping(choice.get("message")), str(choice.get("finish_reason") or "")
    kind = reason.partition(":")[0].lower()  # Gemini adds a cause, as in "content_filter: PROHIBITED_CONTENT"
    if kind in ("abort", "error"):
        return None
    content = message.get("content")
    content = text_in(content) if isinstance(content, list) else content
    reasoning, refusal = message.get("reasoning") or message.get("reasoning_content"), message.get("refusal")
    ending = "refused" if refusal else _ENDINGS.get(kind, "other")
    return Reply(str(content or refusal or ""), ending, reason or None, str(reasoning) if reasoning else None)


def _reported_cost(usage: Body) -> float | None:
    """Read a router's charge. Zero counts as no report, since gateways give that for models that they cannot price."""
    charges = [usage.get("cost")]
    if usage.get("is_byok") is True:  # the provider bills the user's own key, and `cost` is only the router's fee
        charges.append(mapping(usage.get("cost_details")).get("upstream_inference_cost"))
    return sum(float(each) for each in charges if isinstance(each, int | float) and 0 < each < 1e6) or None


def _usage(usage: Body) -> Usage | None:
    if usage.get("completion_tokens") is None:
        return None
    prompt, completion = mapping(usage.get("prompt_tokens_details")), mapping(usage.get("completion_tokens_details"))
    input_tokens = count(usage.get("prompt_tokens"))
    return Usage(
        input_tokens=input_tokens,
        # Some servers count thinking in the total alone.
        output_tokens=max(count(usage["completion_tokens"]), count(usage.get("total_tokens")) - input_tokens),
        cache_read_tokens=count(prompt.get("cached_tokens")),
        cache_write_tokens=count(prompt.get("cache_write_tokens")),
        reasoning_tokens=count(completion.get("reasoning_tokens")),
    )


class OpenAIBatches(batches.BatchApi):
    """The Batch API: upload a file of requests, and later download a file of replies and a file of errors."""

    path = "/batches"
    max_requests = 50_000

    def line(self, custom_id: str, body: Body) -> bytes:
        line = {"custom_id": custom_id, "method": "POST", "url": _BATCH_ENDPOINT, "body": body}
        return json.dumps(line).encode() + b"\n"

    async def prepare(self, token: str, lines: Sequence[bytes]) -> str:
        content = b"".join(lines)
        file = (f"woc-ray-{token}.jsonl", content, "application/jsonl")
        async with self._calling():
            upload = self._client.files.create(file=file, purpose="batch", timeout=batches.upload_timeout(content))
            return identifier((await upload).id)

    async def create(self, token: str, lines: Sequence[bytes], recovery_id: str | None) -> str:
        batch: Body = {"input_file_id": recovery_id, "endpoint": _BATCH_ENDPOINT, "completion_window": "24h"}
        try:
            return await self._post_batch(self.path, json.dumps(batch | {"metadata": {_BATCH_LABEL: token}}).encode())
        except BatchCallFailed as failure:
            if failure.status in (400, 422) and "metadata" in str(failure):  # its file identifies the batch too
                return await self._post_batch(self.path, json.dumps(batch).encode())
            raise

    async def find(self, token: str, size: int, recovery_id: str | None, sent_at: float) -> BatchLookup:
        async with self._calling():
            after = None
            while True:
                page = await self._get(self.path, limit=100, after=after)
                for batch in page["data"]:
                    label = (batch.get("metadata") or {}).get(_BATCH_LABEL)
                    if label == token or batch.get("input_file_id") == recovery_id:
                        return BatchLookup(identifier(batch["id"]))
                if not page.get("has_more") or page["data"][-1]["created_at"] < sent_at - _MAX_CLOCK_ERROR:
                    return BatchLookup()
                after = page["data"][-1]["id"]

    async def status(self, batch_id: str) -> BatchStatus:
        async with self._calling():
            batch = await self._get(f"{self.path}/{quote(batch_id, safe='')}")
            state, counts = identifier(batch["status"]), batch.get("request_counts") or {}
            files = filter(None, [batch.get("output_file_id"), batch.get("error_file_id")])
            paths = [f"/files/{quote(file, safe='')}/content" for file in files]
            ended_early = state if state in ("failed", "expired", "cancelled") else None
            ended = state == "completed" or bool(ended_early)
            succeeded, failed = count(counts.get("completed")), count(counts.get("failed"))
            rejections = _rejections(batch) if state == "failed" and not (paths or succeeded) else ()
            return BatchStatus(batch_id, state, ended, succeeded, failed, paths, ended_early, rejections)

    def _result(self, line: Body) -> BatchResult:
        custom_id, response = identifier(line["custom_id"]), line.get("response")
        code = str((line.get("error") or {}).get("code"))
        if code in _NOT_RUN:
            return BatchResult(custom_id, not_run=_NOT_RUN[code])
        if not response:
            status = 400 if "invalid" in code else 500
            return BatchResult(custom_id, error=ErrorResponse.from_body(status, line["error"]))
        if (status := int(response["status_code"])) == 200:
            return BatchResult(custom_id, reply=response.get("body") or {})
        return BatchResult(custom_id, error=ErrorResponse.from_body(status, response.get("body") or line.get("error")))


def _rejections(batch: Body) -> list[BatchRejection]:
    errors = (batch.get("errors") or {}).get("data") or [{"code": "server_error", "message": "no reason was given"}]
    found = []
    for error in errors:
        position = count(error["line"]) - 1 if error.get("line") else None
        status = 500 if error.get("code") in ("server_error", "internal_error") else 400
        found.append((position, ErrorResponse.from_body(status, error)))
    return found
