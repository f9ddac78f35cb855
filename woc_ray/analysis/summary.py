"""A run's results as plain values: what `--json` prints and the tables show."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NotRequired, TypedDict

from woc_ray import stats
from woc_ray.analysis.aggregators import DEFAULT_METHODS, Aggregator, aggregate
from woc_ray.analysis.estimates import (
    AnyRow,
    CrowdResult,
    Estimate,
    Group,
    GroupColumns,
    by_member,
    group_columns,
    group_of,
    grouped,
    has_accuracy,
    has_greedy_reply,
    is_quantity,
    is_scored,
    total,
)
from woc_ray.analysis.pooling import BiasAndNoise, PooledError, PooledEstimate, bias_and_noise, pool
from woc_ray.analysis.warnings import run_warnings
from woc_ray.answers import Answer
from woc_ray.store.manifest import Manifest
from woc_ray.store.state import RunState
from woc_ray.study import label_of


class ErrorRow(GroupColumns, stats.MethodErrors):
    """One member's mean errors by one method."""


class CalibratedError(ErrorRow):
    n_intervals: int
    coverage: float | None


class AppliedCalibration(TypedDict):
    file: str
    level: float
    errors: list[CalibratedError]


class Accuracy(GroupColumns):
    method: str
    accuracy: float | None
    se: float | None
    n_questions: int


class ModelUsage(TypedDict):
    model: str
    requests: int
    failed_requests: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    reasoning_tokens: int
    cost: float | None
    cost_at_risk: float
    cost_saved: float | None


class RunSummary(TypedDict):
    """All of a run's results. docs/results.md explains each key."""

    folder: str
    complete: bool
    seed: int
    estimates: list[Estimate]
    errors: list[ErrorRow]
    accuracies: list[Accuracy]
    pooled: list[PooledEstimate]
    pooled_errors: list[PooledError]
    bias_and_noise: list[BiasAndNoise]
    usage: list[ModelUsage]
    warnings: list[str]
    calibration: NotRequired[AppliedCalibration]


def summarise(location: str, manifest: Manifest, state: RunState, crowds: Sequence[CrowdResult]) -> RunSummary:
    estimates = [crowd.row for crowd in crowds]
    pooled, pooled_errors = pool(crowds, manifest.seed)
    return {
        "folder": location,
        "complete": not any(estimate["n_missing"] for estimate in estimates),
        "seed": manifest.seed,
        "estimates": estimates,
        "errors": list(errors(estimates)),
        "accuracies": list(_accuracies(crowds)),
        "pooled": pooled,
        "pooled_errors": pooled_errors,
        "bias_and_noise": list(bias_and_noise(crowds)),
        "usage": [_usage(label_of(model), state, estimates) for model in manifest.study.models],
        "warnings": list(run_warnings(manifest, state, crowds)),
    }


def with_aggregates(
    summary: RunSummary, crowds: Sequence[CrowdResult], aggregators: Mapping[str, Aggregator]
) -> RunSummary:
    """Return the summary with each aggregator's answers, and with its errors or accuracies as one more method."""
    for name, aggregator in aggregators.items():
        results, warnings = aggregate(name, aggregator, crowds)
        estimates = [row.copy() for row in summary["estimates"]]
        for row, result in zip(estimates, results, strict=True):
            row["aggregates"] = {**row.get("aggregates", {}), name: result}
        summary = {**summary, "estimates": estimates, "warnings": summary["warnings"] + warnings}
        if name not in DEFAULT_METHODS:
            summary["errors"] = [*summary["errors"], *errors(estimates, [name])]
            summary["accuracies"] = [*summary["accuracies"], *_aggregate_accuracies(name, crowds, results)]
    return summary


def errors(estimates: Iterable[AnyRow], methods: Sequence[str] = DEFAULT_METHODS) -> Iterator[ErrorRow]:
    """Yield each member's mean errors by each method, over the questions that have a true number."""
    for group, rows in grouped(filter(is_scored, estimates)).items():
        for method in methods:
            pairs = [(_number_by(method, row), row["answer"]) for row in rows]
            yield {**group_columns(group), **stats.mean_errors(method, pairs)}


def _number_by(method: str, row: AnyRow) -> float | None:
    answer = row[method] if method in DEFAULT_METHODS else row["aggregates"][method]
    return None if isinstance(answer, str) else answer


def _accuracies(crowds: Sequence[CrowdResult]) -> Iterator[Accuracy]:
    """Yield each member's share of right answers by each method. A reply with no answer counts as wrong."""
    for group, theirs in by_member(crowd for crowd in crowds if has_accuracy(crowd.row)).items():
        sampled = [crowd for crowd in theirs if crowd.row["n"]]
        scores: dict[str, Sequence[float]] = {
            "crowd": [crowd.is_correct(crowd.row["estimate"]) for crowd in sampled],
            "single": [(crowd.row["n_correct"] or 0) / crowd.row["n"] for crowd in sampled],
            "greedy": [crowd.is_correct(crowd.row["greedy"]) for crowd in theirs if has_greedy_reply(crowd.row)],
        }
        for method, each in scores.items():
            yield _accuracy(group, method, each)


def _aggregate_accuracies(name: str, crowds: Sequence[CrowdResult], results: list[Answer | None]) -> Iterator[Accuracy]:
    """Yield an aggregator's accuracy for each member. Quantities are left out, as they have an error instead."""
    scores: dict[Group, list[float]] = {}
    for crowd, result in zip(crowds, results, strict=True):
        if has_accuracy(crowd.row) and crowd.row["n"] and not is_quantity(crowd.row):
            scores.setdefault(group_of(crowd.row), []).append(crowd.is_correct(result))
    for group, each in scores.items():
        yield _accuracy(group, name, each)


def _accuracy(group: Group, method: str, scores: Sequence[float]) -> Accuracy:
    accuracy, se = stats.mean_and_se([float(score) for score in scores])
    return {**group_columns(group), "method": method, "accuracy": accuracy, "se": se, "n_questions": len(scores)}


def _usage(model: str, state: RunState, estimates: list[Estimate]) -> ModelUsage:
    totals, failed = state.totals[model], state.failures[model].total()
    rows = [row for row in estimates if row["model"] == model]
    replies = sum(row["n"] + row["n_ahead"] + has_greedy_reply(row) for row in rows)
    knows_saving = totals["priced"] and replies and any(row["until"] for row in rows)
    return {
        "model": model,
        "requests": int(totals["ok"]) + failed,
        "failed_requests": failed,
        "input_tokens": int(totals["input_tokens"]),
        "cache_read_tokens": int(totals["cache_read_tokens"]),
        "cache_write_tokens": int(totals["cache_write_tokens"]),
        "output_tokens": int(totals["output_tokens"]),
        "reasoning_tokens": int(totals["reasoning_tokens"]),
        "cost": round(totals["cost"], 9) if totals["priced"] else None,
        "cost_at_risk": round(max(0.0, totals["cost_at_risk"] + totals["reserved"]), 9),
        "cost_saved": round(totals["cost"] / replies * total(rows, "n_saved"), 9) if knows_saving else None,
    }
