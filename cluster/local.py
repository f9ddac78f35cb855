"""A Ray cluster of several nodes on this machine, with a job server, until Ctrl-C.

python cluster/local.py --workers 2                        two worker nodes
python cluster/local.py --workers 4 --gpus 1 --autoscale   up to four, added and removed by Ray's own autoscaler

The GPUs are logical: Ray schedules by them whether or not the machine has any.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
# `ray start` lets no worker join a cluster that binds to loopback, although one on the same machine can.
RAY_ON_LOOPBACK = """
import ray._private.ray_constants as constants, ray._private.services as services, ray.scripts.scripts as scripts
constants.ENABLE_RAY_CLUSTER, services.node_ip_address_from_perspective = True, lambda *_: "127.0.0.1"
scripts.main()
"""
HEAD_ID = "f" * 51 + "0" * 5  # what Ray's provider for one machine expects
STORE_BYTES = 200 << 20
START_SECONDS = 240
QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # or Ray would report that it reports nothing
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",
}
AUTOSCALING = {
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=2, help="worker nodes (default: 2)")
    parser.add_argument("--gpus", type=int, default=0, help="logical GPUs on each (default: 0)")
    parser.add_argument("--autoscale", action="store_true", help="start with no workers, and add them on demand")
    parser.add_argument("--port", type=int, default=8265, help="the job server's (default: 8265)")
    options = parser.parse_args()
    if is_taken(options.port):
        parser.error(f"port {options.port} is taken, perhaps by another cluster. Choose another with --port.")
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="woc") as scratch, ending_children():
        address = f"127.0.0.1:{free_port()}"
        head = start_head(options, address, Path(scratch))
        # One at a time: a node gives its agent only fifteen seconds to start.
        for number in range(0 if options.autoscale else options.workers):
            start_node(Path(scratch, f"worker-{number}.log"), {}, f"--address={address}", f"--num-gpus={options.gpus}")
        print(f"Ray is at {address}, with its logs in {scratch}. Ctrl-C ends it. In another terminal:")
        print(f"export RAY_API_SERVER_ADDRESS=http://127.0.0.1:{options.port}", flush=True)
        head.wait()


def start_head(options: argparse.Namespace, address: str, scratch: Path) -> "subprocess.Popen[bytes]":
    subprocess.run([*RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
    flags = ["--head", f"--port={address.rpartition(':')[2]}", f"--dashboard-port={options.port}", "--num-gpus=0"]
    flags += [f"--temp-dir={scratch}", f"--ray-client-server-port={free_port()}", "--disable-usage-stats"]
    if options.autoscale:
        (config := scratch / "autoscaler.json").write_text(json.dumps(autoscaler_config(options, address)))
        flags.append(f"--autoscaling-config={config}")
    return start_node(scratch / "head.log", AUTOSCALING if options.autoscale else {}, *flags)


def wait_until_started(node: "subprocess.Popen[bytes]", log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while "Ray runtime started" not in log.read_text(errors="replace"):
        if node.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"A node did not start. Its log ends:\n{log.read_text(errors='replace')[-2000:]}")
        time.sleep(0.2)


def start_node(log: Path, settings: dict[str, str], *flags: str) -> "subprocess.Popen[bytes]":
    common = ["--block", "--num-cpus=1", f"--object-store-memory={STORE_BYTES}", "--dashboard-agent-listen-port=0"]
    common += ["--min-worker-port=0", "--max-worker-port=0"]  # any free ones, since the nodes share a machine
    environment = QUIET | settings | dict(os.environ) | {"PYTHONUNBUFFERED": "1"}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])  # a job's `python`
    environment.pop("RAY_ADDRESS", None)
    with log.open("wb") as output:
        command = [*(RAY if "--head" in flags else [sys.executable, "-c", RAY_ON_LOOPBACK]), "start", *common, *flags]
        node = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
    wait_until_started(node, log)
    return node


def autoscaler_config(options: argparse.Namespace, address: str) -> dict[str, object]:
    worker = {"CPU": 1, "GPU": options.gpus, "object_store_memory": STORE_BYTES}
    stages = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    return {
        "cluster_name": "local",
        "max_workers": options.workers,
        "upscaling_speed": options.workers,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": address,
            "head_node_id": HEAD_ID,
            **dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
            "launch_multiple": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": options.workers},
        },
        "file_mounts_sync_continuously": False,
        **{key: {} for key in ("auth", "docker", "file_mounts")},
        **{key: [] for key in ("cluster_synced_files", "rsync_exclude", "rsync_filter")},
        **{f"{stage}_commands": [] for stage in stages},
    }


@contextmanager
def ending_children() -> Iterator[None]:
    """Only our own: `ray stop` would end every Ray on the machine."""
    try:
        yield
    finally:
        children = psutil.Process().children(recursive=True)
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        psutil.wait_procs(children, timeout=5)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def is_taken(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return True
    return False


if __name__ == "__main__":
    main()
