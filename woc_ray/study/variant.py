"""A variant: a named prompt with its sampling settings, and how it is filled in for a question."""

import json
import re
from functools import lru_cache
from typing import Annotated, NamedTuple

from pydantic import Field, JsonValue, field_validator

from woc_ray.answers import AnswerType
from woc_ray.study.question import Question
from woc_ray.study.settings import Count, Positive, RequestArguments, Settings

# The prompts of Chuang et al., arXiv 2501.17310.
SYSTEM_PROMPT = "You must provide a final answer."
USER_PROMPT = (
    "{question} Think step-by-step. You have to use the following format "
    "Reasoning: [Your step-by-step reasoning] Final answer: [A number. No other text or explanation]"
)
EXTRACTION_PROMPT = "{initial_response}. Therefore the final answer (arabic numerals) is"

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

Text = Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]


class Example(Settings):
    """An earlier exchange that the model is shown before the question."""

    user: Text
    assistant: Text


class Variant(Settings):
    """A named prompt with its sampling settings. docs/prompts.md explains each one.

    In the prompt, `{question}` stands for the question, and `{NAME}` for that entry of the question's metadata.
    """

    _listed_under = "variants"

    name: str = Field(default="default", min_length=1)
    system: str = SYSTEM_PROMPT
    prompt: str = USER_PROMPT
    temperature: float = Field(default=1.0, gt=0, le=2)
    max_tokens: Count | None = None
    wording: str | None = None  # where its prompts come from, for the record
    examples: tuple[Example, ...] = ()
    reply_start: str = Field(default="", coerce_numbers_to_str=True)
    top_p: Annotated[Positive, Field(le=1)] | None = None
    top_k: Count | None = None
    stop: tuple[Text, ...] = ()
    thinking: bool | None = None
    request_args: RequestArguments = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.name)

    @field_validator("prompt")
    @classmethod
    def _holds_the_question(cls, prompt: str) -> str:
        if "{question}" not in prompt:
            raise ValueError("must contain {question}, which stands for the question's text")
        return prompt

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one_text(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given


class Prompts(NamedTuple):
    """What a variant says to a model for one question."""

    system: str
    user: str
    reply_start: str
    template: str  # the user's message before it was filled in
    metadata: dict[str, JsonValue]  # the entries that were filled in


def fill_prompts(question: Question, variant: Variant) -> Prompts | None:
    """Fill in a variant's prompts for a question, or return None if the question is not asked in that variant."""
    template = question.prompts.get(variant.name) if question.prompts else variant.prompt
    if template is None:
        return None
    used = {}

    def value_of(placeholder: re.Match[str]) -> str:
        if placeholder[1] not in question.metadata:
            return placeholder[0]
        value = used[placeholder[1]] = question.metadata[placeholder[1]]
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    # One pass over each template, so that braces in a question, a cell or a choice are never expanded.
    if template == USER_PROMPT and not question.prompts:
        template = USER_PROMPT.replace("A number", question.answer_type.instruction())
        user = template.replace("{question}", question.question, 1)
    else:
        user = _PLACEHOLDER.sub(
            lambda found: question.question if found[1] == "question" else value_of(found), template
        )
    system, reply_start = (_PLACEHOLDER.sub(value_of, text) for text in (variant.system, variant.reply_start))
    return Prompts(system, user, reply_start, template, used)


def placeholders(question: Question, variant: Variant) -> set[str]:
    """Return the names in braces that the variant's prompts have for this question, apart from `question`."""
    if question.prompts and variant.name not in question.prompts:
        return set()
    return _names_in(variant.system, question.prompts.get(variant.name, variant.prompt), variant.reply_start)


@lru_cache(maxsize=64)
def _names_in(*templates: str) -> set[str]:
    return {name for template in templates for name in _PLACEHOLDER.findall(template)} - {"question"}


def extraction_prompt(answer_type: AnswerType) -> str:
    """Return the prompt of the extraction step, with `{initial_response}` still in it."""
    return EXTRACTION_PROMPT.replace("arabic numerals", answer_type.extraction_hint())
