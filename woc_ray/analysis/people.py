"""A human crowd's results, in the shape of a run's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from woc_ray import stats
from woc_ray.analysis.summary import Summary, errors, grouped
from woc_ray.questions.survey import Response, read_survey
from woc_ray.records import Row
from woc_ray.study import Question

ONE_PERSON = "individual"


@dataclass(frozen=True)
class People:
    summary: Summary  # estimates, errors and warnings, as in `Run.to_dict()`
    distributions: list[stats.Counts]  # in the order of the estimates


def read_people(questions: Sequence[Question], estimates: Path, *, name: str = "human") -> People:
    crowds: dict[str, dict[str, list[Response]]] = defaultdict(lambda: defaultdict(list))
    for response in read_survey(questions, estimates):
        crowds[response.condition][response.question_id].append(response)
    rows, distributions = [], []
    for condition in sorted(crowds, key=lambda condition: (condition != "verbal", condition)):
        for question in questions:
            if responses := crowds[condition].get(question.id):
                counts = Counter(response.value for response in responses if response.value is not None)
                crowd = {"model": name, "question_id": question.id, "variant": "default", "condition": condition}
                rows.append(crowd | _estimate(question, len(responses), counts))
                distributions.append(counts)
    return People({"estimates": rows, "errors": list(_errors(rows)), "warnings": []}, list(distributions))


def _estimate(question: Question, n: int, counts: Counter[float]) -> Row:
    low, high = stats.median_interval(counts)
    return {
        "n": n,
        "n_read": counts.total(),
        "n_unreadable": n - counts.total(),
        "n_unfamiliar": 0,
        "median": stats.lower_median(counts),
        "mode": stats.mode(counts, question.id),
        "mean": stats.mean(counts),
        "low": low,
        "high": high,
        "greedy": None,
        "individual_error": _individual_error(counts, question.answer),
        "question": question.question,
        "answer": question.answer,
    }


def _individual_error(counts: stats.Counts, truth: float | None) -> float | None:
    """The exact expectation for one estimate drawn at random."""
    each: Counter[float] = Counter()
    for value, count in counts.items():
        if (error := stats.normalised_error(value, truth)) is None:
            return None
        each[error] += count
    return stats.mean(each)


def _errors(estimates: list[Row]) -> Iterator[Row]:
    """People have no greedy answer. One person's error, which the crowd is meant to beat, stands in its place."""
    for rows in grouped(estimates).values():
        for row in errors(rows):
            if row["method"] == "greedy":
                known = [each["individual_error"] for each in rows if each["individual_error"] is not None]
                error, se = stats.mean_and_se(known)
                row |= {"method": ONE_PERSON, "error": error, "se": se, "n_questions": len(known)}
            yield row
