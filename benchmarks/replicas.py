"""Replicas of a fixed, simulated speed, as jobs on a real Ray cluster with logical GPUs.

python -m benchmarks.replicas [scaling] [autoscaler]
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.helpers import assert_every_index_once, wait_for
from tests.local_cluster import local_cluster, origins, simulated_model

PLACES, SECONDS_PER_REPLY = 16, 1.0  # of each replica
SECONDS_OF_WORK = 50
QUESTIONS = 15


def submit(cluster, model, out, replica_seconds, *flags):
    n = round(replica_seconds * PLACES / SECONDS_PER_REPLY / QUESTIONS)
    return n, cluster.submit("jobs/marbles.py", "-m", model, "-n", n, "--out", out, *flags)


def scaling(model, scratch):
    """From the first reply of the last replica to start until the very last reply, so the uneven end counts."""
    rates = {}
    with local_cluster("--workers", 2, "--gpus", 4) as cluster:
        wait_for(lambda: len(cluster.workers()) == 2, every=1)
        for replicas in (1, 8):
            out = scratch / f"on-{replicas}"
            n, job = submit(cluster, model, out, replicas * SECONDS_OF_WORK, "--replicas", replicas)
            assert cluster.ended(job) == 0, cluster.log(job)
            assert_every_index_once(out, n, crowds=QUESTIONS)
            made = origins(out)
            assert made.pid.nunique() == replicas
            all_began = made.groupby("pid")["at"].min().max() + SECONDS_PER_REPLY / 2
            seconds = made["at"].max() - all_began + SECONDS_PER_REPLY / 2
            rates[replicas] = (made["at"] > all_began).sum() / seconds
            ends = made.groupby("pid")["at"].max()
            print(
                f"{replicas} replica(s): {rates[replicas]:.1f} samples a second over {seconds:.0f} s; "
                f"the first finished {ends.max() - ends.min():.1f} s before the last"
            )
    print(f"8 replicas give {rates[8] / rates[1]:.2f} times the throughput of 1")


def autoscaler(model, scratch):
    with local_cluster("--workers", 3, "--gpus", 1, "--autoscale") as cluster:
        began, counts = time.monotonic(), [len(cluster.workers())]
        n, job = submit(cluster, model, scratch / "grown", 3 * SECONDS_OF_WORK)
        while (running := cluster.job(job)["status"] in ("PENDING", "RUNNING")) or counts[-1]:
            if (count := len(cluster.workers())) != counts[-1]:
                counts.append(count)
                print(f"{time.monotonic() - began:.0f} s: {count} worker(s){'' if running else ', the job has ended'}")
            time.sleep(1)
        assert cluster.ended(job) == 0, cluster.log(job)
        assert_every_index_once(scratch / "grown", n, crowds=QUESTIONS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        simulated = simulated_model(Path(folder, "model"), SECONDS_PER_REPLY)
        for benchmark in (scaling, autoscaler):
            if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
                benchmark(simulated, Path(folder))
