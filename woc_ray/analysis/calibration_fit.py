"""Fitting a calibration to a run, and testing it on held-out questions: the work of `woc calibrate`."""

import math
import os
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from woc_ray import stats
from woc_ray.analysis.calibration import (
    FILE_NAME,
    Calibration,
    KnownQuestion,
    Member,
    missing_interval_warning,
    place_of,
    question_of,
    require_replaceable,
)
from woc_ray.analysis.conformal import MIN_QUESTIONS_TO_CORRECT, Known, logs_of, questions_needed
from woc_ray.analysis.contents import Contents, settings_of
from woc_ray.analysis.estimates import AnyRow, GroupColumns, group_columns, group_of, is_quantity, member_name
from woc_ray.errors import InputError, StorageError
from woc_ray.store.manifest import CrowdEntry
from woc_ray.wording import agreeing

_MAX_HELD_OUT = 500  # each costs a pass over all the others

Pair = tuple[float, float]  # a median and its true answer


class Prediction(NamedTuple):
    """What a calibration on the other questions predicts for a held-out one."""

    median: float
    truth: float
    always_corrected: float | None
    calibrated: float | None
    interval: tuple[float, float] | None


class HeldOutScores(TypedDict):
    errors: list[stats.MethodErrors]
    n_intervals: int
    coverage: float | None
    width: float | None


class MemberReport(GroupColumns, HeldOutScores):
    n_questions: int
    questions_needed: int
    has_interval: bool
    correction: dict[str, float] | None


class CalibrationReport(TypedDict):
    """What `woc calibrate --json` prints. docs/calibration.md explains each key."""

    folder: str
    file: str
    level: float
    members: list[MemberReport]
    warnings: list[str]


def write_calibration(run: Contents, out: str | None, level: float) -> CalibrationReport:
    """Fit a calibration, write it to `out` or else into the run's folder, and report how well it does."""
    members, warnings = _members(run.crowds)
    reports = [_report(member, level) for member in members]
    warnings += filter(None, [missing_interval_warning(member, level) for member in members])
    warnings += filter(None, map(narrow_pass_warning, reports))
    file = out or os.path.join(run.folder.location, FILE_NAME)
    folder, name = place_of(file)
    if out:
        require_replaceable(folder, name)
    try:
        Calibration(level=level, members=members).save(folder, name)
    except StorageError as error:
        raise InputError(str(error)) from None
    if not run.complete:
        warnings.append("This run is unfinished, so its medians are noisier than they will be.")
    return {"folder": run.folder.location, "file": file, "level": level, "members": reports, "warnings": warnings}


def _members(crowds: Sequence[tuple[CrowdEntry, AnyRow]]) -> tuple[list[Member], list[str]]:
    """Return each member's known questions, and warnings about the questions that cannot be used."""
    answered = defaultdict(list)
    for entry, row in crowds:
        if is_quantity(row) and row["answer"] is not None:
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
    return members, warnings


def _member(crowds: list[tuple[CrowdEntry, AnyRow]]) -> Member:
    # A question that is there under two ids counts once, or its copy would reveal its answer when it is held out.
    once = {(question_of(entry), row["answer"]): row for entry, row in crowds}
    examples = [
        KnownQuestion(question=question, median=row["median"], answer=answer, n_read=row["n_read"])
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


def _report(member: Member, level: float) -> MemberReport:
    pairs = member.pairs
    known = Known.of(pairs)
    correction = dict(zip(("intercept", "exponent"), known.power_law, strict=True)) if known.correction_helps else None
    return {
        **group_columns((member.model, member.variant, member.condition)),
        "n_questions": len(pairs),
        "questions_needed": questions_needed(level, known.n_beyond),
        "has_interval": known.rank(level) is not None,
        "correction": correction,
        **scores(list(held_out(pairs, level))),
    }


def held_out(pairs: Sequence[Pair], level: float) -> Iterator[Prediction]:
    """Predict each question from the others. The choice whether to correct is also made again without it."""
    logs = logs_of(pairs)
    for index in range(0, len(pairs), math.ceil(len(pairs) / _MAX_HELD_OUT)):
        yield predict(Known.of_logs(np.delete(logs, index, axis=0)), *pairs[index], level)


def predict(known: Known, median: float, truth: float, level: float) -> Prediction:
    corrected = known.corrected(median) if len(known.gaps) >= MIN_QUESTIONS_TO_CORRECT else None
    return Prediction(median, truth, corrected, known.estimate(median), known.interval(median, level))


def scores(predictions: Sequence[Prediction]) -> HeldOutScores:
    """Return the errors of the predictions, and the coverage and typical width of their intervals."""
    bounded = [(*each.interval, each.truth) for each in predictions if each.interval]
    widths = [width for low, high, _ in bounded if (width := stats.log_error(high, low)) is not None]
    return {
        "errors": [
            stats.mean_errors(method, [(getattr(each, method), each.truth) for each in predictions])
            for method in ("median", "always_corrected", "calibrated")
        ],
        "n_intervals": len(bounded),
        "coverage": statistics.fmean(low <= truth <= high for low, high, truth in bounded) if bounded else None,
        "width": math.exp(min(700, statistics.median(widths))) if widths else None,
    }


def narrow_pass_warning(report: AnyRow) -> str | None:
    """Return a warning if a member's correction is used although it does worse on held-out questions."""
    errors = {row["method"]: row["log_error"] for row in report["errors"]}
    if not report["correction"] or (errors["calibrated"] or 0) <= errors["median"]:
        return None
    return (
        f"{member_name(group_of(report))}: the correction passes its test so narrowly that "
        "single questions flip the choice, and 'calibrated' does worse than the median. More questions would tell."
    )
