"""Real Ray, started by the command itself."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import woc_ray
from tests.fake_api import KEY
from tests.helpers import assert_every_index_once, ctrl_c, sampled, started, stored, wait_for, woc

pytestmark = pytest.mark.ray


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


def titled(process, title):
    for child in family(process):
        with suppress(psutil.Error):
            if title in " ".join(child.cmdline()):
                return child
    return None


def test_a_local_model_draws_on_serve(tiny_model):
    done = woc("run", "marbles", "-m", tiny_model, "-n", 3, "--max-tokens", 4, "--extract", "never", "--out", "run")
    assert done.returncode == 0, done.stderr
    assert_every_index_once("run", 3, crowds=15)
    assert not any(noise in done.stderr for noise in ("Traceback", "INFO", "WARNING", "pid=", "Actor"))


def test_a_replica_serves_two_runs_with_parsers_whose_files_it_lacks(tiny_model):
    Path("mine").mkdir()
    Path("mine/counting.py").write_text("def letters(text):\n    return 11")
    Path("mine/other.py").write_text("def letters(text):\n    return 22")
    program = f"""
        import asyncio, contextlib, shutil, sys
        import woc_ray
        from woc_ray.runtime import ray_runtime
        from woc_ray.sampling.driver import Driver
        from woc_ray.sampling.prepare import open_run

        sys.path.insert(0, "mine")
        names = ["counting:letters", "mine/other.py:letters"]
        questions = [woc_ray.Question(question="a", type=name) for name in names]
        settings = dict(models={tiny_model!r}, n=12, variants=[woc_ray.Variant(name="short", stop=["a", "e"])])
        sys.path.remove("mine")
        shutil.rmtree("mine")

        class Quiet:
            note = progress = lambda *_: None

        async def main(runtime):
            async with contextlib.AsyncExitStack() as stack:
                worker = None
                for out, question in enumerate(questions):
                    study = woc_ray.Study(questions=[question], **settings)
                    with open_run(study, str(out), here=True) as run:
                        worker = worker or await stack.enter_async_context(runtime.open_model(run.specs[0], lambda: 1))
                        runtime.open_model = lambda *_: contextlib.nullcontext(worker)
                        assert await Driver(run, Quiet()).run(runtime) == []

        with ray_runtime(verbose=False, note=print) as runtime:
            asyncio.run(main(runtime))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # A model of random weights now and then stops at once, or never, and then the parser is not called.
    assert [set(sampled(out).value.dropna()) for out in "01"] == [{11}, {22}]


@pytest.mark.opt_in
def test_a_run_on_serve_survives_a_kill_and_ctrl_c(api, tiny_model):
    command = ["run", "q.csv", "-m", tiny_model, "-m", "anthropic:x", "--max-tokens", 4, "--extract", "never"]
    command += ["--engine-arg", "max_num_seqs=8", "--out", "run", "--json"]
    Path("q.csv").write_text("question\nBeans?\nRice?")

    def from_the_engine():
        return stored() and int((woc_ray.load("run").samples.model == tiny_model).sum())

    with started(*command, "-n", 100_000, "--rpm", 600) as first:
        wait_for(from_the_engine)
        assert titled(first, "ServeReplica")
        rays = family(first)
        first.kill()
    wait_for(lambda: not alive(rays), 20)
    kept = woc_ray.load("run").samples

    with started(*command, "-n", 100_000, "--rpm", 600) as second:
        before = from_the_engine()
        wait_for(lambda: from_the_engine() > before)
        ctrl_c(second)
        out, err = second.communicate()
    assert second.returncode == 130
    assert "same command again" in err
    assert not any(noise in err for noise in ("Traceback", "INFO", "WARNING", "pid=", "Actor"))

    n = int(sampled().sample_index.max()) + 1
    done = woc(*command, "-n", n)
    assert done.returncode == 0, done.stderr
    assert_every_index_once("run", n, crowds=4)
    assert set(kept.text) <= set(woc_ray.load("run").samples.text)
    assert json.loads(out)["complete"] is False
    assert json.loads(done.stdout)["complete"] is True


