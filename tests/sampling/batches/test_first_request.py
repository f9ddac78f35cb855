"""One live request shows what the server refuses, which would otherwise take a batch for each field."""

import pytest

from tests import fake_servers
from tests.fake_api import error, seeded_reply
from tests.helpers import assert_every_index_once, sampled, summary
from tests.sampling.batches.helpers import assert_settled, batched, bill, leave_running

pytestmark = pytest.mark.usefixtures("impatient")


@pytest.mark.parametrize("server", ["azure", "groq", "sglang", "ollama"])
def test_one_batch_is_enough(api, server):
    getattr(fake_servers, server)(api)
    assert batched("openai:x", n=40).reasons == []
    assert_every_index_once("run", 40)
    assert len(api.batches) == len([call for call in api.answered if "batch" not in call.headers]) == 1
    assert api.billed == 41
    assert_settled(api)


def test_a_stated_limit_on_n_takes_one_more_batch(api):
    fake_servers.gemini(api)
    assert batched("openai:x", n=40).reasons == []
    assert (len(api.batches), max(len(call.texts) for call in api.calls)) == (2, 8)


@pytest.mark.parametrize(
    "refusal",
    [
        lambda: error(400, "This deployment takes batches only"),
        lambda: error(404),
        lambda: error(429, "daily limit", {"retry-after": "86400"}),
        lambda: error(500),
    ],
)
def test_a_server_that_answers_only_batches_still_gets_them(api, refusal):
    api.fault = lambda call: None if "batch" in call.headers else refusal()
    assert batched("openai:x", n=40).reasons == []
    assert len(api.batches) == 1
    assert max(len(call.texts) for call in api.calls) > 2
    assert api.count <= 3
    assert_settled(api)


def test_a_live_request_that_hangs_is_left_behind_and_may_have_been_billed(api):
    api.fault = lambda call: None if "batch" in call.headers else "hang"
    assert batched("openai:x", timeout=0.05).reasons == []
    assert summary()["usage"][0]["cost_at_risk"] > 0


def test_no_live_request_is_sent_that_the_cap_cannot_cover(api):
    assert batched("openai:x", n=1, max_tokens=1000, max_cost=0.006).reasons == []
    assert api.count == 0
    assert bill(api) <= 0.006


def test_a_server_that_copies_its_choices_is_found_out_before_the_batch(api):
    api.probes_apart = False
    api.reply = lambda call, seed: seeded_reply(call, call.body["seed"])
    assert batched("openai:x", n=20).reasons == []
    assert (len(sampled()), sampled().text.nunique()) == (20, 20)
    assert_settled(api)


def test_none_is_needed_after_a_batch_has_been_answered(api):
    leave_running(api, "openai:x")
    assert batched("openai:x", n=20).reasons == []
    assert api.count == 1


def test_without_greedy_replies_nothing_is_sent_at_temperature_zero(api):
    assert batched("openai:x", n=10, greedy=False).run.complete
    assert api.billed == 10
    assert not api.probes
