"""A user's own parser as an answer type. docs/answer-types.md describes it from the user's side."""

import inspect
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from pydantic import JsonValue

from woc_ray.answers import user_code
from woc_ray.answers.base import Answer, AnswerType, as_label, as_number, extracted_text
from woc_ray.answers.text import visible
from woc_ray.errors import InputError

_BOOLEANS = {"true": "yes", "yes": "yes", "false": "no", "no": "no"}
_GROUPED_DIGITS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")


class Parser:
    """The user's function, or their object with a `parse` method, checked once and shared by all its questions."""

    def __init__(self, given: Any, name: str) -> None:
        self.name = name
        self.given = given
        try:
            self.code = given() if inspect.isclass(given) and hasattr(given, "parse") else given
            self.instruction = self.code.instruction() if hasattr(self.code, "instruction") else None
            settings = dict(self.code.fingerprint()) if hasattr(self.code, "fingerprint") else {}
            self.settings: dict[str, JsonValue] = json.loads(json.dumps(settings, allow_nan=False))
        except Exception as error:
            raise InputError(f"Cannot use '{name}' as an answer type: {user_code.describe(error)}") from error
        if not isinstance(self.instruction, str | None):
            raise InputError(f"{name}.instruction() must return text.")
        self.parse: Any = getattr(self.code, "parse", self.code)
        user_code.check_function(self.parse, name, "the reply's text (or be a class with such a `parse` method)")


class UserTypeName(str):
    """The value of `Question.type` for a user's type: a string that carries the loaded parser with it.

    A stored run has only the plain string, which is why opening one cannot run any code.
    """

    parser: Parser


_parsers: WeakValueDictionary[tuple[int, str], Parser] = WeakValueDictionary()  # each keeps its object, and so its id


def load_type(given: Any) -> UserTypeName:
    """Load "FILE.py:NAME" or "module:NAME", or accept a function, a class or an instance. Raise InputError if unfit."""
    if isinstance(given, UserTypeName):
        return given
    if isinstance(given, str):
        code, spec = user_code.load(given), given
    else:
        code, spec = given, f"{getattr(given, '__module__', None) or 'python'}:{user_code.name_of(given)}"
    name = spec.rpartition(":")[2]
    loaded = UserTypeName(spec)
    loaded.parser = _parsers[id(code), name] = _parsers.get((id(code), name)) or Parser(code, name)
    return loaded


@cache
def _inspection(parser: Parser) -> user_code.Inspection:
    return user_code.inspect_code(parser.code)


def reset_versions() -> None:
    """Forget the versions of users' parsers. Call this before a run, since a notebook may have changed their code."""
    _inspection.cache_clear()
    _parsers.clear()


def truth_as_number(truth: Answer) -> float | None:
    """Return the number that a true answer such as "3.50" or "1,200" spells, if any."""
    return as_number(truth.replace(",", "") if isinstance(truth, str) and _GROUPED_DIGITS.fullmatch(truth) else truth)


class StoredType(AnswerType):
    """A user's type as a stored run names it. It has no code, so it cannot parse."""

    numeric = True  # its answers may be numbers; only the answers themselves tell
    takes_choices = True
    takes_scale = True
    available = False

    @property
    def may_vote(self) -> bool:
        return True

    def is_correct(self, answer: Answer, truth: Answer) -> bool:
        """Compare across spellings, since a file cannot say whether its 42 or TRUE is text."""
        if not isinstance(answer, str):
            return answer == truth_as_number(truth)
        return answer in (as_label(truth), _BOOLEANS.get(as_label(truth).lower()))


@dataclass(frozen=True)
class UserType(StoredType):
    """A user's parser. Where it lacks one of the other methods, the default applies."""

    parser: Parser = field(kw_only=True)

    available = True

    @property
    def version(self) -> str:
        return f"{super().version}-{_inspection(self.parser).digest}"  # our version decides what counts as thinking

    def user_modules(self) -> list[ModuleType]:
        return _inspection(self.parser).modules

    def instruction(self) -> str:
        return self.parser.instruction or (super().instruction() if self.choices or self.scale else "Your answer")

    def extraction_hint(self) -> str:
        return super().extraction_hint() if self.parser.instruction or self.choices or self.scale else "no other text"

    def fingerprint(self) -> Mapping[str, JsonValue]:
        # The path is left out, so that moving the file does not stop a run from resuming.
        fingerprint = {**super().fingerprint(), "answer type": f"user:{self.parser.name}"}
        return fingerprint | {"answer type settings": self.parser.settings} if self.parser.settings else fingerprint

    def parse(self, reply: str) -> Answer | None:
        answer = self._call_parser(reply)
        if answer is not None and self.choices:
            return next((choice for choice in self.choices if choice.casefold() == as_label(answer).casefold()), None)
        return None if self._is_off_scale(answer) else answer

    def parse_extraction(self, text: str, *, finished: bool = True) -> Answer | None:
        """Try the bare text first, and then with the marker that the default prompt asks for."""
        text = extracted_text(text, finished=finished)
        if not text.strip():
            return None
        answer = self.parse(text)
        return self.parse(f"Final answer: {text}") if answer is None and finished else answer

    def is_out_of_range(self, reply: str) -> bool:
        return self.scale is not None and self._is_off_scale(self._call_parser(reply))

    def parse_truth(self, cell: object) -> Answer:
        if not hasattr(self.parser.code, "parse_truth") and (self.choices or self.scale):
            return super().parse_truth(cell)
        parse_truth: Any = getattr(self.parser.code, "parse_truth", default_truth)
        try:
            truth = user_code.as_answer(parse_truth(cell))
        except Exception as error:
            raise ValueError(
                f"{cell!r} is no answer of type '{self.parser.name}' ({user_code.describe(error)})"
            ) from None
        if truth is None:
            raise ValueError(f"{cell!r} is no answer of type '{self.parser.name}'")
        return truth

    def is_correct(self, answer: Answer, truth: Answer) -> bool:
        if hasattr(self.parser.code, "is_correct"):
            return bool(self.parser.code.is_correct(answer, truth))
        return super().is_correct(answer, truth)

    def correct_answers(self, answers: Iterable[Answer], truth: Answer | None) -> list[Answer] | None:
        if truth is None or not hasattr(self.parser.code, "is_correct"):
            return None
        correct, errors = [], []
        for answer in sorted(set(answers), key=repr):
            try:
                if self.is_correct(answer, truth):
                    correct.append(answer)
            except Exception as error:
                errors.append(type(error).__name__)
        if errors:
            # The message holds no answer, so that Python shows it once for all the crowds.
            warnings.warn(
                f"{self.parser.name}.is_correct raised {errors[0]}. Those answers count as wrong.", stacklevel=1
            )
        return correct

    def check_choices(self) -> None:
        if self.choices:
            self._require_distinct_choices()

    def _call_parser(self, reply: str) -> Answer | None:
        return user_code.as_answer(self.parser.parse(visible(reply)))

    def _is_off_scale(self, answer: Answer | None) -> bool:
        return self.scale is not None and isinstance(answer, float) and not self.scale[0] <= answer <= self.scale[1]


def default_truth(cell: object) -> object:
    """Turn text into a number only if nothing is lost: "42" becomes one, but "007" may be a label and stays text."""
    if not isinstance(cell, str):
        return cell
    number = as_number(cell)
    return number if number is not None and as_label(number) == cell.strip() else cell
