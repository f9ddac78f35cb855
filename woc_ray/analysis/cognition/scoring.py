"""From one respondent's replies on one task to rows of results."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from woc_ray.analysis.cognition import statistics
from woc_ray.analysis.cognition.design import Design, Undefined, design
from woc_ray.analysis.cognition.regression import Fitter
from woc_ray.analysis.cognition.replies import Replies, answered, respelt
from woc_ray.analysis.cognition.tasks import HUMAN, RANDOM, Task
from woc_ray.types import Row
from woc_ray.wording import counted

COEFFICIENTS = ("b", "r2", "pseudo_r")
_FIGURES = ("value", "low", "high", "se", "p", "df", "converged", "r_hat", "effective_size", "divergences", "note")
_AVERAGES = ("accuracy", "distance", "distance_to_people")  # all that people and the random baseline get


class Respondent(NamedTuple):
    model: str
    variant: str | None
    method: str


def score(task: Task, who: Respondent, replies: Replies, fitter: Fitter | None) -> Iterator[Row]:
    """Over the items that `replies` holds. With no fitter, the regression is left out."""
    replies = {item: respelt(replies[item], task.spelling) for item in task.items if item in replies}
    if not replies:
        return
    for name in task.statistics:
        if name != "regression":
            yield result(task, who, name, replies, attempt(_statistic(task, name, replies)))
        elif fitter:
            yield from _regression(task, who, replies, fitter)


def benchmarks(task: Task, items: Collection[str], fitter: Fitter | None) -> Iterator[Row]:
    """People, and the random baseline, on these items."""
    if task.people is not None:
        by_item = task.people.groupby("item")["answer"]
        people: Replies = {item: Counter(answers.tolist()) for item, answers in by_item}
        yield from _benchmark(task, Respondent(HUMAN, None, "published"), people, items, fitter)
    if task.random is not None:
        yield from _benchmark(task, Respondent(RANDOM, None, "baseline"), task.random, items, None)


def result(task: Task, who: Respondent, statistic: str, replies: Replies, figures: Row) -> Row:
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in figures.items()}
    finite = {name: value for name, value in plain.items() if not isinstance(value, float) or math.isfinite(value)}
    names = {"experiment": task.experiment, "question": task.question, **who._asdict(), "statistic": statistic}
    counts = {"n": len(replies), "n_answered": len(answered(replies)), "n_total": len(task.items)}
    return names | dict.fromkeys(_FIGURES) | finite | counts


def fit_warnings(results: Iterable[Row], fitter: Fitter) -> list[str]:
    warnings = ["The regressions are left out: they need the 'cognition' extra."] if fitter.lacks_numpyro else []
    for row in results:
        if row["statistic"] == "b" and row["converged"] is False:
            who = ", ".join(filter(None, (row[key] for key in Respondent._fields)))
            warnings.append(
                f"The fit for {row['experiment']} {row['question']} ({who}) did not converge, so do not rely on it: "
                f"R-hat {row['r_hat']:.3f}, effective size {row['effective_size']:.0f}, "
                f"{counted(row['divergences'], 'divergence')}."
            )
    return warnings


def attempt(compute: Callable[[], Row]) -> Row:
    try:
        return compute()
    except Undefined as reason:
        return {"note": str(reason)}


def _benchmark(
    task: Task, who: Respondent, replies: Replies, items: Collection[str], fitter: Fitter | None
) -> Iterator[Row]:
    kept = tuple(name for name in task.statistics if name in (*_AVERAGES, "regression"))
    held = {item: counts for item, counts in replies.items() if item in items}
    return score(replace(task, statistics=kept), who, held, fitter)


def _statistic(task: Task, name: str, replies: Replies) -> Callable[[], Row]:
    if name.startswith("accuracy"):
        return partial(statistics.accuracy, replies, task.truth)
    truth, people = {item: float(answers[0]) for item, answers in task.truth.items()}, task.human_means
    return {
        "distance": partial(statistics.distance, replies, truth),
        "distance_to_people": partial(statistics.distance, replies, people),
        "odds_ratio": partial(statistics.odds_ratio, replies, truth),
        "t": partial(statistics.t_test, replies, truth, people),
        "pearson_r": partial(statistics.pearson_r, replies, people),
    }[name]


def _regression(task: Task, who: Respondent, replies: Replies, fitter: Fitter) -> Iterator[Row]:
    try:
        name = f"{task.experiment} {task.question}: {', '.join(filter(None, who))}"
        fit = fitter(_human_design(task, replies) if who.model == HUMAN else _model_design(task, replies), name)
    except Undefined as reason:
        yield from (result(task, who, name, replies, {"note": str(reason)}) for name in COEFFICIENTS)
        return
    r2 = (fit.r2, fit.r2_low, fit.r2_high)
    pseudo_r, *ends = (math.copysign(math.sqrt(value), fit.b) for value in r2)
    checks = {name: getattr(fit, name) for name in ("converged", "r_hat", "effective_size", "divergences")}
    checks["note"] = None if fit.converged else "the sampler did not converge, so this is unreliable"
    for name, figures in zip(
        COEFFICIENTS, [(fit.b, fit.b_low, fit.b_high), r2, (pseudo_r, *sorted(ends))], strict=True
    ):
        yield result(task, who, name, replies, dict(zip(("value", "low", "high"), figures, strict=True)) | checks)


def _model_design(task: Task, replies: Replies) -> Design:
    answers = statistics.most_typical_of(replies, task.human_means)
    return design(dict(zip(replies, answers, strict=True)), task.people, trials=int(task.binary))


def _human_design(task: Task, items: Collection[str]) -> Design:
    """The outcome is everyone's mean or, for towers, the number who said that it falls."""
    assert task.people is not None
    if (n_people := task.people["person"].nunique()) == 1:
        raise Undefined("only the mean over people is published")
    trials = n_people if task.binary else 0
    outcomes = {item: mean * (trials or 1) for item, mean in task.human_means.items() if item in items}
    return design(outcomes, task.people, trials)
