from pathlib import Path

import pytest

import woc_ray
from tests.fake_api import INPUT_TOKENS, OUTPUT_TOKENS, error
from tests.helpers import draw

PRICES = {"input": 2, "output": 8}


def batched(model, timeout=None, **settings):
    names = [model] if isinstance(model, str) else model
    models = [{"name": name, "prices": PRICES, "timeout": timeout} for name in names]
    return draw(models=models, **{"batch": True} | settings)


def leave_running(api, model, **settings):
    """Send batches, and end the run before any of them is collected."""
    api.before = lambda step: error(401) if step == "status" else None
    assert "left running" in batched(model, **settings).reasons[-1]
    api.before = lambda step: None


def replies_for(model, n, crowds=1):
    return crowds * (n + model.startswith("openai"))


def bill(api):
    """What the server would charge."""
    millionths = sum(
        (0.5 if "batch" in call.headers else 1) * (2 * INPUT_TOKENS + 8 * OUTPUT_TOKENS * len(call.texts))
        for call in api.answered + api.probes
    )
    return millionths / 1e6


def assert_settled(api):
    ledger = woc_ray.load("run").requests
    assert ledger.request_id.is_unique
    assert ledger.cost.sum() == pytest.approx(bill(api))
    assert ledger.reserved.sum() + ledger.cost_at_risk.sum() == pytest.approx(0, abs=1e-12)
    assert not records()


def records():
    return list(Path("run/batches").glob("*.json"))


def in_turn(*faults):
    """Gives these, one for each call, and then None."""
    left = list(faults)
    return lambda *_: left.pop(0) if left else None


def in_batches(fault):
    """Spares the live request that goes before the first batch."""
    return lambda call: fault(call) if "batch" in call.headers else None


def at(step, *faults):
    following = in_turn(*faults)
    return lambda now: following() if now == step else None
