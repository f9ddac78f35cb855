"""The base class of the answer types. A new type overrides `parse`, and usually `instruction` and `numeric`."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar

from pydantic import FiniteFloat, JsonValue, TypeAdapter

from woc_ray.answers.text import visible
from woc_ray.errors import did_you_mean

Answer = float | str  # a number or a label

_NUMBER = TypeAdapter(FiniteFloat)


@dataclass(frozen=True)
class AnswerType:
    """What counts as an answer to one question, and how to find it in a reply."""

    name: str = ""
    choices: tuple[str, ...] = ()
    scale: tuple[float, float] | None = None
    question: str = field(default="", compare=False)  # whether "it will not fall" means no depends on the question
    unit: str = field(default="", kw_only=True)

    numeric: ClassVar[bool] = False  # the estimate is the median of numbers, not a vote among labels
    takes_choices: ClassVar[bool] = False  # the question must list its choices
    takes_scale: ClassVar[bool] = False  # the question may have a scale, which `parse` must then apply
    takes_unit: ClassVar[bool] = False  # the question may have a unit, into which answers are converted
    has_error: ClassVar[bool] = True  # a numeric estimate is scored by its error relative to the true answer
    has_accuracy: ClassVar[bool] = True  # answers are scored as right or wrong
    is_often_a_guess: ClassVar[bool] = False  # so it is left out of an accuracy that has other questions to go by
    gives_probability: ClassVar[bool] = False  # a crowd forecasts an event: by its median, or by its share of yes
    available: ClassVar[bool] = True  # False if the type is only a name in a stored run, and cannot parse

    @property
    def type(self) -> str:
        """The name, as `Question.type` has it."""
        return self.name

    @property
    def may_vote(self) -> bool:
        """Whether a crowd's estimate can be its most common answer."""
        return not self.numeric

    @property
    def version(self) -> int | str:
        """The reader's version. Raise it whenever a released reader would read some reply differently."""
        return 6  # the built-in readers share their markers and markup, so they share a version

    def parse(self, reply: str) -> Answer | None:
        """Return the answer that a reply gives, or None if it does not clearly give one."""
        raise NotImplementedError

    def instruction(self) -> str:
        """Return the words with which the default prompt asks for this type of answer."""
        if self.choices:
            return "One of: " + ", ".join(f'"{choice}"' for choice in self.choices)
        if self.scale:
            return "A number from {:.15g} to {:.15g}".format(*self.scale)
        return "A number" if self.numeric else "Your answer"

    def parse_truth(self, cell: object) -> Answer:
        """Return a true answer as `parse` would spell it. Raise ValueError if it is no answer of this type."""
        if self.choices:
            return self._known_label(cell, {choice.casefold(): choice for choice in self.choices})
        if not self.numeric:
            return " ".join(as_label(cell).split()) if isinstance(cell, float | str) else str(cell)
        value = _NUMBER.validate_python(cell)
        if self.scale and not self.scale[0] <= value <= self.scale[1]:
            raise ValueError(f"{value:g} is outside the scale, {self.scale[0]:g} to {self.scale[1]:g}")
        return value

    def is_correct(self, answer: Answer, truth: Answer) -> bool:
        return answer == truth

    def vote_key(self, label: str) -> str:
        """Return a text that all equivalent labels share, so that they are one vote. It depends on the label alone."""
        return label

    def spellings(self, counts: Mapping[str, int]) -> dict[str, str]:
        """Map each label to the one that stands for all its equivalents: the most common, and then the shortest."""
        chosen: dict[str, str] = {}
        ranked = sorted(counts, key=lambda label: (-counts[label], len(label), label))
        return {label: chosen.setdefault(self.vote_key(label), label) for label in ranked}

    def merge(self, counts: Mapping[str, int]) -> Counter[str]:
        """Return the counts of labels, with equivalent ones added up under one spelling."""
        if len(counts) < 2 or self.__class__.vote_key is AnswerType.vote_key:
            return Counter(counts)
        merged = Counter[str]()
        for label, spelling in self.spellings(counts).items():
            merged[spelling] += counts[label]
        return merged

    def probability_of_yes(self, counts: Mapping[Any, int]) -> float | None:
        """Return the share of a vote that says yes, or None if it has no answers or is not on an event."""
        return None

    def outcome(self, truth: Answer) -> float:
        """Return a forecast's true answer as 1 if the event happened, and otherwise 0."""
        return float(truth in ("yes", 1))

    @classmethod
    def check_installed(cls) -> None:
        """Raise InputError if the type needs a package that is missing."""

    def fingerprint(self) -> Mapping[str, JsonValue]:
        """Return the settings that must not change while a crowd is being sampled."""
        scale: JsonValue = list(self.scale) if self.scale else None
        return {"answer type": self.name, "choices": list(self.choices), "scale": scale}

    def extraction_hint(self) -> str:
        """Return what goes in the brackets of the extraction prompt, "Therefore the final answer (...) is"."""
        wanted = self.instruction()
        return wanted[:1].lower() + wanted[1:]

    def parse_extraction(self, text: str, *, finished: bool = True) -> Answer | None:
        """Return the answer in a reply to the extraction prompt."""
        text = extracted_text(text, finished=finished)
        return self.parse(f"Final answer: {text}" if finished else text)

    def is_out_of_range(self, reply: str) -> bool:
        """Return whether the reply gives a number, but outside the question's scale or on another scale."""
        return False

    def correct_answers(self, answers: Iterable[Answer], truth: Answer | None) -> list[Answer] | None:
        """Return the correct ones among `answers` if only the user's code can tell, so that the run can store them."""
        return None

    def user_modules(self) -> list[ModuleType]:
        """Return the modules that must be pickled by value, because a worker may not be able to import them."""
        return []

    def check_choices(self) -> None:
        """Raise ValueError if the choices do not suit this type."""
        if self.takes_choices:
            self._require_distinct_choices()
        elif self.choices:
            raise ValueError("only a question of type 'choice' has them. Set the type, or leave them out.")

    def check_scale(self) -> None:
        """Raise ValueError if the scale does not suit this type."""
        if self.scale and not self.takes_scale:
            raise ValueError("only a rating or a number has one. Change the type, or leave it out.")
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError("must run from low to high, as in [0, 10]")

    def check_unit(self) -> None:
        """Raise ValueError if the unit does not suit this type."""
        if self.unit:
            raise ValueError("only a question of type 'number' has one. Change the type, or leave it out.")

    def _require_distinct_choices(self) -> None:
        choices = self.choices
        if len(choices) < 2 or not all(choices) or len(set(map(str.casefold, choices))) < len(choices):
            raise ValueError(f"a question of type '{self.name}' needs two or more, each different and none blank")

    def _known_label(self, cell: object, labels: Mapping[str, str]) -> str:
        """Look a true answer up in `labels`, which maps each lower-case spelling to its label."""
        text = " ".join(str(cell).split())
        if isinstance(cell, float) and text not in labels:
            text = text.removesuffix(".0")  # a spreadsheet's 1 comes as 1.0
        if text.casefold() not in labels:
            raise ValueError(f"'{text}' is no answer of type '{self.name}'. {did_you_mean(text, set(labels.values()))}")
        return labels[text.casefold()]


def as_number(value: object) -> float | None:
    """Return a finite number, or text that spells one, as a float. Return None for anything else."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return number + 0.0 if math.isfinite(number) else None  # the addition turns -0.0 into 0.0


def as_label(answer: Answer) -> str:
    """Return an answer as text, so 42.0 as "42"."""
    return answer if isinstance(answer, str) else repr(answer).removesuffix(".0")


def extracted_text(text: str, *, finished: bool) -> str:
    """Return what counts of a reply to the extraction prompt.

    A reply that was cut off has usually begun to reason again, and its "1. Find the volume" must not be read as 1. So
    its whole sentences count only if they name an answer. Otherwise only a first paragraph of one word counts.
    """
    text = visible(text).lstrip(" :")
    if finished:
        return text
    sentences = text[: max((end.end() for end in re.finditer(r"\n|[.!] ", text)), default=0)]
    if re.search(r"(?i)\banswer\b|\\boxed", sentences):
        return sentences
    first_paragraph = re.match(r"\S+(?=\n\n)", text)
    return first_paragraph[0] if first_paragraph else ""
