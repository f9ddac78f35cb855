"""The calibration file, and the work of `woc calibrate`: fitting one to a run, and saying what to buy."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, ValidationError, model_validator

from woc_ray.analysis import best_crowd, estimates
from woc_ray.analysis.conformal import HeldOutScores, Known, held_out, questions_needed, scores
from woc_ray.analysis.contents import Contents
from woc_ray.analysis.estimates import AnyRow, CrowdResult, group_columns, group_of, member_name
from woc_ray.analysis.frontier import MAX_SAMPLES, FrontierRow, frontier
from woc_ray.analysis.known_pool import STORED_SAMPLES, KnownPool, PoolReport, kind_of, known_pools, pool_report
from woc_ray.analysis.matching import Sampling, question_of, sampling_of
from woc_ray.analysis.member_costs import member_costs
from woc_ray.errors import InputError, StorageError, one_line
from woc_ray.store import checksum, open_folder
from woc_ray.store.folder import Folder
from woc_ray.wording import agreeing, counted

FILE_NAME = "calibration.json"


def _not_zero(median: float) -> float:
    if not median:
        raise ValueError("no factor corrects a median of zero")
    return median


class KnownQuestion(BaseModel):
    """A question with a true answer, and the median that a member gave for it."""

    question: str  # a digest of its text, images and metadata
    median: Annotated[FiniteFloat, AfterValidator(_not_zero)]
    answer: FiniteFloat
    n_read: int


class Member(Sampling):
    """What was learnt for one model, variant and condition."""

    examples: list[KnownQuestion] = Field(min_length=1)

    @cached_property
    def known(self) -> Known:
        return Known.of([(example.median, example.answer) for example in self.examples])

    def takes_any_prompt(self) -> bool:
        return self.n_prompts >= max(2, len(self.examples))

    def missing_interval_warning(self, level: float) -> str | None:
        """Return a warning if there are too few known questions for an interval at this level."""
        known, n = self.known, len(self.examples)
        if known.rank(level) is not None:
            return None
        beyond = f", as {counted(known.n_beyond, 'has', 'have')} a truth of zero or of the median's opposite sign"
        highest_level = 100 * len(known.gaps) // (n + 1)
        lower_level = f", or calibrate with --level {highest_level}%" if highest_level >= 50 else ""
        return (
            f"{member_name((self.model, self.variant, self.condition))}: too few questions for an interval at the "
            f"{100 * level:g}% level, so there is none. It needs {questions_needed(level, known.n_beyond):,} with a "
            f"true answer{beyond if known.n_beyond else ''}, and has {n:,}. Add questions{lower_level}."
        )


class Calibration(BaseModel):
    """The contents of a calibration file."""

    kind: Literal["woc-ray calibration"] = "woc-ray calibration"
    format: Literal[1] = 1
    level: float = Field(gt=0, lt=1)
    members: list[Member]
    pools: list[KnownPool] = Field(default=[], exclude_if=lambda pools: not pools)

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not (self.members or self.pools):
            raise ValueError("it has no members")
        return self


class MemberReport(estimates.GroupColumns, HeldOutScores):
    n_questions: int
    questions_needed: int
    has_interval: bool
    correction: dict[str, float] | None


class CalibrationReport(TypedDict):
    """What `woc calibrate --json` prints. docs/calibration.md lists the main keys."""

    folder: str
    file: str
    level: float
    members: list[MemberReport]
    pool: PoolReport | None
    other_pools: list[PoolReport]
    frontier: list[FrontierRow]
    study_file: str | None
    warnings: list[str]


def write_calibration(run: Contents, out: str | None, level: float, budget: float | None = None) -> CalibrationReport:
    """Fit a calibration, write it to `out` or else into the run's folder, and report how well it does.

    With a `budget` in dollars a question, also write the study for the best crowd at that price, beside it.
    """
    file = out or os.path.join(run.folder.location, FILE_NAME)
    study_file = None if budget is None else os.path.join(os.path.dirname(file), best_crowd.FILE_NAME)
    _require_replaceable(out, study_file)
    members, warnings = _learn_members(run)
    pilots = known_pools(run.results, run.manifest.seed, MAX_SAMPLES)
    # A lone member's numbers need no pool, unless a budget may buy fewer samples than it has here.
    pools = [
        pilot.shortened(STORED_SAMPLES)
        for pilot in pilots
        if pilot.kind != "number" or len(pilot.members) > 1 or budget is not None
    ]
    if not (members or pools):
        raise InputError(
            "No question with a true answer has a median other than zero, or a label. Draw more samples first."
            if any(map(kind_of, (crowd for crowd in run.results if crowd.row["answer"] is not None)))
            else "This run has no number with a true answer to learn from, nor a probability or a label. Add --answers "
            "FILE, or give its questions an `answer` and run it again: samples that are stored are not drawn twice."
        )
    costs = member_costs(run, pilots[0].members)
    if budget is not None:
        best_crowd.require_prices(run, pilots[0], costs)
    rows, doubts = frontier(pilots[0], costs, budget)

    reports, pool_reports = [_report(member, level) for member in members], [pool_report(each, level) for each in pools]
    warnings += filter(None, [member.missing_interval_warning(level) for member in members])
    warnings += [*filter(None, map(narrow_pass_warning, reports)), *_better_than_the_pool(reports, pool_reports)]
    warnings += doubts
    if not run.complete:
        warnings.append("This run is unfinished, so its medians are noisier than they will be.")

    content = Calibration(level=level, members=members, pools=pools).model_dump_json(indent=1)
    _write(file, checksum.json_with_checksum(content))
    if study_file:
        _write(study_file, best_crowd.study_file(run, pilots[0], next(row for row in rows if row["budget"] == budget)))
    return {
        "folder": run.folder.location,
        "file": file,
        "level": level,
        "members": reports,
        "pool": pool_reports[0] if pools else None,
        "other_pools": pool_reports[1:],
        "frontier": rows,
        "study_file": study_file,
        "warnings": warnings,
    }


def read_calibration(file: str) -> Calibration:
    """Return a calibration file's contents, or raise InputError if it is none or is damaged."""
    if (stored := _read_if_calibration(file)) is None:
        advice = f"Name a file that `woc calibrate` wrote, such as DIR/{FILE_NAME}."
        raise InputError(f"There is no calibration in '{file}'. {advice}")
    try:
        calibration = Calibration.model_validate(stored)
    except ValidationError as error:
        place = one_line(".".join(map(str, error.errors()[0]["loc"]))) or "members"
        raise InputError(
            f"{file} is damaged at '{place}', or is from a newer woc-ray. Run `woc calibrate` again, or upgrade."
        ) from None
    folder, name = _place_of(file)
    if not checksum.json_is_intact(folder.read(name)):
        raise InputError(f"{file} does not match its checksum, so it is damaged. Run `woc calibrate` again.")
    return calibration


