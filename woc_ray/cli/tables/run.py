"""A run's results as tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table

from woc_ray.analysis.contents import Contents
from woc_ray.analysis.estimates import AnyRow, group_of, grouped, is_numeric, member_name, total
from woc_ray.analysis.summary import RunSummary
from woc_ray.api.terminal import console, number
from woc_ray.cli.tables.calibration import print_calibrated
from woc_ray.cli.tables.costs import usage_line
from woc_ray.cli.tables.layout import (
    METHOD_NAMES,
    answer,
    decimals,
    errors_table,
    labels_table,
    numbers_table,
    print_histogram,
    print_lone_question,
    say,
    span,
    stop_of,
    table,
    truth_column,
)
from woc_ray.stopping import MIN_ANSWERS
from woc_ray.wording import agreeing, counted

_MAX_POOLED_ROWS = 200
_POOLED_METHODS = {"median": "pooled median", "member": "one member's median"}
_STOPS = {"settled": "settled", "ceiling": "hit the ceiling", "open": "still open"}
_MAX_ROWS = 60
_INTERVAL_NOTE = "* For the model's own median: it says how settled the crowd is, not where the truth lies."

_Families = dict[tuple[str, str, bool], list[AnyRow]]  # by the id up to its last slash, the type, and `is_numeric`


def print_tables(run: Contents) -> None:
    """Print each member's estimates and scores, then the pool, then the cost."""
    out, summary = console(), run.summary
    estimates = summary["estimates"]
    one_question = print_lone_question(out, estimates)
    with_intervals: list[AnyRow] = []
    for group, rows in grouped(estimates).items():
        say(out, member_name(group), style="bold")
        if one_question:
            print_histogram(out, rows[0], run.distributions[estimates.index(rows[0])])
        with_intervals += _print_estimates(out, rows, name_questions=not one_question)
        for line in (_counts(rows), *stopping_notes(rows)):
            say(out, line)
        if wordings := dict.fromkeys(row["wording"] for row in rows if row["wording"]):
            say(out, f"Wording: {'; '.join(wordings)}.")
        if "calibration" in summary:
            print_calibrated(out, rows, summary["calibration"])
        _print_scores(out, summary, group)
        out.print()
    _print_pooled(out, summary)
    if with_intervals:
        say(out, _interval_note(with_intervals))
    for usage in summary["usage"]:
        say(out, usage_line(usage, run.manifest.study.models))
    say(out, f"Stored in {summary['folder']} (seed {summary['seed']}).")


def _interval_note(rows: Sequence[AnyRow]) -> str:
    too_few = [row for row in rows if row["low"] is None and row["n_read"]]
    note = _INTERVAL_NOTE
    if any(not row["until"] for row in too_few):
        note += " It needs six answers."
    if any(row["until"] for row in rows):
        note += "\n  Under --until it is a confidence sequence's, which holds wherever the crowd stops."
    if any(row["until"] for row in too_few):
        note += f" That needs {MIN_ANSWERS} answers."
    return note


def _print_scores(out: Console, summary: RunSummary, group: tuple[str, ...]) -> None:
    calibrated = summary["calibration"]["errors"] if "calibration" in summary else []
    if errors := grouped([*summary["errors"], *calibrated]).get(group):
        out.print()
        out.print(errors_table(errors))
    if rows := grouped(summary["accuracies"]).get(group):
        out.print()
        out.print(_accuracies_table(rows))


def _print_estimates(out: Console, rows: Sequence[AnyRow], *, name_questions: bool) -> list[AnyRow]:
    """Print one member's estimates, and return the rows that were shown with an interval."""
    families: _Families = {}
    for row in rows:
        families.setdefault((row["question_id"].rpartition("/")[0], row["type"], is_numeric(row)), []).append(row)
    if len(rows) > _MAX_ROWS and len(families) < len(rows) / 2 and all(name for name, *_ in families):
        out.print(_families_table(families))
        say(out, f"--json has a row for each of the {len(rows):,} questions.")
        return []
    numeric = [row for row in rows if is_numeric(row)]
    if numeric:
        out.print(numbers_table(numeric, name_questions=name_questions))
    if labelled := [row for row in rows if not is_numeric(row)]:
        if numeric:
            out.print()
        out.print(labels_table(labelled, name_questions=name_questions))
    return numeric


def _families_table(families: _Families) -> Table:
    """Build a table with one row for each family: the questions whose ids differ only after the last slash."""

    def estimates(rows: Sequence[AnyRow]) -> str:
        given = Counter(row["estimate"] for row in rows if row["estimate"] is not None)
        if len(given) > 2 and is_numeric(rows[0]):
            return f"{number(min(given))} to {number(max(given))}"
        common = [f"{answer(each)} ({count})" for each, count in given.most_common(2)]
        return "; ".join([*common, "..."] if len(given) > 2 else common) or "-"

    return table(
        {
            "questions": [f"{name}/*" for name, *_ in families],
            "count": [f"{len(rows):,}" for rows in families.values()],
            "read": [f"{total(rows, 'n_read'):,}/{total(rows, 'n'):,}" for rows in families.values()],
            "estimates": [estimates(rows) for rows in families.values()],
        }
    )


