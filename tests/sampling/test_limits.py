"""That limits are kept. How fully they are used is in benchmarks/api.py."""

import asyncio
import random
from collections import Counter
from itertools import pairwise

import pytest

import woc_ray
from tests.fake_api import error
from tests.helpers import draw
from woc_ray.sampling.limits import MAX_BURST, InferredLimit, Meter, PrioritySemaphore, RateLimiter


def span(calls):
    return calls[-1].at - calls[0].at


@pytest.mark.parametrize("model", ["openai:x", "anthropic:x"])
def test_the_limit_is_learnt_from_the_first_answer(api, model):
    api.honours_n, api.rpm = False, 1200
    assert draw(n=50, models=[model]).run.complete
    assert api.calls[0].answered_at < api.calls[1].at
    assert sum(call.status == 429 for call in api.calls) <= 2


def test_retries_extractions_and_variants_draw_on_one_budget(api, impatient):
    api.honours_n = False
    api.reply = lambda call, seed: "7" if call.is_extraction else "unclear"
    api.fault = lambda call: error(500) if call.number % 4 == 3 else None
    draw(n=9, models=[{"name": "openai:x", "rpm": 1200}], variants=[{}, {"name": "other"}])
    assert api.count > 50
    assert span(api.calls[1:]) > 0.95 * (api.count - 2) / 20


def test_the_token_limit_paces_requests_and_bounds_n(api):
    draw(n=120, max_tokens=100, models=[{"name": "openai:x", "tpm": 240_000}])
    charged = [100 * call.body.get("n", 1) for call in api.calls]
    assert max(charged) == 4000
    assert span(api.calls[1:]) > 0.95 * sum(charged[1:-1]) / 4000


def test_anthropics_token_limit_counts_what_is_produced_and_not_the_cap(api):
    assert draw(n=20, max_tokens=50_000, models=[{"name": "anthropic:x", "tpm": 120_000}]).run.complete
    assert span(api.calls) > 0.8 * 18 * 120 / 2000


def test_a_refusal_pauses_everything_for_as_long_as_it_asks(api):
    api.fault = lambda call: error(429, headers={"retry-after": "1.5"}) if call.number == 3 else None
    draw(n=8, models=[{"name": "anthropic:x", "rpm": 240}])
    assert api.calls[4].at - api.calls[3].at >= 1.5


def test_requests_do_not_all_go_at_once_after_a_pause(api, monkeypatch):
    monkeypatch.setattr(RateLimiter, "gap_after_pause", 0.05)
    api.honours_n, api.delay = False, lambda call: 0.5
    api.fault = lambda call: error(429, headers={"retry-after": "1"}) if call.number == 16 else None
    draw(n=40, models=["openai:x"])
    resumed = [call for call in api.calls if call.at >= api.calls[16].at + 1]
    assert span(resumed[:8]) > 0.2


def test_a_request_that_can_never_fit_is_an_error(api):
    with pytest.raises(woc_ray.InputError, match="never be sent"):
        draw(models=[{"name": "openai:x", "tpm": 1000}])
    assert api.count == 0
    api.tpm = 1000
    assert "never be sent" in draw(max_tokens=100_000).reasons[0]  # not after the 100 minutes that one is charged


def test_a_meter_makes_up_no_idle_time_with_a_burst():
    meter = Meter(60)
    meter.charge(1, now=0)
    meter.charge(1, now=100)
    assert 101 <= meter.free_at < 101.1


def simulate(is_refused, seconds=120):
    """A client that can send 1,000 a second, and pauses for one when refused."""
    found, now, outcomes = InferredLimit(), 0.0, Counter()
    while now < seconds:
        found.charge(now)
        refused = is_refused(now)
        found.refused(now) if refused else found.accepted()
        outcomes[refused] += 1
        now = max(now + (1 if refused else 0.001), found.free_at)
    return outcomes[False], outcomes[True]


def test_a_limit_that_is_not_stated_is_found():
    spent = Counter()

    def is_refused(now):
        spent[int(now)] += 1
        return spent[int(now)] > 50

    accepted, refused = simulate(is_refused)
    assert accepted > 0.8 * 50 * 120
    assert refused < 0.01 * accepted


def test_stray_refusals_do_not_talk_the_rate_down():
    luck = random.Random(1)
    early, _ = simulate(lambda now: luck.random() < 0.05, seconds=120)
    luck.seed(1)
    in_all, _ = simulate(lambda now: luck.random() < 0.05, seconds=240)
    assert in_all - early > 0.7 * early > 120


def test_a_fault_at_one_requests_turn_is_that_requests_alone():
    async def take_turns():
        places = PrioritySemaphore(1)
        await places.acquire(0, lambda: "first")
        waiting = asyncio.gather(
            places.acquire(1, lambda: 1 / 0), places.acquire(2, lambda: "third"), return_exceptions=True
        )
        await asyncio.sleep(0)
        places.release()
        return await waiting

    fault, third = asyncio.run(take_turns())
    assert (type(fault), third) == (ZeroDivisionError, "third")


def test_a_turn_of_the_event_loop_starts_few_requests_so_that_storing_keeps_up():
    async def admitted_by_turn():
        semaphore, counts = PrioritySemaphore(1000), [0]
        waiters = [asyncio.create_task(semaphore.acquire(0, lambda: None)) for _ in range(500)]
        while not all(waiter.done() for waiter in waiters):
            await asyncio.sleep(0)
            counts.append(semaphore.in_use)
        return [after - before for before, after in pairwise(counts)]

    turns = asyncio.run(admitted_by_turn())
    assert (sum(turns), max(turns)) == (500, MAX_BURST)