def test_embedded_ray_is_private_and_outlives_its_actors(api, request, monkeypatch):
    for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RAY_TMPDIR", str(logs := Path(tempfile.mkdtemp())))  # pytest's is too long for a socket
    request.addfinalizer(lambda: shutil.rmtree(logs))
    api.delay = lambda call: 0.3
    with started("run", "marbles", "-m", "anthropic:x", "-n", 30, "--rpm", 2400, "--out", "run") as process:
        wait_for(stored)
        rays = family(process)
        commands = [" ".join(child.cmdline()) for child in rays]
        listening = [
            connection.laddr.ip
            for child in [psutil.Process(process.pid), *rays]
            for connection in child.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        settings = titled(process, "raylet/raylet").environ()
        second_writer = woc("ask", "a", "-m", "anthropic:x", "--out", "run")
        for actor in ("ray::ReducerActor", "ray::ApiActor"):
            titled(process, actor).kill()
            before = stored()
            wait_for(lambda: stored() > before + 40 or process.poll() is not None)  # noqa: B023
        out, err = process.communicate()
    assert process.returncode == 0, err
    assert_every_index_once("run", 30, crowds=15)
    assert woc_ray.load("run").requests.request_id.is_unique
    assert (second_writer.returncode, "Another run is writing" in second_writer.stderr) == (2, True)

    assert not any("dashboard.py" in command for command in commands)  # the process that probes cloud metadata
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    assert settings["RAY_USAGE_STATS_ENABLED"] == "0"
    assert settings.get("RAY_AUTH_MODE", "token") == "token"
    assert not alive(rays)
    files = [file for folder in (logs, Path("run")) for file in folder.rglob("*") if file.is_file()]
    assert len(files) > 10
    assert [file for file in files if KEY.encode() in file.read_bytes()] == []
    assert KEY not in out + err


def test_a_kill_loses_only_the_last_two_seconds(api):
    api.reply = lambda call, seed: "7" if call.is_extraction else f"unclear, {seed:x}"
    api.fault = lambda call: "hang" if call.is_extraction else None
    api.honours_n, api.delay = False, lambda call: 0.1
    with started("run", "marbles", "-m", "openai:x", "-n", 5000, "--rpm", 1200, "--out", "run") as process:
        wait_for(lambda: len(api.answered) > 50)
        killed_at = time.monotonic()
        os.killpg(process.pid, signal.SIGKILL)
    old = {text for call in api.answered if call.answered_at < killed_at - 2 for text in call.texts}
    assert len(old) > 5
    assert old <= set(woc_ray.load("run").samples.text)


def test_sigterm_keeps_what_is_in_flight_and_sends_nothing_new(api):
    api.delay = lambda call: 5 if call.number else 0
    with started("run", "marbles", "-m", "anthropic:x", "-n", 5000, "--out", "run") as process:
        wait_for(lambda: api.count == 17)
        process.terminate()
        out, err = process.communicate()
    assert (process.returncode, api.count, stored()) == (130, 17, 17)
    assert "SIGTERM received" not in err
    assert "marbles-cup" in out
    assert os.listdir("run/journal") == []


def test_a_second_ctrl_c_does_not_wait_and_leaves_nothing_behind(api, monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    (too_long_for_a_socket := tmp_path / ("long" * 10)).mkdir()
    monkeypatch.setenv("TMPDIR", str(too_long_for_a_socket))
    api.delay = lambda call: 7 if call.number else 0
    with started("run", "marbles", "-m", "anthropic:x", "--out", "run") as process:
        wait_for(lambda: api.count == 17 and stored())
        rays = family(process)
        scratch = Path(titled(process, "reaper.py").cmdline()[-1])
        assert list(scratch.glob("session_*/logs"))
        ctrl_c(process)
        next(line for line in process.stderr if line.startswith("Stopping"))
        ctrl_c(process)
        assert process.wait() == 130
        assert len(api.answered) == 1
        assert "marbles-cup" in process.stdout.read()
    wait_for(lambda: not alive(rays), 20)
    assert not scratch.exists()


def test_a_replica_that_cannot_start_ends_the_run(tiny_model):
    shutil.copytree(tiny_model.removeprefix("local:"), "broken")
    Path("broken/config.json").write_text('{"model_type": "no-such-architecture"}')
    shutil.copytree(tiny_model.removeprefix("local:"), "stuck")
    Path("study.yaml").write_text(
        "questions: marbles\nmodels: [local:broken, {name: 'local:stuck', start_timeout: 0.1}]"
    )
    done = woc("run", "study.yaml")
    assert done.returncode == 2, done.stderr
    assert "local:broken could not start" in done.stderr
    assert "local:stuck could not start: no replica was running after 0.1 s" in done.stderr
    assert "Traceback" not in done.stderr
