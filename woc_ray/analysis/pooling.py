"""Crowds of crowds: the members, each a model with a prompt, taken together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from woc_ray import stats
from woc_ray.analysis.estimates import is_scored
from woc_ray.types import NUMERIC_TYPES, Row

Crowds = Sequence[tuple[Row, Mapping[Any, int]]]  # estimates, each with its counts per answer


def pool(crowds: Crowds, seed: int) -> dict[str, list[Row]]:
    """The estimates and errors of the questions that several members were asked, each condition apart."""
    asked = defaultdict(list)
    for row, counts in crowds:
        asked[row["condition"], row["question_id"]].append((row, counts))
    pooled, scored = [], defaultdict(list)
    for (condition, question_id), members in asked.items():
        if len(members) > 1:
            pooled.append(row := _pooled(members, tie_breaker=(seed, question_id, condition)))
            if is_scored(row):
                scored[condition].append((row, [member["median"] for member, _ in members]))
    errors = [{"condition": condition} | row for condition, each in scored.items() for row in _errors(each)]
    return {"pooled": pooled, "pooled_errors": errors}


def _pooled(members: Crowds, tie_breaker: object) -> Row:
    first = members[0][0]
    counts = stats.pooled(counts for _, counts in members)
    median = stats.lower_median(counts) if first["type"] in NUMERIC_TYPES else None
    medians = [row["median"] for row, _ in members if row["median"] is not None]
    return {
        **{key: first[key] for key in ("question_id", "condition", "type")},
        "n_members": sum(bool(counts) for _, counts in members),
        "n_read": sum(row["n_read"] for row, _ in members),
        "estimate": median if first["type"] in NUMERIC_TYPES else stats.mode(counts, tie_breaker),
        "median": median,
        "lowest_member": min(medians, default=None),
        "highest_member": max(medians, default=None),
        "answer": first["answer"],
    }


def _errors(questions: list[tuple[Row, list[float | None]]]) -> Iterator[Row]:
    """Beside the pool's error stands that of a member picked at random, on the same questions."""
    yield {"method": "median"} | stats.mean_errors([(row["median"], row["answer"]) for row, _ in questions])

    def averaged(error: stats.Error) -> list[float | None]:
        each = [[error(median, row["answer"]) for median in medians] for row, medians in questions]
        return [stats.mean_and_se([one for one in errors if one is not None])[0] for errors in each]

    yield {"method": "member"} | stats.error_row(averaged(stats.normalised_error), averaged(stats.log_error))
