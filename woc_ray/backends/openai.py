"""`openai:` models: OpenAI's Chat Completions, and every server that imitates it."""

import re
from typing import Any

from woc_ray.backends.base import BackendInfo, FailureKind, ModelSpec
from woc_ray.backends.hosted.client import ApiBackend, Body, count
from woc_ray.backends.hosted.endpoint import Service
from woc_ray.backends.hosted.faults import Fault
from woc_ray.backends.hosted.openai_batches import OpenAIBatches
from woc_ray.study import Model
from woc_ray.types import Completion, Ending, Reply, Request, Usage

SERVICE = Service("OPENAI", "https://api.openai.com/v1")
INFO = BackendInfo(hosted=True, max_choices=128, counts_max_tokens=True)

# Self-hosted servers fill omitted fields with defaults that truncate the distribution. The last is llama.cpp's name.
_NEUTRAL = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,
}
_CAP_NAMES = ("max_tokens", "max_completion_tokens")
_ENDINGS: dict[str | None, Ending] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length", "repetition"), "cut_off"),
    **dict.fromkeys(("content_filter", "refusal"), "refused"),
}
_ABOUT_N = re.compile(
    r"""['"`]n['"`]|(?<![\\\w'])n ?(?:[=>]|(?:must|is|should|param|cannot|greater)\b)|\bn_cmpl\b|: n\b"""
)
_UNKNOWN_FIELD = re.compile(r"unsupported|not supported|unrecogni[sz]ed|unknown|not permitted|unexpected|instead", re.I)
_BAD_VALUE = re.compile(rf"{_UNKNOWN_FIELD.pattern}|support|must|only|invalid|allowed|range|greater|positive", re.I)


def is_self_hosted(model: Model) -> bool:
    return not SERVICE.is_official(model) if model.self_hosted is None else model.self_hosted


def check(model: Model, request: Request) -> None:
    """TRANSITIONAL."""


def fingerprint(model: Model) -> dict[str, Any]:
    return SERVICE.fingerprint(model) | {"self_hosted setting": is_self_hosted(model)}


def prepare(model: Model, *, here: bool) -> ModelSpec:
    return SERVICE.prepare(model)


def create(spec: ModelSpec) -> "OpenAIBackend":
    return OpenAIBackend(spec)


