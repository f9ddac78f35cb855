"""Runs in object storage, on a real S3-compatible server: SeaweedFS, if its `weed` is on the PATH."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import threading
from contextlib import suppress

import pandas as pd
import pytest
from pyarrow import fs

import woc_ray
from cluster.local import free_port
from tests.helpers import draw, started, stored, wait_for
from woc_ray.cli import main
from woc_ray.errors import StorageError
from woc_ray.store import lease, open_folder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("bucket")]
ACCESS, SECRET = "test-access", "test-secret-0123456789"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH; see docs/development.md")
    folder = tmp_path_factory.mktemp("weed")
    user = {"name": "test", "credentials": [{"accessKey": ACCESS, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [f"-dir={folder}", f"-s3.config={folder}/users.json", "-s3.port.iceberg=0", "-master.peers=none"]
    command += ["-master.volumeSizeLimitMB=64", *(f"-{name}={port}" for name, port in ports.items())]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            url = f"http://127.0.0.1:{ports['s3.port']}"
            keys = {"access_key": ACCESS, "secret_key": SECRET}
            store = fs.S3FileSystem(**keys, endpoint_override=url, region="us-east-1", allow_bucket_creation=True)
            wait_for(lambda: _takes_writes(store), every=0.5)
            yield url, store, process
        finally:
            process.kill()


def _takes_writes(store):
    with suppress(OSError):
        store.create_dir("bucket")
        with store.open_output_stream("bucket/probe") as file:
            return file.write(b"x" * 100_000)


@pytest.fixture
def out(server, monkeypatch):
    for name, value in {"ENDPOINT_URL": server[0], "ACCESS_KEY_ID": ACCESS, "SECRET_ACCESS_KEY": SECRET}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return f"s3://bucket/my runs/{secrets.token_hex(4)}"


def test_a_run_is_drawn_topped_up_shown_reported_and_loaded(api, server, out, capsys):
    draw(out, n=40, seed=1)
    assert draw(f"{out}/", n=100).run.complete
    assert sum(len(call.texts) for call in api.calls) == 101
    assert woc_ray.load(out).estimates.equals(draw("on-disk", n=100, seed=1).run.estimates)

    assert main(["show", out, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["estimates"][0]["n"] == 100
    assert main(["report", out]) == main(["reread", out]) == 0
    assert b"How many beans?" in open_folder(out).read("report.html")
    rows = pd.read_parquet(f"{out.removeprefix('s3://')}/samples", filesystem=server[1])
    assert sorted(rows.sample_index) == list(range(-1, 100))
    assert open_folder(out).names("journal") == []
    assert os.listdir() == ["on-disk"]


def test_a_second_writer_is_refused_and_a_killed_one_frees_the_folder(api, out):
    api.honours_n, api.delay = False, lambda call: 0.2
    with started("ask", "Beans?", "-m", "openai:x", "-n", 100_000, "--rpm", 1200, "--out", out) as first:
        wait_for(lambda: stored(out) > 20, every=0.5)
        with pytest.raises(woc_ray.InputError, match="Another run is writing"):
            draw(out)
        first.kill()
    kept = woc_ray.load(out).samples
    n = int(kept.sample_index.max()) + 1
    rows = draw(out, questions=["Beans?"], n=n).run.samples
    assert rows.sample_index.tolist() == list(range(-1, n))
    assert set(kept.text) <= set(rows.text)


def test_a_silent_holder_elsewhere_is_waited_out_and_can_then_write_nothing(out, monkeypatch):
    monkeypatch.setattr(lease, "LIFETIME", 3.0)
    monkeypatch.setattr(lease, "RENEWAL", 0.3)
    asleep, awake = open_folder(out), open_folder(out)
    with monkeypatch.context() as patch:
        patch.setattr(lease, "_machine", lambda: "elsewhere")
        patch.setattr(lease.Lease, "_keep_renewing", lambda self: None)
        (held := asleep.locked("run")).__enter__()
    with awake.locked("run"):
        awake.write("file", b"new")
    with pytest.raises(StorageError, match="another run has taken it over"):
        asleep.write("file", b"stale")
    assert awake.read("file") == b"new"
    held.__exit__(None, None, None)


def test_claimants_never_hold_the_lease_together(out, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL", 0.3)

    def add_one():
        with (folder := open_folder(out)).locked("run", wait=120):
            folder.write("count", folder.read("count") + b"1")

    open_folder(out).write("count", b"")
    threads = [threading.Thread(target=add_one) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert open_folder(out).read("count") == b"1111"


def test_a_server_that_stalls_loses_no_reply(api, server, out):
    def stall(call):
        if call.number == 20:
            server[2].send_signal(signal.SIGSTOP)
            threading.Timer(3, server[2].send_signal, [signal.SIGCONT]).start()

    api.honours_n, api.fault = False, stall
    assert len(draw(out, n=100).run.samples) == api.count == 101


@pytest.mark.parametrize("wrong", ["secret", "bucket"])
def test_a_wrong_secret_or_bucket_is_found_before_anything_is_sent(api, out, monkeypatch, wrong):
    if wrong == "secret":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(woc_ray.InputError, match="Check that the bucket exists, and the credentials") as error:
        draw("s3://no_such_bucket/run" if wrong == "bucket" else out)
    assert "wrong-secret" not in str(error.value)
    assert api.count == 0
