"""The tables that the commands share: estimates of models or people, and errors."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from woc_ray.analysis.aggregators import DEFAULT_METHODS
from woc_ray.analysis.estimates import AnyRow
from woc_ray.api.terminal import number, printable
from woc_ray.cli.histogram import histogram, label_histogram

METHOD_NAMES = {
    "median": "median (wisdom of crowds)",
    "mode": "mode (self-consistency)",
    "single": "one sample",
    "always_corrected": "always corrected",
}


def say(out: Console, text: str, style: str | None = None) -> None:
    out.print(printable(text), style=style, soft_wrap=True)


def table(columns: dict[str, list[str]], *, first_is_text: bool = True) -> Table:
    """Build a table from its columns. To repeat a heading, add trailing spaces to it."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(columns):
        made.add_column(name.strip(), justify="left" if position == 0 and first_is_text else "right", overflow="fold")
    for row in zip(*columns.values(), strict=True):
        made.add_row(*map(printable, row))
    return made


def errors_table(errors: Sequence[AnyRow], names: dict[str, str] = METHOD_NAMES, places: int = 2) -> Table:
    def questions(row: AnyRow) -> str:
        n, n_log = row["n_questions"], row["n_log_questions"]
        return f"{n:,}" if n == n_log else f"{n:,} (log: {n_log:,})"

    headings = {"error": "normalised error", "se": "s.e.", "log_error": "log error", "log_se": "s.e. "}
    return table(
        {
            "method": [names.get(row["method"]) or row["method"] for row in errors],
            **{heading: [decimals(row[key], places) for row in errors] for key, heading in headings.items()},
            "questions": [questions(row) for row in errors],
        }
    )


def truth_column(rows: Sequence[AnyRow]) -> dict[str, list[str]]:
    """Return the column of true answers, or no column if none is known."""
    return {"truth": [answer(row["answer"]) for row in rows]} if any(row["answer"] is not None for row in rows) else {}


def decimals(value: float | None, places: int = 2) -> str:
    return f"{value:.{places}f}" if value is not None and value < 1000 else number(value)


def span(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{number(low)} to {number(high)}"


def answer(given: float | str | None) -> str:
    return given if isinstance(given, str) else number(given)


def print_lone_question(out: Console, estimates: Sequence[AnyRow]) -> bool:
    """Print the question as a title if there is only one, and return whether there is."""
    if is_alone := len({row["question_id"] for row in estimates}) == 1:
        say(out, estimates[0]["question"] + "\n")
    return is_alone


def print_histogram(out: Console, row: AnyRow, counts: Mapping[Any, int]) -> None:
    plain = out.options.ascii_only
    of_labels = isinstance(row["mode"], str)
    for line in (
        label_histogram(counts, row["mode"], ascii_only=plain) if of_labels else histogram(counts, ascii_only=plain)
    ):
        say(out, line)
    out.print()


def numbers_table(
    rows: Sequence[AnyRow], *, name_questions: bool = True, methods: Sequence[str] = ("mode", "mean", "greedy")
) -> Table:
    columns = {
        "median": [number(row["median"]) for row in rows],
        "95% interval*": [span(row["low"], row["high"]) for row in rows],
    }
    if any(row.get("until") for row in rows):
        columns["stop"] = [stop_of(row) for row in rows]
    columns |= {method: [number(row[method]) for row in rows] for method in methods}
    return _crowds_table(rows, columns, name_questions)


def labels_table(rows: Sequence[AnyRow], *, name_questions: bool) -> Table:
    columns = {
        "mode": [answer(row["mode"]) for row in rows],
        "agreeing": [f"{row['n_agreeing'] / row['n_read']:.0%}" if row["n_read"] else "-" for row in rows],
        "greedy": [answer(row["greedy"]) for row in rows],
    }
    return _crowds_table(rows, columns, name_questions)


def _crowds_table(rows: Sequence[AnyRow], results: dict[str, list[str]], name_questions: bool) -> Table:
    for name in rows[0].get("aggregates", ()):
        if name not in DEFAULT_METHODS:
            results[f"{name} "] = [answer(row["aggregates"][name]) for row in rows]
    columns = {"question": [row["question_id"] for row in rows]} if name_questions else {}
    columns["read"] = [f"{row['n_read']:,}/{row['n']:,}" for row in rows]
    return table(columns | results | truth_column(rows), first_is_text=name_questions)


def stop_of(row: AnyRow) -> str:
    """Return one word for where --until has left a crowd."""
    return row["stopping"] or ("open" if row["until"] else "-")
