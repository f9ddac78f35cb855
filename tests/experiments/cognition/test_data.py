import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.shared_data import shared
from woc_ray.errors import InputError, WocError
from woc_ray.experiments.cognition import data

FILES = {"LICENSE": b"MIT", "data/a.csv": b"x,y\r\n1,2\r\n", "eval/images/b/1.png": bytes(range(256)) * 600}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/copy/")
        self.server.asked.append(name)
        faults = self.server.faults.get(name)
        fault, content = faults.pop() if faults else None, FILES[name]
        self.send_response(404 if fault == "gone" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"cut": content[: len(content) // 2], "altered": content[::-1]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setattr(data, "checksums", lambda: sums)
    monkeypatch.setattr(data, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.asked, server.faults = [], {}
        monkeypatch.setenv("WOC_COGNITION_MIRROR", f"http://127.0.0.1:{server.server_port}/copy/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def held(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_each_file_is_downloaded_once_and_images_only_when_needed(mirror):
    data.data_folder(None, images=False)
    assert sorted(mirror.asked) == ["LICENSE", "data/a.csv"]
    assert held(data.data_folder(None)) == held(data.data_folder(None)) == FILES
    assert sorted(mirror.asked) == sorted(FILES)


def test_a_file_damaged_in_the_cache_is_fetched_again(mirror):
    (data.data_folder(None) / "data/a.csv").write_bytes(b"x,y")
    assert held(data.data_folder(None)) == FILES
    assert mirror.asked[len(FILES) :] == ["data/a.csv"]


@pytest.mark.parametrize("fault", ["cut", "altered", "gone"])
def test_a_passing_fault_is_retried(mirror, fault):
    mirror.faults["eval/images/b/1.png"] = [fault]
    assert held(data.data_folder(None)) == FILES


@pytest.mark.parametrize(("fault", "cause"), [("cut", "connection"), ("altered", "checksum"), ("gone", "404")])
def test_a_lasting_fault_leaves_nothing_bad_and_the_next_try_goes_on(mirror, tmp_path, fault, cause):
    mirror.faults["eval/images/b/1.png"] = [fault] * 3
    with pytest.raises(WocError, match=f"1.png.*{cause}.*--data"):
        data.data_folder(None)
    assert held(tmp_path / "cache" / data.COMMIT[:7]) == {name: FILES[name] for name in ("LICENSE", "data/a.csv")}
    assert held(data.data_folder(None)) == FILES
    assert mirror.asked.count("data/a.csv") == 1


def test_no_network_is_one_line(mirror, monkeypatch, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WOC_COGNITION_MIRROR", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(WocError, match=r"^Could not download .* Check the network.*--data.*\.$"):
            data.data_folder(None)
    assert capsys.readouterr() == ("", "")


def test_a_cache_that_cannot_be_made_is_named(mirror, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(InputError, match="XDG_CACHE_HOME"):
        data.data_folder(None)


def test_a_given_folder_is_taken_as_it_is(mirror, tmp_path):
    for wrong in (tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match="--data"):
            data.data_folder(wrong)
    (tmp_path / "data").mkdir()
    assert data.data_folder(tmp_path) == tmp_path
    assert mirror.asked == []


def test_the_checksums_are_those_of_the_pinned_commit():
    lines = (shared("visual-cognition") / "upstream.sha256").read_text().splitlines()
    upstream = {name: digest for digest, name in map(str.split, lines)}
    assert data.checksums().items() <= upstream.items()
    assert {name for name in upstream if name.endswith(".png")} <= data.checksums().keys()
