"""The section with the table of errors, and the published one where the questions are those of MARBLES."""

from collections.abc import Iterator

from woc_ray.analysis.estimates import grouped, is_scored
from woc_ray.experiments import marbles, marbles_published
from woc_ray.report.breakdowns import accuracy_tables, by_method
from woc_ray.report.parts import Cell, Heading, Numeric, Part, Section, Table
from woc_ray.report.sources import Sources, by_group
from woc_ray.report.text import error
from woc_ray.types import Row
from woc_ray.wording import counted

_CAPTION = (
    "Normalised error, |estimate − truth| / |truth|, averaged over questions; lower is better. After ± stands one "
    "standard error: the standard deviation over questions divided by the root of their number."
)
_METHODS = (
    "The median is the wisdom of the crowd, the mode is self-consistency, and greedy is one reply at temperature 0."
)


def section(sources: Sources) -> Section:
    errors = sources.rows("errors")
    if not errors:
        reason = "No question is a count with a true answer other than zero, so there is no normalised error."
        return Section("Errors", [reason, *accuracy_tables(sources)])
    published = marbles_published.errors() if _has_marbles(sources) else []
    rows = [row for group in by_group(errors) for row in _rows(sources, group, published)]
    parts: list[Part] = [
        _METHODS,
        Table("errors", _CAPTION, rows, errors),
        *_left_out(sources),
        *accuracy_tables(sources),
    ]
    if published:
        parts += _published(sources, published)
    return Section("Errors", parts)


def _rows(sources: Sources, errors: list[Row], published: list[Row]) -> Iterator[dict[str, Cell]]:
    first = errors[0]
    yield sources.columns_of(first) | by_method(errors)
    same = [
        row
        for row in published
        if row["condition"] == first["condition"] and marbles_published.is_same_model(first["model"], row["model"])
    ]
    if same:
        names = {"source": "", "model": f"{same[0]['model']}, as published", "variant": "default"}
        yield sources.columns_of(same[0] | names) | {"Questions": len(marbles.questions())} | _published_cells(same)


def _left_out(sources: Sources) -> Iterator[Part]:
    if unscored := {(row["question_id"], row["question"]) for row in sources.estimates if not is_scored(row)}:
        yield (
            f"Left out of the errors, curves and claims: {counted(len(unscored), 'question')} with no true answer, "
            "with one of zero, or with an answer that is not a count."
        )
    counts = {row["n_questions"] for row in sources.rows("errors") if row["n_questions"]}
    if len(counts) > 1:
        yield "Not all these errors are over the same questions. The claims below compare like with like."


def _has_marbles(sources: Sources) -> bool:
    known = {question.question for question in marbles.questions()}
    return any(row["question"] in known for row in sources.estimates)


def _published(sources: Sources, published: list[Row]) -> Iterator[Part]:
    groups = grouped(published, ("model", "condition"))
    rows = [{"Model": key[0], "Condition": key[1], **_published_cells(group)} for key, group in groups.items()]
    caption = (
        f"The published errors on MARBLES, from {marbles_published.CITATION}. In brackets is one standard error each "
        "way; the paper does not say how it was taken. ∞ is as published."
    )
    yield Heading("As published")
    yield Table("published", caption, rows, published)
    paper = {(question.question, question.answer) for question in marbles.questions()}
    differences = {
        "its questions or true answers are not exactly the paper's fifteen": paper
        != {(row["question"], row["answer"]) for row in sources.estimates},
        "the paper sent every reply through the extraction step (--extract always)": any(
            row.get("extract", "always") != "always" for row in sources.estimates
        ),
        "its photographs are not the paper's": any(row["condition"] == "multimodal" for row in sources.estimates),
    }
    if found := [difference for difference, applies in differences.items() if applies]:
        yield f"In comparing this report with the paper, mind that {', and that '.join(found)}."


def _published_cells(rows: list[Row]) -> dict[str, Cell]:
    def cell(row: Row) -> Numeric:
        ends = "" if row["low"] is None else f" [{row['low']:.2f}, {row['high']:.2f}]"
        return Numeric(f"{row['error']:.2f}{ends}" if ends else error(row["error"]))

    return {row["method"].title(): cell(row) for row in rows}
