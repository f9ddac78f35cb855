"""What it costs to ask a member one question, from a run's ledger."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import pyarrow as pa

from woc_ray.analysis.contents import Contents
from woc_ray.analysis.estimates import Group, by_member, group_of
from woc_ray.analysis.matching import Sampling
from woc_ray.backends.hosted.costs import cost, prices_of
from woc_ray.store.log import REQUEST_LOG
from woc_ray.store.state import read_consistently
from woc_ray.study import ENGINES, Model, Prices, label_of
from woc_ray.types import GREEDY_INDEX, Usage

Unit = Literal["dollars", "tokens", "samples"]

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_COLUMNS = ("crowd_id", "event", "purpose", "first_index", "n", "cost", *_TOKENS)
_COUNTING_TOKENS = Prices(input=1e6, output=1e6, cache_read=1e6, cache_write=1e6)  # at this price, each costs 1


class Costs(NamedTuple):
    """Each member's cost for its first sample of a question, and for each further one."""

    unit: Unit
    first: Sequence[float]
    further: Sequence[float]  # less, where samples share a request or a cached prompt
    unpriced: Sequence[str] = ()  # the API models whose price is not known

    def of(self, member: int, n: int) -> float:
        return self.first[member] + (n - 1) * self.further[member]


def member_costs(run: Contents, members: Sequence[Sampling]) -> Costs:
    """Return the members' costs: in dollars if all are known and not all zero, or else in tokens, or in samples.

    A model that the user hosts costs no dollars. Greedy replies and probes do not count.
    """
    models, totals = {label_of(model): model for model in run.manifest.study.models}, _totals(run)
    spent = [(models[member.model], totals[group_of(dict(member))]) for member in members]
    unpriced = [label_of(model) for model, total in spent if _dollars(model, total) is None]
    unpriced = list(dict.fromkeys(unpriced))
    if not all(total["samples"] for _, total in spent):
        return Costs("samples", [1] * len(spent), [1] * len(spent), unpriced)
    if not unpriced and any(_dollars(model, total) for model, total in spent):
        first, further = zip(*(_in_dollars(model, total) for model, total in spent), strict=True)
        return Costs("dollars", first, further)
    if all(total["output_tokens"] for _, total in spent):
        first, further = zip(*(_split(total, _COUNTING_TOKENS) for _, total in spent), strict=True)
        return Costs("tokens", first, further, unpriced)
    return Costs("samples", [1] * len(spent), [1] * len(spent), unpriced)


def _totals(run: Contents) -> dict[Group, Counter[str]]:
    """Add up each member's requests for samples, with their extraction steps."""
    totals = {
        group: Counter(crowds=sum(bool(crowd.row["n"]) for crowd in crowds))
        for group, crowds in by_member(run.results).items()
    }
    ledger: list[pa.RecordBatch] = read_consistently(run.folder, lambda: list(REQUEST_LOG.scan(run.folder, _COLUMNS)))
    for row in (row for rows in ledger for row in rows.to_pylist()):
        entry = run.manifest.crowds.get(row["crowd_id"])
        is_for_samples = row["purpose"] in ("sample", "extraction") and row["first_index"] != GREEDY_INDEX
        if entry and is_for_samples and row["event"] == "ok":
            total = totals[entry.model, entry.variant, entry.condition]
            total.update({name: row[name] or 0 for name in ("cost", *_TOKENS)}, unpriced=row["cost"] is None)
            if row["purpose"] == "sample":
                total.update(requests=1, samples=row["n"] or 1, prompt_tokens=row["input_tokens"] or 0)
    return totals


def _dollars(model: Model, total: Counter[str]) -> float | None:
    """Return what was paid. If the ledger does not say, price its tokens, since prices may have been given later."""
    if not total["unpriced"] or model.provider in ENGINES:
        return total["cost"]
    return cost(model.prices, _usage(total)) if model.prices and total["output_tokens"] else None


def _in_dollars(model: Model, total: Counter[str]) -> tuple[float, float]:
    """Split what was really paid. Prices only say how much of it went on the prompt."""
    if not (paid := _dollars(model, total)):
        return 0, 0
    prices = prices_of(model) or _COUNTING_TOKENS
    if not (listed := cost(prices, _usage(total))):
        return paid / total["samples"], paid / total["samples"]
    first, further = _split(total, prices)
    return first * paid / listed, further * paid / listed


def _split(total: Counter[str], prices: Prices) -> tuple[float, float]:
    """Return the cost of a first sample, which pays for the whole prompt, and of each further one."""
    prompt = total["prompt_tokens"] / total["requests"] * prices.input / 1e6
    extraction_tokens = total["input_tokens"] - total["prompt_tokens"]
    reply = cost(prices, Usage(extraction_tokens, total["output_tokens"])) / total["samples"]
    n_further = total["samples"] - total["crowds"]
    rest = cost(prices, _usage(total)) - total["crowds"] * (prompt + reply)
    return prompt + reply, max(reply, rest / n_further) if n_further > 0 else prompt + reply


def _usage(total: Counter[str]) -> Usage:
    return Usage(**{name: total[name] for name in _TOKENS})
