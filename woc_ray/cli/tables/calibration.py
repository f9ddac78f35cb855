"""What `woc calibrate` learnt, and a run's calibrated estimates, as tables."""

from collections.abc import Sequence

from rich.console import Console

from woc_ray.analysis.calibration_fit import CalibrationReport
from woc_ray.analysis.conformal import MIN_QUESTIONS_TO_CORRECT
from woc_ray.analysis.estimates import AnyRow, group_of, member_name
from woc_ray.analysis.summary import AppliedCalibration
from woc_ray.api.terminal import console, number
from woc_ray.cli.tables.layout import errors_table, say, span, table, truth_column
from woc_ray.wording import counted


def print_learnt(report: CalibrationReport) -> None:
    out = console()
    for row in report["members"]:
        say(out, f"{member_name(group_of(row))}: {counted(row['n_questions'], 'question')}", style="bold")
        out.print(errors_table(row["errors"]))
        say(out, f"Correction: {_correction(row)}.")
        say(out, f"{100 * report['level']:g}% interval for the true value: {_interval(row)}.")
        out.print()
    say(out, "Errors and coverage are of held-out questions. 'calibrated' corrects where the others show it helps.")
    say(out, f"Stored in {report['file']}. Use it with --calibration on questions of the same kind.")


def _correction(row: AnyRow) -> str:
    if correction := row["correction"]:
        return "ln(truth) = {intercept:.4g} + {exponent:.4g} ln(median)".format(**correction)
    if row["n_questions"] < MIN_QUESTIONS_TO_CORRECT:
        return f"none, as testing one needs {MIN_QUESTIONS_TO_CORRECT} questions"
    return "none, as it does not clearly help on held-out questions"


def _interval(row: AnyRow) -> str:
    if not row["has_interval"]:
        return f"none, as it needs {counted(row['questions_needed'], 'question')}"
    if not row["n_intervals"]:
        return "there are just enough questions, and none to spare for testing it"
    return f"{_coverage(row)}; its top is typically {number(row['width'])} times its bottom"


def _coverage(row: AnyRow) -> str:
    tried = row["n_intervals"]
    return f"it held the truth in {round(row['coverage'] * tried):,} of {counted(tried, 'question')}"


def print_calibrated(out: Console, rows: Sequence[AnyRow], calibration: AppliedCalibration) -> None:
    """Print one member's calibrated estimates and intervals."""
    if not (rows := [row for row in rows if row["calibrated"] is not None]):
        return
    level = f"{100 * calibration['level']:g}%"
    columns = {
        "question": [row["question_id"] for row in rows],
        "calibrated": [number(row["calibrated"]) for row in rows],
        f"{level} interval for the truth": [span(row["truth_low"], row["truth_high"]) for row in rows],
    }
    out.print()
    out.print(table(columns | truth_column(rows)))
    say(out, f"By {calibration['file']}. The {level} holds on average over questions like those it was learnt on.")
    for row in calibration["errors"]:
        if row["n_intervals"] and group_of(row) == group_of(rows[0]):
            say(out, f"Here {_coverage(row)}.")
