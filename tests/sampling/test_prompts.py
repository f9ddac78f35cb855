"""A variant's and a model's settings, from the study to the request and the stored row."""

import json
from pathlib import Path

import pytest

import woc_ray
from tests.fake_batches import FakeBatches
from tests.helpers import QUICK_BATCHES, draw, sampled, study_of, summary
from woc_ray.sampling import retry
from woc_ray.sampling.forecast import forecast

SETTINGS = {
    "examples": [{"user": "How many legs has a cat?", "assistant": 4}],
    "reply_start": "Final answer:",
    "top_p": 0.9,
    "top_k": 40,
    "stop": "\n\n",
    "thinking": False,
    "request_args": {"logit_bias": {"13": -100}},
}


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(retry, "BATCH_POLICY", QUICK_BATCHES)
    with FakeBatches() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize("batch", [False, True])
def test_the_settings_reach_every_sample_and_none_reaches_the_extraction_step(api, batch):
    api.reply = lambda call, seed: "20" if call.is_extraction else " 7" if seed % 2 else " a handful"
    assert draw(variants=[{"prompt": "{question}", **SETTINGS}], n=6, batch=batch).reasons == []
    extractions = [call.body for call in api.calls if call.is_extraction]
    samples = [call.body for call in api.calls if not call.is_extraction]
    assert len(extractions) >= 3
    for body in samples:
        assert [(message["role"], message["content"]) for message in body["messages"][1:]] == [
            ("user", "How many legs has a cat?"),
            ("assistant", "4"),
            ("user", "How many beans?"),
            ("assistant", "Final answer:"),
        ]
        assert (body["top_p"], body["top_k"], body["stop"], body["logit_bias"]) == (0.9, 40, ["\n\n"], {"13": -100})
        assert body["chat_template_kwargs"]["enable_thinking"] is False

    api.calls, api.reply = [], lambda call, seed: "a handful"
    draw("plain", n=1)
    plain = next(call.body for call in api.calls if call.is_extraction)
    for body in extractions:
        assert [message["role"] for message in body["messages"]] == ["user"]
        assert body | {"messages": None, "seed": None} == plain | {"messages": None, "seed": None}
    rows = sampled()
    assert set(zip(rows.text, rows.value, strict=True)) == {("Final answer: 7", 7), ("Final answer: a handful", 20)}


def test_a_reply_that_adds_nothing_to_its_start_gets_no_extraction_step(api):
    api.reply = lambda call, seed: ""
    draw(variants=[{"reply_start": "Final answer:"}], n=2)
    assert (set(sampled().status), any(call.is_extraction for call in api.calls)) == ({"unreadable"}, False)


@pytest.mark.parametrize("name", SETTINGS)
def test_each_setting_is_fingerprinted(api, name):
    variants = [{name: SETTINGS[name]}]
    assert forecast(study_of(variants=variants), None)["folder"] != forecast(study_of(), None)["folder"]
    draw(n=1)
    with pytest.raises(woc_ray.InputError, match=f"the {name} was not set"):
        draw(n=2, variants=variants)
    draw("with", n=1, variants=variants)
    assert draw("with", n=2, variants=variants).reasons == []
    with pytest.raises(woc_ray.InputError, match=f"the {name} was .* and is now not set"):
        draw("with", n=3)


@pytest.mark.parametrize("batch", [False, True])
def test_a_setting_that_one_model_cannot_honour_stops_the_study_before_anything_is_sent(api, batch):
    study = {"models": ["openai:x", "anthropic:x"], "variants": [{}, {"name": "narrow", "top_k": 5}], "batch": batch}
    for attempt in (lambda: draw(**study), lambda: forecast(study_of(**study), "run")):
        with pytest.raises(woc_ray.InputError, match=r"Variant 'narrow'.*anthropic:x.*top_k"):
            attempt()
    assert (api.calls, api.batches, Path("run").exists()) == ([], {}, False)


