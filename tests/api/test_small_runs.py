"""Which runs start Ray."""

import subprocess
import sys
from contextlib import nullcontext

import pytest

import woc_ray
from tests.helpers import assert_every_index_once, study_of
from woc_ray.api import drawing
from woc_ray.sampling.driver import InProcess


@pytest.fixture
def starts(monkeypatch):
    """Has an item for each time that Ray would have started."""
    found = []
    monkeypatch.setattr(drawing, "ray_runtime", lambda **_: found.append("Ray") or nullcontext(InProcess()))
    return found


def test_a_small_run_of_api_models_does_not_import_ray(api):
    program = "import sys, woc_ray; woc_ray.run('marbles', 'openai:x', n=3, out='run'); print('ray' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
    assert_every_index_once("run", 3, crowds=15)


def test_only_the_missing_replies_make_a_run_large(api, starts, monkeypatch):
    monkeypatch.setattr(drawing, "MIN_REPLIES_FOR_RAY", 20)
    woc_ray.run(study_of(n=30), progress=False)
    assert starts == ["Ray"]
    woc_ray.run(study_of(n=40), progress=False)
    assert starts == ["Ray"]


@pytest.mark.parametrize("address", ["local", "auto"])
def test_ray_address_keeps_a_small_run_on_ray(api, starts, monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    woc_ray.ask("How many?", "openai:x", n=2, progress=False)
    assert starts == []
    woc_ray.run(study_of(n=2), progress=False)
    assert starts == ["Ray"]
