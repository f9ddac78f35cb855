"""Sharing one cost cap among several models, so that a fast or cheap one cannot spend it all.

The models' totals rise together. Money is withheld from a model only if another could not then reach the same total.
"""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

_ROUNDING = 1e-9


class Claim(NamedTuple):
    """What a model that is still drawing may need, in US dollars."""

    one_reply: float  # the most that one reply can cost; this much must be free before a request is sent
    total: float  # the most that the model can have cost once it has drawn everything


def allowance(
    model: str,
    least: float,
    left: float,
    claims: Mapping[str, Claim],
    *,
    used: Mapping[str, float],
    held: Mapping[str, float],
) -> float:
    """Return how much of the money that is `left` the model may reserve now.

    `used` is what each model has spent or reserved, and `held` the part of that which may yet be released. The model
    that is furthest behind is always allowed `least`, if that is left, so the models never all wait for one another.
    """
    others = {other: claim for other, claim in claims.items() if other != model}
    mine = used.get(model, 0.0)
    # The level is the highest total that this model and all those below it can reach together.
    starts = sorted(used.get(other, 0.0) - claim.one_reply for other, claim in others.items())
    level = min(money / count for count, money in enumerate(accumulate(starts, initial=left + mine), 1))
    withheld = sum(
        max(0.0, min(level + claim.one_reply, claim.total) - used.get(other, 0.0)) for other, claim in others.items()
    )
    is_last = all(mine <= used.get(other, 0.0) - held.get(other, 0.0) + _ROUNDING for other in others)
    return max(0.0, left - withheld, min(least, left) if is_last else 0.0)
