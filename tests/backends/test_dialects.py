"""What is sent to each kind of server, and how a server's capabilities are found out."""

import base64
import io

import pytest
from PIL import Image

import woc_ray
from tests.fake_api import error
from tests.helpers import assert_every_index_once, draw, sampled, summary
from woc_ray.backends import openai
from woc_ray.study import Model

HOSTED = {"name": "openai:x", "self_hosted": False}


def test_a_hosted_api_gets_as_few_fields_as_possible(api):
    draw(n=1, models=[HOSTED, "anthropic:x"])
    assert sorted(sorted(call.body) for call in api.calls) == [
        ["max_completion_tokens", "messages", "model"],
        ["max_completion_tokens", "messages", "model", "temperature"],
        ["max_tokens", "messages", "model", "system"],
    ]
    assert sampled().seed.isna().all()


def test_a_self_hosted_server_gets_every_field_neutral(api):
    draw(n=1)
    body = api.calls[1].body
    neutral = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0}
    assert body | neutral | {"max_tokens": 1024, "seed": sampled().seed.item()} == body


@pytest.mark.parametrize(
    ("url", "expected"),
    [("https://api.openai.com/v1", False), ("https://eu.api.openai.com/v1/", False), ("http://localhost:8000", True)],
)
def test_a_server_is_self_hosted_unless_it_is_openais(url, expected):
    assert openai.is_self_hosted(Model(name="openai:x", base_url=url)) is expected


def test_n_is_used_where_it_is_honoured(api):
    draw(n=500)
    assert_every_index_once("run", 500)
    assert api.count < 15


def test_a_server_that_ignores_n_is_asked_for_one_at_a_time(api):
    api.honours_n = False
    draw(n=100)
    assert_every_index_once("run", 100)
    assert sampled().text.is_unique
    assert api.count == 101
    assert not any("n" in call.body for call in api.calls[-50:])


@pytest.mark.parametrize(
    ("most", "refusal"),
    [
        (1, lambda: error(400, "Unsupported parameter", param="n")),
        (1, lambda: error(400, "Bad request")),
        (4, lambda: error(400, "n_cmpl cannot be greater than the number of slots")),
        (4, lambda: error(500, "'n' must be at most 4")),
        (4, lambda: error(429, "Request too large for x on tokens per min")),
    ],
)
def test_a_server_that_rejects_n(api, most, refusal):
    api.fault = lambda call: refusal() if call.body.get("n", 1) > most else None
    assert draw(n=100).reasons == []
    assert_every_index_once("run", 100)
    assert max(len(call.texts) for call in api.calls) == most


def test_a_broken_off_choice_is_drawn_again_and_its_fellows_are_kept(api):
    broken = set()

    def reply(call, seed):
        first_time = seed % 5 == 0 and seed not in broken
        broken.add(seed)
        return {"text": f"Final answer: {seed}", "finish": "abort" if first_time else "stop"}

    api.reply = reply
    draw(n=30)
    rows = sampled()
    assert rows.value.tolist() == rows.seed.tolist()
    assert sum(len(call.texts) for call in api.calls) <= 31 + 7
    assert_every_index_once("run", 30)


@pytest.mark.parametrize(("model", "unwanted"), [(HOSTED, "max_completion_tokens"), ("openai:x", "max_tokens")])
def test_the_other_name_for_the_token_cap(api, model, unwanted):
    refusal = f"Unsupported parameter: '{unwanted}' is not supported with this model."
    api.fault = lambda call: error(400, refusal, param=unwanted) if unwanted in call.body else None
    assert draw(models=[model], max_tokens=77).run.complete
    assert all(77 in call.body.values() for call in api.calls)


def test_a_rejected_sampling_field_is_left_out_with_a_warning(api):
    def fault(call):
        unknown = sorted({"top_k", "min_p"} & call.body.keys())
        return error(400, f"Unrecognized request argument supplied: {unknown[0]}") if unknown else None

    api.fault = fault
    assert draw().run.complete
    assert {"top_p", "seed"} <= api.calls[-1].body.keys()
    (warning,) = summary()["warnings"]
    assert "refused min_p, top_k, so" in warning


