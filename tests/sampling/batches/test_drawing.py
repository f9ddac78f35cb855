import json

import pytest
from PIL import Image

import woc_ray
from tests.fake_api import seeded_reply
from tests.helpers import assert_every_index_once, draw, sampled, study_of, summary
from tests.sampling.batches.helpers import PRICES, assert_settled, batched, bill, leave_running, replies_for
from woc_ray.backends.anthropic import AnthropicBatches
from woc_ray.sampling.batches import executor
from woc_ray.sampling.forecast import forecast


def test_all_but_a_first_request_go_in_a_batch_at_half_price(api, model):
    assert batched(model, n=30, questions=["a", "b"]).reasons == []
    assert_every_index_once("run", 30, crowds=2)
    assert_settled(api)
    assert (api.count, len(api.batches), api.billed) == (model == "openai:x", 1, replies_for(model, 30, crowds=2))
    assert set(woc_ray.load("run").requests.query("event == 'ok'").batch_id.dropna()) == api.batches.keys()


def test_rows_are_those_of_the_direct_path(api):
    def reply(call, seed):
        if call.is_extraction:
            return f" {len(call.prompt)}"
        return [seeded_reply(call, seed), "no\u2028idea" + "!" * (seed % 7), {"text": "1", "finish": "length"}][
            seed % 3
        ]

    api.reply = reply
    draw("direct", n=30, seed=1)
    batched("openai:x", n=30, seed=1)
    direct, in_batches = (
        woc_ray.load(out).samples.drop(columns=["request_id", "created_at"]) for out in ("direct", "run")
    )
    assert in_batches.equals(direct)
    assert set(direct.source.dropna()) == {"reply", "extraction"}
    assert len(api.batches) == 2


def test_bodies_are_those_of_the_direct_path_and_large_ones_are_split(api, model, monkeypatch):
    Image.effect_noise((90, 90), 50).save("noise.png")
    settings = {"questions": [{"question": name, "images": ["noise.png"]} for name in "abc"], "n": 2, "seed": 1}
    draw("direct", models=[model], **settings)
    direct, api.calls = api.calls, []
    monkeypatch.setattr(executor, "MAX_BYTES", int(2.5 * len(json.dumps(direct[0].body))))
    batched(model, **settings)
    assert sorted(json.dumps(call.body) for call in api.calls) == sorted(json.dumps(call.body) for call in direct)
    assert [len(batch.requests) for batch in api.batches.values()] == [2, 2, 1 if model == "openai:x" else 2]


def test_the_providers_count_and_the_bound_on_outstanding_replies_hold(api, monkeypatch):
    monkeypatch.setattr(AnthropicBatches, "max_requests", 4)
    monkeypatch.setattr(executor, "MAX_AWAITED", 10)
    batched("anthropic:x", n=13)
    assert [len(batch.requests) for batch in api.batches.values()] == [4, 4, 2, 3]
    assert_every_index_once("run", 13)


def test_extraction_gets_the_whole_cap_if_the_model_thinks(api):
    def reply(call, seed):
        if not call.is_extraction:
            return "no idea"
        return " 7" if call.body["max_tokens"] > 64 else {"text": "", "finish": "max_tokens"}

    api.reply = reply
    assert batched("anthropic:x", n=3).reasons == []
    assert sampled().value.tolist() == [7] * 3
    assert_settled(api)


def test_a_cap_that_is_below_the_worst_case_is_met_in_several_batches(api):
    models, most = ["openai:x", "anthropic:x"], []
    api.before = lambda step: most.append(_counted()) if step == "create" else None
    assert batched(models, n=30, max_cost=0.06).reasons == []
    assert len(most) > 4
    assert max(most) <= 0.06
    assert_settled(api)


def test_two_models_share_a_cap_that_is_too_low_for_both(api):
    batched(["openai:x", "anthropic:x"], n=500, max_tokens=40, max_cost=0.02)
    assert [row["cost"] for row in summary()["usage"]] == pytest.approx([0.01, 0.01], abs=0.0015)
    assert_settled(api)


def test_a_cap_above_the_worst_case_holds_no_batch_back(api):
    prices = [{"input": 2, "output": 8}, {"input": 0.02, "output": 0.08}]
    models = [{"name": name, "prices": each} for name, each in zip(["anthropic:x", "anthropic:y"], prices, strict=True)]
    assert draw(models=models, n=30, batch=True, max_cost=0.15).reasons == []  # the first may cost $0.135
    assert len(api.batches) == 2


def test_the_cap_holds_when_every_reply_runs_to_the_token_cap(api):
    ending = batched("openai:x", n=100, questions=["a", "b"], max_tokens=40, max_cost=0.01)
    assert "cost cap is reached" in ending.reasons[0]
    assert 0.009 < bill(api) <= 0.01
    assert min(row["n"] for row in summary()["estimates"]) >= 16
    assert_settled(api)


def test_an_outstanding_batch_counts_against_a_later_cap(api):
    leave_running(api, "openai:x", n=10)
    assert "cost cap is reached" in batched("anthropic:x", max_cost=_counted()).reasons[0]
    assert len(api.batches) == 1


def test_the_dry_run_halves_the_price_and_leaves_out_what_is_in_a_batch(api):
    def expected(**settings):
        return forecast(study_of(models=[{"name": "openai:x", "prices": PRICES}], n=30, **settings), "run")["models"][0]

    for key in ("cost", "cost_at_cap"):
        assert expected(batch=True)[key] == pytest.approx(expected()[key] / 2)
    leave_running(api, "openai:x", n=10)
    assert expected(batch=True)["replies"] == 20


def _counted():
    # Rounded, since a sum of floats that meets the cap exactly can end a bit above it.
    return round(sum((row["cost"] or 0) + row["cost_at_risk"] for row in summary()["usage"]), 12)
