"""People's ratings, from 1 to 5, of how well they know what a question is about."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence

from woc_ray.errors import InputError
from woc_ray.inputs.cells import Cells, quoted, words
from woc_ray.study import Question

_RATING_NAME = re.compile(r"familiar|\bfam\b")
_RATING = re.compile(r"(\d++(?:[.,]\d++)?+)(?![\d.,]*\d| ?(?:-|to|or) ?\d).*|[^\d]*\((\d)\)", re.S)
_LABELS = {"not familiar at all": 1, "not at all familiar": 1, "slightly familiar": 2, "moderately familiar": 3}
_LABELS |= {"very familiar": 4, "extremely familiar": 5}  # Qualtrics' own five steps
_LEGEND = re.compile(r"\((?=[^()]*\d ?(?:=|-|to))[^()]*\)")  # as in "(1 = not at all, 5 = very)"
_NO_RATING = {"", "na", "n a", "nan", "null", "none"}
_WORDING = re.compile(
    r"\b(?:\w*familiar\w*|fam|how|are|is|do|you|your|feel|with|the|an?|of|for|to|on|from|each|this|these|following|"
    r"please|rate|rating|scale|not|at|all|very|extremely|items?|objects?|containers?|size|question|\d+)\b"
)


def is_rating(name: str) -> bool:
    return bool(_RATING_NAME.search(words(name)))


def read_rating(cell: str, place: str) -> float | None:
    """As in 4, "4 - familiar", "4/5" or "Very familiar"."""
    if found := _RATING.fullmatch(cell):
        return float((found[1] or found[2]).replace(",", "."))
    if words(cell) in _NO_RATING or words(cell) in _LABELS:
        return _LABELS.get(words(cell))
    raise InputError(
        f"{place}: the familiarity {quoted(cell)} is not a rating. Export ratings as numbers from 1 to 5, or turn the "
        "filter off with --min-familiarity 0."
    )


def rating_columns(
    names: Mapping[int, Cells], asked: Mapping[int, Question], questions: Sequence[Question], source: str
) -> dict[str, list[int]]:
    """In a table with a column per question, the ratings that bear on each. A column may have a name and a label."""
    alike, columns = defaultdict(list), defaultdict(list)
    for column, both in names.items():
        alike[_unnumbered(both[-1])].append(column)
    for column, both in names.items():
        about = next(filter(None, (_about(name, questions) for name in both if is_rating(name))), [])
        if not about and not _subject(both[-1]):
            about = _by_place(column, alike[_unnumbered(both[-1])], asked, questions)
        if not about:
            warnings.warn(
                f"{source}: the column {quoted(both[-1])} fits no question, so the familiarity filter does not use it. "
                "Put a question's id, or its item or container, in the name.",
                stacklevel=1,
            )
        for question in about:
            columns[question.id].append(column)
    return columns


def _unnumbered(name: str) -> str:
    return words(re.sub(r"\d", "", name))


def _by_place(
    column: int, alike: list[int], asked: Mapping[int, Question], questions: Sequence[Question]
) -> list[Question]:
    """The same words beside every question rate that question; said once, or apart from them, they rate them all."""
    if len(alike) == len(asked):
        return [list(asked.values())[alike.index(column)]]
    if len(alike) == 1 or alike[0] > max(asked) or alike[-1] < min(asked):
        return list(questions)
    if alike[0] < min(asked):
        return [asked[position] for position in asked if position > column][:1]
    return [asked[position] for position in asked if position < column][-1:]


def _about(name: str, questions: Sequence[Question]) -> list[Question]:
    """The question that the name holds, or those whose id, or else whose text, holds all that the name is about."""
    plain = words(_LEGEND.sub("", name))
    subject = _subject(name)
    for key in (lambda question: words(question.question), lambda question: words(question.id)):
        held = [question for question in questions if f" {key(question)} " in f" {plain} "]
        longest = max((key(question) for question in held), key=len, default="")
        if held and subject <= _stems(longest):
            return [question for question in held if key(question) == longest]
    by_id = [question for question in questions if subject and subject <= _stems(words(question.id))]
    return by_id or [question for question in questions if subject and subject <= _stems(words(question.question))]


def _subject(name: str) -> set[str]:
    bracketed = re.search(r"\[([^\[\]]+)\]$", name)  # a grid's row, in Google Forms
    return _stems(_WORDING.sub("", words(bracketed[1] if bracketed else name.rpartition(" - ")[2])))


def _stems(plain: str) -> set[str]:
    return {word.removesuffix("s") for word in plain.split()} - {""}
