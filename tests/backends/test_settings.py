"""A variant's settings: what each API is sent, what is refused beforehand, and what a server's refusal means."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.backends.helpers import complete, plain_image, request_of, spec_of
from tests.fake_api import error
from tests.fake_batches import FakeBatches
from tests.helpers import QUICK_BATCHES, draw
from woc_ray.backends import provider
from woc_ray.backends.hosted.costs import PromptSizes, estimate_tokens
from woc_ray.errors import InputError
from woc_ray.sampling import retry
from woc_ray.study import Model
from woc_ray.types import Usage

SERVER, OPENAI, ANTHROPIC = {"name": "openai:x"}, {"name": "openai:x", "self_hosted": False}, {"name": "anthropic:x"}
OLD_CLAUDE = {"name": "anthropic:claude-haiku-4-5-20251001"}


def send(model, *requests):
    model = Model(**model)
    for request in requests:
        provider(model).check(model, request)
    return complete(spec_of(model), *requests)


@pytest.mark.parametrize(
    ("model", "settings", "fields"),
    [
        (SERVER, {"top_p": 0.9, "top_k": 40, "stop": tuple("abcde")}, {"top_p": 0.9, "top_k": 40, "stop": [*"abcde"]}),
        (SERVER, {"thinking": False}, {"chat_template_kwargs": {"enable_thinking": False}}),
        (
            SERVER | {"request_args": {"chat_template_kwargs": {"tone": "dry"}}},
            {"thinking": True},
            {"chat_template_kwargs": {"tone": "dry", "enable_thinking": True}},
        ),
        (SERVER | {"request_args": {"a": 1, "min_p": 0.2}}, {"request_args": {"min_p": 0.1}}, {"min_p": 0.1}),
        (OPENAI, {"top_p": 0.9, "stop": ("\n",)}, {"top_p": 0.9, "stop": ["\n"]}),
        (OPENAI, {"thinking": False}, {"reasoning_effort": "none"}),
        (OPENAI, {"thinking": True}, {"reasoning_effort": "medium"}),
        (ANTHROPIC, {"top_p": 1, "stop": ("END",)}, {"stop_sequences": ["END"]}),
        (ANTHROPIC, {"thinking": False}, {"thinking": {"type": "disabled"}}),
        (ANTHROPIC, {"thinking": True}, {"thinking": {"type": "adaptive"}}),
        (ANTHROPIC | {"request_args": {"speed": "standard"}}, {"request_args": {"speed": "fast"}}, {"speed": "fast"}),
        (
            OLD_CLAUDE,
            {"thinking": True, "max_tokens": 8000},
            {"thinking": {"type": "enabled", "budget_tokens": 4000}, "max_tokens": 8000},
        ),
    ],
)
def test_a_setting_changes_only_its_own_fields_and_only_in_its_own_request(api, model, settings, fields):
    send(model, request_of(), request_of(**settings), request_of())
    before, changed, after = (call.body for call in api.calls)
    assert changed == before | fields
    assert after == before


def test_examples_and_a_replys_start_are_turns_and_images_stay_with_the_question(api):
    request = request_of(examples=[("Q", "A")], reply_start="So", images=[plain_image("red")])
    for model in (SERVER, OLD_CLAUDE):
        send(model, replace(request, repeated=True))
    server, claude = (call.body for call in api.calls)
    assert (server["continue_final_message"], server["add_generation_prompt"]) == (True, False)
    assert [message["role"] for message in server["messages"]] == ["system", *["user", "assistant"] * 2]
    system, user, assistant, (image, question), start = (message["content"] for message in server["messages"])
    assert [system, user, assistant, question["text"], start] == ["Be brief.", "Q", "A", "How many?", "So"]
    assert image["type"] == "image_url"

    assert [message["role"] for message in claude["messages"]] == ["user", "assistant"] * 2
    parts = [part for message in claude["messages"] for part in message["content"]]
    assert [part.get("text", "image") for part in parts] == ["Q", "A", "image", "How many?", "So"]
    assert [part["text"] for part in parts if "cache_control" in part] == ["How many?"]


@pytest.mark.parametrize(
    ("model", "settings", "named"),
    [
        (OPENAI, {"top_k": 5}, "top_k"),
        (OPENAI, {"reply_start": "So"}, "reply_start"),
        (OPENAI, {"stop": tuple("abcde")}, "stop: .* at most 4"),
        (OPENAI | {"request_args": {"reasoning_effort": "high"}}, {"thinking": False}, "thinking: .*reasoning_effort"),
        (SERVER, {"top_p": 0.5, "request_args": {"top_p": 0.9}}, "top_p: request_args"),
        (SERVER, {"thinking": True, "request_args": {"chat_template_kwargs": {"enable_thinking": False}}}, "thinking"),
        (SERVER, {"reply_start": "So", "request_args": {"add_generation_prompt": True}}, "reply_start"),
        (ANTHROPIC, {"temperature": 0.5}, "temperature: it samples at temperature 1 only"),
        (ANTHROPIC, {"top_p": 0.5}, "top_p"),
        (ANTHROPIC, {"top_k": 1}, "top_k"),
        (ANTHROPIC, {"reply_start": "So "}, "reply_start: .*white space"),
        (ANTHROPIC, {"reply_start": "So", "thinking": True}, "reply_start: .*thinking"),
        (ANTHROPIC, {"stop": ("a",), "request_args": {"stop_sequences": ["b"]}}, "stop"),
        ({"name": "anthropic:claude-opus-4-6"}, {"reply_start": "So"}, "reply_start"),
        ({"name": "anthropic:claude-sonnet-5"}, {"reply_start": "So"}, "reply_start"),
        ({"name": "anthropic:claude-sonnet-4-20250514"}, {"thinking": True}, "thinking: .*max_tokens"),
        ({"name": "local:a/b"}, {"request_args": {"min_p": 0.1}}, "'min_p' in request_args: .*vllm:a/b"),
        ({"name": "vllm:a/b"}, {"request_args": {"minp": 0.1}}, "'minp' in request_args: .*Did you mean 'min_p'"),
        ({"name": "vllm:a/b"}, {"top_k": 5, "request_args": {"top_k": 6}}, "top_k"),
    ],
)
def test_what_a_provider_cannot_honour_is_refused_by_name(model, settings, named):
    model = Model(**model)
    provider(model).check(model, request_of(examples=[("Q", "A")]))
    with pytest.raises(InputError, match=f"{model.name} cannot use {named}"):
        provider(model).check(model, request_of(**settings))


@pytest.mark.parametrize(
    ("model", "settings", "refusal"),
    [
        (SERVER, {"top_k": 5}, {"message": "Unrecognized request argument supplied: top_k"}),
        (SERVER, {"request_args": {"min_p": 0.1}}, {"message": "min_p is not supported"}),
        (SERVER, {"thinking": True}, {"message": "unknown field `chat_template_kwargs`"}),
        (SERVER, {"reply_start": "So"}, {"message": "continue_final_message: Extra inputs are not permitted"}),
        (SERVER, {"reply_start": "So"}, {"message": "Expected last role User or Tool but got assistant"}),
        (OPENAI, {"stop": ("a",)}, {"message": "Unsupported parameter", "param": "stop"}),
        (OPENAI, {"thinking": False}, {"message": "'reasoning_effort' does not support 'none' with this model"}),
        (OPENAI, {"temperature": 0.5}, {"message": "'temperature' does not support 0.5 with this model"}),
        (ANTHROPIC, {"reply_start": "So"}, {"message": "This model does not support assistant message prefill."}),
        (ANTHROPIC, {"thinking": False}, {"message": '"thinking.type.disabled" is not supported for this model'}),
    ],
)
@pytest.mark.parametrize("others_first", [0, 1])
def test_a_servers_refusal_of_a_setting_is_fatal_and_names_it(api, model, settings, refusal, others_first):
    api.fault = lambda call: error(400, **refusal) if call.number >= others_first else None
    *_, failure = send(model, *[request_of()] * others_first, replace(request_of(**settings), n=2))
    assert failure.kind == "fatal"
    assert next(iter(settings)) in str(failure).partition("(HTTP")[0]


def test_a_neutral_field_that_was_dropped_is_still_sent_where_the_user_set_it(api):
    api.fault = lambda call: (
        error(400, "unknown field `top_k`, expected one of `stop`") if "top_k" in call.body else None
    )
    dropped, answered, refused = send(SERVER, *[request_of(stop=("a",))] * 2, request_of(top_k=5))
    assert (dropped.kind, len(answered.replies), refused.kind) == ("dropped", 1, "fatal")


@pytest.mark.parametrize("prompt", ["When do buses stop?", ""])
def test_an_error_that_quotes_a_message_is_not_about_a_setting(api, prompt):
    example = "Say where the buses of this town stop."
    api.fault = lambda call: error(400, f"Flagged: {example} {prompt}")
    (failure,) = send(SERVER, request_of(prompt, examples=[(example, "A")], stop=("a",)))
    assert failure.kind == "rejected"


def test_a_copy_with_saved_capabilities_builds_the_old_body_and_leaves_the_original_alone(api):
    model = Model(**SERVER)
    backend, request = provider(model).create(spec_of(model)), request_of(top_p=0.5)
    saved, old_body = json.loads(json.dumps(backend.capabilities())), backend.body(request)
    backend.restore(saved | {"choices": 1, "left_out": ["min_p"]})
    copy = backend.with_capabilities(saved)
    assert (copy.body(request), copy.info.max_choices) == (old_body, 128)
    assert ("min_p" in backend.body(request), backend.info.max_choices) == (False, 1)


def test_token_estimates_count_every_message():
    short, long = request_of(), request_of(examples=[("q" * 2000, "a" * 1600)], reply_start="s" * 400)
    assert 1000 <= estimate_tokens(long) - estimate_tokens(short) <= 1050
    sizes = PromptSizes("x")
    sizes.learn(replace(short, repeated=True), Usage(input_tokens=7))
    assert sizes.at_most(short) == 7
    assert sizes.at_most(long) > 4000
    assert sizes.at_most(request_of(thinking=True)) > 7


def test_a_provider_needs_only_create_and_then_ignores_no_setting(monkeypatch):
    monkeypatch.setitem(sys.modules, "woc_ray.backends.echo", SimpleNamespace(create=lambda spec: spec.model.path))
    model = Model.model_construct(name="echo:x", engine_args={"volume": 3})
    echo = provider(model)
    echo.check(model, request_of())
    echo.check_images(model)
    echo.check_prepared(spec := echo.prepare(model, here=True), request_of())
    assert (echo.create(spec), echo.INFO.max_choices, echo.fingerprint(model)) == (
        "x",
        1,
        {"engine argument volume": 3},
    )
    with pytest.raises(InputError, match="echo:x cannot use top_p"):
        echo.check(model, request_of(top_p=0.5))


@pytest.mark.parametrize(("model", "stop_field"), [("openai:x", "stop"), ("anthropic:x", "stop_sequences")])
def test_a_batch_carries_the_same_settings_as_live_requests(model, stop_field, monkeypatch):
    monkeypatch.setattr(retry, "BATCH_POLICY", QUICK_BATCHES)
    variant = {"examples": [{"user": "Q", "assistant": "A"}], "reply_start": "So", "stop": ["END"], "thinking": False}
    bodies = []
    with FakeBatches() as api:
        for name, value in api.environment.items():
            monkeypatch.setenv(name, value)
        for batch in (False, True):
            assert draw(f"run-{batch}", models=[model], variants=[variant], n=1, seed=1, batch=batch).reasons == []
            bodies.append(sorted(json.dumps(call.body) for call in api.calls))
            api.calls = []
        assert api.batches
    assert bodies[0] == bodies[1]
    body = json.loads(bodies[1][0])
    assert (body[stop_field], body["messages"][-1]["role"]) == (["END"], "assistant")