@pytest.mark.parametrize("model", [HOSTED, "openai:x", "anthropic:x"])
def test_greedy_is_missing_with_the_reason_where_temperature_0_cannot_be_had(api, model):
    refusal = "Unsupported value: 'temperature' does not support 0"
    api.fault = lambda call: error(400, refusal) if call.body.get("temperature", 1) != 1 else None
    api.reply = lambda call, seed: "12" if call.is_extraction else "a dozen, give or take a score or so or not"
    run = draw(questions=["a", "b"], models=[model], n=4).run
    assert run.complete
    assert set(run.samples.decoding) == {"sample"}
    for estimate in run.to_dict()["estimates"]:
        assert (estimate["greedy"], estimate["median"]) == (None, 12)
        assert "temperature" in estimate["greedy_reason"]
    assert sum(call.status == 400 for call in api.calls) <= 1
    sent = api.count
    draw(questions=["a", "b"], models=[model], n=4)
    assert api.count == sent


@pytest.mark.parametrize(
    ("finish", "status"),
    [("end_turn", "ok"), ("max_tokens", "cut_off"), ("refusal", "refused"), ("pause_turn", "unreadable")],
)
def test_anthropics_endings_thinking_and_usage(api, finish, status):
    thinking = [{"type": "thinking", "thinking": "Final answer: 1"}, {"type": "redacted_thinking", "data": "x"}]
    api.reply = lambda call, seed: {"text": "Final answer: 2", "finish": finish, "blocks": thinking}
    api.usage = {"cache_read_input_tokens": 7, "cache_creation_input_tokens": 3}
    run = draw(n=1, models=["anthropic:x"]).run
    assert run.samples[["status", "text", "reasoning"]].values.tolist() == [
        [status, "Final answer: 2", "Final answer: 1"]
    ]
    assert run.to_dict()["usage"][0]["input_tokens"] == 90


def test_a_cap_spent_on_hidden_thinking(api):
    api.reply = lambda call, seed: {"text": None, "finish": "length"}
    api.usage = {"completion_tokens": 1024, "completion_tokens_details": {"reasoning_tokens": 1024}}
    results = draw(n=4).run.to_dict()
    assert results["estimates"][0]["n_cut_off"] == 4
    assert "--max-tokens, such as 25000, since thinking counts" in results["warnings"][0]
    assert not any(call.is_extraction for call in api.calls)


def test_images_reach_both_providers_upright_and_the_cache_is_written_first(api):
    photo, exif = Image.new("RGB", (4000, 2000)), Image.Exif()
    exif[0x0112] = 6
    photo.save("photo.jpg", exif=exif)
    api.delay = lambda call: 0.1
    questions = [{"question": name, "images": ["photo.jpg"]} for name in "ab"]
    draw(n=4, questions=questions, models=["openai:x", "anthropic:x"])
    for call in api.calls:
        picture, text = call.body["messages"][-1]["content"]
        data = picture["source"]["data"] if call.anthropic else picture["image_url"]["url"].partition(",")[2]
        assert Image.open(io.BytesIO(base64.b64decode(data))).size == (784, 1568)
        assert ("cache_control" in text) == call.anthropic
    first, second, *_ = (call for call in api.calls if call.anthropic and call.prompt.startswith("b"))
    assert first.answered_at < second.at
    assert set(sampled().condition) == {"multimodal"}


def test_a_short_or_single_prompt_is_not_cached(api):
    draw(n=3, models=["anthropic:x"])
    draw("once", n=1, questions=["long " * 2000], models=["anthropic:x"])
    assert not any("cache_control" in str(call.body) for call in api.calls)


def test_a_missing_key_is_found_before_anything_starts(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(woc_ray.InputError, match="OPENAI_API_KEY"):
        openai.prepare(Model(name="openai:x"), here=True)


def test_the_older_neutral_top_k(api):
    api.fault = lambda call: (
        error(400, "top_k must be -1 (disable), or at least 1") if call.body["top_k"] == 0 else None
    )
    assert draw().run.to_dict()["warnings"] == []
    assert api.calls[-1].body["top_k"] == -1


def test_the_extraction_step_gets_room_for_hidden_thinking(api):
    def reply(call, seed):
        if not call.is_extraction:
            return "unclear"
        return "12" if call.body["max_tokens"] > 500 else {"text": None, "finish": "length"}

    api.reply = reply
    assert draw(n=3).run.samples.value.tolist() == [12] * 4


def test_request_arguments_are_sent_and_a_run_with_them_resumes(api):
    for n in (1, 2):
        assert draw(n=n, models=[{"name": "openai:x", "request_args": {"logit_bias": {5: -100}}}]).run.complete
    assert api.calls[-1].body["logit_bias"] == {"5": -100}


@pytest.mark.parametrize("ending", ["/", "?api-version=1", "/#docs"])
def test_a_base_url_may_go_on_after_its_path(api, monkeypatch, ending):
    monkeypatch.setenv("OPENAI_BASE_URL", api.environment["OPENAI_BASE_URL"] + ending)
    assert draw(n=1).run.complete
