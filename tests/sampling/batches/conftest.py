import pytest

from tests.fake_batches import FakeBatches
from tests.helpers import QUICK_BATCHES
from woc_ray.sampling import retry


@pytest.fixture
def api(monkeypatch):
    """With waits that are hundreds of times shorter."""
    monkeypatch.setattr(retry, "BATCH_POLICY", QUICK_BATCHES)
    with FakeBatches() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(params=["openai:x", "anthropic:x"])
def model(request):
    return request.param