def test_thinking_on_against_thinking_off_is_one_study(api):
    api.reply = lambda call, seed: "<think>9?</think>5" if call.body["chat_template_kwargs"]["enable_thinking"] else "3"
    run = draw(variants=[{"name": "on", "thinking": True}, {"name": "off", "thinking": False}], n=3).run
    assert dict(zip(run.estimates.variant, run.estimates.estimate, strict=True)) == {"on": 5, "off": 3}


def test_an_alias_lets_one_model_be_in_a_study_twice(api):
    api.reply = lambda call, seed: f"Final answer: {call.body['max_tokens']}"
    prices = {"input": 1, "output": 1}
    models = [{"name": "openai:x", "alias": f"cap {cap}", "max_tokens": cap, "prices": prices} for cap in (50, 90)]
    assert draw(models=models, n=4, max_cost=1).reasons == []
    assert [(row["model"], row["estimate"]) for row in summary()["estimates"]] == [("cap 50", 50), ("cap 90", 90)]
    assert [(row["model"], row["cost"] > 0) for row in summary()["usage"]] == [("cap 50", True), ("cap 90", True)]
    assert {call.body["model"] for call in api.calls} == {"x"}
    assert sampled().seed.is_unique
    with pytest.raises(woc_ray.InputError, match='model name was "openai:x" and is now "openai:y"'):
        draw(models=[models[0] | {"name": "openai:y"}])
    with pytest.raises(woc_ray.InputError, match="give each an alias"):
        study_of(models=["openai:x", "openai:x"])


def test_a_chat_template_is_fingerprinted_by_its_text():
    def folder(file, text):
        Path(file).write_text(text)
        return forecast(study_of(models=[{"name": "vllm:a/b", "chat_template": file}]), None)["folder"]

    assert folder("a.jinja", "{{ messages }}") == folder("b.jinja", "{{ messages }}") != folder("b.jinja", "{{ x }}")
    with pytest.raises(woc_ray.InputError, match=r"none\.jinja"):
        forecast(study_of(models=[{"name": "vllm:a/b", "chat_template": "none.jinja"}]), None)


def test_a_prompt_names_metadata_and_no_other_braces_or_cells_are_expanded(api):
    metadata = {"Pack size": "{country} {question}", "country": "Peru", "year": 2020, "unused": "x"}
    question = {"id": "q", "question": "Price in {country}?", "metadata": metadata}
    variant = {"system": "You live in {country}.", "prompt": '{question} {Pack size}, {year}. As {"a": {n}} \\boxed{}'}
    draw(questions=[question], variants=[variant], n=1, extract="never")
    assert [message["content"] for message in api.calls[0].body["messages"]] == [
        "You live in Peru.",
        'Price in {country}? {country} {question}, 2020. As {"a": {n}} \\boxed{}',
    ]
    assert draw(
        questions=[question | {"metadata": metadata | {"unused": "y"}}], variants=[variant], n=2, extract="never"
    ).run.complete
    with pytest.raises(woc_ray.InputError, match="the metadata was"):
        draw(questions=[question | {"metadata": metadata | {"year": 2021}}], variants=[variant], extract="never")
    assert json.loads(Path("run/run.json").read_text())["study"]["questions"][0]["metadata"]["unused"] == "y"


def test_a_choice_is_not_expanded(api):
    question = {"question": "Which?", "type": "choice", "choices": ["{a}", "{question}"], "metadata": {"a": "x"}}
    draw(questions=[question], n=1, extract="never")
    assert 'One of: "{a}", "{question}"' in api.calls[0].prompt


def test_metadata_that_a_question_lacks_is_refused_and_a_near_miss_is_pointed_out():
    questions = [{"question": "a", "metadata": {"country": "Peru"}}, {"id": "bare", "question": "b"}]
    with pytest.raises(woc_ray.InputError, match=r"names \{country\}, and the question 'bare' has no value"):
        study_of(questions, variants=[{"prompt": "{question} in {country}"}])
    with pytest.warns(UserWarning, match=r"\{Contry\} is sent as it stands. Did you mean \{country\}"):
        study_of(questions, variants=[{"prompt": "{question} in {Contry}"}])
