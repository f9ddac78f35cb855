from dataclasses import replace

import pytest

from tests.helpers import assert_every_index_once, draw
from woc_ray.sampling import retry
from woc_ray.types import Completion, Reply, Usage

N = 30


@pytest.fixture(autouse=True)
def _short_wait(api, monkeypatch):
    monkeypatch.setattr(retry, "LIVE_POLICY", replace(retry.LIVE_POLICY, min_overdue=0.2))
    api.usage = {"output_tokens": 10_000}  # so that a reply at the token cap would take no time


def timeouts(**settings):
    ledger = draw(n=N, models=[{"name": "anthropic:x", **settings}]).run.requests
    assert_every_index_once("run", N)
    return ledger[ledger.error_kind == "timeout"]


def test_a_stuck_request_at_the_end_is_sent_again_long_before_its_time_out(api):
    api.fault = lambda call: "hang" if call.number == N - 1 else None
    (waited,) = timeouts().seconds
    assert waited < 20  # the least time-out that there is


def test_a_request_that_may_be_a_long_reply_is_waited_for(api):
    api.usage = {"output_tokens": 1}
    api.delay = lambda call: 2 if call.number == N - 1 else 0.01
    assert timeouts().empty


def test_slow_requests_that_are_not_rare_are_waited_for(api):
    api.delay = lambda call: 2 if call.number >= N - 5 else 0
    assert timeouts().empty


def test_a_timeout_that_the_user_set_holds(api):
    api.delay = lambda call: 2 if call.number == N - 1 else 0
    assert timeouts(timeout=60).empty


@pytest.mark.parametrize(
    ("tokens_and_seconds", "tokens_a_second"),
    [
        pytest.param([(100, 2.5)] * 5 + [(100, 0.3)], 40, id="a router with a few fast providers"),
        pytest.param([(5, 1)] * 5 + [(500, 5)], 100, id="short replies that mostly waited"),
    ],
)
def test_the_wait_goes_by_the_usual_speed_of_long_replies(tokens_and_seconds, tokens_a_second):
    watch = retry.Stragglers(min_wait=0)
    for tokens, seconds in tokens_and_seconds * 50:
        watch.answered(Completion([Reply("1", "stop", "stop")], Usage(10, tokens)), seconds)
    assert watch.max_wait(max_tokens=1000) == pytest.approx(4 * 1000 / tokens_a_second)
