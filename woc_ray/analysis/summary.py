"""A run's results as plain values: what `--json` prints and the tables show."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from woc_ray import stats
from woc_ray.analysis.noise import split_error
from woc_ray.analysis.pooling import Crowds, pool
from woc_ray.analysis.state import TOKENS, RunState
from woc_ray.analysis.tally import Tally
from woc_ray.records import NUMERIC_TYPES, Row
from woc_ray.stopping import sequence_interval
from woc_ray.store.manifest import CrowdEntry, Manifest
from woc_ray.study import Question

METHODS = ("median", "mode", "mean", "greedy")
GROUP = ("model", "variant", "condition")
NOTABLE_SHARE = 0.1
_NOTABLE_TIMEOUTS = 0.05

Summary = dict[str, Any]


def summarise(manifest: Manifest, state: RunState) -> Summary:
    questions = {question.id: question for question in manifest.study.questions}
    estimates = [
        _estimate(entry, questions[entry.question_id], state.tallies[crowd_id], tie_breaker=(manifest.seed, crowd_id))
        for crowd_id, entry in manifest.crowds.items()
    ]
    crowds = list(zip(estimates, distributions(manifest, state), strict=True))
    usage = [_usage(model.name, state, estimates) for model in manifest.study.models]
    return {
        "complete": not any(estimate["n_missing"] for estimate in estimates),
        "seed": manifest.seed,
        "estimates": estimates,
        "errors": list(errors(estimates)),
        "accuracies": list(accuracies(estimates)),
        **pool(crowds, manifest.seed),
        "bias_and_noise": list(_bias_and_noise(crowds)),
        "usage": usage,
        "warnings": [
            *_warnings(estimates, {row["model"]: row for row in usage}),
            *_request_warnings(state),
            *_batch_warnings(manifest, state),
        ],
    }


def distributions(manifest: Manifest, state: RunState) -> list[Counter[Any]]:
    """Each crowd's counts per answer, in the order of the estimates."""
    tallies = (state.tallies[crowd_id] for crowd_id in manifest.crowds)
    return [tally.labels or tally.values for tally in tallies]


def _estimate(entry: CrowdEntry, question: Question, tally: Tally, tie_breaker: object) -> Row:
    # Only the sequence's interval keeps its coverage where the samples decide when to stop.
    low, high = (sequence_interval if entry.until else stats.median_interval)(tally.values)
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


def member_name(group: tuple[str, ...]) -> str:
    return ", ".join(part for part in group if part not in ("default", "verbal"))


def grouped(estimates: list[Row]) -> dict[tuple[str, ...], list[Row]]:
    groups = defaultdict(list)
    for estimate in estimates:
        groups[tuple(estimate[key] for key in GROUP)].append(estimate)
    return groups


def errors(estimates: list[Row]) -> Iterator[Row]:
    """The normalised and log error of each method, averaged over the counts that have a true answer and an estimate."""
    for group, rows in grouped([row for row in estimates if row["type"] == "number" and row["answer"]]).items():
        for method in METHODS:
            figures = stats.mean_errors([(row[method], row["answer"]) for row in rows])
            yield dict(zip(GROUP, group, strict=True)) | {"method": method} | figures


def _bias_and_noise(crowds: Crowds) -> Iterator[Row]:
    members = defaultdict(list)
    for row, counts in crowds:
        if row["type"] == "number" and row["answer"]:
            members[tuple(row[key] for key in GROUP)].append((counts, row["median"], row["answer"]))
    for group, questions in members.items():
        yield dict(zip(GROUP, group, strict=True)) | split_error(questions)


def accuracies(estimates: list[Row]) -> Iterator[Row]:
    """The share right, over the other questions that have a true answer. A reply with no answer is wrong."""
    known = [row for row in estimates if row["type"] != "number" and row["answer"] is not None]
    for group, rows in grouped(known).items():
        replied = [row for row in rows if row["greedy_status"] not in (None, "unavailable")]
        scores = {
            "crowd": [float(row["estimate"] == row["answer"]) for row in rows if row["n"]],
            "single": [row["n_correct"] / row["n"] for row in rows if row["n"]],
            "greedy": [float(row["greedy"] == row["answer"]) for row in replied],
        }
        for method, each in scores.items():
            accuracy, se = stats.mean_and_se(each)
            figures = {"method": method, "accuracy": accuracy, "se": se, "n_questions": len(each)}
            yield dict(zip(GROUP, group, strict=True)) | figures


