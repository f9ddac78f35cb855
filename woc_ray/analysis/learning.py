"""Learning a calibration from a run, and testing it on questions that it has not seen."""

import math
import os
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from woc_ray import stats
from woc_ray.analysis.calibration import (
    FILE_NAME,
    Calibration,
    Example,
    Member,
    place_of,
    question_of,
    require_replaceable,
)
from woc_ray.analysis.conformal import FEWEST_TO_CORRECT, Known, logs_of, questions_needed
from woc_ray.analysis.contents import Contents, settings_of
from woc_ray.analysis.estimates import group_columns, group_of, member_name
from woc_ray.analysis.summary import Summary
from woc_ray.errors import InputError, StorageError
from woc_ray.store.manifest import CrowdEntry
from woc_ray.types import Row
from woc_ray.wording import agreeing, counted

_MOST_HELD_OUT = 500  # each costs a pass over all the others

Pair = tuple[float, float]  # a median and its true answer


class Trial(NamedTuple):
    """What the other questions make of one that is held out."""

    median: float
    truth: float
    always_corrected: float | None
    calibrated: float | None
    interval: tuple[float, float] | None


def write_calibration(run: Contents, out: str | None, level: float) -> Summary:
    """Into `out`, or else the run's folder. Gives the report on it."""
    calibration, report = _learn(run.crowds, level)
    file = out or os.path.join(run.folder.location, FILE_NAME)
    folder, name = place_of(file)
    if out:
        require_replaceable(folder, name)
    try:
        calibration.save(folder, name)
    except StorageError as error:
        raise InputError(str(error)) from None
    if not run.complete:
        report["warnings"].append("This run is unfinished, so its medians are noisier than they will be.")
    return {"folder": run.folder.location, "file": file} | report


def _learn(crowds: Sequence[tuple[CrowdEntry, Row]], level: float) -> tuple[Calibration, Summary]:
    """From each crowd's entry and estimate, the calibration and the report on it."""
    answered = defaultdict(list)
    for entry, row in crowds:
        if row["type"] == "number" and row["answer"] is not None:
            answered[group_of(row)].append((entry, row))
    if not answered:
        raise InputError(
            "This run has no number with a true answer to learn from. Give its questions an `answer`, and run it "
            "again: samples that are stored are not drawn twice."
        )
    members, warnings = [], []
    for group, theirs in answered.items():
        if usable := [(entry, row) for entry, row in theirs if row["median"]]:
            members.append(_member(usable))
        if left_out := len(theirs) - len(usable):
            lacking = agreeing(left_out, "question[|s] with no median, or 0, [is|are] left out")
            warnings.append(f"{member_name(group)}: {left_out:,} {lacking}.")
    if not members:
        raise InputError("No question with a true answer has a median other than zero. Draw more samples first.")
    rows = [_report(member, level) for member in members]
    warnings += [warning for member in members for warning in shortfalls(member, level)]
    warnings += [warning for row in rows for warning in _close_call(row)]
    return Calibration(level=level, members=members), {"level": level, "members": rows, "warnings": warnings}


def _member(crowds: list[tuple[CrowdEntry, Row]]) -> Member:
    # A question that is there under two ids counts once, or its twin would give it away when it is held out.
    once = {(question_of(entry), row["answer"]): row for entry, row in crowds}
    examples = [
        Example(question=question, median=row["median"], answer=answer, n_read=row["n_read"])
        for (question, answer), row in once.items()
    ]
    settings, *others = (settings_of(entry) for entry, _ in crowds)
    other_settings = {
        name: list(values.values())
        for name, first in settings.items()
        if (values := {repr(each[name]): each[name] for each in others if each.get(name, first) != first})
    }
    names = group_columns(group_of(crowds[0][1]))
    return Member(**names, settings=settings, other_settings=other_settings, examples=examples)


def pairs_of(examples: Sequence[Example]) -> list[Pair]:
    return [(example.median, example.answer) for example in examples]


def _report(member: Member, level: float) -> Row:
    pairs = pairs_of(member.examples)
    known = Known.of(pairs)
    correction = dict(zip(("intercept", "exponent"), known.power_law, strict=True)) if known.correction_helps else None
    return {
        **member.model_dump(include={"model", "variant", "condition"}),
        "n_questions": len(pairs),
        "questions_needed": questions_needed(level, known.n_beyond),
        "has_interval": known.rank(level) is not None,
        "correction": correction,
        **scores(list(held_out(pairs, level))),
    }


def held_out(pairs: Sequence[Pair], level: float) -> Iterator[Trial]:
    """The whole procedure, its choice included, is learnt again without the question that it is tried on."""
    logs = logs_of(pairs)
    for index in range(0, len(pairs), math.ceil(len(pairs) / _MOST_HELD_OUT)):
        yield trial(Known.of_logs(np.delete(logs, index, axis=0)), *pairs[index], level)


def trial(known: Known, median: float, truth: float, level: float) -> Trial:
    corrected = known.corrected(median) if len(known.gaps) >= FEWEST_TO_CORRECT else None
    return Trial(median, truth, corrected, known.estimate(median), known.interval(median, level))


def scores(trials: Sequence[Trial]) -> Row:
    bounded = [(*each.interval, each.truth) for each in trials if each.interval]
    widths = [width for low, high, _ in bounded if (width := stats.log_error(high, low)) is not None]
    return {
        "errors": [
            {"method": method} | stats.mean_errors([(getattr(each, method), each.truth) for each in trials])
            for method in ("median", "always_corrected", "calibrated")
        ],
        "n_intervals": len(bounded),
        "coverage": statistics.fmean(low <= truth <= high for low, high, truth in bounded) if bounded else None,
        "width": math.exp(min(700, statistics.median(widths))) if widths else None,
    }


def _close_call(report: Row) -> Iterator[str]:
    errors = {row["method"]: row["log_error"] for row in report["errors"]}
    if report["correction"] and (errors["calibrated"] or 0) > errors["median"]:
        yield (
            f"{member_name(group_of(report))}: the correction passes its test so narrowly that "
            "single questions flip the choice, and 'calibrated' does worse than the median. More questions would tell."
        )


def shortfalls(member: Member, level: float) -> Iterator[str]:
    known, name = Known.of(pairs_of(member.examples)), member_name((member.model, member.variant, member.condition))
    if known.rank(level) is None:
        unreachable = f"{counted(known.n_beyond, 'has', 'have')} a truth of zero or of the median's opposite sign"
        beyond = f", as {unreachable}" * bool(known.n_beyond)
        most = 100 * len(known.gaps) // (len(member.examples) + 1)
        yield (
            f"{name}: too few questions for an interval at the {100 * level:g}% level, so there is none. It needs "
            f"{questions_needed(level, known.n_beyond):,} with a true answer{beyond}, and has "
            f"{len(member.examples):,}. Add questions" + f", or calibrate with --level {most}%" * (most >= 50) + "."
        )
