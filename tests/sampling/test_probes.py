"""Servers whose replies are not independent draws, and sound ones that only look like them."""

import json
import random

import pandas as pd
import pytest

import woc_ray
from tests.fake_api import error, invented_sentence
from tests.helpers import assert_every_index_once, draw, sampled, summary, woc
from tests.shared_data import shared

STORY = "Once the jar was full, we counted its beans twice, slowly, by the light of the kitchen window. "


@pytest.fixture
def api(api):
    api.probes_apart = False
    return api


def estimate(seed, reasoning=""):
    return f"{reasoning}Final answer: {round(random.Random(seed).lognormvariate(4.6, 0.8))}"


def sound(reply):
    """A model that gives `reply(call, seed)` to a question, and a sentence of its own to a probe."""
    return lambda call, seed: (invented_sentence if call.is_probe else reply)(call, seed)


def warnings_on(word):
    return [warning for warning in summary()["warnings"] if word in warning]


def probes(api):
    return [call for call in api.calls if call.is_probe]


@pytest.mark.parametrize(
    "model",
    [
        sound(lambda call, seed: estimate(seed, STORY)),
        sound(lambda call, seed: estimate(seed)),
        lambda call, seed: estimate(seed if call.body["temperature"] else 0),  # it never writes a sentence
    ],
)
def test_copies_count_once_and_the_rest_are_drawn_one_by_one(api, model):
    api.reply = lambda call, seed: model(call, call.body["seed"])
    assert draw(n=200, seed=1).reasons == []
    assert_every_index_once("run", 200)
    rows, (row,) = sampled(), summary()["estimates"]
    assert rows.request_id.is_unique
    assert [text.rpartition(". ")[2] for text in rows.text] == [estimate(int(seed)) for seed in rows.seed]
    assert row["low"] < 100 < row["high"]
    (warning,) = summary()["warnings"]
    copies = sum(len(call.texts) - 1 for call in api.calls if not call.is_probe)
    assert f"{copies} copies were left out" in warning


def test_copies_do_not_settle_a_crowd(api):
    model = sound(lambda call, seed: estimate(seed))
    api.reply = lambda call, seed: model(call, call.body["seed"])
    draw(n=100, until="5%", seed=1)
    assert summary()["estimates"][0]["stopping"] == "ceiling"


def test_copies_that_drift_apart_count_once_too(api):
    model, drift = sound(lambda call, seed: estimate(seed, STORY)), iter(["", "", "", " "])
    api.reply = lambda call, seed: model(call, call.body["seed"]) + next(drift, "")
    draw(n=100, greedy=False)
    assert sampled().request_id.is_unique


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("answer", [400, 500, {"text": "", "finish": "length"}, {"text": None, "refusal": STORY}])
def test_if_probes_get_no_answer_equal_choices_count_once_and_nobody_is_blamed(api, answer):
    api.reply = lambda call, seed: answer if call.is_probe else estimate(call.body["seed"])
    api.fault = lambda call: error(answer) if call.is_probe and isinstance(answer, int) else None
    assert draw(n=50).reasons == []
    assert sampled().request_id.is_unique
    (warning,) = summary()["warnings"]
    assert "got no answer" in warning


def test_a_cache_is_found_when_a_run_is_topped_up(api):
    cache, model = {}, sound(lambda call, seed: estimate(seed))
    api.honours_n = False
    api.reply = lambda call, seed: cache.setdefault((call.prompt, call.body["temperature"]), model(call, seed))
    draw(n=1)
    assert not warnings_on("cache")
    draw(n=2)
    assert warnings_on("cache")


@pytest.mark.parametrize("name", ["openai:x", "anthropic:x"])
@pytest.mark.parametrize("honours_n", [True, False])
def test_a_cache_is_named_and_its_crowd_is_never_called_settled(api, name, honours_n):
    cache, model = {}, sound(lambda call, seed: estimate(seed))
    api.honours_n, choice = honours_n, iter(range(10**9))

    def cached(call, seed):
        n = call.body.get("n", 1) if honours_n else 1
        position = vars(call).setdefault("choice", iter(range(n)))
        key = json.dumps(call.body, sort_keys=True), next(position)
        return cache.setdefault(key, model(call, next(choice)))

    api.reply = cached
    models = [{"name": name, "self_hosted": False}]
    assert draw(n=3000, until="1%", models=models).reasons == []
    (row,) = summary()["estimates"]
    assert row["stopping"] != "settled"
    assert (row["low"], row["high"], len(warnings_on("cache"))) == (None, None, 1)
    assert "settled" not in woc("show", "run").stdout.partition("Until within")[2].splitlines()[0]


