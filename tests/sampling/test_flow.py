"""What is in flight, in which order, and what happens when a worker dies."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from tests.fake_api import error, seeded_reply
from tests.helpers import Notes, assert_every_index_once, draw, sampled, study_of, summary, woc
from woc_ray.backends.base import Backend, BackendInfo, EngineDied
from woc_ray.inputs.images import load_image
from woc_ray.sampling.driver import Driver, InProcess
from woc_ray.sampling.limits import RateLimiter
from woc_ray.sampling.prepare import open_run
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.worker import Worker, WorkerLost
from woc_ray.types import Completion, Reply


def drive(study, runtime):
    with open_run(study, "run", here=True) as run:
        return asyncio.run(Driver(run, Notes()).run(runtime))


def test_the_driver_bounds_what_is_in_flight(api, monkeypatch):
    monkeypatch.setattr(RateLimiter, "window", 100)
    sizes, peaks, real = [], [], Worker.draw

    async def counting(self, block):
        sizes.append(block.size)
        peaks.append(sum(sizes))
        try:
            return await real(self, block)
        finally:
            sizes.remove(block.size)

    monkeypatch.setattr(Worker, "draw", counting)
    assert draw(n=500).run.complete
    assert 50 < max(peaks) <= 100


@pytest.mark.parametrize("model", ["openai:x", "anthropic:x"])
def test_a_run_stopped_early_has_some_of_every_question(api, model):
    api.honours_n = False
    api.fault = lambda call: error(401) if call.number >= 150 else None
    draw(n=10_000, questions=list("abcde"), models=[{"name": model, "concurrency": 4}])
    counts = [estimate["n"] for estimate in summary()["estimates"]]
    assert min(counts) >= 25


def test_a_slow_model_holds_up_no_other(api):
    api.delay = lambda call: 3 if call.anthropic and call.number < 3 else 0
    draw(n=40, models=["anthropic:slow", "openai:quick"])
    first_slow = min(call.answered_at for call in api.calls if call.anthropic)
    assert all(call.answered_at < first_slow for call in api.calls if not call.anthropic)


def test_an_unfinished_crowd_is_estimated_on_its_prefix(api):
    """Index 5 never comes, so the quick replies after it, all of them low, must not pull the median down."""
    first_seed = draw(n=1, seed=1, out="seeds").run.samples.seed.max()
    api.honours_n = False
    api.reply = lambda call, seed: f"Final answer: {100 if seed < first_seed + 5 else 1}"
    api.fault = lambda call: error(401) if call.body["seed"] == first_seed + 5 else None
    api.delay = lambda call: 0.05
    draw(n=40, seed=1)
    (estimate,) = summary()["estimates"]
    assert (estimate["n"], estimate["median"]) == (5, 100)
    assert estimate["n_ahead"] == len(sampled()) - 5 > 5


def test_an_index_that_is_given_up_is_skipped_reported_and_tried_again(api, impatient):
    first_seed = draw(n=1, seed=1, out="seeds").run.samples.seed.max()
    api.honours_n = False
    api.fault = lambda call: error(500, "boom") if call.body["seed"] == first_seed + 5 else None
    ending = draw(n=20, seed=1)
    (estimate,) = ending.run.to_dict()["estimates"]
    assert (estimate["n"], estimate["n_given_up"], len(sampled())) == (19, 1, 19)
    assert "boom" in ending.reasons[0]

    api.fault = lambda call: None
    assert draw(n=20).run.to_dict()["estimates"][0]["n_given_up"] == 0
    assert_every_index_once("run", 20)


class Dying(InProcess):
    """Its worker dies, with every block in flight, whenever `dies(block)`."""

    replicas = 1

    def __init__(self, dies, *, after_drawing=False):
        self.dies, self.after_drawing, self.deaths = dies, after_drawing, 0

    @asynccontextmanager
    async def open_model(self, spec, backlog):
        async with super().open_model(spec, backlog) as self.worker:
            yield self

    async def ready(self):
        return replace(await self.worker.ready(), is_engine=True)

    async def draw(self, block):
        deaths = self.deaths
        if self.after_drawing:
            await self.worker.draw(block)
        await asyncio.sleep(0.01)
        self.deaths += self.dies(block)
        if self.deaths > deaths:
            raise WorkerLost("out of memory")
        return None if self.after_drawing else await self.worker.draw(block)


def test_what_a_dead_worker_had_stored_is_not_drawn_again(api):
    assert drive(study_of(n=50), Dying(lambda block: True, after_drawing=True)) == []
    assert_every_index_once("run", 50)
    assert sum(len(call.texts) for call in api.calls) == 51


def test_only_the_block_that_kills_its_worker_is_given_up(api):
    study = study_of([{"id": "bad", "question": "a"}, "b"], n=64)
    (failure,) = drive(study, Dying(lambda block: block.crowd.question_id == "bad" and 0 in block.indexes))
    assert "'bad'" in failure.message
    assert [(row["n"], row["n_given_up"]) for row in summary()["estimates"]] == [(56, 8), (64, 0)]


def test_a_worker_that_always_dies_ends_the_run(api):
    runtime = Dying(lambda block: True)
    assert "dies on every block" in drive(study_of(list("abcdef"), n=1000), runtime)[-1].message


def test_an_engine_that_dies_in_this_process_ends_the_model_and_gives_up_nothing(api, monkeypatch):
    class Mortal(Backend):
        info, replies = BackendInfo(concurrency=4), 0

        async def complete(self, request):
            self.replies += 1
            if self.replies > 10:
                raise EngineDied("out of memory")
            return Completion([Reply("7", "stop")], None)

    with monkeypatch.context() as patch:
        patch.setattr("woc_ray.backends.openai.create", lambda spec: Mortal())
        assert draw(n=100).reasons == ["openai:x died: out of memory"]
    assert [(row["n_given_up"], row["n_missing"]) for row in summary()["estimates"]] == [(0, 91)]


def test_one_rejected_request_does_not_close_a_crowd_that_holds_samples(api):
    first_seed = draw(n=5, seed=1).run.samples.seed.min() + 1
    api.honours_n = False
    api.fault = lambda call: error(400, "not this one") if call.body["seed"] == first_seed + 5 else None
    draw(n=40)
    assert [(row["n"], row["n_given_up"]) for row in summary()["estimates"]] == [(39, 1)]


class Shared(InProcess):
    """Loads a model once, and keeps it for later runs."""

    def __init__(self, stack):
        self._stack, self.workers = stack, []

    @asynccontextmanager
    async def open_model(self, spec, backlog):
        if not self.workers:
            self.workers.append(await self._stack.enter_async_context(super().open_model(spec, backlog)))
        yield self.workers[0]


def test_one_loaded_model_serves_runs_with_their_own_folders_images_and_caps(api):
    models = [{"name": "openai:x", "prices": {"input": 10, "output": 100}}]
    studies = {}
    for colour, cap in [("red", 0.1), ("green", None), ("blue", None)]:
        Image.new("RGB", (8, 8), colour).save(f"{colour}.png")
        questions = [{"id": "same", "question": "How many?", "images": [f"{colour}.png"]}]
        studies[colour] = study_of(questions, models, n=50, max_tokens=40, max_cost=cap)

    async def draw_into(out, runtime):
        with open_run(studies[out], out, here=True) as run:
            return await Driver(run, Notes()).run(runtime)

    async def all_three():
        async with AsyncExitStack() as stack:
            runtime = Shared(stack)
            first = await draw_into("red", runtime)
            return [first, *await asyncio.gather(draw_into("green", runtime), draw_into("blue", runtime))]

    (capped,), *others = asyncio.run(all_three())
    assert ("cost cap is reached" in capped.message, others) == (True, [[], []])
    assert 0 < summary("red")["usage"][0]["cost"] <= 0.1
    shown = {
        text: call.body["messages"][-1]["content"][0]["image_url"]["url"] for call in api.calls for text in call.texts
    }
    for out in studies:
        assert {shown[text] for text in sampled(out).text} == {load_image(Path(f"{out}.png")).data_url}
    assert_every_index_once("green", 50)
    assert_every_index_once("blue", 50)


def test_verbose_logs_the_scheduling(api):
    api.rpm = 60_000
    api.fault = lambda call: error(500, "boom\x1b[2J") if call.number == 1 else None
    log = woc("ask", "Beans?", "-m", "openai:x", "-n", 4, "--verbose").stderr
    for line in ("sent openai:x on 'beans-", "allows 60000 requests a minute", "again after", "finished openai:x"):
        assert line in log
    assert "\x1b" not in log
    assert "sent openai:x" not in woc("ask", "Beans?", "-m", "openai:x", "-n", 8).stderr


def test_rows_delivered_twice_are_stored_once(api, monkeypatch):
    real = Reducer.add

    async def twice(self, samples, requests):
        await real(self, samples, requests)
        self._restarted, self._senders = True, set()
        return await real(self, samples, requests)

    monkeypatch.setattr(Reducer, "add", twice)
    api.reply = lambda call, seed: seeded_reply(call, seed) if seed % 2 or call.is_extraction else "unclear"
    run = draw(n=60).run
    assert_every_index_once("run", 60)
    assert len(run.requests) == api.count + len(api.probes)
