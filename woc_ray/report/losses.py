"""The section on what gave no answer, and on what the runs cost."""

from woc_ray.analysis.estimates import total
from woc_ray.report.parts import Cell, Numeric, Section, Table
from woc_ray.report.sources import KEY, Sources, by_group
from woc_ray.study import ENGINES
from woc_ray.types import Row
from woc_ray.wording import dollars

_COUNTS = {
    "n": "Samples",
    "n_read": "Read",
    "n_unreadable": "Unreadable",
    "n_cut_off": "Cut off",
    "n_refused": "Refused",
    "n_extracted": "By extraction",
}
_RARE_COUNTS = {
    "n_unfamiliar": "Unfamiliar",
    "n_repeated": "Repeated",
    "n_given_up": "Given up",
    "n_ahead": "Stored, not counted",
    "n_missing": "Still to draw",
    "greedy_without_answer": "No greedy answer",
    "crowds_settled": "Crowds settled",
    "crowds_at_ceiling": "Crowds at the ceiling",
}
_COUNTS_CAPTION = (
    "What became of the replies. One with no answer enters no estimate, so many of them can bias the median. A cut-off "
    "reply is also read if the extraction step gave it a number."
)
_COST_CAPTION = "Requests, tokens and US dollars, failed requests and extraction steps included."


def section(sources: Sources) -> Section:
    totals = [_totals(rows) for rows in by_group(sources.estimates)]
    columns = _COUNTS | {key: name for key, name in _RARE_COUNTS.items() if any(row[key] for row in totals)}
    counts = [sources.columns_of(row) | {name: _count(row, key) for key, name in columns.items()} for row in totals]
    usage = sources.rows("usage")
    filters = [
        f"For {source.name}, an estimate counts only if each of its familiarity ratings is at least {least:g}."
        for source in sources.all
        if (least := source.summary.get("min_familiarity"))
    ]
    return Section(
        "Unreadable replies and cost",
        [
            Table("counts", _COUNTS_CAPTION, counts, totals),
            *filters,
            Table("cost", _COST_CAPTION, [_cost(sources, row) for row in usage], usage),
        ],
    )


def _totals(rows: list[Row]) -> Row:
    totals = {key: total(rows, key) if key in rows[0] else None for key in _COUNTS | _RARE_COUNTS}
    if not rows[0]["is_people"]:
        totals["greedy_without_answer"] = sum(row["greedy_status"] not in (None, "ok") for row in rows)
        totals["crowds_settled"] = sum(row["stopping"] == "settled" for row in rows)
        totals["crowds_at_ceiling"] = sum(row["stopping"] == "ceiling" for row in rows)
    return {key: rows[0][key] for key in KEY} | totals


def _count(totals: Row, key: str) -> Cell:
    count: int | None = totals[key]
    if not count or key == "n" or key not in _COUNTS:
        return count
    share = count / totals["n"]
    return Numeric(f"{count:,} ({'<1%' if share < 0.01 else '>99%' if 0.99 < share < 1 else format(share, '.0%')})")


def _cost(sources: Sources, usage: Row) -> dict[str, Cell]:
    unpriced = "self-hosted" if usage["model"].partition(":")[0] in ENGINES else "unknown"
    return {
        "Model": sources.model_of(usage),
        "Requests": usage["requests"],
        "Failed": usage["failed_requests"],
        "Tokens in": usage["input_tokens"],
        "Tokens out": usage["output_tokens"],
        "Thinking": usage["reasoning_tokens"],
        "Cost": Numeric(unpriced if usage["cost"] is None else dollars(usage["cost"])),
    } | ({"At most, for unanswered requests": Numeric(dollars(usage["cost_at_risk"]))} if usage["cost_at_risk"] else {})
