"""What the simulated vLLM is asked for. test_real_servers.py checks that the real one honours it."""

import importlib
import sys

import pytest

from tests.backends.helpers import complete, request_of
from tests.local_cluster import SIMULATED, simulated_model
from woc_ray.backends.base import ModelSpec
from woc_ray.study import Model

NEUTRAL = {"top_p": 1, "top_k": 0, "min_p": 0, "presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}


@pytest.fixture
def send(monkeypatch, tmp_path):
    """Sends a request, and returns the prompt and the sampling parameters that the engine got."""
    monkeypatch.syspath_prepend(SIMULATED)
    engine, received = importlib.import_module("vllm").AsyncLLM, []
    generate = engine.generate
    engine.generate = lambda self, *arguments: (received.append(arguments), generate(self, *arguments))[1]
    model = Model(name=simulated_model(tmp_path / "model", 0))

    def send(request):
        (result,) = complete(ModelSpec(model, weights=model.path), request)
        if isinstance(result, Exception):
            raise result
        prompt, parameters, _ = received[-1]
        return bytes(prompt["prompt_token_ids"]).decode(), vars(parameters)

    yield send
    for name in [name for name in sys.modules if name.partition(".")[0] == "vllm"]:
        del sys.modules[name]


def test_every_field_that_could_truncate_the_distribution_is_sent_as_neutral(send):
    prompt, parameters = send(request_of(seed=7, max_tokens=50))
    assert prompt == "Be brief.\n\nHow many?"
    assert parameters == NEUTRAL | {"temperature": 1, "seed": 7, "max_tokens": 50, "stop": [], "output_kind": None}


def test_a_variants_settings_replace_only_their_own_fields(send):
    extra = {"min_p": 0.1, "logit_bias": {"5": -100}}
    request = request_of(examples=[("Q", "A")], reply_start="So", top_p=0.9, top_k=40, stop=("\n",), request_args=extra)
    prompt, parameters = send(request)
    assert prompt == "Be brief.\n\nQ\n\nA\n\nHow many?\n\nSo"
    expected = NEUTRAL | {"top_p": 0.9, "top_k": 40, "stop": ["\n"], "min_p": 0.1, "logit_bias": {5: -100}}
    assert {name: parameters[name] for name in expected} == expected


@pytest.mark.parametrize("settings", [{"thinking": False}, {"request_args": {"logit_bias": {"word": 1}}}])
def test_a_setting_that_cannot_work_ends_the_model_and_is_named(send, settings):
    with pytest.raises(Exception, match=next(iter(settings))) as failure:
        send(request_of(**settings))
    assert failure.value.kind == "fatal"
