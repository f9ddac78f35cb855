"""A question, and the type of its answer."""

import re
from pathlib import Path
from typing import Self, get_args

from pydantic import Field, FiniteFloat, JsonValue, TypeAdapter, ValidationInfo, field_validator, model_validator

from woc_ray.errors import did_you_mean
from woc_ray.study.settings import Settings, slug
from woc_ray.types import COLOURS, NUMERIC_TYPES, AnswerType, Form, digest

_NUMBER = TypeAdapter(FiniteFloat)
_YES_OR_NO = dict.fromkeys(["yes", "y", "true", "1"], "yes") | dict.fromkeys(["no", "n", "false", "0"], "no")


class Question(Settings):
    """What to ask. Without an `id` it gets one from its text. docs/answer-types.md explains `type`."""

    question: str
    id: str = Field(default="", coerce_numbers_to_str=True)
    type: AnswerType = "number"
    choices: tuple[str, ...] = Field(default=(), validate_default=True)
    scale: tuple[float, float] | None = Field(default=None, validate_default=True)
    answer: float | str | None = None
    images: tuple[Path, ...] = ()
    prompts: dict[str, str] = Field(default_factory=dict)  # the whole prompt by variant; it is asked in no other
    metadata: dict[str, JsonValue] = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def form(self) -> Form:
        """What counts as an answer. Its type is internal."""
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
