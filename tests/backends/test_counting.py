"""Every reply that a server made becomes a row, in whatever shape it arrives, live or in a batch."""

import pytest
from aiohttp import web

from tests.fake_api import HALF_A_CHARACTER, INPUT_TOKENS, error
from tests.helpers import assert_every_index_once, draw, sampled, summary
from tests.sampling.batches.conftest import api  # noqa: F401

pytestmark = pytest.mark.usefixtures("impatient")

CUT_OFF = "Could not finish the message because max_tokens or model output limit was reached."
FILTERED = "Output blocked by content filtering policy"
ERRORS = {
    "cut off": ("cut_off", lambda: error(400, CUT_OFF)),
    "cut off behind a router": ("cut_off", lambda: error(400, "Provider returned error", metadata={"raw": CUT_OFF})),
    "cut off behind a gateway": ("cut_off", lambda: error(500, CUT_OFF)),
    "filtered": ("refused", lambda: error(400, FILTERED)),
    "filtered, by its code": ("refused", lambda: error(400, "Sorry", code="content_filter")),
}
HOSTED = {"name": "openai:x", "self_hosted": False}


@pytest.fixture(params=[False, True], ids=["live", "batch"])
def batch(request):
    return request.param


@pytest.mark.parametrize("model", ["openai:x", "anthropic:x"])
@pytest.mark.parametrize("case", ERRORS)
def test_a_reply_that_arrives_as_an_error_is_counted(api, batch, model, case):  # noqa: F811
    status, response = ERRORS[case]
    api.fault = lambda call: response() if call.number % 3 == 0 and "n" not in call.body else None
    api.honours_n = False
    models = [{"name": model, "prices": {"input": 1, "output": 1}}]
    assert draw(n=30, models=models, batch=batch).reasons == []
    assert_every_index_once("run", 30)
    lost = [call for call in api.calls if not call.texts and not call.is_greedy]
    assert sampled().status.value_counts().to_dict() == {"ok": 30 - len(lost), status: len(lost)}
    assert len(lost) >= 9
    assert summary()["usage"][0]["cost_at_risk"] > 0


def test_seeds_tell_which_choices_of_a_failed_request_were_cut_off(api, batch):  # noqa: F811
    def fault(call):
        seeds = range(call.body["seed"], call.body["seed"] + call.body.get("n", 1))
        return error(400, CUT_OFF) if any(seed % 4 == 0 for seed in seeds) and not call.is_greedy else None

    api.fault = fault
    assert draw(n=40, batch=batch).reasons == []
    rows = sampled()
    assert (rows.status == "cut_off").tolist() == (rows.seed % 4 == 0).tolist()
    assert len(rows) == 40


def test_without_seeds_a_failed_request_counts_one_cut_off_and_the_rest_go_singly(api, batch):  # noqa: F811
    api.fault = lambda call: error(400, CUT_OFF) if "n" in call.body else None
    assert draw(n=20, models=[HOSTED], batch=batch).reasons == []
    failed = sum("n" in call.body for call in api.calls)
    assert sampled().status.value_counts().to_dict() == {"ok": 20 - failed, "cut_off": failed}
    assert failed <= 3


@pytest.mark.parametrize(
    "refusal",
    [
        lambda call: error(400, "The response was filtered due to the prompt", code="content_filter", param="prompt"),
        lambda call: error(400, f"Too long: {call.prompt}"),
        lambda call: web.Response(status=403, text="<h1>The response was blocked by your firewall</h1>"),
    ],
)
def test_a_refused_prompt_is_no_reply(api, refusal):  # noqa: F811
    api.fault = refusal
    assert draw(questions=[f"Why is it that my {FILTERED}?"]).reasons
    assert sampled().empty


@pytest.mark.parametrize(
    ("odd_choice", "status"),
    [
        ({"finish_reason": "content_filter: PROHIBITED_CONTENT"}, "refused"),
        ({"finish_reason": "SAFETY", "message": None}, "refused"),
        ({"finish_reason": "length"}, "cut_off"),
        ({"finish_reason": "stop"}, "unreadable"),
        ({"finish_reason": ["?"], "message": "?"}, "unreadable"),
        ({"finish_reason": "stop", "message": {"content": [None, {"type": "text"}]}}, "unreadable"),
        ({"finish_reason": "stop", "message": {"content": f"{HALF_A_CHARACTER}\nFinal answer: 7"}}, "ok"),
    ],
)
def test_an_odd_choice_is_counted_and_its_neighbours_are_kept(api, batch, odd_choice, status):  # noqa: F811
    def edit(call, body):
        for choice in body["choices"]:
            if (call.body["seed"] + (index := choice["index"])) % 5 == 0:
                body["choices"][index] = {"index": index} | odd_choice

    api.edit = edit
    assert draw(n=50, batch=batch).reasons == []
    rows = sampled()
    assert rows.status.tolist() == ["ok" if seed % 5 else status for seed in rows.seed]
    assert (len(rows), api.billed) == (50, 51)


@pytest.mark.parametrize("model", ["openai:x", "anthropic:x"])
@pytest.mark.parametrize("usage", ["none", [1], {"prompt_tokens_details": 3, "output_tokens_details": "?"}])
def test_odd_usage_loses_no_reply(api, model, usage):  # noqa: F811
    api.edit = lambda call, body: body.update(usage=body["usage"] | usage if isinstance(usage, dict) else usage)
    assert draw(n=3, models=[model]).reasons == []
    assert set(sampled().status) == {"ok"}


def test_a_refusal_from_anthropic_without_content_is_counted(api, batch):  # noqa: F811
    api.edit = lambda call, body: body.update(content=None, stop_reason="refusal")
    assert draw(n=3, models=["anthropic:x"], batch=batch).reasons == []
    assert sampled().status.tolist() == ["refused"] * 3


@pytest.mark.parametrize("model", ["openai:x", "anthropic:x"])
def test_without_a_finish_reason_the_token_count_tells_a_cut_off(api, batch, model):  # noqa: F811
    def edit(call, body):
        tokens = sum(100 if "long" in text else 10 for text in call.texts)
        names = ("input_tokens", "output_tokens") if call.anthropic else ("prompt_tokens", "completion_tokens")
        body["usage"] = dict(zip(names, (INPUT_TOKENS, tokens), strict=True))

    def reply(call, seed):
        is_long = call.number % 2 and "n" not in call.body
        return {"text": f"{'long' if is_long else 'short'} {call.number} {seed}\nFinal answer: 7", "finish": None}

    api.reply, api.edit = reply, edit
    assert draw(n=12, models=[model], max_tokens=100, batch=batch).reasons == []
    rows = sampled()
    assert rows.status.tolist() == ["cut_off" if "long" in text else "ok" for text in rows.text]
    assert set(rows.status) == {"ok", "cut_off"}
