import pytest

from tests.fake_batches import FakeBatches
from woc_ray.sampling.batches import context, follower


@pytest.fixture
def api(monkeypatch):
    """With waits that are hundreds of times shorter."""
    monkeypatch.setattr(context, "FIRST_WAIT", 0.002)
    monkeypatch.setattr(context, "LONGEST_WAIT", 0.02)
    monkeypatch.setattr(context, "PATIENCE_AT_FIRST", 1)
    monkeypatch.setattr(follower, "LISTING_DELAY", 0.05)
    with FakeBatches() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(params=["openai:x", "anthropic:x"])
def model(request):
    return request.param
