"""Ray's own autoscaler, adding and removing nodes with logical GPUs."""

from contextlib import suppress

import pytest

from tests.helpers import wait_for
from tests.local_cluster import local_cluster, origins, simulated_model

pytestmark = pytest.mark.ray

LARGEST_INLINE_OBJECT = 100 << 10  # bytes; Ray puts a larger one in the object store


def nodes_that_drew(out):
    return len(set(origins(out).get("node", ())))


def test_the_cluster_grows_from_zero_for_a_backlog_and_shrinks_afterwards(tmp_path):
    # The job's default model, as if it had been downloaded.
    cached = tmp_path / "hub" / "models--Qwen--Qwen2.5-7B-Instruct"
    simulated_model(cached / "snapshots" / ("0" * 40), seconds_per_reply=1)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("0" * 40)
    hub = {"HF_HUB_CACHE": str(cached.parent), "HF_HUB_OFFLINE": "1", "WOC_RUNS": str(tmp_path / "runs")}

    with local_cluster("--workers", 2, "--gpus", 1, "--autoscale", **hub) as cluster:
        assert cluster.workers() == []
        submitted = cluster.ray(
            "job", "submit", "--submission-id", "job", "--no-wait", "--", "python", "jobs/marbles.py"
        )
        assert submitted.returncode == 0, submitted.stderr
        (out,) = wait_for(lambda: list(tmp_path.glob("runs/*")))
        wait_for(lambda: cluster.job("job")["end_time"] or nodes_that_drew(out) == 2, 300, every=2)
        assert "Drawing 15,015 replies" in cluster.log("job")
        assert cluster.job("job")["status"] == "RUNNING", cluster.log("job")
        # An object that Serve's controller holds can outlive its replica, and would keep that node running.
        (controller,) = (each for each in cluster.listed("actors", "ALIVE") if each["class_name"] == "ServeController")
        objects = cluster.get("/api/v0/objects?limit=10000")["data"]["result"]["result"]
        assert max(each["object_size"] for each in objects if each["pid"] == controller["pid"]) < LARGEST_INLINE_OBJECT

        cluster.get("/api/jobs/job/stop", {"now": True})
        with suppress(AssertionError):
            wait_for(lambda: not cluster.workers(), every=1)
        assert not cluster.workers(), (cluster.actors(), cluster.ray("status", "--address", cluster.address).stdout)
        assert "vllm:Qwen/Qwen2.5-7B-Instruct is on 2 replicas" in cluster.log("job")
        assert "Traceback" not in cluster.log("job")
