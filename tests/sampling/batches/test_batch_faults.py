from pathlib import Path

import pytest
from aiohttp import web

import woc_ray
from tests.fake_api import KEY, TRANSIENT, FakeApi, error
from tests.helpers import assert_every_index_once, sampled, summary
from tests.sampling.batches.helpers import assert_settled, at, batched, in_batches, in_turn, records, replies_for


def test_failed_expired_and_cancelled_requests_are_asked_again(api, model):
    api.fault = in_batches(in_turn(error(500), "expired", "cancelled", error(429)))
    assert batched(model, n=40).reasons == []
    assert_every_index_once("run", 40)
    assert_settled(api)
    assert api.billed == replies_for(model, 40)
    assert set(sampled().attempt) == {1, 2}


def test_a_request_that_the_results_leave_out_is_asked_again_and_counts_as_at_risk(api):
    api.fault = in_turn("absent")
    assert batched("anthropic:x").reasons == []
    assert summary()["usage"][0]["cost_at_risk"] > 0


def test_a_request_that_keeps_expiring_is_given_up_until_the_next_run(api):
    api.fault = in_batches(lambda call: "expired" if call.prompt.startswith("slow") else None)
    (reason,) = batched("openai:x", questions=["quick", "slow"], n=4).reasons
    assert "'slow" in reason
    assert "expired" in reason
    assert len(api.batches) == 6  # the first brought the other question's replies, and the manual promises five more
    assert [(row["n"], row["n_given_up"]) for row in summary()["estimates"]] == [(4, 0), (0, 4)]
    api.fault = lambda call: None
    assert batched("openai:x", questions=["quick", "slow"], n=4).reasons == []
    assert_settled(api)


def test_a_refused_question_is_reported_and_the_key_is_kept_out(api, model):
    api.fault = lambda call: error(400, f"too long for {KEY}") if call.prompt.startswith("bad") else None
    (reason,) = batched(model, questions=["bad", "good"]).reasons
    assert "too long for [hidden]" in reason
    assert [row["n"] for row in summary()["estimates"]] == [0, 10]
    assert not woc_ray.load("run").requests.error.str.contains(KEY).any()
    assert len(api.batches) <= 2


def test_fields_that_only_batches_reject_are_adapted_to(api):
    def fault(call):
        wrong = [name for name in ("n", "max_tokens") if name in call.body]
        wrong += ["temperature"] * (call.body["temperature"] == 0)
        return error(400, f"Unsupported parameter: '{wrong[0]}'", param=wrong[0]) if wrong else None

    api.fault, api.reply = in_batches(fault), lambda call, seed: " 7" if call.is_extraction else "no idea"
    assert batched("openai:x", n=40).reasons == []
    (estimate,) = summary()["estimates"]
    assert (estimate["n_extracted"], estimate["greedy_status"]) == (40, "unavailable")
    assert len(api.batches) == 3  # the refused one, the replies, the extraction steps
    assert_settled(api)


def test_a_server_that_ignores_n_is_asked_for_the_shortfall(api):
    api.honours_n = False
    assert batched("openai:x", n=20).reasons == []
    assert (api.billed, len(api.batches)) == (21, 1)


def test_a_changed_served_model_is_billed_and_not_stored(api):
    batched("openai:x", n=4)
    api.served_model = "x-2"
    assert "was x and is now x-2" in batched("openai:x", n=8).reasons[0]
    assert_every_index_once("run", 4)
    assert_settled(api)


def test_an_empty_account_stops_the_model_and_keeps_what_was_answered(api):
    api.fault = in_turn(None, None, error(402, "no credit", type="billing_error"))
    assert "no credit" in batched("anthropic:x").reasons[0]
    assert (len(sampled()), len(api.batches)) == (9, 1)


def test_a_line_that_fails_validation_does_not_hold_up_the_others(api):
    def validate(batch):
        bad = [line for line, body in enumerate(batch.requests.values(), 1) if "bad" in str(body)]
        return [{"code": "invalid_request", "line": line, "message": "cannot be read"} for line in bad[:1]]

    api.validate = validate
    (reason,) = batched("openai:x", questions=["good", "bad"], n=40).reasons
    assert "cannot be read" in reason
    assert [row["n"] for row in summary()["estimates"]] == [40, 0]
    assert_settled(api)


def test_anthropic_names_the_request_that_spoilt_a_batch(api):
    api.before = at("create", error(400, "requests.1.params.messages: too long"))
    assert "too long" in batched("anthropic:x", questions=["good", "bad"]).reasons[0]
    assert [row["n"] for row in summary()["estimates"]] == [10, 0]


def test_a_batch_that_is_refused_as_a_whole_stops_the_model(api):
    api.validate = lambda batch: [{"code": "unsupported_model", "message": "not for batches"}]
    assert "not for batches" in batched("openai:x").reasons[0]
    assert len(api.batches) == 1
    assert_settled(api)


@pytest.mark.parametrize("room", [0, 2])
def test_a_full_queue_is_met_with_smaller_batches(api, room):
    full = [{"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}]
    api.validate = lambda batch: full if len(batch.requests) > room else None
    reasons = batched("openai:x", n=100).reasons
    assert (api.billed, ["no room" in reason for reason in reasons]) == ((101, []) if room else (2, [True]))
    assert_settled(api)


@pytest.mark.parametrize("refusal", [(429, "too many requests in the queue"), (413, "too large")])
def test_a_batch_that_is_not_taken_for_its_size_is_halved(api, refusal):
    api.before = at("create", error(*refusal))
    assert batched("anthropic:x").reasons == []
    assert [len(batch.requests) for batch in api.batches.values()] == [5, 5]
    assert_settled(api)


@pytest.mark.parametrize("step", ["status", "results"])
def test_polling_and_downloading_outlast_faults(api, model, step):
    api.before = at(step, *(fault() for fault in TRANSIENT.values()))
    assert batched(model).reasons == []
    assert len(api.batches) == 1
    assert_settled(api)


def test_results_that_end_early_are_fetched_again(api):
    def half_of_them():
        (batch,) = api.batches.values()
        return web.json_response(batch.results[0][1])

    first = in_turn(True)
    api.before = lambda step: half_of_them() if step == "results" and first() else None
    assert batched("anthropic:x").reasons == []
    assert len(api.batches) == 1
    assert_settled(api)


def test_a_server_without_batches_is_named(model, monkeypatch):
    with FakeApi() as plain:
        for name, value in plain.environment.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(woc_ray.InputError, match="has no Batch API"):
            batched(model)
    assert plain.count == 0
    assert not records()
    assert not any(KEY.encode() in file.read_bytes() for file in Path("run").rglob("*") if file.is_file())
