import os
from dataclasses import replace

import pytest
from hypothesis import settings

from tests.fake_api import FakeApi
from tests.helpers import SMALL_MODEL

_SERVICES = ("OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_")

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # a spinning thread would take the other test process's core
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("ray"):
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.xdist_group("ray"))


def pytest_make_parametrize_id(val, argname):
    """A workbook's bytes hold the time, so the test processes would not agree on a name made from them."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path, request):
    """No test can reach a live provider or a real cluster or bucket, or write into the checkout."""
    for name in os.environ:
        if name.startswith(_SERVICES) or name in ("RAY_ADDRESS", "WOC_RUNS", "FORCE_COLOR", "COLUMNS"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("WOC_COGNITION_MIRROR", "http://127.0.0.1:9")
    if request.node.get_closest_marker("ray"):
        monkeypatch.setenv("RAY_ADDRESS", "local")  # or a small run of API models would start no Ray
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def api(monkeypatch):
    with FakeApi() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def impatient(monkeypatch):
    """The usual retries, with waits that are twenty times shorter."""
    from woc_ray.sampling import retry

    waits = ("first_backoff", "max_backoff", "max_outage", "max_first_outage", "max_throttled")
    shorter = {name: getattr(retry.LIVE_POLICY, name) / 20 for name in waits}
    monkeypatch.setattr(retry, "LIVE_POLICY", replace(retry.LIVE_POLICY, **shorter))


@pytest.fixture(scope="session")
def small_model():
    """The folder of a real model, downloaded on first use."""
    from woc_ray.backends import provider
    from woc_ray.study import Model

    model = Model(name=f"local:{SMALL_MODEL}")
    return provider(model).prepare(model, here=True).weights


@pytest.fixture(scope="session")
def tiny_model(small_model, tmp_path_factory):
    """A model of random weights with a real tokenizer: the whole engine runs, at thousands of tokens a second."""
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("tiny")
    tokenizer = transformers.AutoTokenizer.from_pretrained(small_model)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=512, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return f"local:{folder}"
