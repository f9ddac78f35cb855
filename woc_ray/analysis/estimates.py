"""A crowd's row of results, and what every analysis asks of such rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from woc_ray import answers, stats
from woc_ray.store.manifest import CrowdEntry
from woc_ray.store.tally import Tally
from woc_ray.study import Question
from woc_ray.types import NUMERIC_TYPES, Row

GROUP = ("model", "variant", "condition")

Group = tuple[str, ...]


def estimate_of(entry: CrowdEntry, question: Question, tally: Tally, tie_breaker: object) -> Row:
    # Only the sequence's interval keeps its coverage where the samples decide when to stop.
    low, high = (stats.sequence_interval if entry.until else stats.median_interval)(tally.values)
    greedy, numeric = tally.greedy, question.type in NUMERIC_TYPES
    counts: Counter[Any] = tally.values if numeric else tally.labels
    median, mode = stats.lower_median(tally.values), stats.mode(counts, tie_breaker)
    estimate = median if numeric else mode
    return {
        "model": entry.model,
        "question_id": entry.question_id,
        "variant": entry.variant,
        "condition": entry.condition,
        "n": tally.n,
        "n_read": tally.count(status="ok"),
        "n_extracted": tally.count(source="extraction"),
        "n_cut_off": tally.count(ending="cut_off"),
        "n_refused": tally.count(ending="refused"),
        "n_unreadable": tally.count(status="unreadable"),
        "n_given_up": sum(index < (tally.stopping_index or math.inf) for index in tally.given_up),
        "n_ahead": len(tally.ahead),
        "n_missing": tally.n_missing(entry.n),
        "n_agreeing": counts[estimate],
        "n_correct": None if question.answer is None else counts[question.answer],
        "type": question.type,
        "estimate": estimate,
        "median": median,
        "mode": mode,
        "mean": stats.mean(tally.values),
        "low": low,
        "high": high,
        **_stopping(entry, tally),
        "greedy": (greedy.value if numeric else greedy.label) if greedy else None,
        "greedy_status": greedy.status if greedy else "unavailable" if tally.greedy_unavailable else None,
        "greedy_reason": None if greedy else tally.greedy_unavailable,
        "max_tokens": entry.fingerprint["token cap"],
        "extract": entry.fingerprint["extraction mode"],
        "wording": entry.wording,
        "question": question.question,
        "answer": question.answer,
    }


def _stopping(entry: CrowdEntry, tally: Tally) -> Row:
    stopping = n_saved = None
    if tally.stopping_index is not None:
        stopping, n_saved = "settled", max(0, entry.n - tally.stopping_index - len(tally.ahead))
    elif entry.until and tally.frontier >= entry.n:
        stopping, n_saved = "ceiling", 0
    return {"until": entry.until, "stopping": stopping, "stopping_index": tally.stopping_index, "n_saved": n_saved}


def is_numeric(row: Mapping[str, Any]) -> bool:
    """Return whether a row's estimate is the median of numbers, as opposed to a vote among labels."""
    return answers.is_numeric(row.get("type", "number"))


def is_scored(row: Mapping[str, Any]) -> bool:
    """Return whether a row's estimates have a normalised error, which needs a true number other than zero."""
    return is_numeric(row) and answers.answer_type(row.get("type", "number")).has_error and bool(row["answer"])


def has_greedy_reply(estimate: Row) -> bool:
    """Readable or not."""
    return estimate["greedy_status"] not in (None, "unavailable")


def total(rows: Iterable[Row], key: str) -> int:
    return sum(row[key] or 0 for row in rows)


def group_of(row: Row) -> Group:
    return tuple(row[key] for key in GROUP)


def group_columns(group: Group) -> Row:
    return dict(zip(GROUP, group, strict=True))


def grouped(rows: Iterable[Row], keys: Sequence[str] = GROUP) -> dict[Group, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return dict(groups)


def member_name(group: Group) -> str:
    return ", ".join(part for part in group if part not in ("default", "verbal"))
