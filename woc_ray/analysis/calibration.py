"""The calibration file, and applying it to a run's results. `calibration_fit` writes the file."""

import json
import os
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, ValidationError

from woc_ray import answers, stats
from woc_ray.analysis.conformal import Known, logs_of, questions_needed
from woc_ray.analysis.contents import Contents, settings_of
from woc_ray.analysis.estimates import AnyRow, Estimate, group_columns, group_of, grouped, is_quantity, member_name
from woc_ray.analysis.summary import CalibratedError, RunSummary
from woc_ray.errors import InputError, one_line
from woc_ray.store import open_folder
from woc_ray.store.folder import Folder
from woc_ray.store.manifest import CrowdEntry, Fingerprint
from woc_ray.types import digest
from woc_ray.wording import agreeing, counted

FILE_NAME = "calibration.json"
_KIND = "woc-ray calibration"
_DECISIVE = ("system prompt", "prompt", "temperature")  # a crowd that differs in one of these is not calibrated
_MAX_ANSWER_RATIO = 4  # a crowd that is this many times smaller than every known one has a much noisier median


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


class Member(BaseModel):
    """What was learnt for one model, variant and condition."""

    model: str
    variant: str
    condition: str
    settings: Fingerprint  # of the first question
    other_settings: dict[str, list[Any]] = {}  # the values that the other questions had, where they differ
    examples: list[KnownQuestion] = Field(min_length=1)

    @property
    def pairs(self) -> list[tuple[float, float]]:
        """Each known question's median and true answer."""
        return [(example.median, example.answer) for example in self.examples]

    def differences(self, entry: CrowdEntry) -> list[str]:
        """Return the names of the settings in which a crowd differs from the known questions."""
        theirs = settings_of(entry)
        return [
            name
            for name, value in self.settings.items()
            if theirs.get(name, value) != value and theirs[name] not in self.other_settings.get(name, ())
        ]

    def conflicts(self, entry: CrowdEntry) -> list[str]:
        """Return the differences that rule this member out for a crowd."""
        prompts = 1 + len(self.other_settings.get("prompt", ()))
        decisive = set(_DECISIVE)
        if prompts >= max(2, len(self.examples)) and entry.variant == self.variant:
            decisive.remove("prompt")  # each known question had a prompt of its own, so a new one may too
        return [name for name in self.differences(entry) if name in decisive]


class Calibration(BaseModel):
    """The contents of a calibration file."""

    kind: Literal["woc-ray calibration"] = "woc-ray calibration"
    format: Literal[1] = 1
    level: float = Field(gt=0, lt=1)
    members: list[Member] = Field(min_length=1)

    def member_for(self, entry: CrowdEntry) -> Member | None:
        """Return the member that fits a crowd best. Variants are matched by their settings, not by their names."""
        fitting = [member for member in self._of_the_model(entry) if not member.conflicts(entry)]
        return min(
            fitting, key=lambda member: (len(member.differences(entry)), member.variant != entry.variant), default=None
        )

    def mismatch(self, entry: CrowdEntry) -> str:
        """Say why no member fits a crowd."""
        if members := self._of_the_model(entry):
            nearest = min((member.conflicts(entry) for member in members), key=len)
            return f"for {entry.model} with another {' and '.join(nearest)} than the variant '{entry.variant}' has"
        models = dict.fromkeys(member.model for member in self.members)
        if entry.model in models:
            return f"for {entry.model}, but not in the {entry.condition} condition"
        return f"for {', '.join(models)}, not for {entry.model}"

    def save(self, folder: Folder, name: str) -> None:
        folder.write(name, self.model_dump_json(indent=1).encode())

    def _of_the_model(self, entry: CrowdEntry) -> list[Member]:
        return [each for each in self.members if (each.model, each.condition) == (entry.model, entry.condition)]


def question_of(entry: CrowdEntry) -> str:
    """Return a digest that identifies a crowd's question, whatever its id."""
    metadata = [entry.fingerprint["metadata"]] if "metadata" in entry.fingerprint else []
    return digest(entry.fingerprint["question text"], entry.fingerprint.get("images"), *metadata)[:16]


