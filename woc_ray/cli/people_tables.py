"""A human crowd's results as tables."""

from woc_ray._api.terminal import console, number
from woc_ray.analysis.estimates import (
    group_of,
    grouped,
    total,
)
from woc_ray.analysis.people import ONE_PERSON, People
from woc_ray.cli.layout import errors_table, say, span, table
from woc_ray.cli.tables import _draw
from woc_ray.records import Row

_METHOD_NAMES = {"median": "median (wisdom of crowds)", "mode": "mode (most common)", ONE_PERSON: "one person"}
_INTERVAL_NOTE = "* For the median of people like these: it says how settled the crowd is, not where the truth lies."


def print_people(people: People) -> None:
    out, summary = console(), people.summary
    estimates = summary["estimates"]
    one_question = len({row["question_id"] for row in estimates}) == 1
    if one_question:
        say(out, estimates[0]["question"] + "\n")
    groups = grouped(estimates)
    for group, rows in groups.items():
        name, _, condition = group
        say(out, name if len(groups) == 1 and condition == "verbal" else f"{name}, {condition}", style="bold")
        if one_question:
            _draw(out, rows[0], people.distributions[estimates.index(rows[0])])
        out.print(table(_columns(rows)))
        say(out, _counts(rows, summary["min_familiarity"]))
        if errors := [row for row in summary["errors"] if group_of(row) == group]:
            out.print()
            out.print(errors_table(errors, _METHOD_NAMES, places=3))  # a large crowd's can be below 0.01
        out.print()
    too_few = any(row["low"] is None and row["n_read"] for row in estimates)
    say(out, _INTERVAL_NOTE + " It needs six answers." * too_few)


def _columns(rows: list[Row]) -> dict[str, list[str]]:
    columns = {
        "question": [row["question_id"] for row in rows],
        "read": [f"{row['n_read']:,}/{row['n']:,}" for row in rows],
        "median": [number(row["median"]) for row in rows],
        "95% interval*": [span(row["low"], row["high"]) for row in rows],
    }
    columns |= {method: [number(row[method]) for row in rows] for method in ("mode", "mean")}
    if any(row["answer"] is not None for row in rows):
        columns["truth"] = [number(row["answer"]) for row in rows]
    return columns


def _counts(rows: list[Row], min_familiarity: float | None) -> str:
    parts = [f"{total(rows, 'n_read'):,} read"]
    parts += [f"{total(rows, 'n_unreadable'):,} unreadable"] * bool(total(rows, "n_unreadable"))
    parts += [f"{total(rows, 'n_repeated'):,} left out as repeats"] * bool(total(rows, "n_repeated"))
    if min_familiarity:
        parts.append(f"{total(rows, 'n_unfamiliar'):,} left out for a familiarity below {min_familiarity:g}")
    return (
        f"{total(rows, 'n') + total(rows, 'n_repeated') + total(rows, 'n_unfamiliar'):,} estimates: {', '.join(parts)}."
    )
