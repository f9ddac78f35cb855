"""Aggregators, which reduce a crowd to one answer. To add one, write a function and list it in `AGGREGATORS`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from woc_ray import stats
from woc_ray.analysis.estimates import AnyRow, CrowdResult
from woc_ray.answers import Answer, user_code
from woc_ray.errors import InputError, did_you_mean
from woc_ray.wording import counted

# It takes the count of each distinct answer, so that memory does not grow with the number of samples.
Aggregator = Callable[[Mapping[Any, int]], Answer | None]

AGGREGATORS: dict[str, Aggregator] = {
    "median": stats.lower_median,
    "mode": partial(stats.mode, tie_breaker=None),
    "mean": stats.mean,
}
DEFAULT_METHODS = ("median", "mode", "mean", "greedy")  # every estimate has these, without being asked
_RESERVED_NAMES = (*DEFAULT_METHODS, "calibrated", "crowd", "single")  # the methods in the tables of scores


def load_aggregators(specs: Iterable[str | Aggregator] | str | Aggregator | None) -> dict[str, Aggregator]:
    """Return aggregators by name, or raise InputError.

    Each spec is a name in `AGGREGATORS`, "FILE.py:NAME", "module:NAME" or a function.
    """
    if isinstance(specs, str) or not isinstance(specs, Iterable):
        specs = [] if specs is None else [specs]
    loaded: dict[str, Aggregator] = {}
    for spec in specs:
        name, aggregator = _load(os.fspath(spec) if isinstance(spec, os.PathLike) else spec)
        if loaded.setdefault(name, aggregator) is not aggregator:
            raise InputError(f"Two aggregators are called '{name}'. Give each function a name of its own.")
    return loaded


def _load(spec: str | Aggregator) -> tuple[str, Aggregator]:
    if not isinstance(spec, str):
        name, aggregator = user_code.name_of(spec), spec
    elif ":" in spec or spec.endswith(".py"):
        name, aggregator = spec.rpartition(":")[2], user_code.load(spec)
    elif spec in AGGREGATORS:
        return spec, AGGREGATORS[spec]
    else:
        advice = did_you_mean(spec, AGGREGATORS)
        raise InputError(f"'{spec}' is not an aggregator. {advice} For your own, write FILE.py:NAME or module:NAME.")
    user_code.check_function(aggregator, name, "the count of each answer")
    if name in _RESERVED_NAMES:
        raise InputError(f"The results already have a method called '{name}'. Give your aggregator another name.")
    return name, aggregator


def aggregate(name: str, aggregator: Aggregator, crowds: Sequence[CrowdResult]) -> list[str]:
    """Add an aggregator's answer to each crowd's row. Return at most one warning, about the crowds where it failed."""
    failures = []
    for crowd in crowds:
        row: AnyRow = crowd.row
        try:
            # A default method's answer is in the row already, where the run's seed has broken any tie.
            answer = row[name] if name in DEFAULT_METHODS else _call(aggregator, crowd.counts)
        except Exception as error:
            answer = None
            failures.append(f"On '{crowd.question.id}': {user_code.describe(error)}")
        crowd.row.setdefault("aggregates", {})[name] = answer
    failed = counted(len(failures), "crowd")
    return [f"The aggregator {name} failed on {failed}, and has no value there. {failures[0]}"] if failures else []


def _call(aggregator: Aggregator, counts: Mapping[Any, int]) -> Answer | None:
    # It gets a copy, in an order that does not depend on arrival.
    returned = aggregator(dict(sorted(counts.items()))) if counts else None
    answer = user_code.as_answer(returned)
    if answer is None and returned is not None:
        raise ValueError(f"it returned {returned!r}")
    return answer