def place_of(file: str | os.PathLike[str]) -> tuple[Folder, str]:
    """Return the folder and the name of a file, which may be in a bucket."""
    parent, name = os.path.split(os.fspath(file))
    return open_folder(parent or "."), name


def read_calibration(file: str | os.PathLike[str]) -> Calibration:
    advice = f"Name a file that `woc calibrate` wrote, such as DIR/{FILE_NAME}."
    if (stored := _stored(*place_of(file))) is None:
        raise InputError(f"There is no calibration in '{file}'. {advice}")
    try:
        return Calibration.model_validate(stored)
    except ValidationError as error:
        place = one_line(".".join(map(str, error.errors()[0]["loc"])))
        raise InputError(
            f"{file} is damaged at '{place}', or is from a newer woc-ray. Run `woc calibrate` again, or upgrade."
        ) from None


def require_replaceable(folder: Folder, name: str) -> None:
    """Raise InputError if writing a calibration there would overwrite something else."""
    if not name or (name in folder.names() and _stored(folder, name) is None):
        raise InputError(
            f"'{os.path.join(folder.location, name)}' is a folder or some other file, not a calibration. "
            "Give --out the name of a new file."
        )


def _stored(folder: Folder, name: str) -> object:
    if os.path.isdir(os.path.join(folder.location, name)):
        return None
    try:
        stored = json.loads(folder.read(name))
    except (OSError, ValueError, RecursionError):
        return None
    return stored if isinstance(stored, dict) and stored.get("kind") == _KIND else None


class Calibrator:
    """Applies one calibration file to runs."""

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self._file = os.fspath(file)
        self._calibration: Calibration = read_calibration(file)

    def require_fit(self, entries: Iterable[CrowdEntry], *, of_all: bool) -> None:
        """Raise InputError if the calibration fits none of these crowds or, with `of_all`, not every one."""
        numbers = [entry for entry in entries if _may_be_quantity(entry)]
        if not numbers:
            raise InputError("A calibration is for questions of the type 'number', and there are none. Leave it out.")
        unmatched = [entry for entry in numbers if self._calibration.member_for(entry) is None]
        if unmatched and (of_all or len(unmatched) == len(numbers)):
            raise InputError(
                f"{self._mismatch(unmatched[0])}, so it says nothing about these estimates. "
                "Run `woc calibrate` on a run with the same settings, or leave out --calibration."
            )

    def applied(self, run: Contents) -> Contents:
        """Return the run with calibrated estimates, their errors and any warnings added to its summary."""
        entries = list(run.manifest.crowds.values())
        self.require_fit(entries, of_all=False)
        return replace(run, summary=self._summary(run.summary, entries))

    def _summary(self, summary: RunSummary, entries: Sequence[CrowdEntry]) -> RunSummary:
        estimates: list[Estimate] = [
            {**row, "calibrated": None, "truth_low": None, "truth_high": None} for row in summary["estimates"]
        ]
        members, crowds, warnings = {}, defaultdict(list), []
        for entry, row in zip(entries, estimates, strict=True):
            if not is_quantity(row):
                continue
            if member := self._calibration.member_for(entry):
                key = (id(member), *group_of(row))
                members[key] = member
                crowds[key].append((entry, row))
            else:
                warnings.append(f"{self._mismatch(entry)}, which is therefore not calibrated.")
        for key, member in members.items():
            self._fill_in(member, crowds[key])
            warnings += _warnings(member, crowds[key], self._calibration.level)
        return {
            **summary,
            "estimates": estimates,
            "calibration": {"file": self._file, "level": self._calibration.level, "errors": list(_errors(estimates))},
            "warnings": [*summary["warnings"], *dict.fromkeys(warnings)],
        }

    def _fill_in(self, member: Member, crowds: list[tuple[CrowdEntry, Estimate]]) -> None:
        logs, places = logs_of(member.pairs), defaultdict(list)
        for index, example in enumerate(member.examples):
            places[example.question].append(index)
        whole = Known.of_logs(logs)
        for entry, row in crowds:
            if median := row["median"]:
                own = places.get(question_of(entry))  # a question is never calibrated on its own answer
                known = Known.of_logs(np.delete(logs, own, axis=0)) if own else whole
                low, high = known.interval(median, self._calibration.level) or (None, None)
                row |= {"calibrated": known.estimate(median), "truth_low": low, "truth_high": high}

    def _mismatch(self, entry: CrowdEntry) -> str:
        return f"{self._file} was learnt {self._calibration.mismatch(entry)}"


