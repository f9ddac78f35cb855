"""A named prompt, and what it becomes for each type of answer."""

from typing import Annotated

from pydantic import Field, field_validator

from woc_ray.study.question import Question
from woc_ray.study.settings import Count, Positive, RequestArguments, Settings
from woc_ray.types import Form

# The prompts of Chuang et al., arXiv 2501.17310.
SYSTEM_PROMPT = "You must provide a final answer."
USER_PROMPT = (
    "{question} Think step-by-step. You have to use the following format "
    "Reasoning: [Your step-by-step reasoning] Final answer: [A number. No other text or explanation]"
)
EXTRACTION_PROMPT = "{initial_response}. Therefore the final answer (arabic numerals) is"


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
