import asyncio
import subprocess
import sys
import textwrap

import pytest

import woc_ray
from tests.fake_api import error


def test_the_public_names():
    names = "IncompleteRun InputError Model Prices Question Run Study Variant ask load read_number run"
    assert woc_ray.__all__ == names.split()
    assert all(callable(getattr(woc_ray, name)) for name in woc_ray.__all__)


def test_ask_works_where_an_event_loop_is_running(api):
    async def cell():
        return woc_ray.ask("How many?", "openai:x", n=9)

    run = asyncio.run(cell())
    assert run.estimates["median"].item() == run.samples.query("decoding == 'sample'").value.median()
    assert woc_ray.load(run.folder).to_dict() == run.to_dict()


def test_stopping_short_raises_with_what_was_drawn(api):
    api.fault = lambda call: error(402, "no credit") if call.number else None
    with pytest.raises(woc_ray.IncompleteRun, match="no credit") as stopped:
        woc_ray.ask("How many?", "anthropic:x", n=9, progress=False)
    assert len(stopped.value.run.samples) == 1


@pytest.mark.ray
def test_run_works_twice_where_an_event_loop_is_running(api):
    program = """
        import asyncio, woc_ray
        async def cell(n):
            return woc_ray.run("marbles", "openai:x", n=n, progress=False)
        print(*(asyncio.run(cell(n)).estimates.n.sum() for n in (2, 3)))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("30 45\n", "")
    assert sum(len(call.texts) for call in api.calls) == 60
