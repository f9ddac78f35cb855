"""A run's results as tables."""

from collections import Counter

from rich.console import Console
from rich.table import Table

from woc_ray.analysis.contents import Contents
from woc_ray.analysis.estimates import grouped, member_name, total
from woc_ray.analysis.summary import Summary
from woc_ray.api.terminal import console, number
from woc_ray.cli.tables.calibration import print_calibrated
from woc_ray.cli.tables.costs import usage_line
from woc_ray.cli.tables.crowds import labels_table, numbers_table, print_histogram, print_lone_question
from woc_ray.cli.tables.layout import METHOD_NAMES, answer, errors_table, say, table
from woc_ray.cli.tables.pooled import print_pooled
from woc_ray.cli.tables.stopping import stopping_notes
from woc_ray.stopping import FEWEST_ANSWERS
from woc_ray.types import NUMERIC_TYPES, Row
from woc_ray.wording import agreeing, counted

_MOST_ROWS = 60
_INTERVAL_NOTE = "* For the model's own median: it says how settled the crowd is, not where the truth lies."


def print_tables(run: Contents) -> None:
    out, summary = console(), run.summary
    estimates = summary["estimates"]
    one_question = print_lone_question(out, estimates)
    with_intervals: list[Row] = []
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
    print_pooled(out, summary)
    if with_intervals:
        say(out, _interval_note(with_intervals))
    for usage in summary["usage"]:
        say(out, usage_line(usage))
    say(out, f"Stored in {summary['folder']} (seed {summary['seed']}).")


def _interval_note(rows: list[Row]) -> str:
    too_few = [row for row in rows if row["low"] is None and row["n_read"]]
    note = _INTERVAL_NOTE + " It needs six answers." * any(not row["until"] for row in too_few)
    if any(row["until"] for row in rows):
        note += "\n  Under --until it is a confidence sequence's, which holds wherever the crowd stops."
    return note + f" That needs {FEWEST_ANSWERS} answers." * any(row["until"] for row in too_few)


def _print_scores(out: Console, summary: Summary, group: tuple[str, ...]) -> None:
    errors = summary["errors"] + summary.get("calibration", {}).get("errors", [])
    if rows := grouped(errors).get(group):
        out.print()
        out.print(errors_table(rows))
    if rows := grouped(summary["accuracies"]).get(group):
        out.print()
        out.print(_accuracies_table(rows))


def _print_estimates(out: Console, rows: list[Row], *, name_questions: bool) -> list[Row]:
    """Gives the rows that it printed with an interval."""
    families: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        families.setdefault((row["question_id"].rpartition("/")[0], row["type"]), []).append(row)
    if len(rows) > _MOST_ROWS and len(families) < len(rows) / 2 and all(name for name, _ in families):
        out.print(_families_table(families))
        say(out, f"--json has a row for each of the {len(rows):,} questions.")
        return []
    numeric = [row for row in rows if row["type"] in NUMERIC_TYPES]
    if numeric:
        out.print(numbers_table(numeric, name_questions=name_questions))
    if labelled := [row for row in rows if row["type"] not in NUMERIC_TYPES]:
        if numeric:
            out.print()
        out.print(labels_table(labelled, name_questions=name_questions))
    return numeric


def _families_table(families: dict[tuple[str, str], list[Row]]) -> Table:
    """A row for all the questions whose ids differ only after the last slash."""

    def estimates(rows: list[Row]) -> str:
        given = Counter(row["estimate"] for row in rows if row["estimate"] is not None)
        if len(given) > 2 and rows[0]["type"] in NUMERIC_TYPES:
            return f"{number(min(given))} to {number(max(given))}"
        common = [f"{answer(each)} ({count})" for each, count in given.most_common(2)]
        return "; ".join(common + ["..."] * (len(given) > 2)) or "-"

    return table(
        {
            "questions": [f"{name}/*" for name, _ in families],
            "count": [f"{len(rows):,}" for rows in families.values()],
            "read": [f"{total(rows, 'n_read'):,}/{total(rows, 'n'):,}" for rows in families.values()],
            "estimates": [estimates(rows) for rows in families.values()],
        }
    )


def _accuracies_table(accuracies: list[Row]) -> Table:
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


def _counts(rows: list[Row]) -> str:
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
