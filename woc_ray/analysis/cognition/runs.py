"""The scores of a run: its greedy answers, its single samples and its crowds."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from woc_ray.analysis.cognition import statistics
from woc_ray.analysis.cognition.prompting import prompting_tasks
from woc_ray.analysis.cognition.regression import Fitter
from woc_ray.analysis.cognition.replies import Answer, Replies
from woc_ray.analysis.cognition.scoring import Respondent, attempt, benchmarks, result, score
from woc_ray.analysis.cognition.tasks import Task, item_of, load_tasks
from woc_ray.analysis.contents import Contents
from woc_ray.analysis.estimates import has_greedy_reply
from woc_ray.experiments.cognition import EXPERIMENTS, parse_id, trials
from woc_ray.experiments.cognition.prompting import CHARACTERS, CONDITIONS, DEFAULT
from woc_ray.types import Row

METHODS = ("greedy", "single", "crowd")
_UNCHANGED = (CHARACTERS[0], DEFAULT)  # what a changed prompt is compared with, in order of preference

Counts = Counter[Answer | None]
Held = dict[Respondent, dict[str, Counts]]


def experiments_of(run: Contents) -> list[str]:
    found = {trial.experiment for row in run.summary["estimates"] if (trial := parse_id(row["question_id"]))}
    return [name for name in EXPERIMENTS if name in found]


def score_run(run: Contents, folder: Path, fitter: Fitter | None, *, with_benchmarks: bool = True) -> list[Row]:
    """Each method is scored on the images for which it has a reply, and people on those for which any has."""
    held = _held(run, folder)
    results: list[Row] = []
    for task in load_tasks(folder, experiments_of(run)):
        replies = held[task.experiment, task.question]
        plain = {who: each for who, each in replies.items() if who.variant not in (*CONDITIONS, *CHARACTERS)}
        for who, each in plain.items():
            results += score(task, who, each, fitter)
        if with_benchmarks:
            results += benchmarks(task, {item for each in plain.values() for item in each}, fitter)
        results += _prompting(task, replies)
    return results


def _held(run: Contents, folder: Path) -> defaultdict[tuple[str, str], Held]:
    known = {trial.id: trial for name in experiments_of(run) for trial in trials(name, folder)}
    held: defaultdict[tuple[str, str], Held] = defaultdict(dict)
    estimates = run.summary["estimates"]
    # Under `both_conditions`, a blind answer must never stand in for one to the image.
    shown = {(row["model"], row["variant"]) for row in estimates if row["condition"] == "multimodal"}
    for row, counts in zip(estimates, run.distributions, strict=True):
        is_blind = row["condition"] == "verbal" and (row["model"], row["variant"]) in shown
        if not is_blind and (trial := known.get(row["question_id"])):
            for method, given in _by_method(row, counts).items():
                who = Respondent(row["model"], row["variant"], method)
                replies = held[trial.experiment, trial.scored_as].setdefault(who, {})
                if given:
                    replies[item_of(trial)] = given
    return held


def _by_method(estimate: Row, counts: Counts) -> dict[str, Counts]:
    """A reply that gave no answer counts, as None. One that was never drawn does not."""
    return {
        "greedy": Counter([estimate["greedy"]] * has_greedy_reply(estimate)),
        "single": counts + Counter({None: estimate["n"] - counts.total()}),
        "crowd": Counter([estimate["estimate"]] * bool(estimate["n"])),
    }


def _prompting(task: Task, replies: Held) -> Iterator[Row]:
    for who, each in replies.items():
        if who.variant in CONDITIONS:
            for part in prompting_tasks([task]):
                yield from score(part, who, each, None)
        elif who.variant in CHARACTERS:
            yield from score(replace(task, statistics=("pearson_r",)), who, each, None)
            others = (replies.get(who._replace(variant=variant)) for variant in _UNCHANGED)
            if who.variant not in _UNCHANGED and (unchanged := next(filter(None, others), None)):
                yield from _sensitivity(task, who, each, unchanged)


def _sensitivity(task: Task, who: Respondent, replies: Replies, unchanged: Replies) -> Iterator[Row]:
    if both := {item: counts for item, counts in replies.items() if item in unchanged}:
        for name, statistic in (("changed", statistics.changed), ("shift", statistics.shift)):
            yield result(task, who, name, both, attempt(partial(statistic, both, unchanged)))
