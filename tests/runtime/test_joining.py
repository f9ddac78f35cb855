import subprocess
import sys
import textwrap

import pytest

from tests.helpers import assert_every_index_once
from tests.shared_data import ROOT

pytestmark = pytest.mark.ray


def test_the_job_joins_the_cluster_it_was_started_on_and_leaves_it_running(api):
    program = f"""
        import os, subprocess, sys
        from woc_ray.runtime.startup import ray_started
        with ray_started(join=False, verbose=False):
            import ray
            address = ray.get_runtime_context().gcs_address
            job = [sys.executable, {str(ROOT / "jobs" / "marbles.py")!r}, "-m", "openai:x", "-n", "3", "--out", "run"]
            subprocess.run(job, env=os.environ | {{"RAY_ADDRESS": address}}, check=True)
            print(sorted(actor["ActorClassName"] + actor["State"] for actor in ray._private.state.actors().values()))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "['ApiActorDEAD', 'ReducerActorDEAD']" in done.stdout
    assert_every_index_once("run", 3, crowds=15)