def _accuracies_table(accuracies: Sequence[AnyRow]) -> Table:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    return table(
        {
            "method": [METHOD_NAMES.get(row["method"]) or row["method"] for row in accuracies],
            "accuracy": [percent(row["accuracy"]) for row in accuracies],
            "s.e.": [percent(row["se"]) for row in accuracies],
            "questions": [str(row["n_questions"]) for row in accuracies],
        }
    )


def _counts(rows: Sequence[AnyRow]) -> str:
    kinds = {
        "n_cut_off": "cut off",
        "n_unreadable": "unreadable",
        "n_refused": "refused",
        "n_given_up": "given up",
    }
    beyond = sum(row["n_ahead"] for row in rows if row["stopping"] == "settled")
    waiting = total(rows, "n_ahead") - beyond
    counts = {what: total(rows, key) for key, what in kinds.items()} | {
        agreeing(waiting, "more stored, which count[s|] once those before [it|them] are in"): waiting,
        "more stored beyond the stopping point": beyond,
    }
    extracted = f" ({total(rows, 'n_extracted'):,} by the extraction step)" if total(rows, "n_extracted") else ""
    others = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    return f"{counted(total(rows, 'n'), 'sample')}: {total(rows, 'n_read'):,} read{extracted}{others}."


def stopping_notes(rows: Sequence[AnyRow]) -> Iterator[str]:
    """Say what --until did to one member's crowds, and what to do about those that did not settle."""
    for margin in dict.fromkeys(row["until"] for row in rows if row["until"]):
        crowds = [row for row in rows if row["until"] == margin]
        stops, saved = Counter(map(stop_of, crowds)), total(crowds, "n_saved")
        ceiling = saved + sum(map(_not_saved, crowds))
        outcome = ", ".join(f"{stops[stop]:,} {what}" for stop, what in _STOPS.items() if stops[stop])
        saving = f"That saved {saved:,} of {ceiling:,} samples ({saved / ceiling:.0%})" if saved else "Nothing saved"
        yield f"Until within {margin}: {outcome}. {saving}."
        yield from dict.fromkeys(_advice(row) for row in crowds if row["stopping"] == "ceiling")


def _not_saved(row: AnyRow) -> int:
    """Count the samples that are stored or still to draw, without the greedy reply."""
    return int(row["n"] + row["n_ahead"] + row["n_missing"] - (row["greedy_status"] is None))


def _advice(row: AnyRow) -> str:
    if not row["n_read"]:
        return "A crowd that gives no answer cannot settle."
    if not is_numeric(row):
        return "Answers that are not numbers have no median, and are drawn to the ceiling."
    if row["until"].endswith("%") and not row["median"]:
        return "A percentage of a median of zero is no margin. Give an absolute one, without the % sign."
    return "A larger -n carries on from the ceiling. A crowd split evenly between two far answers never settles."


def _print_pooled(out: Console, summary: RunSummary) -> None:
    for condition in dict.fromkeys(row["condition"] for row in summary["pooled"]):
        tables: list[Sequence[AnyRow]] = [summary["pooled"], summary["pooled_errors"], summary["bias_and_noise"]]
        rows, errors, splits = ([row for row in each if row["condition"] == condition] for each in tables)
        say(out, member_name(("Pooled, each member weighing the same", condition)), style="bold")
        if len(rows) > _MAX_POOLED_ROWS:
            say(out, f"--json has a pooled estimate for each of the {len(rows):,} questions.")
        else:
            out.print(_pooled_table(rows))
        if errors:
            out.print()
            out.print(errors_table(errors, _POOLED_METHODS))
        if any(row["n_questions"] for row in splits):
            out.print()
            out.print(_splits_table(splits))
            say(out, "Root mean squares of the median's log error. More samples shrink the noise, never the bias.")
        elif splits:
            say(out, "Telling bias from noise needs five answers a question, and a median of the truth's sign.")
        out.print()


def _pooled_table(rows: Sequence[AnyRow]) -> Table:
    columns = {
        "question": [row["question_id"] for row in rows],
        "members": [str(row["n_members"]) for row in rows],
        "estimate": [answer(row["estimate"]) for row in rows],
    }
    if any(row["median"] is not None for row in rows):
        columns["members' medians"] = [span(row["lowest_member"], row["highest_member"]) for row in rows]
    return table(columns | truth_column(rows))


def _splits_table(rows: Sequence[AnyRow]) -> Table:
    return table(
        {
            "member": [member_name(group_of(row)) for row in rows],
            "bias": [decimals(row["bias"]) for row in rows],
            "noise": [decimals(row["noise"]) for row in rows],
            "share that is bias": ["-" if row["bias_share"] is None else f"{row['bias_share']:.0%}" for row in rows],
            "questions": [f"{row['n_questions']:,}" for row in rows],
        }
    )
