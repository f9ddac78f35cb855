"""Several models or prompts together: their pooled estimates, and each one's bias and noise."""

from rich.console import Console
from rich.table import Table

from woc_ray.analysis.estimates import group_of, member_name
from woc_ray.analysis.summary import Summary
from woc_ray.cli.tables.layout import answer, decimals, errors_table, say, span, table, truth_column
from woc_ray.types import Row

_MOST_ROWS = 200
_METHODS = {"median": "pooled median", "member": "one member's median"}


def print_pooled(out: Console, summary: Summary) -> None:
    for condition in dict.fromkeys(row["condition"] for row in summary["pooled"]):
        rows, errors, splits = (
            [row for row in summary[key] if row["condition"] == condition]
            for key in ("pooled", "pooled_errors", "bias_and_noise")
        )
        say(out, member_name(("Pooled, each member weighing the same", condition)), style="bold")
        if len(rows) > _MOST_ROWS:
            say(out, f"--json has a pooled estimate for each of the {len(rows):,} questions.")
        else:
            out.print(_pooled_table(rows))
        if errors:
            out.print()
            out.print(errors_table([row | {"method": _METHODS[row["method"]]} for row in errors]))
        if any(row["n_questions"] for row in splits):
            out.print()
            out.print(_splits_table(splits))
            say(out, "Root mean squares of the median's log error. More samples shrink the noise, never the bias.")
        elif splits:
            say(out, "Telling bias from noise needs five answers a question, and a median of the truth's sign.")
        out.print()


def _pooled_table(rows: list[Row]) -> Table:
    columns = {
        "question": [row["question_id"] for row in rows],
        "members": [str(row["n_members"]) for row in rows],
        "estimate": [answer(row["estimate"]) for row in rows],
    }
    if any(row["median"] is not None for row in rows):
        columns["members' medians"] = [span(row["lowest_member"], row["highest_member"]) for row in rows]
    return table(columns | truth_column(rows))


def _splits_table(rows: list[Row]) -> Table:
    return table(
        {
            "member": [member_name(group_of(row)) for row in rows],
            "bias": [decimals(row["bias"]) for row in rows],
            "noise": [decimals(row["noise"]) for row in rows],
            "share that is bias": ["-" if row["bias_share"] is None else f"{row['bias_share']:.0%}" for row in rows],
            "questions": [f"{row['n_questions']:,}" for row in rows],
        }
    )
