"""Sessions, async calls and threads, in this process. tests/runtime/test_sessions.py has them on Ray."""

import asyncio
import inspect
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import woc_ray
from tests.fake_api import error
from tests.helpers import assert_every_index_once, stored, study_of, wait_for
from woc_ray.backends import local
from woc_ray.backends.base import Backend, BackendInfo, EngineDied, ModelSpec
from woc_ray.types import Completion, Reply, Usage

QUIET = {"progress": False}


async def until(condition):
    await asyncio.to_thread(wait_for, condition, 60, 0.02)


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith(("woc-", "asyncio"))]


class Engine(Backend):
    def __init__(self, log):
        self.info, self.is_dead, self._log = BackendInfo(concurrency=4), False, log

    async def complete(self, request):
        if self.is_dead:
            raise EngineDied("out of memory")
        await asyncio.sleep(0.005)
        return Completion([Reply("Final answer: 7", "stop")], Usage(1, 1))

    async def close(self):
        self._log.open.remove(self)


class Engines:
    def __init__(self):
        self.open, self.loads, self.most_open, self.fails_to_load = [], 0, 0, False

    def create(self, spec):
        if self.fails_to_load:
            raise OSError("no weights")
        self.open.append(engine := Engine(self))
        self.loads, self.most_open = self.loads + 1, max(self.most_open, len(self.open))
        return engine


@pytest.fixture
def engines(monkeypatch):
    """Stands in for the local engine, and counts its loads."""
    log = Engines()
    monkeypatch.setattr(local, "prepare", lambda model, here: ModelSpec(model))
    monkeypatch.setattr(local, "create", log.create)
    return log


def test_a_model_is_loaded_once_and_unloaded_at_the_end(engines):
    with woc_ray.Session() as session:
        session.ask("Beans?", "local:x", n=3, **QUIET)
        session.ask("Rice?", woc_ray.Model(name="local:x", max_tokens=9), n=3, **QUIET)
        run = session.run(study_of(["Peas?"], ["local:x"]), **QUIET)
        assert (engines.loads, len(engines.open), run.complete) == (1, 1, True)
    assert (engines.open, our_threads()) == ([], [])


def test_other_engine_settings_replace_the_idle_copy(engines):
    with woc_ray.Session() as session:
        session.ask("Beans?", "local:x", n=3, **QUIET)
        session.ask("Rice?", "local:x", n=3, engine_args={"max_num_seqs": 2}, **QUIET)
    assert (engines.loads, engines.most_open) == (2, 1)


def test_an_engine_that_failed_is_loaded_again(engines):
    with woc_ray.Session() as session:
        engines.fails_to_load = True
        with pytest.raises(woc_ray.InputError, match="no weights"):
            session.ask("Beans?", "local:x", n=3, **QUIET)
        engines.fails_to_load = False
        session.ask("Beans?", "local:x", n=3, **QUIET)
        engines.open[0].is_dead = True
        with pytest.raises(woc_ray.IncompleteRun, match="out of memory"):
            session.ask("Rice?", "local:x", n=3, **QUIET)
        assert session.ask("Rice?", "local:x", n=3, **QUIET).complete
    assert (engines.loads, engines.most_open) == (2, 1)


def test_cancelling_a_run_leaves_the_engine_to_the_other(engines):
    async def main():
        async with woc_ray.Session() as session:
            endless = asyncio.create_task(session.ask_async("Beans?", "local:x", n=10**6, out="endless", **QUIET))
            other = asyncio.create_task(session.ask_async("Rice?", "local:x", n=400, out="other", **QUIET))
            await until(lambda: stored("endless"))
            endless.cancel()
            await asyncio.wait([endless, other])
            assert (endless.cancelled(), other.result().complete) == (True, True)

    asyncio.run(main())
    assert (engines.loads, engines.open) == (1, [])


def test_concurrent_runs_share_one_limit_whatever_else_they_set(api):
    api.rpm, api.honours_n = 3000, False
    settings = [{}, {"prices": {"input": 1, "output": 2}}, {"max_tokens": 99}, {"rpm": 3000}]

    async def main():
        async with woc_ray.Session() as session:
            calls = [session.ask_async(f"Jar {at}?", "openai:x", n=40, **it, **QUIET) for at, it in enumerate(settings)]
            return await asyncio.gather(*calls)

    runs = asyncio.run(main())
    assert sum(call.status == 429 for call in api.calls) <= 5  # four limiters would have a hundred refused
    assert [bool(run.to_dict()["usage"][0]["cost"]) for run in runs] == [False, True, False, False]


@pytest.mark.parametrize("setting", [{"concurrency": 2}, {}])
def test_concurrent_runs_share_the_concurrency_that_was_given(api, setting):
    api.honours_n, api.delay = False, lambda call: 0.05
    model = woc_ray.Model(name="openai:x", **setting)
    with woc_ray.Session() as session, ThreadPoolExecutor() as threads:
        list(threads.map(lambda question: session.ask(question, model, n=10, **QUIET), "abc"))
    assert (api.most_in_flight <= 2) == bool(setting)


def test_a_limit_is_remembered_by_the_next_call(api):
    api.rpm, api.honours_n = 1200, False
    with woc_ray.Session() as session:
        session.ask("Beans?", "openai:x", n=2, **QUIET)
        api.states_limits = False
        session.ask("Rice?", "openai:x", n=45, **QUIET)
    assert sum(call.status == 429 for call in api.calls) <= 1


