"""Applying a calibration to a run's results."""

import os
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from woc_ray import stats
from woc_ray.analysis.calibration import Calibration, Member, question_of, read_calibration
from woc_ray.analysis.conformal import Known, logs_of
from woc_ray.analysis.contents import Contents
from woc_ray.analysis.estimates import group_columns, group_of, grouped, member_name
from woc_ray.analysis.learning import pairs_of, shortfalls
from woc_ray.analysis.summary import Summary
from woc_ray.errors import InputError
from woc_ray.store.manifest import CrowdEntry
from woc_ray.types import Row
from woc_ray.wording import agreeing, counted

_NOTHING = {"calibrated": None, "truth_low": None, "truth_high": None}
_FEWER_ANSWERS = 4  # times fewer than in any known question's crowd make a median too noisy to compare


class Calibrator:
    def __init__(self, file: str | os.PathLike[str]) -> None:
        self._file = os.fspath(file)
        self._calibration: Calibration = read_calibration(file)

    def require_fit(self, entries: Iterable[CrowdEntry], *, of_all: bool) -> None:
        """Refuse crowds that it was not learnt for: any of them if `of_all`, and otherwise only all of them."""
        numbers = [entry for entry in entries if entry.fingerprint.get("answer type", "number") == "number"]
        if not numbers:
            raise InputError("A calibration is for questions of the type 'number', and there are none. Leave it out.")
        strangers = [entry for entry in numbers if self._calibration.member_for(entry) is None]
        if strangers and (of_all or len(strangers) == len(numbers)):
            raise InputError(
                f"{self._mismatch(strangers[0])}, so it says nothing about these estimates. "
                "Run `woc calibrate` on a run with the same settings, or leave out --calibration."
            )

    def applied(self, run: Contents) -> Contents:
        entries = list(run.manifest.crowds.values())
        self.require_fit(entries, of_all=False)
        return replace(run, summary=self._summary(run.summary, entries))

    def _summary(self, summary: Summary, entries: Sequence[CrowdEntry]) -> Summary:
        estimates = [row | _NOTHING for row in summary["estimates"]]
        members, crowds, warnings = {}, defaultdict(list), []
        for entry, row in zip(entries, estimates, strict=True):
            if row["type"] != "number":
                continue
            if member := self._calibration.member_for(entry):
                key = (id(member), *group_of(row))
                members[key] = member
                crowds[key].append((entry, row))
            else:
                warnings.append(f"{self._mismatch(entry)}, which is therefore not calibrated.")
        for key, member in members.items():
            self._fill_in(member, crowds[key])
            warnings += [
                *shortfalls(member, self._calibration.level),
                *_doubts(member, crowds[key], self._calibration.level),
            ]
        return summary | {
            "estimates": estimates,
            "calibration": {"file": self._file, "level": self._calibration.level, "errors": list(_errors(estimates))},
            "warnings": [*summary["warnings"], *dict.fromkeys(warnings)],
        }

    def _fill_in(self, member: Member, crowds: list[tuple[CrowdEntry, Row]]) -> None:
        logs, places = logs_of(pairs_of(member.examples)), defaultdict(list)
        for index, example in enumerate(member.examples):
            places[example.question].append(index)
        whole = Known.of_logs(logs)
        for entry, row in crowds:
            if median := row["median"]:
                own = places.get(question_of(entry))  # it must not be told its own answer
                known = Known.of_logs(np.delete(logs, own, axis=0)) if own else whole
                low, high = known.interval(median, self._calibration.level) or (None, None)
                row |= {"calibrated": known.estimate(median), "truth_low": low, "truth_high": high}

    def _mismatch(self, entry: CrowdEntry) -> str:
        return f"{self._file} was learnt {self._calibration.mismatch(entry)}"


def _errors(estimates: list[Row]) -> Iterator[Row]:
    scored = [row for row in estimates if row["calibrated"] is not None and row["answer"] is not None]
    for group, rows in grouped(scored).items():
        held = [row["truth_low"] <= row["answer"] <= row["truth_high"] for row in rows if row["truth_low"] is not None]
        yield {
            **group_columns(group),
            "method": "calibrated",
            **stats.mean_errors([(row["calibrated"], row["answer"]) for row in rows]),
            "n_intervals": len(held),
            "coverage": statistics.fmean(held) if held else None,
        }


def _doubts(member: Member, crowds: list[tuple[CrowdEntry, Row]], level: float) -> Iterator[str]:
    """Signs that these questions are not like the known ones, on which the guarantee rests."""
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
        "so the interval may be too narrow": [row for row in rows if row["n_read"] * _FEWER_ANSWERS < fewest],
    }
    if not any(shortfalls(member, level)):
        doubts["get[s|] no interval, as the other known questions are too few or too unlike [it|them]"] = [
            row for row in rows if row["median"] and row["truth_low"] is None
        ]
    for doubt, affected in doubts.items():
        if affected:
            questions = counted(len(affected), "question,", "questions, such as")
            yield f"{name}: {questions} '{affected[0]['question_id']}', {agreeing(len(affected), doubt)}."
