"""Compatible servers work at the first try: with their address alone, and with the recipes of docs/servers.md."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

import woc_ray
from tests import fake_servers
from tests.backends.helpers import request_of, spec_of
from tests.docs.pages import blocks
from tests.fake_api import KEY, error
from tests.helpers import assert_every_index_once, draw, sampled, summary
from woc_ray.backends import openai
from woc_ray.backends.hosted.errors import rate_limits
from woc_ray.study import Model

pytestmark = pytest.mark.usefixtures("impatient")
SERVERS = ["azure", "gemini", "openrouter", "groq", "ollama", "llama_cpp", "sglang"]
FIXTURES = Path(__file__).parents[1] / "fixtures"


def recipe(server, api, monkeypatch):
    """Return the manual's model for a server, at the fake API's address."""
    name = f"{server.replace('_', '-')}.yaml"
    (block,) = (block for block in blocks("docs/servers.md") if block.named_before[-1:] == [name])
    (model,) = yaml.safe_load(block.text)["models"]
    monkeypatch.setenv(model.get("api_key_env", "UNUSED"), KEY)
    model.pop("rpm", None)  # or the test would take minutes
    return model | {"base_url": re.sub(r"https?://[^/]+", api.url, model["base_url"])}


@pytest.mark.parametrize("server", SERVERS)
def test_an_address_is_enough(api, server):
    getattr(fake_servers, server)(api)
    assert draw(n=200).reasons == []
    assert_every_index_once("run", 200)
    assert summary()["estimates"][0]["greedy_status"] == "ok"


@pytest.mark.parametrize("server", SERVERS)
def test_the_manuals_recipe(api, server, monkeypatch):
    getattr(fake_servers, server)(api)
    model = recipe(server, api, monkeypatch)
    if server == "openrouter":
        model["request_args"]["provider"]["only"] = ["Acme"]
    assert draw(n=40, models=[model]).reasons == []
    assert_every_index_once("run", 40)
    assert [warning for warning in summary()["warnings"] if server != "openrouter" or "served" in warning] == []


def test_sglang_gets_its_own_neutral_top_k(api):
    fake_servers.sglang(api)
    draw()
    assert {call.body["top_k"] for call in api.answered if not call.is_greedy} == {-1}


def test_a_field_that_is_refused_only_when_sampling_is_left_out(api):
    api.fault = lambda call: (
        error(400, "min_p is not supported") if "min_p" in call.body and not call.is_greedy else None
    )
    assert draw().reasons == []
    assert "min_p" in summary()["warnings"][0]


def test_gemini_is_asked_for_as_many_choices_as_it_allows(api):
    fake_servers.gemini(api)
    draw(n=100)
    assert max(len(call.texts) for call in api.calls) == 8


def test_openrouter_is_told_to_honour_our_fields_from_the_first_request():
    model = Model(name="openai:x", base_url="https://openrouter.ai/api/v1", request_args={"provider": {"only": ["a"]}})
    body = openai.create(spec_of(model)).body(request_of())
    assert body["provider"] == {"require_parameters": True, "only": ["a"]}


def test_who_served_is_recorded_and_a_mixture_is_warned_of(api):
    fake_servers.openrouter(api)
    ledger = draw(n=30).run.requests.query("event == 'ok' and purpose == 'sample'")
    assert set(ledger.served_by) == {"Acme", "Bolt"}
    (warning,) = (warning for warning in summary()["warnings"] if "providers" in warning)
    assert f"Bolt ({sum(ledger.served_by == 'Bolt')} requests)" in warning
    assert {"top_k", "top_p", "temperature"} <= api.answered[-1].body.keys()


def test_a_model_that_no_provider_can_run_greedily_is_still_sampled(api):
    fake_servers.openrouter(api, {"Closed": {"model", "messages", "max_tokens"}})
    model = {"name": "openai:x", "self_hosted": False, "request_args": {"provider": {"require_parameters": True}}}
    assert draw(models=[model]).reasons == []
    assert [(row["n"], row["greedy_status"]) for row in summary()["estimates"]] == [(10, "unavailable")]


def test_a_setting_that_no_provider_takes_stops_the_model(api):
    fake_servers.openrouter(api)
    (reason,) = draw(variants=[{"request_args": {"logit_bias": {}}}]).reasons
    assert "no provider takes" in reason
    assert "logit_bias" in reason
    assert sampled().empty


def test_a_gateway_that_names_a_provider_and_takes_no_routing(api):
    api.edit = lambda call, body: body.update(provider="openai")
    api.fault = lambda call: error(400, "Unknown parameter: 'provider'") if "provider" in call.body else None
    assert draw().reasons == []
    assert summary()["warnings"] == []


def test_an_error_that_only_mentions_a_provider_does_not_end_the_routing(api):
    api.edit = lambda call, body: body.update(provider="Acme")
    api.fault = lambda call: error(400, "too long for this provider") if "bad" in call.prompt else None
    draw(questions=["good", "bad"])
    assert api.answered[-1].body["provider"] == {"require_parameters": True}


def test_a_ledger_from_before_served_by_opens_and_grows(api):
    shutil.copytree(FIXTURES / "format-1", "run")
    assert woc_ray.load("run").requests.served_by.isna().all()
    api.edit = lambda call, body: body.update(provider="Acme")
    model = {"name": "openai:y", "prices": {"input": 0, "output": 0}}
    assert set(draw(models=[model]).run.requests.served_by.dropna()) == {"Acme"}


@pytest.mark.parametrize(
    ("limit", "remaining", "reset", "more", "per_minute"),
    [
        (14400, 14370, "2m59.56s", {}, None),  # the example in Groq's guide
        (14400, 14399, "6s", {}, None),
        (14400, 14398, "7s", {"x-groq-region": "bom"}, None),
        (500, 499, "120ms", {}, 500),
        (500, 499, "59s", {}, 500),
        (500, 0, "1m0s", {}, 500),
    ],
)
def test_a_days_limit_is_not_taken_for_a_minutes(limit, remaining, reset, more, per_minute):
    values = {"limit": limit, "remaining": remaining, "reset": reset}
    headers = {f"x-ratelimit-{name}-requests": str(value) for name, value in values.items()}
    limits = rate_limits(headers | more | {"x-ratelimit-limit-tokens": "6000"})
    assert (limits.get("requests"), limits["tokens"]) == (per_minute, 6000)


OWN_CLAUDE = {"name": "anthropic:x", "self_hosted": True}


def test_a_self_hosted_messages_api_gets_neutral_fields(api):
    for n in (1, 2):
        draw(n=n, models=[OWN_CLAUDE])
    assert [[call.body[name] for name in ("temperature", "top_p", "top_k")] for call in api.calls] == [[1, 1, 0]] * 2


def test_a_self_hosted_messages_api_may_refuse_them(api):
    fake_servers.sglang(api)
    sglang = api.fault
    api.fault = lambda call: error(400, "top_p is not supported") if "top_p" in call.body else sglang(call)
    assert draw(models=[OWN_CLAUDE]).reasons == []
    assert api.calls[-1].body["top_k"] == -1
    assert any("refused top_p" in warning for warning in summary()["warnings"])


@pytest.mark.parametrize("self_hosted", [True, None], ids=["by the release", "without the setting"])
def test_samples_that_were_drawn_without_neutral_fields_are_not_mixed_with_others(api, capsys, self_hosted):
    draw(n=2, models=["anthropic:x"])
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["study"]["models"][0]["self_hosted"] = self_hosted
    del manifest["checksum"]  # the release wrote none
    Path("run/run.json").write_text(json.dumps(manifest))
    for n in (3, 4):
        woc_ray.ask("How many beans?", Model(**OWN_CLAUDE), n=n, out="run")
        assert "without neutral sampling fields" in capsys.readouterr().err
    assert ["top_k" in call.body for call in api.calls] == [False] * 4