def _learn_members(run: Contents) -> tuple[list[Member], list[str]]:
    """Return what each member's numbers show, and warnings about the questions that had to be left out."""
    answered = [crowd for crowd in run.results if estimates.is_quantity(crowd.row) and crowd.row["answer"] is not None]
    members, warnings = [], []
    for group, crowds in estimates.by_member(answered).items():
        if usable := [crowd for crowd in crowds if crowd.row["median"]]:
            members.append(_learn(usable))
        if left_out := len(crowds) - len(usable):
            lacking = agreeing(left_out, "question[|s] with no median, or 0, [is|are] left out")
            warnings.append(f"{member_name(group)}: {left_out:,} {lacking}.")
    return members, warnings


def _learn(crowds: list[CrowdResult]) -> Member:
    # A question that is there under two ids counts once, or its copy would reveal its answer when it is held out.
    once: dict[tuple[str, Any], AnyRow] = {(question_of(each.entry), each.row["answer"]): each.row for each in crowds}
    examples = [
        KnownQuestion(question=question, median=row["median"], answer=answer, n_read=row["n_read"])
        for (question, answer), row in once.items()
    ]
    return Member(**sampling_of([crowd.entry for crowd in crowds]), examples=examples)


def _report(member: Member, level: float) -> MemberReport:
    known, pairs = member.known, [(example.median, example.answer) for example in member.examples]
    correction = dict(zip(("intercept", "exponent"), known.power_law, strict=True)) if known.correction_helps else None
    return {
        **group_columns((member.model, member.variant, member.condition)),
        "n_questions": len(pairs),
        "questions_needed": questions_needed(level, known.n_beyond),
        "has_interval": known.rank(level) is not None,
        "correction": correction,
        **scores(list(held_out(pairs, level))),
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


def _better_than_the_pool(members: Sequence[AnyRow], pools: Sequence[PoolReport]) -> Iterator[str]:
    """Warn of each member that its own correction takes past the pool, which weighs uncorrected answers."""
    of_pools = {pool["condition"]: pool for pool in pools if pool["kind"] == "number" and len(pool["weights"]) > 1}
    for member in members:
        if not (member["correction"] and (pool := of_pools.get(member["condition"]))):
            continue
        own = next(row["log_error"] for row in member["errors"] if row["method"] == "calibrated")
        if own is not None and pool["error"] is not None and own < pool["error"]:
            yield (
                f"{member_name(group_of(member))} alone, once corrected, has a log error of {own:.2f}, against the "
                f"pool's {pool['error']:.2f}. The pool weighs uncorrected answers, so consider asking only this member."
            )


def _require_replaceable(out: str | None, study_file: str | None) -> None:
    """Raise InputError if writing these files would replace something of the user's."""
    if out:
        folder, name = _place_of(out)
        if not name or (name in folder.names() and _read_if_calibration(out) is None):
            raise InputError(
                f"'{out}' is a folder or some other file, not a calibration. Give --out a new file's name."
            )
    if study_file:
        folder, name = _place_of(study_file)
        if study_file == out:
            raise InputError(f"--budget writes its study to '{study_file}'. Give --out another name.")
        if name in folder.names() and (os.path.isdir(study_file) or not best_crowd.is_as_written(folder.read(name))):
            raise InputError(
                f"--budget would replace '{study_file}', which it did not write, or was edited. Rename that file, "
                "or name a file in another folder with --out."
            )


def _write(file: str, content: bytes) -> None:
    folder, name = _place_of(file)
    try:
        folder.write(name, content)
    except StorageError as error:
        raise InputError(str(error)) from None


def _place_of(file: str) -> tuple[Folder, str]:
    """Return the folder and the name of a file, which may be in a bucket."""
    parent, name = os.path.split(file)
    return open_folder(parent or "."), name


def _read_if_calibration(file: str) -> object:
    """Return a file's JSON if it says that it is a calibration, and otherwise None."""
    folder, name = _place_of(file)
    try:
        stored = None if os.path.isdir(file) else json.loads(folder.read(name))
    except (OSError, ValueError, RecursionError):
        return None
    return stored if isinstance(stored, dict) and stored.get("kind") == "woc-ray calibration" else None
