"""Several replicas on one dispatch, in this process: the classes that Ray holds, around an engine that sleeps."""

import asyncio
import itertools
from collections import Counter
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import pytest

import woc_ray
from tests.helpers import Notes, assert_every_index_once, study_of
from woc_ray.backends.base import BackendInfo, EngineDied
from woc_ray.sampling.dispatch import Dispatch, Roll
from woc_ray.sampling.driver import Driver
from woc_ray.sampling.runtime import InProcess
from woc_ray.sampling.sampler import Readiness, Sampler, WorkerLost
from woc_ray.sampling.scaling import Scaler
from woc_ray.sampling.session import open_session
from woc_ray.sampling.shift import Shift
from woc_ray.types import Completion, Reply, Usage


class Engine:
    info = BackendInfo(concurrency=8)

    def __init__(self, generate):
        self._generate = generate

    async def complete(self, request):
        await self._generate(request)
        return Completion([Reply("Final answer: 7", "stop")], Usage(1, 1))

    async def close(self):
        pass


class Replicas(InProcess):
    """A replica for each way of generating, each replaced when it dies."""

    def __init__(self, *ways):
        self._ways, self.replicas = ways, len(ways)
        self._names = itertools.count()

    @asynccontextmanager
    async def worker(self, spec, reducer, backlog):
        self._dispatch = Dispatch(spec.model.name)
        self.draw = self._dispatch.draw
        lives = [asyncio.create_task(self._live(spec, reducer, generate)) for generate in self._ways]
        yield self
        for life in lives:
            life.cancel()

    async def ready(self):
        await asyncio.sleep(0)
        return self._dispatch.roll().readiness

    async def _live(self, spec, reducer, generate):
        for name in map(str, self._names):
            sampler = Sampler(spec, Engine(generate), reducer)
            self._dispatch.arrive(name)
            self._dispatch.begin(name, await sampler.ready())

            async def finish(outcomes, name=name):
                self._dispatch.finish(name, outcomes)

            try:
                await Shift(sampler, SimpleNamespace(take=partial(self._dispatch.take, name), finish=finish)).work()
            except* WorkerLost:
                self._dispatch.leave(name, "poisoned")


def drawn_by(runtime, **settings):
    async def drive(session):
        return await asyncio.wait_for(Driver(session, Notes()).run(runtime), 120)

    with open_session(study_of(**settings), "run", here=True) as session:
        return asyncio.run(drive(session))


def test_a_slow_replica_keeps_no_queue_from_a_fast_one(api):
    drawn, rest_is_done = Counter(), asyncio.Event()

    async def fast(request):
        await asyncio.sleep(0.001)
        drawn["fast"] += 1
        if drawn["fast"] >= 201 - 2 * Engine.info.concurrency:
            rest_is_done.set()

    async def slow(request):
        await rest_is_done.wait()  # for ever, if this replica has taken more than twice its room
        drawn["slow"] += 1

    assert drawn_by(Replicas(fast, slow), n=200) == []
    assert_every_index_once("run", 200)
    assert (drawn.total(), drawn["slow"] > 0) == (201, True)


def test_a_block_that_kills_every_replica_is_given_up_and_the_rest_is_drawn(api):
    poison = set()

    async def generate(request):
        if not poison and request.temperature and request.prompt.startswith("Rice"):
            poison.add(request.seed)
        if request.seed in poison:
            raise EngineDied("poisoned")
        await asyncio.sleep(0.01)

    (failure,) = drawn_by(Replicas(generate, generate), questions=["Beans?", "Rice?"], n=30)
    assert "died each time on a block of 'rice-" in failure.message
    beans, rice = woc_ray.load("run").to_dict()["estimates"]
    assert (beans["n"], rice["n"] + rice["n_given_up"]) == (30, 30)
    assert 1 <= rice["n_given_up"] <= 2


def test_replicas_of_two_precisions_are_never_mixed():
    dispatch = Dispatch("vllm:x")
    for name in "ab":
        dispatch.arrive(name)
    dispatch.begin("a", Readiness({"precision": "bfloat16"}, 6, 1, fragile=True))
    with pytest.raises(WorkerLost):
        dispatch.begin("b", Readiness({"precision": "float16"}, 6, 1, fragile=True))
    assert "bfloat16 on one and float16 on another" in dispatch.roll().why_not


def test_replicas_that_die_while_loading_end_the_model_only_at_the_third():
    dispatch, verdicts = Dispatch("vllm:x"), []
    for name in "abc":
        dispatch.arrive(name)
        dispatch.leave(name, "killed")
        verdicts.append(dispatch.roll().why_not)
    assert verdicts[:2] == [None, None]
    assert "died while loading" in verdicts[2]


@pytest.mark.parametrize(
    ("asked", "grows", "backlog", "wanted"),
    [(None, True, 500, 1), (None, True, 4000, 4), (None, True, 10**9, 17), (None, False, 10**9, 1), (8, True, 500, 8)],
)
def test_each_replica_has_as_much_work_as_its_start_took(asked, grows, backlog, wanted):
    """It starts in 100 s, after 1,000 s of waiting for a GPU, and draws ten samples a second."""
    scaler = Scaler(asked, grows, now=0)
    for now, running, loading, drawn in [(1000, 0, 0, 0), (1099.99, 0, 1, 0), (1100, 1, 0, 0), (1110, 1, 0, 100)]:
        found = scaler.wanted(Roll(running, loading, 0, drawn, None, None), backlog, now, has_room=True)
    assert found == wanted