class OpenAIBackend(ApiBackend):
    path = "/chat/completions"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, INFO, "openai", "AsyncOpenAI")
        self._self_hosted = is_self_hosted(spec.model)
        # Ollama drops the newer name without a word, and OpenAI's reasoning models refuse the older.
        self._cap_name = self._first_cap_name = _CAP_NAMES[not self._self_hosted]
        self._neutral = dict(_NEUTRAL)
        self._left_out: set[str] = set()
        self._n_works = False
        self._prompt_tried_without_n: str | None = None

    def body(self, request: Request) -> Body:
        pictures = [{"type": "image_url", "image_url": {"url": image.data_url}} for image in request.images]
        content = [*pictures, {"type": "text", "text": request.prompt}] if pictures else request.prompt
        system = [{"role": "system", "content": request.system}] if request.system else []
        optional = self._neutral | {"temperature": 1.0, "seed": request.seed} if self._self_hosted else {}
        return {
            "model": self._model.path,
            "messages": [*system, {"role": "user", "content": content}],
            self._cap_name: request.max_tokens,
            **{name: value for name, value in optional.items() if name not in self._left_out},
            **({"temperature": request.temperature} if request.temperature != 1 else {}),
            **({"n": request.n} if request.n > 1 else {}),
            **self._model.request_args,
        }

    def parse(self, reply: Body, request: Request, sent: Body) -> Completion:
        choices = reply["choices"][: request.n]
        placed = {choice.get("index"): choice for choice in choices}  # a choice's index gives its seed
        if len(placed) < len(choices) or not placed.keys() <= set(range(request.n)):
            placed = dict(enumerate(choices))
        replies = [_reply(placed[index]) if index in placed else None for index in range(request.n)]
        if not any(replies):
            raise ValueError("no choice came to an end")
        if len(choices) < request.n:
            self.info.max_choices = min(self.info.max_choices, len(choices))
        self._n_works |= len(choices) > 1
        usage = _usage(reply.get("usage"))
        if usage and usage.output_tokens > 2 * request.n * request.max_tokens:
            self._use_other_cap_name(sent)  # the server paid no heed to this one
        return Completion(replies, usage, seeded="seed" in sent, served_model=str(reply.get("model") or "") or None)

    def batches(self) -> OpenAIBatches:
        return OpenAIBatches(self)

    def capabilities(self) -> Body:
        return {
            "choices": self.info.max_choices,
            "no_greedy": self.info.no_greedy,
            "cap_name": self._cap_name,
            "neutral": dict(self._neutral),
            "left_out": sorted(self._left_out),
        }

    def restore(self, ways: Body) -> None:
        self.info.max_choices, self.info.no_greedy, self._cap_name = (
            ways["choices"],
            ways["no_greedy"],
            ways["cap_name"],
        )
        self._neutral, self._left_out = dict(ways["neutral"]), set(ways["left_out"])

    def adapt(self, fault: Fault, request: Request, sent: Body) -> tuple[FailureKind, str] | None:
        complaint = _without_echo(fault.message, request)

        def is_about(name: str) -> bool:
            return name in sent and (fault.field == name or bool(re.search(rf"\b{name}\b", complaint)))

        refused = fault.status in (400, 422)
        about_n = fault.field == "n" or (fault.status in (400, 422, 500, 501) and _ABOUT_N.search(complaint))
        if request.n > 1 and (about_n or fault.is_too_large_for_the_limit):
            self.info.max_choices = min(self.info.max_choices, request.n // 2)
            return "adapted", f"the server refused n={request.n}"
        if not refused:
            return None
        wrong_name = any(map(is_about, _CAP_NAMES)) and _UNKNOWN_FIELD.search(complaint + fault.codes)
        if wrong_name and self._use_other_cap_name(sent):
            return "adapted", f"the server wants {self._cap_name}"
        if is_about("temperature") and request.temperature == 0 and _BAD_VALUE.search(complaint + fault.codes):
            return "unavailable", "it cannot be run at temperature 0"
        if _fields(sent) != _fields(self.body(request)):
            return "adapted", "it was sent before the server's ways were known"
        if self._has_answered:
            return self._try_without_n(request)  # it has taken these fields before, so they are not the cause
        if is_about("top_k") and sent["top_k"] == 0 and "-1" in complaint:
            self._neutral["top_k"] = -1
            return "adapted", "the server's neutral top_k is -1"
        optional = [*_NEUTRAL, "seed"] + ["temperature"] * (request.temperature == 1)
        if fields := [name for name in optional if is_about(name) and name not in self._model.request_args]:
            self._left_out.update(fields)
            return "dropped", f"the server refused {', '.join(fields)}, so its own default applies"
        return self._try_without_n(request)

    def _use_other_cap_name(self, sent: Body) -> bool:
        if self._first_cap_name in sent:
            self._cap_name = next(name for name in _CAP_NAMES if name != self._first_cap_name)
        return self._first_cap_name in sent

    def _try_without_n(self, request: Request) -> tuple[FailureKind, str] | None:
        """A refusal that names no field may be about `n` or about the prompt. Asking for one choice tells which."""
        if request.n > 1 and not self._n_works:
            self.info.max_choices, self._prompt_tried_without_n = 1, request.prompt
            return "adapted", "trying again without n"
        if request.prompt == self._prompt_tried_without_n:
            self.info.max_choices, self._prompt_tried_without_n = INFO.max_choices, None
        return None


def _fields(body: Body) -> Body:
    return {name: value for name, value in body.items() if name != "messages"}


def _without_echo(message: str, request: Request) -> str:
    """An error may quote the request, whose words and field names are no complaint."""
    message = re.split(r"""['"](?:input|messages|body)['"]: """, message)[0]
    return message.split(request.prompt[:20])[0]


def _reply(choice: Body) -> Reply | None:
    message, reason = choice["message"], choice.get("finish_reason")
    if reason in ("abort", "error"):
        return None
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    reasoning, refusal = message.get("reasoning") or message.get("reasoning_content"), message.get("refusal")
    ending = "refused" if refusal else _ENDINGS.get(reason, "other")
    return Reply(str(content or refusal or ""), ending, reason and str(reason), str(reasoning) if reasoning else None)


def _usage(usage: Body | None) -> Usage | None:
    if not usage or usage.get("completion_tokens") is None:
        return None
    prompt, completion = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    input_tokens = count(usage.get("prompt_tokens"))
    return Usage(
        input_tokens=input_tokens,
        # Some servers count thinking in the total alone.
        output_tokens=max(count(usage["completion_tokens"]), count(usage.get("total_tokens")) - input_tokens),
        cache_read_tokens=count(prompt.get("cached_tokens")),
        cache_write_tokens=count(prompt.get("cache_write_tokens")),
        reasoning_tokens=count(completion.get("reasoning_tokens")),
    )
