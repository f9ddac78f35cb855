"""Gateways and local servers offer less than the providers do."""

import pytest

from tests.fake_api import error
from tests.helpers import assert_every_index_once, summary
from tests.sampling.batches.helpers import assert_settled, at, batched, records, replies_for


@pytest.mark.parametrize("status", [403, 501])
def test_a_batch_is_sent_and_collected_later_without_listing(api, status):
    api.before = lambda step: {"list": error(status), "status": error(401)}.get(step)
    assert "left running" in batched("anthropic:x").reasons[-1]
    api.before = lambda step: error(status) if step == "list" else None
    assert batched("anthropic:x").reasons == []
    assert len(api.batches) == 1
    assert_settled(api)


def test_without_listing_the_servers_own_refusal_is_believed(api, model):
    overloaded = at("create", error(503))
    api.before = lambda step: error(404) if step == "list" else overloaded(step)
    assert batched(model).reasons == []
    assert api.billed == replies_for(model, 10)


@pytest.mark.parametrize("status", [404, 501])
def test_without_listing_a_lost_answer_is_paid_for_again_only_after_a_warning(api, status):
    api.before, api.after = lambda step: error(status) if step == "list" else None, at("create", "drop")
    assert "does not list" in batched("openai:x").reasons[0]
    assert len(api.batches) == 1
    assert batched("openai:x").reasons == []
    assert summary()["usage"][0]["cost_at_risk"] > 0
    assert not records()


def test_a_server_that_fails_every_call_is_soon_left_alone(api):
    api.before = lambda step: error(500)
    assert "HTTP 500" in batched("anthropic:x").reasons[0]
    assert api.steps.count("create") == 1


def test_metadata_is_left_out_if_it_is_refused(api):
    api.before = at("create", error(400, "Unknown parameter: 'metadata'"))
    assert batched("openai:x").reasons == []
    assert ["metadata" in batch.fields for batch in api.batches.values()] == [False]


def test_a_provider_that_gets_through_a_little_of_each_batch_is_not_given_up(api):
    def all_but_the_first(call):
        return "expired" if sum(each.headers == call.headers for each in api.calls) > 1 else None

    api.fault = all_but_the_first
    assert batched("anthropic:x", n=8).reasons == []
    assert_every_index_once("run", 8)
    assert_settled(api)
