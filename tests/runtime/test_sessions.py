"""Sessions and threads on real Ray. Each runs in a program of its own, which must end with no process left."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.helpers import assert_every_index_once, stored

pytestmark = pytest.mark.ray

START = """
import asyncio, os, psutil, threading, time, warnings, woc_ray
warnings.simplefilter("ignore")

def processes(title):
    return {child.pid for child in psutil.Process().children(recursive=True) if title in " ".join(child.cmdline())}

def study(question, model, n, **settings):
    return woc_ray.Study(questions=[question], models=[model], n=n, **settings)
"""
END = """
assert psutil.Process().children(recursive=True) == []
assert [thread.name for thread in threading.enumerate() if thread.name.startswith(("woc-ray", "woc-session"))] == []
"""


def run_program(program):
    done = subprocess.run(
        [sys.executable, "-c", START + textwrap.dedent(program) + END], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, ""), done.stderr


def test_plain_runs_from_two_threads_share_a_ray_that_outlasts_the_first(api):
    api.delay = lambda call: 0 if "Jar 2?" in call.prompt or os.path.exists("first-ended") else 2
    run_program("""
        from concurrent.futures import ThreadPoolExecutor
        def draw(n):
            model = woc_ray.Model(name="anthropic:x", concurrency=1)
            woc_ray.run(study(f"Jar {n}?", model, n), out=str(n), progress=False)
        first = threading.Thread(target=draw, args=[2])
        first.start()
        time.sleep(0.5)
        with ThreadPoolExecutor(1) as second:
            drawing = second.submit(draw, 120)
            first.join()
            assert processes("raylet") and not drawing.done()
            open("first-ended", "w").close()
            drawing.result()
    """)
    assert_every_index_once("2", 2)
    assert_every_index_once("120", 120)


def test_runs_on_ray_share_actors_and_a_limit_and_are_cancelled_singly(api):
    api.rpm, api.delay = 2400, lambda call: 0.3
    run_program("""
        async def main():
            async with woc_ray.Session() as session:
                await session.run_async(study("Peas?", "anthropic:x", 2), progress=False)
                actors = processes("Actor")
                endless, dropped, other = (
                    asyncio.create_task(session.run_async(study(out, "anthropic:x", n), out=out, progress=False))
                    for out, n in [("Beans", 10**5), ("Corn", 10**5), ("Rice", 200)]
                )
                while not all(os.path.exists(f"{out}/journal") for out in ("Beans", "Corn")):
                    await asyncio.sleep(0.1)
                endless.cancel()
                for _ in range(2):
                    dropped.cancel()
                    await asyncio.sleep(0.01)
                await asyncio.wait([endless, dropped, other])
                assert endless.cancelled() and other.result().complete
                await session.ask_async("Lentils?", "anthropic:x", n=2, progress=False)
                assert len(actors) == 2 and processes("Actor") == actors
        asyncio.run(main())
    """)
    assert_every_index_once("Rice", 200)
    assert stored("Beans") == sum("Beans" in call.prompt for call in api.answered) > 0
    assert sum("Corn" in call.prompt for call in api.calls) < 100
    assert sum(call.status == 429 for call in api.calls) <= 10


def test_a_replica_stays_for_the_next_call(tiny_model):
    run_program(f"""
        settings = dict(max_tokens=4, extract="never", progress=False)
        with woc_ray.Session() as session:
            session.run(study("Beans?", {tiny_model!r}, 3), **settings)
            replicas = processes("ServeReplica")
            session.run(study("Rice?", {tiny_model!r}, 3), out="rice", **settings)
            session.ask("Peas?", {tiny_model!r}, n=3, out="peas", **settings)
            assert len(replicas) == 1 and processes("ServeReplica") == replicas
        import sys
        assert "torch" not in sys.modules
    """)
    assert_every_index_once("rice", 3)
    assert_every_index_once("peas", 3)


def test_thousands_of_small_blocks_do_not_make_ray_warn(api):
    api.keeps_calls = False
    run_program("""
        questions = [f"Jar {number}?" for number in range(7000)]
        woc_ray.run(woc_ray.Study(questions=questions, models=["anthropic:x"], n=1), progress=False)
    """)
    assert api.count == 7000


@pytest.mark.opt_in
def test_an_idle_model_gives_its_gpu_to_one_that_waits(tiny_model, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    run_program(f"""
        with woc_ray.Session() as session:
            for alias in ("first", "second"):
                model = woc_ray.Model(name={tiny_model!r}, alias=alias)
                session.run(study("Beans?", model, 3), out=alias, max_tokens=4, extract="never", progress=False)
            assert len(processes("ServeReplica")) == 1
    """)
    assert_every_index_once("second", 3)
