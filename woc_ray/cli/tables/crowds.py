"""The estimates of crowds, whether of a model or of people."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from woc_ray.api.terminal import number
from woc_ray.cli.histogram import histogram, label_histogram
from woc_ray.cli.tables.layout import answer, say, span, table, truth_column
from woc_ray.cli.tables.stopping import stop_of
from woc_ray.types import Row


def print_lone_question(out: Console, estimates: list[Row]) -> bool:
    """The question as a title, if there is only one. Gives whether that is so."""
    if is_alone := len({row["question_id"] for row in estimates}) == 1:
        say(out, estimates[0]["question"] + "\n")
    return is_alone


def print_histogram(out: Console, row: Row, counts: Mapping[Any, int]) -> None:
    plain = out.options.ascii_only
    of_labels = isinstance(row["mode"], str)
    for line in (
        label_histogram(counts, row["mode"], ascii_only=plain) if of_labels else histogram(counts, ascii_only=plain)
    ):
        say(out, line)
    out.print()


def numbers_table(
    rows: list[Row], *, name_questions: bool = True, methods: Sequence[str] = ("mode", "mean", "greedy")
) -> Table:
    columns = {
        "median": [number(row["median"]) for row in rows],
        "95% interval*": [span(row["low"], row["high"]) for row in rows],
    }
    if any(row.get("until") for row in rows):
        columns["stop"] = [stop_of(row) for row in rows]
    columns |= {method: [number(row[method]) for row in rows] for method in methods}
    return _crowds_table(rows, columns, name_questions)


def labels_table(rows: list[Row], *, name_questions: bool) -> Table:
    columns = {
        "mode": [answer(row["mode"]) for row in rows],
        "agreeing": [f"{row['n_agreeing'] / row['n_read']:.0%}" if row["n_read"] else "-" for row in rows],
        "greedy": [answer(row["greedy"]) for row in rows],
    }
    return _crowds_table(rows, columns, name_questions)


def _crowds_table(rows: list[Row], results: dict[str, list[str]], name_questions: bool) -> Table:
    columns = {"question": [row["question_id"] for row in rows]} if name_questions else {}
    columns["read"] = [f"{row['n_read']:,}/{row['n']:,}" for row in rows]
    return table(columns | results | truth_column(rows), first_is_text=name_questions)
