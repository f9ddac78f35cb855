"""A study: questions x models x variants."""

import difflib
import warnings
from collections import Counter
from collections.abc import Iterable
from itertools import product
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from woc_ray.errors import did_you_mean
from woc_ray.stopping import Margin
from woc_ray.study.model import DEFAULT_MODEL, Model, label_of
from woc_ray.study.question import Question
from woc_ray.study.settings import Count, Price, Settings
from woc_ray.study.variant import Variant, placeholders
from woc_ray.types import Extract


class BaseStudy(Settings):
    """What to sample: every question, from every model, in every variant, `n` times.

    The public `Study` adds one thing, which this layer cannot do: it loads questions from a file or a built-in set.
    """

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
        if self.until and not any(question.answer_type.numeric for question in self.questions):
            raise ValueError("--until is a margin for a median, and no question here has one. Leave it out.")
        return self

    @model_validator(mode="after")
    def _each_is_there_once(self) -> Self:
        _require_distinct("question", (question.id for question in self.questions))
        _require_distinct("model", map(label_of, self.models), "Remove the repeats, or give each an alias.")
        _require_distinct("variant", (variant.name for variant in self.variants))
        names = [variant.name for variant in self.variants]
        for question in self.questions:
            if unknown := sorted(question.prompts.keys() - names):
                advice = did_you_mean(unknown[0], names)
                raise ValueError(f"'{question.id}' has a prompt for '{unknown[0]}', which is no variant. {advice}")
        return self

    @model_validator(mode="after")
    def _prompts_find_their_metadata(self) -> Self:
        known = {name for question in self.questions for name in question.metadata}
        if not known:
            return self
        unknown: set[str] = set()
        for question, variant in product(self.questions, self.variants):
            names = placeholders(question, variant)
            unknown |= names - known
            if missing := sorted(name for name in names & known if question.metadata.get(name) is None):
                raise ValueError(
                    f"the variant '{variant.name}' names {{{missing[0]}}}, and the question '{question.id}' has no "
                    "value for it. Give it one, even if empty."
                )
        by_lower_case = {name.lower(): name for name in known}
        for name in sorted(unknown):
            if similar := difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.8):
                advice = f"Did you mean {{{by_lower_case[similar[0]]}}}?"
                warnings.warn(f"No question has '{name}', so {{{name}}} is sent as it stands. {advice}", stacklevel=1)
        return self


def _require_distinct(what: str, names: Iterable[str], advice: str = "Remove or rename the repeats.") -> None:
    counts = Counter(names)
    if not counts:
        raise ValueError(f"a study needs at least one {what}")
    name, count = counts.most_common(1)[0]
    if count > 1:
        raise ValueError(f"the {what} '{name}' is there {count} times. {advice}")
