"""A study: questions x models x variants, and the settings that they share."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args
from urllib.parse import urlsplit, urlunsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from woc_ray.errors import InputError, did_you_mean
from woc_ray.records import COLOURS, NUMERIC_TYPES, AnswerType, Extract, Form, digest
from woc_ray.stopping import Margin

DEFAULT_MODEL = "local:Qwen/Qwen2.5-1.5B-Instruct"
ENGINES = ("vllm", "local")
APIS = ("openai", "anthropic")

# The prompts of Chuang et al., arXiv 2501.17310.
SYSTEM_PROMPT = "You must provide a final answer."
USER_PROMPT = (
    "{question} Think step-by-step. You have to use the following format "
    "Reasoning: [Your step-by-step reasoning] Final answer: [A number. No other text or explanation]"
)
EXTRACTION_PROMPT = "{initial_response}. Therefore the final answer (arabic numerals) is"


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


T = TypeVar("T", bound=BaseModel)
Count = Annotated[int, BeforeValidator(_not_a_truth_value), Field(ge=1, le=10**9)]
Positive = Annotated[float, BeforeValidator(_not_a_truth_value), Field(gt=0)]
Price = Annotated[float, BeforeValidator(_not_a_truth_value), Field(ge=0)]

_NUMBER = TypeAdapter(FiniteFloat)
_YES_OR_NO = dict.fromkeys(["yes", "y", "true", "1"], "yes") | dict.fromkeys(["no", "n", "false", "0"], "no")

_ENGINE_SETTINGS = ("engine_args", "start_timeout", "replicas", "gpus", "accelerator")
# These are the product's to set: it relies on them, or promises that they are neutral.
_RESERVED_FIELDS = {"model", "messages", "system", "n", "seed", "stream", "max_tokens", "max_completion_tokens"}
_RESERVED_FIELDS |= {"temperature"}


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                parts = {"variants": Variant.model_fields, "models": Model.model_fields}
                homes = [home for home, fields in parts.items() if key in fields]
                advice = f"It belongs under '{homes[0]}'." if homes else did_you_mean(str(key), cls.model_fields)
                raise ValueError(f"unknown key '{key}'. {advice}")
        return given


class Question(_Settings):
    """What to ask. Without an `id` it gets one from its text. docs/answer-types.md explains `type`."""

    question: str
    id: str = Field(default="", coerce_numbers_to_str=True)
    type: AnswerType = "number"
    choices: tuple[str, ...] = Field(default=(), validate_default=True)
    scale: tuple[float, float] | None = Field(default=None, validate_default=True)
    answer: float | str | None = None
    images: tuple[Path, ...] = ()
    prompts: dict[str, str] = Field(default_factory=dict)  # the whole prompt by variant; it is asked in no other

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def form(self) -> Form:
        return Form(self.type, self.choices, self.scale, self.question)

    @field_validator("type", mode="before")
    @classmethod
    def _is_a_known_type(cls, given: object) -> str:
        name = re.sub(r"[ /-]", "_", str(given).strip().lower()).replace("color", "colour")
        if name not in get_args(AnswerType):
            raise ValueError(f"'{given}' is not a type of answer. {did_you_mean(name, get_args(AnswerType))}")
        return name

    @field_validator("choices", mode="before")
    @classmethod
    def _are_text(cls, given: object) -> list[str]:
        if not isinstance(given, list | tuple):
            raise ValueError("must be a list, as in [left, right]")
        if any(isinstance(choice, bool) or not isinstance(choice, str | int | float) for choice in given):
            raise ValueError("must be text. In YAML, put quotes around yes, no, true and false.")
        return [" ".join(str(choice).split()) for choice in given]

    @field_validator("choices")
    @classmethod
    def _choices_suit_the_type(cls, choices: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if info.data.get("type") != "choice":
            if choices:
                raise ValueError("only a question of type 'choice' has them. Set the type, or leave them out.")
        elif len(choices) < 2 or not all(choices) or len(set(map(str.casefold, choices))) < len(choices):
            raise ValueError("a question of type 'choice' needs two or more, each different and none blank")
        return choices

    @field_validator("scale")
    @classmethod
    def _scale_suits_the_type(cls, scale: tuple[float, float] | None, info: ValidationInfo) -> object:
        if scale is None and info.data.get("type") == "rating":
            raise ValueError("a rating needs its lowest and highest value, as in [0, 10]")
        if scale and info.data.get("type") not in NUMERIC_TYPES:
            raise ValueError("only a rating or a number has one. Change the type, or leave it out.")
        if scale and scale[0] >= scale[1]:
            raise ValueError("must run from low to high, as in [0, 10]")
        return scale

    @field_validator("answer", mode="before")
    @classmethod
    def _answer_suits_the_type(cls, given: object, info: ValidationInfo) -> float | str | None:
        if given is None or not {"type", "choices", "scale"} <= info.data.keys():
            return None  # one of those has an error of its own
        if info.data["type"] not in NUMERIC_TYPES:
            return _label(given, info.data["type"], info.data["choices"])
        value, scale = _NUMBER.validate_python(given), info.data["scale"]
        if scale and not scale[0] <= value <= scale[1]:
            raise ValueError(f"{value:g} is outside the scale, {scale[0]:g} to {scale[1]:g}")
        return value

    @field_validator("question")
    @classmethod
    def _not_blank(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("the question is empty")
        return text.strip()

    @model_validator(mode="after")
    def _derive_id(self) -> Self:
        if not self.id:
            object.__setattr__(self, "id", f"{slug(self.question, 32) or 'q'}-{digest(self.question)[:8]}")
        return self


def _label(given: object, kind: AnswerType, choices: tuple[str, ...]) -> str:
    """A true answer, spelt as a reply that gives it is read."""
    if kind == "colours" and isinstance(given, list | tuple):
        given = ", ".join(map(str, given))
    text = " ".join(str(given).split())
    known = {"yes_no": _YES_OR_NO, "choice": {choice.casefold(): choice for choice in choices}}.get(kind, COLOURS)
    if isinstance(given, float) and text not in known:
        text = text.removesuffix(".0")  # a spreadsheet's 1 comes as 1.0
    parts = [word for word in re.findall(r"[^\s,;]+", text) if word != "and"] if kind == "colours" else [text]
    for part in parts or [text]:
        if part.casefold() not in known:
            raise ValueError(f"'{part}' is no answer of type '{kind}'. {did_you_mean(part, set(known.values()))}")
    return ", ".join(known[part.casefold()] for part in parts)


class Variant(_Settings):
    """A named prompt with its sampling settings. `{question}` in the prompt stands for the question."""

    name: str = Field(default="default", min_length=1)
    system: str = SYSTEM_PROMPT
    prompt: str = USER_PROMPT
    temperature: float = Field(default=1.0, gt=0, le=2)
    max_tokens: Count | None = None
    wording: str | None = None  # where its prompts come from, for the record

    @field_validator("prompt")
    @classmethod
    def _holds_the_question(cls, prompt: str) -> str:
        if "{question}" not in prompt:
            raise ValueError("must contain {question}, which stands for the question's text")
        return prompt


class Prices(_Settings):
    """US dollars per million tokens."""

    input: Price
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None


class Model(_Settings):
    """A model and how to reach it. docs/studies.md explains each setting."""

    name: str
    max_tokens: Count | None = None
    engine_args: dict[str, Any] = Field(default_factory=dict, repr=False)
    start_timeout: Positive = 1200
    replicas: Count | None = None
    gpus: Annotated[Positive, Field(le=1)] | None = None
    accelerator: str | None = None
    base_url: str | None = Field(default=None, repr=False)
    api_key_env: str | None = None
    self_hosted: bool | None = None
    rpm: Positive | None = None
    tpm: Positive | None = None
    concurrency: Count | None = None
    timeout: Positive | None = None
    prices: Prices | None = None
    request_args: dict[str, Any] = Field(default_factory=dict)

    @field_validator("name")
    @classmethod
    def _has_a_known_prefix(cls, name: str) -> str:
        prefix, colon, rest = name.strip().partition(":")
        known = [f"{provider}:" for provider in ENGINES + APIS]
        if not colon:
            raise ValueError(f"'{name}' needs a prefix that says where it runs. Choose from: {', '.join(known)}")
        if prefix + colon not in known:
            raise ValueError(f"'{name}' has an unknown prefix. {did_you_mean(prefix + colon, known)}")
        if not rest.strip():
            raise ValueError(f"'{name}' needs a model's name after the colon")
        return f"{prefix}:{rest.strip()}"

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name_and_no_key(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", name):
            raise ValueError("must be the name of an environment variable, in capitals, and not the key itself")
        return name

    @field_validator("engine_args", "request_args")
    @classmethod
    def _as_it_will_be_stored(cls, arguments: dict[str, Any]) -> Any:
        try:
            return json.loads(json.dumps(arguments, allow_nan=False))
        except (TypeError, ValueError):
            raise ValueError("may hold only text, numbers, lists and mappings. Put quotes around a date.") from None

    @model_validator(mode="after")
    def _settings_suit_the_provider(self) -> Self:
        defaults = Model.model_construct(name=self.name, max_tokens=self.max_tokens)
        for setting, value in self:
            is_for_engines = setting in _ENGINE_SETTINGS
            if value != getattr(defaults, setting) and is_for_engines != (self.provider in ENGINES):
                kinds = " and ".join(f"{provider}:" for provider in (ENGINES if is_for_engines else APIS))
                raise ValueError(f"{setting} is for {kinds} models, not for {self.name}. Leave it out.")
        if reserved := sorted(_RESERVED_FIELDS & self.request_args.keys()):
            raise ValueError(f"request_args cannot set '{reserved[0]}', which comes from the study. Leave it out.")
        return self

    @property
    def provider(self) -> str:
        return self.name.partition(":")[0]

    @property
    def path(self) -> str:
        return self.name.partition(":")[2]


class Study(_Settings):
    """What to sample: every question, from every model, in every variant, `n` times."""

    questions: tuple[Question, ...]
    models: tuple[Model, ...] = (Model(name=DEFAULT_MODEL),)
    variants: tuple[Variant, ...] = (Variant(),)
    name: str = "study"
    n: Count = 100
    until: str | None = Field(default=None, coerce_numbers_to_str=True)
    seed: int | None = Field(default=None, ge=0)
    max_tokens: Count = 1024
    extract: Extract = "missing"
    max_cost: Price | None = None
    batch: bool = False
    both_conditions: bool = False  # a question with images is asked without them too

    @field_validator("questions", "models", mode="before")
    @classmethod
    def _accept_plain_text(cls, given: Any, info: Any) -> Any:
        key = "question" if info.field_name == "questions" else "name"
        items = [given] if isinstance(given, str) else given
        if not isinstance(items, list | tuple):
            return items
        return [{key: item} if isinstance(item, str) else item for item in items]

    @field_validator("until")
    @classmethod
    def _is_a_margin(cls, given: str | None) -> str | None:
        return given if given is None else str(Margin.parse(given))

    @model_validator(mode="after")
    def _until_can_work(self) -> Self:
        if self.until and self.batch:
            raise ValueError("--until needs replies as they come, and a batch can take a day. Leave one of them out.")
        if self.until and not any(question.type in NUMERIC_TYPES for question in self.questions):
            raise ValueError("--until is a margin for a median, and no question here has one. Leave it out.")
        return self

    @model_validator(mode="after")
    def _each_is_there_once(self) -> Self:
        _require_distinct("question", (question.id for question in self.questions))
        _require_distinct("model", (model.name for model in self.models))
        _require_distinct("variant", (variant.name for variant in self.variants))
        names = [variant.name for variant in self.variants]
        for question in self.questions:
            if unknown := sorted(question.prompts.keys() - names):
                advice = did_you_mean(unknown[0], names)
                raise ValueError(f"'{question.id}' has a prompt for '{unknown[0]}', which is no variant. {advice}")
        for model, variant in product(self.models, self.variants):
            if model.provider == "anthropic" and variant.temperature != 1:
                raise ValueError(f"{model.name} samples at temperature 1 only, so it cannot run '{variant.name}'")
        return self


def prompt_for(question: Question, variant: Variant) -> str | None:
    """The prompt, with `{question}` still in it, or None if the question is not asked in this variant."""
    if question.prompts:
        return question.prompts.get(variant.name)
    if variant.prompt != USER_PROMPT or question.form == Form():
        return variant.prompt
    return USER_PROMPT.replace("A number", _wanted(question.form))


def extraction_prompt(form: Form) -> str:
    if form.type == "number":
        return EXTRACTION_PROMPT
    wanted = _wanted(form)
    return EXTRACTION_PROMPT.replace("arabic numerals", wanted[0].lower() + wanted[1:])


def _wanted(form: Form) -> str:
    if form.scale:
        return "A number from {:.15g} to {:.15g}".format(*form.scale)
    return {
        "yes_no": "Yes or no",
        "choice": "One of: " + ", ".join(f'"{choice}"' for choice in form.choices),
        "colour": "The name of one color",
        "colours": "The names of the colors in order, separated by commas",
    }[form.type]


def _require_distinct(what: str, names: Iterable[str]) -> None:
    counts = Counter(names)
    if not counts:
        raise ValueError(f"a study needs at least one {what}")
    name, count = counts.most_common(1)[0]
    if count > 1:
        raise ValueError(f"the {what} '{name}' is there {count} times. Remove or rename the repeats.")


def slug(text: str, length: int) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:length].strip("-")


def public_url(url: str) -> str:
    """Without the parts that can hold a key."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2].lower(), parts.path.rstrip("/"), "", ""))


def validated(kind: type[T], settings: object, source: str = "") -> T:
    """Build settings from plain values, with errors worded for a person."""
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in first["loc"])
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
        raise InputError(": ".join(filter(None, [source, place, problem]))) from None
