"""A question, and the type of its answer."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, JsonValue, PlainValidator, ValidationInfo, field_validator, model_validator

from woc_ray import answers
from woc_ray.study.settings import Settings, slug
from woc_ray.types import digest


class Question(Settings):
    """What to ask, and what counts as an answer.

    Args:
        question: The question's text.
        id: Its name in the results. By default it is made from the text.
        type: A built-in type's name, or your own parser: "FILE.py:NAME", "module:NAME", a function, or an object
            with a `parse` method. See docs/answer-types.md.
        choices: The possible answers, for the type "choice" or your own parser.
        scale: The lowest and highest possible answer, for a rating, a number or your own parser.
        answer: The true answer, if it is known.
        images: Image files to show with the question.
        prompts: The whole prompt for each variant, by name. The question is then asked in those variants only.
        metadata: Further values, which a prompt may name in braces.
    """

    question: str
    id: str = Field(default="", coerce_numbers_to_str=True)
    type: Annotated[str, PlainValidator(answers.resolve_type)] = "number"
    choices: tuple[str, ...] = Field(default=(), validate_default=True)
    scale: tuple[float, float] | None = Field(default=None, validate_default=True)
    answer: float | str | None = None
    images: tuple[Path, ...] = ()
    prompts: dict[str, str] = Field(default_factory=dict)
    metadata: dict[str, JsonValue] = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def answer_type(self) -> answers.AnswerType:
        """What counts as an answer to this question, and how a reply is read."""
        scale = (self.scale[0], self.scale[1]) if self.scale else None
        return answers.answer_type(self.type, choices=tuple(self.choices), scale=scale, question=self.question)

    @property
    def form(self) -> answers.AnswerType:
        """The same as `answer_type`, under its released name."""
        return self.answer_type

    @field_validator("choices", mode="before")
    @classmethod
    def _are_text(cls, given: object) -> list[str]:
        if not isinstance(given, list | tuple):
            raise ValueError("must be a list, as in [left, right]")
        if any(isinstance(choice, bool) or not isinstance(choice, str | int | float) for choice in given):
            raise ValueError("must be text. In YAML, put quotes around yes, no, true and false.")
        return [" ".join(str(choice).split()) for choice in given]

    # A field that failed its own validation is missing from `info.data`, and has an error already.

    @field_validator("choices")
    @classmethod
    def _choices_suit_the_type(cls, choices: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if "type" in info.data:
            answers.answer_type(info.data["type"], choices=choices).check_choices()
        return choices

    @field_validator("scale")
    @classmethod
    def _scale_suits_the_type(cls, scale: tuple[float, float] | None, info: ValidationInfo) -> object:
        if "type" in info.data:
            answers.answer_type(info.data["type"], choices=info.data.get("choices", ()), scale=scale).check_scale()
        return scale

    @field_validator("answer", mode="before")
    @classmethod
    def _answer_suits_the_type(cls, given: object, info: ValidationInfo) -> answers.Answer | None:
        known = info.data
        if given is None or not {"type", "choices", "scale"} <= known.keys():
            return None
        return answers.answer_type(known["type"], choices=known["choices"], scale=known["scale"]).parse_truth(given)

    @field_validator("prompts")
    @classmethod
    def _no_prompt_is_blank(cls, prompts: dict[str, str]) -> dict[str, str]:
        for variant, prompt in prompts.items():
            if not prompt.strip():
                raise ValueError(f"the prompt for '{variant}' is empty. Write one, or leave that variant out.")
        return prompts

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
