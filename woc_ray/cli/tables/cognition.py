"""The visual cognition scores as tables."""

from collections.abc import Sequence

from rich import box
from rich.table import Table

from woc_ray.analysis.cognition.layout import METHODS_EXPLAINED, convergence, score_tables
from woc_ray.analysis.cognition.runs import METHODS
from woc_ray.api.terminal import console, printable
from woc_ray.types import Row


def print_tables(results: Sequence[Row]) -> None:
    out = console()
    for scores in score_tables(results):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.add_column(overflow="fold")
        for heading in scores.headings:
            table.add_column(heading, justify="right", overflow="fold")
        for who, cells in scores.rows.items():
            table.add_row(printable(who), *cells)
        out.print(scores.title, style="bold")
        out.print(table)
        for note in scores.notes:
            out.print(printable(note), style="dim", soft_wrap=True)
        out.print()
    explained = METHODS_EXPLAINED if any(row["method"] in METHODS for row in results) else None
    intervals = "Brackets hold 95% intervals." if results else "There are no replies to score yet."
    for line in filter(None, [intervals, explained, convergence(results)]):
        out.print(line, soft_wrap=True)
