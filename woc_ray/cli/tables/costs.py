"""What a run has cost, and what it is expected to."""

from collections.abc import Sequence
from datetime import timedelta

from woc_ray.analysis.estimates import AnyRow
from woc_ray.api.terminal import console
from woc_ray.cli.tables.layout import say
from woc_ray.study import ENGINES, Model, label_of
from woc_ray.wording import counted, dollars


def usage_line(usage: AnyRow, models: Sequence[Model]) -> str:
    """Describe one model's requests, tokens and cost in a line."""
    failed = f" ({usage['failed_requests']:,} failed)" if usage["failed_requests"] else ""
    requests = counted(usage["requests"], "request")
    tokens = f"{counted(usage['input_tokens'], 'token')} in, {usage['output_tokens']:,} out"
    thinking = f" ({usage['reasoning_tokens']:,} thinking)" if usage["reasoning_tokens"] else ""
    price = "unknown" if usage["cost"] is None else dollars(usage["cost"])
    cost = "" if _is_free(usage, models) else f", cost {price}"
    at_risk = f", and up to {dollars(usage['cost_at_risk'])} for unanswered requests" if usage["cost_at_risk"] else ""
    saved = f" Stopping early saved about {dollars(usage['cost_saved'])}." if usage["cost_saved"] else ""
    return f"{usage['model']}: {requests}{failed}, {tokens}{thinking}{cost}{at_risk}.{saved}"


def print_forecast(forecast: AnyRow, *, stops_early: bool = False, models: Sequence[Model] = ()) -> None:
    """Print a dry run's expected requests, cost and time. `models` tells which aliases name self-hosted models."""
    out = console()
    for model in forecast["models"]:
        if not model["replies"]:
            say(out, f"{model['model']} has nothing left to draw.")
            continue
        say(out, model["model"], style="bold")
        for name, line in _expectations(model, _is_free(model, models)).items():
            say(out, f"  {name:<9}{line}")
    if (cap := forecast["max_cost"]) is not None:
        too_low = sum(model["cost"] or 0 for model in forecast["models"]) > cap
        outlook = ", so the run may stop unfinished" if stops_early else ", so expect the run to stop unfinished"
        say(out, f"The cost cap is {dollars(cap)}{outlook if too_low else ''}.")
    if stops_early:
        say(out, "These figures are for the ceiling, -n. Each crowd that settles under --until takes less.")
    say(out, "Retries, and extractions for unreadable replies, come on top.")
    say(out, f"Nothing was sent, or written to {forecast['folder']}.")


def _expectations(model: AnyRow, is_free: bool) -> dict[str, str]:
    requests = " to ".join(dict.fromkeys(f"{model[key]:,}" for key in ("requests_fewest", "requests")))
    return {
        "replies": f"{model['replies']:,}",
        "requests": f"{requests} (fewer where the server honours n)" if " to " in requests else requests,
        "tokens": f"about {model['input_tokens']:,} in and {model['output_tokens']:,} out, at "
        f"{model['tokens_per_reply']:,} a reply ({'as so far' if model['measured'] else 'a guess'})",
        "cost": _expected_cost(model, is_free),
        "time": _expected_time(model, is_free),
    }


def _expected_cost(model: AnyRow, is_free: bool) -> str:
    if model["cost"] is not None:
        return f"about {dollars(model['cost'])}; {dollars(model['cost_at_cap'])} if every reply ran to the token cap"
    return "none beyond the machine's" if is_free else "unknown; give --price"


def _expected_time(model: AnyRow, is_free: bool) -> str:
    if model["seconds"] is not None:
        return f"about {timedelta(seconds=round(model['seconds']))} at the rate limit"
    if model["batch"]:
        return "up to a day for each round of batches, at half price"
    return "depends on the machine" if is_free else "unknown until the limits are learnt; give --rpm or --tpm"


def _is_free(row: AnyRow, models: Sequence[Model]) -> bool:
    name: str = next((model.name for model in models if label_of(model) == row["model"]), row["model"])
    return name.partition(":")[0] in ENGINES