def test_a_short_run_does_not_wait_behind_a_long_one(api):
    api.rpm, api.honours_n = 3000, False

    async def main():
        async with woc_ray.Session() as session:
            long = asyncio.create_task(session.run_async(study_of([f"Jar {at}?" for at in range(500)], n=2), **QUIET))
            await until(lambda: api.count > 10)
            await session.ask_async("Beans?", "openai:x", n=10, **QUIET)
            assert api.count < 400
            long.cancel()

    asyncio.run(main())


def test_every_run_is_warned_of_a_sampling_field_that_the_server_refuses(api):
    api.fault = lambda call: error(400, "Unsupported parameter: 'top_p'") if "top_p" in call.body else None
    with woc_ray.Session() as session:
        for question in ("Beans?", "Rice?"):
            with pytest.warns(UserWarning, match="top_p") as caught:
                session.ask(question, "openai:x", n=3, **QUIET)
            assert caught.pop(UserWarning).filename == __file__


def test_cancelling_keeps_the_replies_in_flight_and_leaves_the_others(api):
    api.delay = lambda call: 0.5

    def beans():
        return [call for call in api.calls if "Beans" in call.prompt]

    async def main():
        async with woc_ray.Session() as session:
            endless = asyncio.create_task(session.ask_async("Beans?", "anthropic:x", n=10**6, out="beans", **QUIET))
            other = asyncio.create_task(session.ask_async("Rice?", "anthropic:x", n=150, out="rice", **QUIET))
            await until(lambda: len(beans()) > 5)
            endless.cancel()
            with pytest.raises(asyncio.CancelledError):
                await endless
            sent = len(beans())
            assert stored("beans") == sent
            await other
            assert len(beans()) == sent

    asyncio.run(main())
    assert_every_index_once("rice", 150)
    assert our_threads() == []


def test_a_second_cancellation_does_not_wait_and_frees_the_folder(api):
    api.fault = lambda call: "hang" if call.number else None

    async def main():
        async with woc_ray.Session() as session:
            task = asyncio.create_task(session.ask_async("Beans?", "anthropic:x", n=5, out="run", **QUIET))
            await until(lambda: api.count == 5)
            for _ in range(2):
                task.cancel()
                await asyncio.sleep(0.01)
            assert task.cancelled()
            api.fault = lambda call: None
            await session.ask_async("Beans?", "anthropic:x", n=5, out="run", **QUIET)

    asyncio.run(main())
    assert_every_index_once("run", 5)
    assert (woc_ray.load("run").requests.error_kind == "abandoned").sum() == 4


def test_leaving_a_session_stops_its_runs_in_order(api):
    api.delay = lambda call: 0.3

    async def main():
        async with woc_ray.Session() as session:
            task = asyncio.create_task(session.ask_async("Beans?", "anthropic:x", n=10**6, out="run", **QUIET))
            await until(lambda: api.count > 5)
        with pytest.raises(woc_ray.IncompleteRun):
            await task
        with pytest.raises(woc_ray.InputError, match="session is closed"):
            await session.ask_async("Beans?", "anthropic:x")

    asyncio.run(main())
    assert (stored(), our_threads()) == (api.count, [])


def test_equal_calls_take_turns_and_pay_once(api):
    async def main():
        async with woc_ray.Session() as session:
            return await asyncio.gather(*(session.ask_async("Beans?", "anthropic:x", n=5, **QUIET) for _ in range(3)))

    assert (len({run.folder for run in asyncio.run(main())}), api.count) == (1, 5)


def test_overlapping_frames_are_estimated_side_by_side_and_paid_for_once(api):
    frame = pd.DataFrame({"thing": ["beans", "rice", "peas"]}, index=[7, 8, 9])

    async def main():
        async with woc_ray.Session() as session:
            parts = frame[:2], frame[1:]
            calls = [session.estimate_async(part, "How many {thing}?", "anthropic:x", n=3, **QUIET) for part in parts]
            return await asyncio.gather(*calls)

    first, second = asyncio.run(main())
    assert (list(first.index), list(second.index), api.count) == ([7, 8], [8, 9], 9)
    assert first.estimate[8] == second.estimate[8]


def test_bad_input_is_raised_from_an_async_call_and_the_session_goes_on(api):
    async def main():
        async with woc_ray.Session() as session:
            with pytest.raises(woc_ray.InputError, match="no option 'samples'"):
                await session.ask_async("Beans?", "openai:x", samples=5)
            return await session.ask_async("Beans?", "openai:x", n=2, **QUIET)

    assert asyncio.run(main()).complete


def test_plain_calls_from_two_threads_both_finish_and_restore_the_output(api):
    api.delay, stdout = lambda call: 0.05, sys.stdout
    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda n: woc_ray.run(study_of([f"Jar {n}?"], n=n), verbose=True), [5, 300]))
    assert ([run.complete for run in runs], sys.stdout, our_threads()) == ([True, True], stdout, [])


def test_the_methods_show_the_functions_arguments():
    assert inspect.signature(woc_ray.Session().ask_async) == inspect.signature(woc_ray.ask)