def _may_be_quantity(entry: CrowdEntry) -> bool:
    """Tell from a crowd's fingerprint, before it has any answers, whether it can be calibrated."""
    answer_type = answers.answer_type(entry.fingerprint.get("answer type", "number"))
    return answer_type.numeric and answer_type.has_error and not entry.fingerprint.get("choices")


def _errors(estimates: Sequence[AnyRow]) -> Iterator[CalibratedError]:
    scored = [row for row in estimates if row["calibrated"] is not None and row["answer"] is not None]
    for group, rows in grouped(scored).items():
        held = [row["truth_low"] <= row["answer"] <= row["truth_high"] for row in rows if row["truth_low"] is not None]
        yield {
            **group_columns(group),
            **stats.mean_errors("calibrated", [(row["calibrated"], row["answer"]) for row in rows]),
            "n_intervals": len(held),
            "coverage": statistics.fmean(held) if held else None,
        }


def _warnings(member: Member, crowds: list[tuple[CrowdEntry, Estimate]], level: float) -> Iterator[str]:
    """Yield warnings where these questions seem unlike the known ones, since the interval assumes they are alike."""
    if too_few := missing_interval_warning(member, level):
        yield too_few
    entry, rows = crowds[0][0], [row for _, row in crowds if row["median"] is not None]
    name = member_name((entry.model, entry.variant, entry.condition))
    if differences := member.differences(entry):
        yield f"{name}: the calibration was learnt with another {' and '.join(differences)}, and may not hold."
    sizes, fewest = [abs(each.median) for each in member.examples], min(each.n_read for each in member.examples)
    smallest, largest = min(sizes), max(sizes)
    doubts = {
        "[has|have] a median of zero, which cannot be calibrated": [row for row in rows if not row["median"]],
        f"[has|have] a median far outside those calibrated on, {smallest:g} to {largest:g}, so it may not hold": [
            row for row in rows if row["median"] and not smallest / 2 <= abs(row["median"]) <= largest * 2
        ],
        f"[has|have] far fewer answers than those calibrated on, {fewest:,} and up, "
        "so the interval may be too narrow": [row for row in rows if row["n_read"] * _MAX_ANSWER_RATIO < fewest],
    }
    if not too_few:
        doubts["get[s|] no interval, as the other known questions are too few or too unlike [it|them]"] = [
            row for row in rows if row["median"] and row["truth_low"] is None
        ]
    for doubt, affected in doubts.items():
        if affected:
            questions = counted(len(affected), "question,", "questions, such as")
            yield f"{name}: {questions} '{affected[0]['question_id']}', {agreeing(len(affected), doubt)}."


def missing_interval_warning(member: Member, level: float) -> str | None:
    """Return a warning if the member has too few known questions for an interval at this level."""
    known, n = Known.of(member.pairs), len(member.examples)
    if known.rank(level) is not None:
        return None
    unreachable = f", as {counted(known.n_beyond, 'has', 'have')} a truth of zero or of the median's opposite sign"
    highest_level = 100 * len(known.gaps) // (n + 1)
    lower_level = f", or calibrate with --level {highest_level}%" if highest_level >= 50 else ""
    return (
        f"{member_name((member.model, member.variant, member.condition))}: too few questions for an interval at the "
        f"{100 * level:g}% level, so there is none. It needs {questions_needed(level, known.n_beyond):,} with a true "
        f"answer{unreachable if known.n_beyond else ''}, and has {n:,}. Add questions{lower_level}."
    )
