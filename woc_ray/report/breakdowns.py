"""Tables that go beyond the paper's: accuracy, log error, bias and noise, and the pool of a run's members."""

from collections.abc import Iterator

from woc_ray.analysis.people import ONE_PERSON
from woc_ray.report.parts import Cell, Numeric, Section, Table
from woc_ray.report.sources import Sources, by_group
from woc_ray.report.text import error, span_cell, with_se
from woc_ray.types import Row

_HEADINGS = {ONE_PERSON: "One person", "single": "One sample", "member": "One member"}
_MOST_POOLED_ROWS = 40
_ACCURACY = (
    "The share right, over the questions that are not counts and have a true answer, with one standard error over "
    "questions. A reply with no answer is wrong."
)
_LOG_ERROR = (
    "Log error, |ln(estimate / truth)|, for which half and double are equally wrong, with one standard error over "
    "questions. An estimate of zero or of the wrong sign has none."
)
_SPLIT = (
    "The median's log error, split into root mean squares of bias and of noise. More samples shrink the noise, never "
    "the bias. It needs five answers a question."
)
_POOLED_ERRORS = (
    "Normalised error of the pooled median, in which each model and variant of a run weighs the same, beside that of "
    "one member picked at random, with one standard error over questions."
)


def section(sources: Sources) -> Section | None:
    tables = [*_log_errors(sources), *_splits(sources), *_pooled(sources)]
    return Section("Log error, bias and pooling", tables) if tables else None


def accuracy_tables(sources: Sources) -> Iterator[Table]:
    if accuracies := sources.rows("accuracies"):
        rows = [sources.columns_of(group[0]) | by_method(group, "accuracy") for group in by_group(accuracies)]
        yield Table("accuracy", _ACCURACY, rows, accuracies)


def by_method(rows: list[Row], mean: str = "error", se: str = "se", count: str = "n_questions") -> dict[str, Cell]:
    """A column per method. One that covers fewer questions than the others says so."""
    most = max(row[count] for row in rows)
    cells: dict[str, Cell] = {
        _HEADINGS.get(row["method"], row["method"].title()): Numeric(
            with_se(row[mean], row[se]) + f" ({row[count]} of {most})" * (0 < row[count] < most)
        )
        for row in rows
    }
    return {"Questions": most} | cells


def _log_errors(sources: Sources) -> Iterator[Table]:
    errors = [row for row in sources.rows("errors") if row["method"] != ONE_PERSON]
    if any(row["n_log_questions"] for row in errors):
        keys = ("log_error", "log_se", "n_log_questions")
        rows = [sources.columns_of(group[0]) | by_method(group, *keys) for group in by_group(errors)]
        yield Table("log-errors", _LOG_ERROR, rows, errors)


def _splits(sources: Sources) -> Iterator[Table]:
    splits = sources.rows("bias_and_noise")
    if any(row["n_questions"] for row in splits):
        rows = [
            sources.columns_of(row)
            | {"Questions": row["n_questions"], **{key.title(): Numeric(error(row[key])) for key in ("bias", "noise")}}
            | {"Share that is bias": None if row["bias_share"] is None else Numeric(f"{row['bias_share']:.0%}")}
            for row in splits
        ]
        yield Table("bias-and-noise", _SPLIT, rows, splits)


def _pooled(sources: Sources) -> Iterator[Table]:
    def names(row: Row) -> dict[str, Cell]:
        return {"Run": row["source"], "Condition": row["condition"]}

    if errors := sources.rows("pooled_errors"):
        rows = [names(group[0]) | by_method(group) for group in by_group(errors, ("source", "condition"))]
        yield Table("pooled-errors", _POOLED_ERRORS, rows, errors)
    if pooled := sources.rows("pooled"):
        rows = [
            names(row)
            | {"Question": row["question_id"], "Members": row["n_members"], "Truth": row["answer"]}
            | {"Pooled": row["estimate"], "Members' medians": span_cell(row["lowest_member"], row["highest_member"])}
            for row in pooled
        ]
        yield Table("pooled", "Each question's pooled estimate.", rows, pooled, on_page=len(rows) <= _MOST_POOLED_ROWS)