def test_a_cached_run_has_a_report(api):
    api.reply = lambda call, seed: estimate(1, STORY)
    draw(n=100, until="10%")
    assert summary()["estimates"][0]["stopping"] == "cached"
    assert woc("report", "run").returncode == 0


@pytest.mark.parametrize("reply", ["7", f"{STORY}Final answer: 7"])
@pytest.mark.parametrize("honours_n", [True, False])
def test_a_certain_model_is_no_fault_and_loses_no_reply(api, reply, honours_n):
    api.reply, api.honours_n = sound(lambda call, seed: reply), honours_n
    draw(n=200, until="10%")
    assert (summary()["warnings"], summary()["estimates"][0]["stopping"]) == ([], "settled")
    assert sum(len(call.texts) for call in api.calls if not call.is_probe) == len(woc_ray.load("run").samples)
    assert len(probes(api)) == 4


@pytest.mark.parametrize("writes_sentences", [True, False])
def test_recorded_crowds_raise_no_false_alarm(api, writes_sentences):
    recorded = pd.read_parquet(shared("recorded/turing-samples.parquet"))
    crowds = recorded.groupby(["model", "question_id"]).text.apply(list)

    def replay(call, seed):
        question = next((word for word in call.prompt.split() if word in set(recorded.question_id[::1500])), "q0")
        return random.Random(seed if call.body["temperature"] else 0).choice(crowds[call.body["model"], question])

    api.reply = sound(replay) if writes_sentences else replay
    models = [f"openai:{name}" for name in recorded.model.unique()]
    draw(questions=[f"q{number} ?" for number in range(10)], models=models, n=50, extract="never", seed=1)
    assert len(summary()["estimates"]) == 90
    assert "server_fault" not in set(woc_ray.load("run").requests.event)


@pytest.mark.parametrize("thinks", [False, True])
def test_an_ignored_temperature_is_named_and_its_greedy_answers_are_not_tested(api, thinks):
    set_phrase = "We are asked for something. Let me think about what exactly is wanted here, step by step. "
    api.reply = lambda call, seed: {
        "text": estimate(seed, f"{seed} "),
        "reasoning_content": f"{set_phrase}{seed}" if thinks else None,
    }
    draw(questions="marbles", n=4)
    assert len(warnings_on("ignore the temperature")) == 1
    assert all("ignore the temperature" in row["greedy_reason"] for row in summary()["estimates"])
    assert len(probes(api)) == 3


def test_greedy_replies_that_differ_late_are_no_fault(api):
    api.reply = lambda call, seed: estimate(seed, STORY)
    draw(n=4)
    assert (summary()["warnings"], summary()["estimates"][0]["greedy_reason"]) == ([], None)
    assert len(probes(api)) == 2


def test_probes_are_paid_for_under_the_cap_and_a_finished_run_sends_none(api):
    api.reply = sound(lambda call, seed: "7")
    settings = {"n": 20, "models": [{"name": "openai:x", "prices": {"input": 1, "output": 1}}], "max_cost": 1}
    ledger = draw(**settings).run.requests
    assert (ledger[ledger.purpose == "probe"].cost > 0).tolist() == [True] * 4
    before = api.count
    draw(**settings)
    assert api.count == before


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"text": "Final answer: 7", "finish": "tool_calls"}, "finish reason 'tool_calls'"),
        ({"text": "", "reasoning_content": "Final answer: 7"}, "reasoning parser"),
        ("<think>Final answer: 7", "reasoning parser"),
        ("", "blank"),
        ("Final answer: 700", "outside the question's scale"),
        ("Who can say?", "a stronger model"),
    ],
)
def test_the_warning_on_unreadable_replies_names_their_cause(api, reply, cause):
    api.reply = sound(lambda call, seed: reply)
    draw(questions=[{"question": "How many?", "scale": [0, 100]}], extract="never")
    (warning,) = summary()["warnings"]
    assert cause in warning
    assert ("stronger" in warning) == ("stronger" in cause)
