"""What the driver and the workers of a cluster ask of the Hugging Face Hub, played by a local server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import util
from pathlib import Path

import pytest
from huggingface_hub import constants
from tenacity import wait_none

from woc_ray.backends import provider, weights
from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError
from woc_ray.study import Model

SHA, FILES, CONTENT = "a" * 40, ("config.json", "model.safetensors"), (2).to_bytes(8, "little") + b"{}"
DESCRIPTION, LISTING = (f"/api/models/some/model/{part}/{SHA}" for part in ("revision", "tree"))
pytestmark = pytest.mark.parametrize("engine", ["local", "vllm"])


class GatedHub(BaseHTTPRequestHandler):
    """Serves one commit to those with a good token. Like a mirror that is out of step, it calls another one `main`."""

    def do_GET(self):
        path, token = self.path.partition("?")[0], self.headers["Authorization"]
        self.server.asked.append((self.command, path, token))
        if self.server.faults.get(path):
            if status := self.server.faults[path].pop():  # or else the connection drops
                self.answer(status)
        elif path.startswith("/api/"):
            self.describe(path)
        elif token != "Bearer good":
            self.answer(403 if token else 401)
        elif path.rpartition("/")[2] in self.server.files:
            self.answer(200, CONTENT, {"X-Repo-Commit": SHA, "ETag": "c" * 40})
        else:
            self.answer(404, headers={"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def describe(self, path):
        if path == LISTING:
            files = [
                {"type": "file", "path": name, "size": len(CONTENT), "oid": "c" * 40} for name in self.server.files
            ]
            self.answer(200, json.dumps(files).encode())
        elif "/tree/" in path:
            self.answer(404)
        else:
            sha, siblings = SHA if path == DESCRIPTION else "b" * 40, [{"rfilename": n} for n in self.server.files]
            self.answer(200, json.dumps({"id": "some/model", "sha": sha, "siblings": siblings}).encode())

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), GatedHub) as server:
        server.asked, server.faults, server.files = [], {}, FILES
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        # The library reads HF_ENDPOINT and its other settings on import.
        settings = {"ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path), "HF_TOKEN_PATH": str(tmp_path / "token")}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in (settings | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}).items():
            monkeypatch.setattr(constants, name, value)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.shutdown()


def for_a_cluster(engine):
    model = Model(name=f"{engine}:some/model")
    return provider(model).prepare(model, here=False)


def cache(folder, names):
    repository = folder / "models--some--model"
    for directory in (snapshot := repository / "snapshots" / SHA, repository / "refs"):
        directory.mkdir(parents=True)
    (repository / "refs" / "main").write_text(SHA)
    for name in names:
        (snapshot / name).write_bytes(CONTENT)


def test_the_token_is_sent_and_nothing_is_downloaded(engine, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "good")
    spec = for_a_cluster(engine)
    assert (spec.secret, spec.weights, spec.served["model revision"]) == ("good", None, SHA)
    assert hub.asked == [
        ("HEAD", "/some/model/resolve/main/config.json", "Bearer good"),
        ("GET", DESCRIPTION, "Bearer good"),
    ]


def test_the_commit_that_is_served_is_downloaded_and_then_found_with_no_network(engine, hub, monkeypatch):
    model = Model(name=f"{engine}:some/model")
    folder = Path(weights.download(model, weights.locate(model, "good"), "good"))
    assert (folder.name, sorted(file.name for file in folder.iterdir())) == (SHA, list(FILES))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert weights.locate(model, None).folder == str(folder)


@pytest.mark.parametrize("files", [["model.gguf"], ["config.json", "model.onnx"]])
def test_a_model_in_another_format_is_refused(engine, files, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "good")
    hub.files = files
    with pytest.raises(InputError, match="no weights in the transformers format"):
        for_a_cluster(engine)


@pytest.mark.parametrize("token", ["", "unapproved"])
def test_a_gated_model_is_refused_on_the_driver(engine, token, hub, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", token)
    cache(tmp_path, ["config.json"])
    with pytest.raises(InputError, match="accept its terms and set HF_TOKEN"):
        for_a_cluster(engine)


@pytest.mark.parametrize("offline", [False, True])
def test_the_last_download_serves_without_a_token(engine, offline, hub, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    cache(tmp_path, FILES)
    assert for_a_cluster(engine).served["model revision"] == SHA
    assert [method for method, _, _ in hub.asked] == ([] if offline else ["HEAD"])


@pytest.fixture
def on_a_worker(engine, hub, monkeypatch):
    monkeypatch.setattr(weights.WORKER_RETRIES, "wait", wait_none())
    return ModelSpec(Model(name=f"{engine}:some/model"), {"model revision": SHA}, secret="good")


@pytest.mark.parametrize("fault", [None, 503, 429])
def test_a_worker_asks_again_when_the_hub_fails_for_a_while(on_a_worker, hub, fault, tmp_path):
    cache(tmp_path, ["config.json"])  # as an earlier try may have left it
    hub.faults = {DESCRIPTION: [fault] * 3, LISTING: [fault]}
    assert Path(weights.fetch(on_a_worker), "model.safetensors").read_bytes() == CONTENT
    assert hub.faults == {DESCRIPTION: [], LISTING: []}


@pytest.mark.parametrize(("status", "tries", "message"), [(404, 1, "no such model"), (500, 7, "could not be download")])
def test_a_worker_gives_up_on_the_hub_at_once_or_in_the_end(on_a_worker, hub, status, tries, message):
    hub.faults = {DESCRIPTION: [status] * 100}
    with pytest.raises(InputError, match=message):
        weights.fetch(on_a_worker)
    assert [path for _, path, _ in hub.asked].count(DESCRIPTION) == tries


def test_a_driver_without_the_extra_is_told_to_install_it(engine, monkeypatch):
    monkeypatch.setattr(util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{engine}\]"'):
        for_a_cluster(engine)
