"""A human crowd's results, in the shape of a run's."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from woc_ray import stats
from woc_ray.analysis.estimates import grouped
from woc_ray.analysis.sifting import MIN_FAMILIARITY, Crowd, sift
from woc_ray.analysis.summary import Summary, errors
from woc_ray.inputs.survey import read_survey
from woc_ray.study import Question
from woc_ray.types import Row

ONE_PERSON = "individual"


@dataclass(frozen=True)
class People:
    summary: Summary  # estimates, errors and warnings, as in `Run.to_dict()`
    distributions: list[stats.Counts]  # in the order of the estimates


def read_people(
    questions: Sequence[Question],
    estimates: Path,
    *,
    name: str = "human",
    min_familiarity: float = MIN_FAMILIARITY,
    decimal: str | None = None,
) -> People:
    """`min_familiarity` of 0 counts everyone. `decimal` is "." or ",", for a file that leaves it open."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        survey = read_survey(questions, estimates)
        crowds = sift(survey, questions, min_familiarity, decimal)
    rows = [{"model": name} | _estimate(crowd) for crowd in crowds]
    filtered = min_familiarity and any(response.ratings for response in survey.responses)
    summary = {
        "estimates": rows,
        "errors": list(_errors(rows)),
        "min_familiarity": min_familiarity if filtered else None,
        "warnings": [str(warning.message) for warning in caught if warning.category is UserWarning],
    }
    return People(summary, [crowd.counts for crowd in crowds])


def _estimate(crowd: Crowd) -> Row:
    question, counts = crowd.question, crowd.counts
    median, (low, high) = stats.lower_median(counts), stats.median_interval(counts)
    return {
        "question_id": question.id,
        "variant": "default",
        "condition": crowd.condition,
        "n": counts.total() + crowd.unreadable,
        "n_read": counts.total(),
        "n_unreadable": crowd.unreadable,
        "n_unfamiliar": crowd.unfamiliar,
        "n_repeated": crowd.repeated,
        "type": question.type,
        "estimate": median,
        "median": median,
        "mode": stats.mode(counts, question.id),
        "mean": stats.mean(counts),
        "low": low,
        "high": high,
        "greedy": None,
        "individual_error": _individual_error(counts, question, stats.normalised_error),
        "individual_log_error": _individual_error(counts, question, stats.log_error),
        "question": question.question,
        "answer": question.answer,
    }


def _individual_error(
    counts: stats.Counts, question: Question, measure: Callable[[float, float], float | None]
) -> float | None:
    """The exact expectation for one estimate drawn at random, among those that have such an error."""
    if question.type != "number" or not isinstance(question.answer, float):
        return None
    each: Counter[float] = Counter()
    for value, count in counts.items():
        if (error := measure(value, question.answer)) is not None:
            each[error] += count
    return stats.mean(each)


def _errors(estimates: list[Row]) -> Iterator[Row]:
    """People have no greedy answer. One person's error, which the crowd is meant to beat, stands in its place."""
    for rows in grouped(estimates).values():
        for row in errors(rows):
            if row["method"] == "greedy":
                figures = ([each[key] for each in rows] for key in ("individual_error", "individual_log_error"))
                row |= {"method": ONE_PERSON} | stats.error_row(*figures)
            yield row
