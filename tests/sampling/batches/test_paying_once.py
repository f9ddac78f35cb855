import pytest

from tests.fake_api import KEY, error
from tests.helpers import assert_every_index_once, ctrl_c, started, summary, wait_for
from tests.sampling.batches.helpers import assert_settled, at, batched, in_turn, leave_running, records, replies_for
from woc_ray.errors import InputError


def test_ctrl_c_leaves_the_batch_running_and_says_so(api):
    api.holds = True
    with started("ask", "How many beans?", "-m", "openai:x", "-n", 10, "--batch", "--out", "run") as process:
        wait_for(lambda: "status" in api.steps)
        (batch_id,), (record,) = api.batches, records()
        assert batch_id in record.read_text()
        assert KEY not in record.read_text()
        ctrl_c(process)
        told = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert f"left running at the provider: batch {batch_id}. The same command collects" in told
    api.holds = False
    assert batched("openai:x").reasons == []
    assert api.billed == 11


@pytest.mark.parametrize(
    ("model", "n", "batch"), [("openai:x", 5, True), ("anthropic:x", 15, True), ("openai:x", 15, False)]
)
def test_running_again_collects_first(api, model, n, batch):
    leave_running(api, model, n=10)
    sent_live = api.count
    assert batched(model, n=n, batch=batch).reasons == []
    assert_every_index_once("run", max(n, 10))
    assert api.billed == replies_for(model, max(n, 10))
    assert (api.count > sent_live) != batch
    assert_settled(api)


@pytest.mark.parametrize("lost", ["drop", "short body", 500])
def test_a_batch_whose_answer_was_lost_is_found(api, model, lost):
    api.after = at("create", error(500) if lost == 500 else lost)
    assert batched(model).reasons == []
    assert api.steps.count("create") == 1
    assert_settled(api)


@pytest.mark.parametrize("arrived", [True, False])
def test_a_strangers_batch_of_the_same_size_is_never_adopted(api, model, arrived):
    body = {"model": "x", "messages": [{"content": "theirs"}]}

    def lose_it_among_others(step):
        if step != "create" or api.steps.count("create") > 1:
            return None
        for _ in range(3):
            api.add_batch(model.startswith("anthropic"), {f"0123-{at}": body for at in range(2)}, KEY)
        return "drop"

    api.page_size, api.reply = 2, lambda call, seed: "1" if call.prompt == "theirs" else "2"
    setattr(api, "after" if arrived else "before", lose_it_among_others)
    assert batched(model, n=2).reasons == []
    assert (len(api.batches), summary()["estimates"][0]["mean"]) == (4, 2)


def test_a_running_batch_that_may_be_ours_is_waited_for(api):
    def end_after_a_while(step):
        api.holds = api.steps.count("list") < 12  # well past the time that a batch is given to appear

    api.before, api.after = end_after_a_while, at("create", "drop")
    assert batched("anthropic:x").reasons == []
    assert len(api.batches) == 1


def test_creating_is_tried_a_bounded_number_of_times(api):
    api.before = lambda step: error(500) if step == "create" else None
    assert "takes no batch" in batched("openai:x").reasons[0]
    assert_settled(api)


@pytest.mark.parametrize(("model", "what"), [("anthropic:x", "batch"), ("openai:x", "results")])
def test_what_is_gone_is_paid_for_again_only_after_a_warning(api, model, what):
    leave_running(api, model)
    if what == "batch":
        api.batches.clear()
    for batch in api.batches.values():
        batch.results_expired = True
    assert "no longer has" in batched(model).reasons[0]
    assert api.steps.count("create") == 1
    assert batched(model).reasons == []
    assert summary()["usage"][0]["cost_at_risk"] > 0
    assert not records()


def test_another_key_pays_again_only_once_the_record_is_deleted(api, monkeypatch):
    leave_running(api, "openai:x")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-another-0123456789")
    (record,) = records()
    for _ in range(2):
        reason = batched("openai:x").reasons[0]
        assert "another key" in reason
        assert record.name in reason
    assert len(api.batches) == 1
    record.unlink()
    assert batched("openai:x").reasons == []


def test_what_was_learnt_of_the_server_outlasts_the_run(api):
    api.fault = lambda call: error(400, "no", param="n") if "n" in call.body else None
    leave_running(api, "openai:x")
    assert batched("openai:x", n=20).reasons == []
    assert (len(api.batches), sum("n" in call.body for call in api.calls)) == (2, 1)


def test_a_damaged_record_is_named(api):
    leave_running(api, "openai:x")
    (record,) = records()
    record.write_text("{")
    with pytest.raises(InputError, match=record.name):
        batched("openai:x")


def test_an_account_that_is_over_its_limit_has_not_lost_its_batch(api):
    leave_running(api, "anthropic:x")
    api.before = lambda step: error(400, "You have reached your specified API usage limits")
    for _ in range(2):
        assert "usage limits" in batched("anthropic:x").reasons[0]
    assert len(records()) == 1


def test_a_direct_request_whose_connection_broke_may_have_been_billed(api, model):
    api.fault = in_turn("drop")
    assert batched(model, n=1, batch=False).reasons == []
    assert summary()["usage"][0]["cost_at_risk"] > 0
