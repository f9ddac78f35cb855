import itertools
import shutil

import pytest

import woc_ray
from tests.helpers import assert_every_index_once, summary
from tests.sampling.batches.helpers import assert_settled, batched, bill, leave_running, replies_for
from woc_ray.cli import main
from woc_ray.errors import InputError
from woc_ray.sampling.reducer import Reducer, WriteBuffer
from woc_ray.store.folder import Folder


class Killed(BaseException):
    pass


@pytest.mark.opt_in
def test_a_kill_before_any_write_costs_at_most_the_live_request(api, model, monkeypatch):
    """The run dies at its first write, then in a fresh folder at its second, and so on until it gets through."""
    fuse = [0]

    def lit(function, counts=lambda *_: True):
        def call(self, *arguments):
            fuse[0] -= counts(*arguments)
            if fuse[0] == 0 and counts(*arguments):
                raise Killed
            return function(self, *arguments)

        return call

    def is_record(*arguments):
        return any(str(name).startswith("batches/") for name in arguments[:1])

    monkeypatch.setattr(WriteBuffer, "max_rows", 2)
    monkeypatch.setattr(Reducer, "add", lit(Reducer.add))
    monkeypatch.setattr(Reducer, "reserve", lit(Reducer.reserve))
    for method in ("write", "delete"):
        monkeypatch.setattr(Folder, method, lit(getattr(Folder, method), is_record))
    api.reply = lambda call, seed: " 7" if call.is_extraction else "no idea"
    for writes in itertools.count(1):
        fuse[0], api.calls, api.probes = writes, [], []
        try:
            batched(model, n=2, max_cost=1)
            break
        except Killed:
            fuse[0] = -1
        assert batched(model, n=2, max_cost=1).reasons == []
        assert_every_index_once("run", 2)
        paid_twice = api.billed - 2 * replies_for(model, 2)
        ledger = woc_ray.load("run").requests
        if paid_twice:  # the live request's replies were not yet on disk
            assert (model, paid_twice) == ("openai:x", 2)
            assert ["batch" in call.headers for call in api.calls[:3]] == [False, False, True]
        if paid_twice or (ledger.purpose == "probe").sum() < len(api.probes):  # their reservations still count
            (usage,) = summary()["usage"]
            assert usage["cost"] + usage["cost_at_risk"] >= bill(api)
        else:
            assert_settled(api)
        shutil.rmtree("run")
    assert writes > 14


def test_a_kill_in_mid_collection_doubles_nothing(api, monkeypatch):
    add = Reducer.add

    async def add_and_die(self, samples, requests):
        await add(self, samples, requests)
        if samples.num_rows:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(WriteBuffer, "max_rows", 4)
        patch.setattr(Reducer, "add", add_and_die)
        with pytest.raises(Killed):
            batched("anthropic:x", max_cost=1)
    assert summary()["estimates"][0]["n_missing"] == 6
    assert batched("anthropic:x").reasons == []
    assert (api.billed, summary()["usage"][0]["requests"]) == (10, 10)
    assert_settled(api)


@pytest.mark.parametrize("change", [{"max_tokens": 7}, {"seed": 2}])
def test_a_batch_fixes_its_crowds_settings(api, change):
    leave_running(api, "openai:x", seed=1)
    with pytest.raises(InputError, match="another --out"):
        batched("openai:x", **change)


def test_a_batch_is_collected_when_nothing_is_missing(api):
    batched("openai:x", n=4)
    leave_running(api, "openai:x", n=8)
    assert batched("openai:x", n=4, batch=False).reasons == []
    assert_every_index_once("run", 8)


def test_a_question_that_is_left_out_keeps_its_replies_and_they_are_counted(api, capsys):
    leave_running(api, "openai:x", questions=["a", "b"])
    assert batched("openai:x", questions=["a"]).reasons == []
    main(["show", "run"])
    assert "11 replies are in batches" in capsys.readouterr().err
    assert batched("openai:x", questions=["b"]).reasons == []
    assert len(api.batches) == 1
    assert_every_index_once("run", 10, crowds=2)
    assert_settled(api)
