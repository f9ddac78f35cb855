"""What `woc calibrate` prints: each member's calibration, the pool's, and the frontier."""

import shlex
from collections.abc import Sequence

from rich.console import Console

from woc_ray.analysis.calibration import CalibrationReport
from woc_ray.analysis.conformal import MIN_QUESTIONS_TO_CORRECT
from woc_ray.analysis.estimates import AnyRow, group_of, member_name
from woc_ray.analysis.frontier import FrontierRow, amount, crowd_names
from woc_ray.analysis.known_pool import PoolReport
from woc_ray.api.terminal import console
from woc_ray.cli.tables import against_even, coverage_of, decimals, errors_table, say, table
from woc_ray.wording import POOL_METRICS, counted, number


def print_learnt(report: CalibrationReport) -> None:
    out, interval = console(), f"{100 * report['level']:g}% interval for the true value"
    for row in report["members"]:
        say(out, f"{member_name(group_of(row))}: {counted(row['n_questions'], 'question')}", style="bold")
        out.print(errors_table(row["errors"]))
        say(out, f"Correction: {_correction(row)}.")
        say(out, f"{interval}: {_interval(row)}.")
        out.print()
    for pool in filter(None, [report["pool"], *report["other_pools"]]):
        _print_pool(out, pool, interval)
    if report["frontier"]:
        _print_frontier(out, report["frontier"])
    say(out, "Errors and coverage are of held-out questions. 'calibrated' uses a correction only where it helps.")
    say(out, f"Stored in {report['file']}. Use it with --calibration on questions of the same kind.")
    if study := report["study_file"]:
        say(out, f"The best crowd within the budget is in {study}. Put your questions in it, and then:")
        say(out, f"  woc run {shlex.quote(study)} --calibration {shlex.quote(report['file'])}")


def _print_pool(out: Console, pool: PoolReport, interval: str) -> None:
    weights, questions = pool["weights"], counted(pool["n_questions"], "question")
    name = member_name(("The pool", pool["condition"])) if len(weights) > 1 else member_name(group_of(weights[0]))
    say(out, f"{name}: {questions} whose answer is a {pool['kind']}", style="bold")
    if len(weights) > 1:
        columns = {
            "member": [member_name(group_of(row)) for row in weights],
            f"uncorrected {POOL_METRICS[pool['metric']]}": [decimals(row["error"], 3) for row in weights],
            "weight": [f"{row['weight']:.1%}" for row in weights],
        }
        out.print(table(columns))
    if not pool["is_used"]:
        say(out, "The estimates are left as they are, as held-out questions show no clear gain.")
    if line := pool["correction"]:
        formulas = {"number": "ln(truth) = {:.4g} + {:.4g} ln(median)", "probability": "log odds = {:.4g} + {:.4g} x"}
        meaning = ", where x is the members' mean log odds" if pool["kind"] == "probability" else ""
        say(out, f"Correction: {formulas[pool['kind']].format(line['intercept'], line['slope'])}{meaning}.")
    say(out, f"On held-out questions, {against_even(pool)}.")
    if pool["kind"] == "number":
        say(out, f"{interval}: {_interval(pool)}.")
    out.print()


def _print_frontier(out: Console, rows: Sequence[FrontierRow]) -> None:
    unit = rows[0]["unit"]
    say(out, f"What to buy: the best crowd for each budget, in {unit} a question", style="bold")
    columns = {
        "crowd": crowd_names(rows),
        "n": [f"{row['n']:,}" for row in rows],
        "budget": [amount(row["budget"], unit) for row in rows],
        "cost": [amount(row["cost"], unit) for row in rows],
        POOL_METRICS[rows[0]["metric"]]: [decimals(row["error"], 3) for row in rows],
        "gain": ["-", *(decimals(row["gain"], 3) for row in rows[1:])],
        "s.e.": ["-", *(decimals(row["gain_se"], 3) for row in rows[1:])],
    }
    out.print(table(columns))
    say(out, "Crowds are chosen and scored on different questions. The gain and its s.e. are over the first row.")
    out.print()


def _correction(row: AnyRow) -> str:
    if correction := row["correction"]:
        return "ln(truth) = {intercept:.4g} + {exponent:.4g} ln(median)".format(**correction)
    if row["n_questions"] < MIN_QUESTIONS_TO_CORRECT:
        return f"none, as testing one needs {MIN_QUESTIONS_TO_CORRECT} questions"
    return "none, as it does not clearly help on held-out questions"


def _interval(row: AnyRow) -> str:
    if not row["has_interval"] and row["n_questions"] >= row["questions_needed"]:
        return "none, as too many estimates or true answers are zero, or differ in sign"
    if not row["has_interval"]:
        return f"none, as it needs {counted(row['questions_needed'], 'question')}"
    if not row["n_intervals"]:
        return "there are just enough questions, and none to spare for testing it"
    return f"{coverage_of(row)}; its top is typically {number(row['width'])} times its bottom"
