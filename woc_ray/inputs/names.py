"""Which question a survey means by a name: its id or its text, as survey tools and spreadsheets rewrite them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from woc_ray.inputs.cells import words
from woc_ray.study import Question

CONDITIONS = ("verbal", "multimodal")
_AROUND_AN_ID = {"estimate", "guess", "answer", "response", "text", *CONDITIONS}
_FOLLOW_UP = re.compile(r"\b(?:familiar\w*|confiden\w+|sure|certain\w*|timing|why|explain|comments?|score|feedback)\b")


class Match(NamedTuple):
    question: Question
    by_text: bool
    rest: str  # the name's other words

    @property
    def condition(self) -> str:
        return next((word for word in self.rest.split() if word in CONDITIONS), "")


class Names:
    def __init__(self, questions: Sequence[Question]) -> None:
        self.questions = questions
        self._exact = {question.id: question for question in questions}
        self._ids = _unique(questions, lambda question: words(question.id))
        self._numbers = _unique(questions, lambda question: _without_padding(question.id))
        self._verbatim = _unique(questions, lambda question: question.question)
        self._texts = _unique(questions, lambda question: words(question.question))
        self.match = cache(self._match)

    def _match(self, name: str) -> Match | None:
        plain = words(name)
        if question := self._exact.get(name) or self._numbers.get(_without_padding(name)):
            return Match(question, by_text=False, rest="")
        if question := self._verbatim.get(name) or self._texts.get(plain):
            return Match(question, by_text=True, rest="")
        core = " ".join(word for word in plain.split() if word not in _AROUND_AN_ID)
        if question := self._ids.get(plain) or self._ids.get(core):
            return Match(question, by_text=False, rest="" if plain in self._ids else plain)
        # As in "3. How many marbles fit? (Type a number)".
        inside = [text for text in self._texts if " " in text and f" {text} " in f" {plain} "] if " " in plain else []
        inside = [text for text in inside if not _goes_on(name, text)]
        if inside and not _FOLLOW_UP.search(rest := plain.replace(text := max(inside, key=len), "", 1)):
            return Match(self._texts[text], by_text=True, rest=rest)
        return None


def _goes_on(name: str, text: str) -> bool:
    """What fits "in a jar lid?" is another question than what fits "in a jar?"."""
    more = re.search(r"[\W_]+".join(text.split()) + r" +([^\W_]+)", unicodedata.normalize("NFKC", name).casefold())
    return more is not None and more[1] not in _AROUND_AN_ID


def _unique(questions: Sequence[Question], key: Callable[[Question], str]) -> dict[str, Question]:
    """A name that fits two questions names neither."""
    groups = defaultdict(list)
    for question in questions:
        groups[key(question)].append(question)
    return {name: group[0] for name, group in groups.items() if name and len(group) == 1}


def _without_padding(name: str) -> str:
    """Spreadsheets turn the id 007 into 7, pandas into 7.0 and R into X007."""
    number = re.fullmatch(r"X?(\d+)(?:\.0)?", name)
    return (number[1].lstrip("0") or "0") if number else ""
