"""What someone answered to each image. One answer is a count of one, so every method is scored by the same code."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from woc_ray.analysis.cognition.design import Undefined

Answer = float | str
Replies = Mapping[str, Counter[Answer | None]]  # by item; None counts the replies that gave no answer
Numbers = NDArray[np.float64]

REPLICATIONS = 1001


def one_each(answers: Mapping[str, Answer | None]) -> Replies:
    return {item: Counter([answer if answer == answer else None]) for item, answer in answers.items()}  # NaN is none


def respelt(counts: Counter[Answer | None], spelling: Callable[[Answer], Answer]) -> Counter[Answer | None]:
    merged: Counter[Answer | None] = Counter()
    for answer, count in counts.items():
        merged[None if answer is None else spelling(answer)] += count
    return +merged


def shares(counts: Counter[Answer | None]) -> tuple[Numbers, Numbers]:
    """The numbers given, in order, and each one's share of the replies that gave a number."""
    values = sorted(answer for answer, count in counts.items() if isinstance(answer, float | int) and count)
    weights = np.array([counts[value] for value in values], float)
    return np.array(values, float), weights / (weights.sum() or 1)


def answered(replies: Replies) -> list[str]:
    return [item for item, counts in replies.items() if counts.total() > counts[None]]


def typical(replies: Replies, rank: Callable[[Numbers], float]) -> Numbers:
    """One reply per item, NaN where it gave no answer: the study as it was run, with one sample per image.

    Where there is a choice, the study is replicated from the stored samples, and the replication with the median
    `rank` is taken. If most have no rank, one of those is taken, so that the caller finds out why.
    """
    if all(len(counts) == 1 for counts in replies.values()):
        return np.array([next(iter(counts)) for counts in replies.values()], float)
    rng = np.random.default_rng(0)
    columns = {item: _draw(replies[item], rng) for item in sorted(replies)}
    replications = np.column_stack([columns[item] for item in replies])
    ranks = np.array([_rank_or_nan(rank, replication) for replication in replications])
    order, n_ranked = np.argsort(ranks, kind="stable"), np.count_nonzero(~np.isnan(ranks))  # NaN sorts last
    return np.asarray(replications[order[(n_ranked - 1) // 2 if n_ranked > REPLICATIONS / 2 else -1]])


def _draw(counts: Counter[Answer | None], rng: np.random.Generator) -> Numbers:
    values, weights = shares(counts)
    unanswered = counts[None] / counts.total()
    return rng.choice(np.append(values, np.nan), REPLICATIONS, p=np.append(weights * (1 - unanswered), unanswered))


def _rank_or_nan(rank: Callable[[Numbers], float], answers: Numbers) -> float:
    try:
        return rank(answers)
    except Undefined:
        return np.nan
