"""A run's results as plain values: what `--json` prints and the tables show."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from woc_ray import stats
from woc_ray.analysis.estimates import estimate_of, group_columns, group_of, grouped, has_greedy_reply, is_scored, total
from woc_ray.analysis.noise import split_error
from woc_ray.analysis.pooling import Crowds, pool
from woc_ray.analysis.warnings import cautions
from woc_ray.store.manifest import Manifest
from woc_ray.store.state import TOKENS, RunState
from woc_ray.types import Row

METHODS = ("median", "mode", "mean", "greedy")

Summary = dict[str, Any]


def summarise(manifest: Manifest, state: RunState) -> Summary:
    questions = {question.id: question for question in manifest.study.questions}
    estimates = [
        estimate_of(entry, questions[entry.question_id], state.tallies[crowd_id], tie_breaker=(manifest.seed, crowd_id))
        for crowd_id, entry in manifest.crowds.items()
    ]
    crowds = list(zip(estimates, distributions(manifest, state), strict=True))
    return {
        "complete": not any(estimate["n_missing"] for estimate in estimates),
        "seed": manifest.seed,
        "estimates": estimates,
        "errors": list(errors(estimates)),
        "accuracies": list(_accuracies(estimates)),
        **pool(crowds, manifest.seed),
        "bias_and_noise": list(_bias_and_noise(crowds)),
        "usage": [_usage(model.name, state, estimates) for model in manifest.study.models],
        "warnings": list(cautions(manifest, state, estimates)),
    }


def distributions(manifest: Manifest, state: RunState) -> list[Counter[Any]]:
    """Each crowd's counts per answer, in the order of the estimates."""
    tallies = (state.tallies[crowd_id] for crowd_id in manifest.crowds)
    return [tally.labels or tally.values for tally in tallies]


def errors(estimates: list[Row]) -> Iterator[Row]:
    """The normalised and log error of each method, averaged over the counts that have a true answer and an estimate."""
    for group, rows in grouped(filter(is_scored, estimates)).items():
        for method in METHODS:
            figures = stats.mean_errors([(row[method], row["answer"]) for row in rows])
            yield group_columns(group) | {"method": method} | figures


def _bias_and_noise(crowds: Crowds) -> Iterator[Row]:
    members = defaultdict(list)
    for row, counts in crowds:
        if is_scored(row):
            members[group_of(row)].append((counts, row["median"], row["answer"]))
    for group, questions in members.items():
        yield group_columns(group) | split_error(questions)


def _accuracies(estimates: list[Row]) -> Iterator[Row]:
    """The share right, over the other questions that have a true answer. A reply with no answer is wrong."""
    known = [row for row in estimates if row["type"] != "number" and row["answer"] is not None]
    for group, rows in grouped(known).items():
        replied = [row for row in rows if has_greedy_reply(row)]
        scores = {
            "crowd": [float(row["estimate"] == row["answer"]) for row in rows if row["n"]],
            "single": [row["n_correct"] / row["n"] for row in rows if row["n"]],
            "greedy": [float(row["greedy"] == row["answer"]) for row in replied],
        }
        for method, each in scores.items():
            accuracy, se = stats.mean_and_se(each)
            figures = {"method": method, "accuracy": accuracy, "se": se, "n_questions": len(each)}
            yield group_columns(group) | figures


def _usage(model: str, state: RunState, estimates: list[Row]) -> Row:
    totals, failed = state.totals[model], state.failures[model].total()
    rows = [row for row in estimates if row["model"] == model]
    replies = sum(row["n"] + row["n_ahead"] + has_greedy_reply(row) for row in rows)
    saved = total(rows, "n_saved")
    is_priced = totals["priced"] and replies and any(row["until"] for row in rows)
    return {
        "model": model,
        "requests": int(totals["ok"]) + failed,
        "failed_requests": failed,
        **{name: int(totals[name]) for name in TOKENS},
        "cost": round(totals["cost"], 9) if totals["priced"] else None,
        "cost_at_risk": round(max(0.0, totals["cost_at_risk"] + totals["reserved"]), 9),
        "cost_saved": round(totals["cost"] / replies * saved, 9) if is_priced else None,
    }
