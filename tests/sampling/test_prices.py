"""What a request is counted to cost, where the list's plain price or the server's token counts would mislead."""

from datetime import UTC, datetime

import pytest

import woc_ray
from tests.backends.helpers import request_of
from tests.fake_api import INPUT_TOKENS, OUTPUT_TOKENS
from tests.helpers import draw, study_of, summary
from woc_ray.backends.hosted import costs
from woc_ray.sampling.forecast import forecast
from woc_ray.study import Model
from woc_ray.types import Completion, Usage

PRICES = {"input": 10, "output": 100}
GPT, CLAUDE = "openai:gpt-5.4-mini", "anthropic:claude-opus-5"
USAGE_NAMES = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")


def bill(api, input_price, output_price):
    return (
        sum(
            INPUT_TOKENS * input_price + len(call.texts) * OUTPUT_TOKENS * output_price
            for call in api.answered + api.probes
        )
        / 1e6
    )


def cost():
    return summary()["usage"][0]["cost"]


@pytest.mark.parametrize("model", ["openai:x", "anthropic:x"])
@pytest.mark.parametrize("zeros", [USAGE_NAMES, USAGE_NAMES[::2], USAGE_NAMES[1::2]], ids=["all", "input", "output"])
def test_the_cap_holds_when_usage_is_zero(api, model, zeros):
    api.usage = dict.fromkeys(zeros, 0) | {"cost": 0}
    (reason,) = draw(n=500, models=[{"name": model, "prices": PRICES}], max_tokens=OUTPUT_TOKENS, max_cost=0.2).reasons
    assert "cost cap is reached" in reason
    assert 0.1 < bill(api, 10, 100) <= 0.2


@pytest.mark.parametrize("prices", [None, PRICES])
@pytest.mark.parametrize(
    "usage",
    [
        {"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}},
        {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}},
    ],
)
def test_a_reported_cost_is_used(api, prices, usage):
    api.usage = usage
    draw(models=[{"name": "openai:x", "prices": prices}])
    assert cost() == pytest.approx(0.25 * (api.count + len(api.probes)))


def test_the_cap_counts_a_reported_cost_that_is_above_the_given_price(api):
    api.usage, api.honours_n = {"cost": 0.01}, False
    models = [{"name": "openai:x", "prices": {"input": 0.01, "output": 0.01}}]
    assert draw(n=500, models=models, max_tokens=OUTPUT_TOKENS, max_cost=0.2).reasons
    assert 10 < api.count + len(api.probes) <= 20


@pytest.mark.parametrize(
    ("model", "fields", "factor"),
    [(GPT, {"service_tier": "priority"}, 2), (GPT, {"service_tier": "flex"}, 0.5), (CLAUDE, {"speed": "fast"}, 2)],
)
@pytest.mark.parametrize("place", ["model", "variant"])
def test_a_tier_that_is_asked_for_has_its_own_price(api, model, fields, factor, place):
    in_tier = {"models": [{"name": model, "request_args": fields}]}
    if place == "variant":
        in_tier = {"models": [model], "variants": [{"request_args": fields}]}
    expected = [forecast(study_of(**each), None)["models"][0]["cost"] for each in ({"models": [model]}, in_tier)]
    runs = draw("standard", n=1, models=[model]).run, draw(n=1, **in_tier).run
    standard, counted = (run.requests.query("purpose == 'sample'").cost.item() for run in runs)
    assert counted == pytest.approx(factor * standard)
    assert expected[1] == pytest.approx(factor * expected[0])


@pytest.mark.parametrize(("asked", "served", "factor"), [("auto", "priority", 2), ("priority", "default", 1)])
def test_the_tier_that_served_is_what_counts_against_the_cap(api, asked, served, factor):
    api.edit = lambda call, body: body.update(service_tier=served)
    listed = costs.prices_of(Model(name=GPT))
    models = [{"name": GPT, "request_args": {"service_tier": asked}}]
    assert draw(n=2000, models=models, max_tokens=OUTPUT_TOKENS + 40, max_cost=0.05).reasons
    assert cost() == pytest.approx(factor * bill(api, listed.input, listed.output))
    assert 0.045 < cost() <= 0.05


def test_peak_hours_are_reserved_for_ahead_and_billed_when_they_come():
    model, request = Model(name="openai:deepseek-v4-pro", base_url="https://api.deepseek.com/v1"), request_of()

    def billed_and_reserved(hour, minute):
        pricing = costs.Pricing(model, clock=lambda: datetime(2026, 12, 1, hour, minute, tzinfo=UTC).timestamp())
        return pricing.cost(request, Completion([], Usage(0, 1024))), pricing.max_cost(request, input_tokens=0)

    usual, _ = billed_and_reserved(20, 0)
    assert [billed_and_reserved(*time) for time in [(20, 0), (0, 55), (1, 5)]] == [
        (usual, usual),
        (usual, 2 * usual),
        (2 * usual, 2 * usual),
    ]


@pytest.mark.parametrize(
    "model",
    [
        {"name": "openai:gpt-oss-120b"},
        {"name": "openai:gpt-oss-120b", "base_url": "https://x.openai.azure.com/openai/v1"},
        {"name": "openai:openai/gpt-oss-120b", "base_url": "https://openrouter.ai/api/v1"},
        {"name": GPT, "request_args": {"service_tier": "scale"}},
        {"name": "anthropic:claude-haiku-4-5", "request_args": {"speed": "fast"}},
    ],
)
def test_a_cap_needs_a_price_where_the_lists_would_be_a_guess(model):
    with pytest.raises(woc_ray.InputError, match="--price"):
        forecast(study_of(models=[model], max_cost=1), None)
    assert forecast(study_of(models=[model | {"prices": PRICES}], max_cost=1), None)["models"][0]["cost"]


@pytest.mark.parametrize(
    "model",
    [
        {"name": GPT},
        {"name": "openai:openai/gpt-oss-120b", "base_url": "https://api.groq.com/openai/v1"},
        {"name": "openai:openai/gpt-5.4-mini", "base_url": "https://openrouter.ai/api/v1"},
    ],
)
def test_a_hosts_own_price_or_a_closed_models_is_no_guess(model):
    assert forecast(study_of(models=[model], max_cost=1), None)["models"][0]["cost"]
