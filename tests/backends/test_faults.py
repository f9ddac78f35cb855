import random
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest

from tests.fake_api import KEY, TRANSIENT, FakeApi, error
from tests.helpers import assert_every_index_once, draw, sampled, summary
from woc_ray.backends.hosted import errors

pytestmark = pytest.mark.usefixtures("impatient")
BOTH = pytest.mark.parametrize("model", ["openai:x", "anthropic:x"])


@BOTH
@pytest.mark.parametrize("fault", TRANSIENT)
def test_what_can_succeed_is_tried_again(api, model, fault):
    api.fault = lambda call: TRANSIENT[fault]() if call.number in (0, 1, 3) else None
    run = draw(n=6, models=[model]).run
    assert_every_index_once("run", 6)
    assert set(run.samples.status) == {"ok"}
    (usage,) = run.to_dict()["usage"]
    assert (usage["requests"], usage["failed_requests"]) == (api.count + len(api.probes), 3)


def test_a_fifth_of_requests_failing(api):
    luck, api.honours_n = random.Random(1), False
    api.fault = lambda call: luck.choice(list(TRANSIENT.values()))() if luck.random() < 0.2 else None
    assert draw(n=150, models=["openai:x", "anthropic:x"]).reasons == []
    assert_every_index_once("run", 150, crowds=2)
    assert len(api.answered) == 301


def test_a_server_that_never_answers_is_timed_out_and_warned_of(api):
    api.fault = lambda call: "hang" if call.number == 1 else None
    results = draw(n=3, models=[{"name": "anthropic:x", "timeout": 1}]).run.to_dict()
    assert results["complete"]
    assert "1 of 4 requests timed out" in results["warnings"][-1]


def test_time_outs_grow_so_that_long_replies_are_kept(api):
    api.delay = lambda call: 1.5
    draw(n=1, models=[{"name": "anthropic:x", "timeout": 0.5}])
    assert sampled().attempt.tolist() == [3]


@pytest.mark.parametrize(
    "refusal",
    [
        lambda: error(401, "the cause"),
        lambda: error(402, "the cause", type="billing_error"),
        lambda: error(403, "the cause"),
        lambda: error(404, "the cause", code="model_not_found"),
        lambda: error(429, "the cause", type="insufficient_quota"),
        lambda: error(429, "the cause", type="requests", code="project_spend_limit_exceeded"),
        lambda: error(
            429, "the cause", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}
        ),
        lambda: error(400, "You have reached your specified API usage limits, the cause"),
        lambda: error(429, "the cause", {"retry-after": "86400"}),
    ],
)
def test_what_cannot_succeed_stops_that_model_alone(api, refusal):
    api.fault = lambda call: refusal() if call.body["model"] == "bad" else None
    (reason,) = draw(models=["openai:bad", "anthropic:good"]).reasons
    assert reason.startswith("openai:bad")
    assert "the cause" in reason
    assert sum(call.body["model"] == "bad" for call in api.calls) == 1
    assert [estimate["n"] for estimate in summary()["estimates"]] == [0, 10]


def test_replies_in_flight_are_kept_when_the_account_runs_dry(api):
    api.delay = lambda call: 0.5
    api.fault = lambda call: error(402) if call.number == 10 else None
    draw(n=500, models=["anthropic:x"])
    assert len(sampled()) == api.count - 1 >= 10
    assert api.count < 20


@BOTH
def test_a_refused_question_does_not_sink_the_others(api, model):
    api.fault = lambda call: error(400, "flagged as unsafe") if call.prompt.startswith("bad") else None
    (reason,) = draw(n=200, questions=[{"id": "q1", "question": "bad"}, "good"], models=[model]).reasons
    assert "'q1'" in reason
    assert "flagged as unsafe" in reason
    assert [estimate["n"] for estimate in summary()["estimates"]] == [0, 200]
    assert sum(call.status == 400 for call in api.calls) < 40


@pytest.mark.parametrize("fault", ["500", "529", "drop"])
def test_retries_are_bounded(api, fault):
    api.fault = lambda call: TRANSIENT[fault]()
    assert draw(n=1000).reasons
    assert api.count < 200
    assert sampled().empty


def test_a_wrong_address_is_named():
    assert "could not connect to http://127.0.0.1:9/v1" in draw().reasons[-1]


def test_keys_reach_neither_the_folder_nor_a_message(api, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", KEY)
    url = f"{api.url}/v1?key=url-query-key"
    api.fault = lambda call: error(401, f"Bad: {KEY} url-query-key") if call.number else None
    ending = draw(models=[{"name": "openai:x", "base_url": url, "api_key_env": "OTHER_KEY"}])
    told = f"{ending.reasons} {ending.run.to_dict()} {ending.run.requests.to_csv()} {Path('run/run.json').read_text()}"
    assert "Bad: [hidden] [hidden]" in told
    assert not any(secret in told for secret in (KEY, "url-query-key"))


def test_a_study_file_cannot_send_the_usual_key_elsewhere(api, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Key: {KEY}")
    with FakeApi() as other:
        draw(n=1, models=["openai:x", {"name": "openai:y", "base_url": f"{other.url}/v1"}])
    assert api.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in str(other.calls[0].headers)


def test_every_form_of_delay_is_read():
    soon = datetime.now(UTC) + timedelta(seconds=90)
    assert errors.retry_after({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert errors.retry_after({"retry-after": "1.5"}) == 1.5
    assert 60 < errors.retry_after({"retry-after": format_datetime(soon)}) <= 90
    assert [errors.retry_after({"retry-after": text}) for text in ("soon", "-1", "nan", "")] == [None] * 4
    empty = {
        "x-ratelimit-remaining-tokens": "0",
        "x-ratelimit-reset-tokens": "6m0.5s",
        "x-ratelimit-reset-requests": "9h",
    }
    assert errors.until_refilled(empty) == 360.5
    past = {"anthropic-ratelimit-tokens-remaining": "0", "anthropic-ratelimit-tokens-reset": "2020-01-01T00:00:00Z"}
    assert errors.until_refilled(past) is None


@pytest.mark.parametrize("refusal", [lambda: error(500), lambda: error(429, "Request too large for x")])
def test_a_question_that_always_fails_does_not_sink_the_others(api, refusal):
    api.honours_n, api.delay = False, lambda call: 0.02
    api.fault = lambda call: refusal() if call.prompt.startswith("bad") else None
    assert draw(n=200, questions=["bad", "good", "fine"]).reasons
    assert [estimate["n"] for estimate in summary()["estimates"]] == [0, 200, 200]


@pytest.mark.parametrize("message", ["Flagged: {prompt}", "Invalid request: {{'input': {body}}}"])
def test_an_error_that_quotes_the_request_changes_nothing_for_other_questions(api, message):
    bad = "At which temperature must a seed be kept?"
    api.fault = lambda call: (
        error(400, message.format(prompt=call.prompt, body=call.body)) if bad in call.prompt else None
    )
    results = draw(questions=[bad, "good"]).run.to_dict()
    assert {"seed", "top_k"} <= api.answered[-1].body.keys()
    assert (results["estimates"][1]["greedy_status"], results["estimates"][1]["n"]) == ("ok", 10)
