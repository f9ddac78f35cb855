"""Opt-in: real vLLM, through Serve and as an OpenAI-compatible server. See docs/development.md."""

import os
import socket
import subprocess
import sys

import pytest

import woc_ray
from tests.helpers import SMALL_MODEL, assert_every_index_once, draw, sampled, wait_for, woc

pytestmark = [pytest.mark.opt_in, pytest.mark.timeout(1200)]

SMALL = {"dtype": "float32", "max_model_len": 1024, "max_num_batched_tokens": 1024, "max_num_seqs": 32}
ON_A_CPU = {"enforce_eager": True, "enable_chunked_prefill": False, "distributed_executor_backend": "uni"}
ARGUMENTS = SMALL | (ON_A_CPU if os.environ.get("VLLM_TARGET_DEVICE") == "cpu" else {})


@pytest.fixture(autouse=True)
def _needs_vllm():
    from importlib.util import find_spec

    if not find_spec("vllm"):
        pytest.skip("vLLM is not installed")


def test_marbles_on_vllm_through_serve():
    flags = [f"--engine-arg={key}={value}" for key, value in ARGUMENTS.items()]
    command = ["run", "marbles", "-m", f"vllm:{SMALL_MODEL}", "-n", 2, "--max-tokens", 24, "--extract", "always"]
    done = woc(*command, "--out", "run", *flags)
    assert done.returncode == 0, done.stderr
    assert_every_index_once("run", 2, crowds=15)
    rows = sampled()
    assert rows.text.nunique() > 25
    assert rows.extraction_text.notna().all()
    assert "INFO" not in done.stdout + done.stderr


def test_vllms_own_reason_for_not_starting_is_shown():
    flags = [f"--engine-arg={key}={value}" for key, value in (ARGUMENTS | {"worker_cls": "no_such.Worker"}).items()]
    done = woc("run", "marbles", "-m", f"vllm:{SMALL_MODEL}", *flags)
    assert done.returncode == 2
    assert "no_such" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_openai_compatible_server(small_model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def flag(key, value):
        return {True: f"--{key}", False: f"--no-{key}"}[value] if isinstance(value, bool) else f"--{key}={value}"

    def is_up():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", small_model, "--served-model-name=small"]
    flags = [flag(key.replace("_", "-"), value) for key, value in ARGUMENTS.items()]
    with subprocess.Popen([*command, "--host=127.0.0.1", f"--port={port}", *flags]) as server:
        try:
            wait_for(is_up, 600)
            model = {"name": "openai:small", "base_url": f"http://127.0.0.1:{port}/v1"}
            for n in (6, 12):
                assert draw(n=n, models=[model], max_tokens=20, extract="never").reasons == []
            (unknown,) = draw("unknown", models=[model | {"name": "openai:other"}]).reasons
        finally:
            server.terminate()
    assert_every_index_once("run", 12)
    assert sampled().text.is_unique
    ledger = woc_ray.load("run").requests
    assert (set(ledger.event), ledger.n.max() > 1) == ({"ok"}, True)
    assert "does not exist" in unknown
