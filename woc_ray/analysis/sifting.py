"""Which of people's estimates count. Whatever does not is counted, and told as a warning."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from woc_ray.errors import InputError
from woc_ray.inputs.cells import quoted
from woc_ray.inputs.familiarity import read_rating
from woc_ray.inputs.survey import Response, Survey
from woc_ray.inputs.typed import read_values
from woc_ray.study import Question
from woc_ray.types import NUMERIC_TYPES
from woc_ray.wording import agreeing, counted

MIN_FAMILIARITY = 4  # Chuang et al., arXiv 2501.17310: of the item and of the container, each from 1 to 5
_NO_ANSWER_CODES = (-99, -999, -9999)

_NOTES = {
    "repeated": "repeat[s|] a person's answer to a question, and only the first counts",
    "unrated": "lack[s|] a familiarity rating, and [is|are] left out as unfamiliar",
    "unreadable": "cannot be read as a number, and [is|are] left out of the results",
    "labelled": "[is to a question|are to questions] whose answer is no number, and [is|are] left out",
    "coded": "count[s|], but look[s|] like a survey tool's code for no answer",
    "off_scale": "[has|have] a familiarity above 5, so check that --min-familiarity suits the scale",
}


@dataclass
class Crowd:
    question: Question
    condition: str
    counts: Counter[float] = field(default_factory=Counter)
    unreadable: int = 0
    unfamiliar: int = 0
    repeated: int = 0


def sift(survey: Survey, questions: Sequence[Question], min_familiarity: float, decimal: str | None) -> list[Crowd]:
    """The crowds by condition, and within one in the order of the questions."""
    crowds: dict[tuple[str, str], Crowd] = {}
    noted: dict[str, list[Response]] = {kind: [] for kind in _NOTES}
    answered = set()
    for response, value in zip(survey.responses, read_values(survey, decimal), strict=True):
        question, key = response.question, (response.condition, response.question.id)
        if question.type not in NUMERIC_TYPES:
            noted["labelled"].append(response)
            continue
        crowd = crowds.get(key) or crowds.setdefault(key, Crowd(question, response.condition))
        if response.person and (key, response.person) in answered:
            crowd.repeated += 1
            noted["repeated"].append(response)
        elif min_familiarity and not _is_familiar(response, min_familiarity, survey, noted):
            crowd.unfamiliar += 1
        elif value is None or (question.scale and not question.scale[0] <= value <= question.scale[1]):
            crowd.unreadable += 1
            noted["unreadable"].append(response)
        else:
            crowd.counts[value] += 1
            noted["coded"] += [response] * (value in _NO_ANSWER_CODES)
        answered.add((key, response.person))
    if not crowds:
        raise InputError(f"{survey.table.source} has no estimates for a question whose answer is a number.")
    _tell(noted, survey)
    _tell_of_gaps(list(crowds.values()), questions, survey, min_familiarity)
    places = {question.id: place for place, question in enumerate(questions)}
    return [crowds[key] for key in sorted(crowds, key=lambda key: (key[0] != "verbal", key[0], places[key[1]]))]


def _is_familiar(response: Response, minimum: float, survey: Survey, noted: dict[str, list[Response]]) -> bool:
    ratings = [read_rating(cell, survey.table.place(response.number)) for cell in response.ratings]
    given = [rating for rating in ratings if rating is not None]
    if len(given) < len(ratings):
        noted["unrated"].append(response)
    elif minimum <= 5 < max(given, default=0):
        noted["off_scale"].append(response)
    return len(given) == len(ratings) and all(rating >= minimum for rating in given)


def _tell(noted: dict[str, list[Response]], survey: Survey) -> None:
    for kind, responses in noted.items():
        if responses:
            first, count = responses[0], f"{len(responses):,} of {counted(len(survey.responses), 'estimate')}"
            example = f"{quoted(first.cell)} for {quoted(first.question.id)} at {survey.table.place(first.number)}"
            note = agreeing(len(responses), f"{_NOTES[kind]}. [It|The first] is")
            warnings.warn(f"{count} {note} {example}.", stacklevel=1)


def _tell_of_gaps(crowds: list[Crowd], questions: Sequence[Question], survey: Survey, min_familiarity: float) -> None:
    asked = {response.question.id for response in survey.responses}
    rated = {response.question.id for response in survey.responses if response.ratings}
    emptied = {crowd.question.id for crowd in crowds if not crowd.counts}
    unasked = {question.id for question in questions} - asked
    unrated = asked - rated if rated and min_familiarity else set()
    for ids, what in [
        (unasked, f"{agreeing(len(unasked), '[has|have]')} no estimates in {survey.table.source}"),
        (unrated, agreeing(len(unrated), "[has|have] no familiarity column, so [is|are] not filtered")),
        (emptied, agreeing(len(emptied), "[is|are] left with no estimate that counts, and [is|are] not in the errors")),
    ]:
        if ids:
            some = ", ".join(map(quoted, sorted(ids)[:5])) + f" and {len(ids) - 5:,} more" * (len(ids) > 5)
            warnings.warn(f"{counted(len(ids), 'question')} {what}: {some}.", stacklevel=1)
