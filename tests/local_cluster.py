"""cluster/local.py, driven as a user would: through `ray job submit`. Its vLLM is the simulated one."""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil

import woc_ray
from cluster.local import free_port
from tests.helpers import wait_for
from tests.shared_data import ROOT

SIMULATED = ROOT / "tests" / "simulated"


def simulated_model(folder, seconds_per_reply):
    folder = Path(folder).absolute()
    folder.mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    set_speed(str(folder), seconds_per_reply)
    (folder / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    return f"vllm:{folder}"


def set_speed(model, seconds_per_reply):
    (draft := Path(model.removeprefix("vllm:"), "draft")).write_text(str(seconds_per_reply))
    draft.replace(draft.with_name("seconds"))


def origins(out):
    """A row per reply of the simulated engine, with where and when it was made."""
    with suppress(woc_ray.InputError):
        rows = woc_ray.load(out).samples
        rows = rows[rows.model.str.startswith("vllm:")]
        return pd.DataFrame(
            json.loads(row.text.partition("\n")[0]) | {"model": row.model} for row in rows.itertuples(index=False)
        )
    return pd.DataFrame()


@contextmanager
def local_cluster(*flags, **settings):
    with tempfile.TemporaryDirectory() as home:
        # With this file, Ray's job server does not ask the cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = {name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "WOC_RUNS")}
        environment.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        environment |= {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": f"{SIMULATED}:{ROOT}", **settings}
        command = [sys.executable, "cluster/local.py", "--port", str(port := free_port()), *map(str, flags)]
        with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield Cluster(process, port, environment)
            finally:
                process.terminate()


class Cluster:
    def __init__(self, process, port, environment):
        self.process, self.home, self._url = psutil.Process(process.pid), Path(environment["HOME"]), f"127.0.0.1:{port}"
        self.address, logs = re.match(r"Ray is at (\S+), with its logs in (\S+)\. ", process.stdout.readline()).groups()
        self.logs = Path(logs)
        self._environment = environment | {"RAY_API_SERVER_ADDRESS": f"http://{self._url}"}

    def ray(self, *arguments):
        command = [sys.executable, "-m", "ray.scripts.scripts", *map(str, arguments)]
        return subprocess.run(command, env=self._environment, cwd=ROOT, capture_output=True, text=True, timeout=500)

    def get(self, path, body=None):
        return json.loads(self.fetch(self._url + path, body))

    def fetch(self, address, body=None):
        token = (self.home / ".ray" / "auth_token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"http://{address}", body and json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return response.read().decode()

    def submit(self, *arguments):
        """By the server's HTTP interface, which spares starting Ray's command."""
        job = secrets.token_hex(4)
        self.get("/api/jobs/", {"submission_id": job, "entrypoint": " ".join(["python", *map(str, arguments)])})
        return job

    def job(self, job):
        return self.get(f"/api/jobs/{job}")

    def log(self, job):
        return self.get(f"/api/jobs/{job}/logs")["logs"]

    def ended(self, job, seconds=400):
        """The job's exit status."""
        wait_for(lambda: self.job(job)["status"] not in ("PENDING", "RUNNING"), seconds, every=0.5)
        return self.job(job)["driver_exit_code"]

    def listed(self, what, state):
        found = self.get(f"/api/v0/{what}?detail=true&limit=1000")["data"]["result"]["result"]
        return [each for each in found if each["state"] in state.split()]

    def workers(self):
        return [node for node in self.listed("nodes", "ALIVE") if not node["is_head_node"]]

    def actors(self):
        """Those of runs, and not of Ray itself."""
        found = self.listed("actors", "ALIVE PENDING_CREATION RESTARTING")
        return [actor for actor in found if re.search("Reducer|Dispatcher|Api|Replica", actor["class_name"])]

    def kill_node(self, node_id):
        (raylet,) = (
            child for child in self.process.children(recursive=True) if f"--node_id={node_id}" in _command(child)
        )
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


def _command(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []
