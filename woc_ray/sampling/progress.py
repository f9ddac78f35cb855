"""How far a run has come, from the reducer's counts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from woc_ray.sampling.reducer import CrowdProgress
from woc_ray.types import Crowd


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    crowds: list[tuple[Crowd, CrowdProgress]]
    sampling: bool  # False while every model is still loading
    steady: bool  # whether the rate so far says when it will end


class Observer(Protocol):
    def note(self, message: str) -> None: ...

    def progress(self, progress: Progress) -> None: ...


def progress_of(
    crowds: Sequence[Crowd], counts: Mapping[str, CrowdProgress], *, sampling: bool, steady: bool
) -> Progress:
    begun = [(crowd, counts[crowd.id]) for crowd in crowds if crowd.id in counts]
    done = sum(min(_replies(crowd), count.stored) for crowd, count in begun)
    saved = sum(max(0, _replies(crowd) - count.stored) for crowd, count in begun if count.settled)
    return Progress(done, sum(map(_replies, crowds)) - saved, begun, sampling, steady)


def backlogs(crowds: Sequence[Crowd], counts: Mapping[str, CrowdProgress]) -> Counter[str]:
    """How many replies each model is sure to draw yet."""
    found: Counter[str] = Counter()
    for crowd in crowds:
        if count := counts.get(crowd.id):
            found[crowd.model] += max(0, min(crowd.n, count.horizon or crowd.n) + 1 - count.stored)
        else:
            found[crowd.model] += _replies(crowd)
    return found


def _replies(crowd: Crowd) -> int:
    return crowd.n + 1  # with the greedy one
