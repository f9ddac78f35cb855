"""What all the tables of results share."""

from rich import box
from rich.console import Console
from rich.table import Table

from woc_ray.api.terminal import number, printable
from woc_ray.types import Row

METHOD_NAMES = {
    "median": "median (wisdom of crowds)",
    "mode": "mode (self-consistency)",
    "single": "one sample",
    "always_corrected": "always corrected",
}


def say(out: Console, text: str, style: str | None = None) -> None:
    out.print(printable(text), style=style, soft_wrap=True)


def table(columns: dict[str, list[str]], *, first_is_text: bool = True) -> Table:
    """Columns with the same heading are told apart by trailing spaces."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(columns):
        made.add_column(name.strip(), justify="left" if position == 0 and first_is_text else "right", overflow="fold")
    for row in zip(*columns.values(), strict=True):
        made.add_row(*map(printable, row))
    return made


def errors_table(errors: list[Row], names: dict[str, str] = METHOD_NAMES, places: int = 2) -> Table:
    def questions(row: Row) -> str:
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


def truth_column(rows: list[Row]) -> dict[str, list[str]]:
    """No column where no true answer is known."""
    return {"truth": [answer(row["answer"]) for row in rows]} if any(row["answer"] is not None for row in rows) else {}


def decimals(value: float | None, places: int = 2) -> str:
    return f"{value:.{places}f}" if value is not None and value < 1000 else number(value)


def span(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{number(low)} to {number(high)}"


def answer(given: float | str | None) -> str:
    return given if isinstance(given, str) else number(given)