def _usage(model: str, state: RunState, estimates: list[Row]) -> Row:
    totals, failed = state.totals[model], state.failures[model].total()
    rows = [row for row in estimates if row["model"] == model]
    replies = sum(row["n"] + row["n_ahead"] + (row["greedy_status"] not in (None, "unavailable")) for row in rows)
    saved = sum(row["n_saved"] or 0 for row in rows)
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


def _warnings(estimates: list[Row], usage: dict[str, Row]) -> Iterator[str]:
    for model in dict.fromkeys(row["model"] for row in estimates):
        rows = [row for row in estimates if row["model"] == model]
        cap, used = max(row["max_tokens"] for row in rows), usage[model]
        estimate = "median" if all(row["type"] in NUMERIC_TYPES for row in rows) else "estimate"
        thinks = used["reasoning_tokens"] > used["output_tokens"] / 2
        larger = f"{max(25_000, 4 * cap)}, since thinking counts against it" if thinks else 4 * cap
        # The extraction step shows no image, so it would turn a non-answer about one into a blind guess.
        is_verbal = all(row["condition"] == "verbal" for row in rows)
        or_extraction = ", or --extract missing" if is_verbal and any(row["extract"] == "never" for row in rows) else ""
        for count, what, remedy in [
            ("n_cut_off", f"were cut off at {cap:,} tokens", f"a larger --max-tokens, such as {larger}"),
            ("n_unreadable", "gave no readable answer", "a stronger model or a clearer prompt" + or_extraction),
            ("n_refused", "were refused", "the question reworded"),
        ]:
            if share := _notable(rows, count):
                yield f"{model}: {share} {what}, which can bias the {estimate}. Start a new run with {remedy}."
        if given_up := sum(row["n_given_up"] for row in rows):
            yield f"{model}: {given_up:,} samples were given up and are skipped. Running again retries them."
        for reason in dict.fromkeys(row["greedy_reason"] for row in rows if row["greedy_reason"]):
            yield f"{model} has no greedy answer: {reason}"


def _request_warnings(state: RunState) -> Iterator[str]:
    for model, totals in state.totals.items():
        timeouts, answered = state.failures[model]["timeout"], int(totals["ok"])
        if timeouts and timeouts >= _NOTABLE_TIMEOUTS * (timeouts + answered):
            yield (
                f"{model}: {timeouts:,} of {timeouts + answered:,} requests timed out, which favours short replies. "
                "In a study file, raise the model's timeout or lower its concurrency."
            )
        for dropped in sorted(state.dropped_fields[model]):
            yield f"{model}: {dropped}. Check that its defaults do not truncate the distribution."
        if totals["priced"] and state.unpriced[model].total():
            yield f"{model}: the cost leaves out requests that were made with no price known."


def _batch_warnings(manifest: Manifest, state: RunState) -> Iterator[str]:
    for model in manifest.study.models:
        if count := sum(state.in_batches[key] for key, entry in manifest.crowds.items() if entry.model == model.name):
            yield (
                f"{model.name}: {count:,} replies are in batches that have not been collected. "
                "The command that sent them collects them; providers keep results for about a month."
            )


def _notable(rows: list[Row], count: str) -> str | None:
    """How many replies have the fault, if they are many overall or for any one question."""
    total, n = sum(row[count] for row in rows), sum(row["n"] for row in rows)
    if total and total >= NOTABLE_SHARE * n:
        return f"{total:,} of {n:,} replies ({total / n:.0%})"
    worst = max(rows, key=lambda row: row[count] / (row["n"] or 1))
    if worst[count] >= max(3, 2 * NOTABLE_SHARE * worst["n"]):
        return f"{worst[count]:,} of {worst['n']:,} replies to '{worst['question_id']}'"
    return None
