"""A human crowd's results as tables."""

from collections.abc import Sequence

from woc_ray.analysis.estimates import AnyRow, grouped, total
from woc_ray.analysis.people import ONE_PERSON, People
from woc_ray.api.terminal import console
from woc_ray.cli.tables.layout import errors_table, numbers_table, print_histogram, print_lone_question, say
from woc_ray.wording import counted

_METHOD_NAMES = {"median": "median (wisdom of crowds)", "mode": "mode (most common)", ONE_PERSON: "one person"}
_INTERVAL_NOTE = "* For the median of people like these: it says how settled the crowd is, not where the truth lies."


def print_people(people: People) -> None:
    out, summary = console(), people.summary
    estimates = summary["estimates"]
    one_question = print_lone_question(out, estimates)
    groups = grouped(estimates)
    for group, rows in groups.items():
        name, _, condition = group
        say(out, name if len(groups) == 1 and condition == "verbal" else f"{name}, {condition}", style="bold")
        if one_question:
            print_histogram(out, rows[0], people.distributions[estimates.index(rows[0])])
        out.print(numbers_table(rows, methods=("mode", "mean")))
        say(out, _counts(rows, summary["min_familiarity"]))
        if errors := grouped(summary["errors"]).get(group):
            out.print()
            out.print(errors_table(errors, _METHOD_NAMES, places=3))  # a large crowd's can be below 0.01
        out.print()
    too_few = any(row["low"] is None and row["n_read"] for row in estimates)
    say(out, f"{_INTERVAL_NOTE} It needs six answers." if too_few else _INTERVAL_NOTE)


def _counts(rows: Sequence[AnyRow], min_familiarity: float | None) -> str:
    parts = [f"{total(rows, 'n_read'):,} read"]
    if unreadable := total(rows, "n_unreadable"):
        parts.append(f"{unreadable:,} unreadable")
    if repeats := total(rows, "n_repeated"):
        parts.append(counted(repeats, "left out as a repeat", "left out as repeats"))
    if min_familiarity:
        parts.append(f"{total(rows, 'n_unfamiliar'):,} left out for a familiarity below {min_familiarity:g}")
    given = total(rows, "n") + repeats + total(rows, "n_unfamiliar")
    return f"{counted(given, 'estimate')}: {', '.join(parts)}."
