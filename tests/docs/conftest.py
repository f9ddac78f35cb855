import logging
import re
import signal
import socket
import sys
from contextlib import nullcontext
from functools import cache
from urllib.parse import urlsplit

import pytest

from tests.docs.exemptions import FIGURE, HIDDEN_MODULE
from tests.docs.runner import ExampleRunner
from tests.fake_api import seeded_reply
from tests.fake_batches import FakeBatches
from tests.helpers import QUICK_BATCHES
from tests.shared_data import SHARED
from woc_ray.api import drawing
from woc_ray.backends import local, vllm
from woc_ray.experiments.cognition import data
from woc_ray.inputs import images
from woc_ray.sampling import retry
from woc_ray.sampling.driver import InProcess

_ANSWERS = {
    "Yes or no": "yes",
    'One of: "(.*?)"': r"\1",
    "names? of (one|the) color": "blue",
    "from 0 to": "1",
    r"\bWhen was\b": "1889",
}
_prepared_once = cache(images._prepared)  # or every command would encode the same pictures again


def _reply(call, seed):
    """An answer of the type that the prompt asks for."""
    for wanted, answer in _ANSWERS.items():
        if found := re.search(wanted, call.prompt):
            return f"Final answer: {found.expand(answer)}"
    return seeded_reply(call, call.number if seed is None else seed)


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(retry, "BATCH_POLICY", QUICK_BATCHES)
    with FakeBatches() as server:
        server.reply = _reply
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def _only_the_fake_api(api, monkeypatch):
    """An example may name any server, cluster or model, and reaches only the fake API."""
    url, connect, resolve = urlsplit(api.url), socket.socket.connect, socket.getaddrinfo

    def connect_to_the_api(self, address):
        if address != (url.hostname, url.port):
            raise PermissionError(f"an example tried to reach {address}")
        connect(self, address)

    def resolve_the_api(host, *rest, **options):
        if host != url.hostname:
            raise PermissionError(f"an example tried to look up {host}")
        return resolve(host, *rest, **options)

    def refuse(model, *, here):
        raise AssertionError(f"{model.name} is self-hosted: list the example in exemptions.py")

    monkeypatch.setattr(socket.socket, "connect", connect_to_the_api)
    monkeypatch.setattr(socket, "getaddrinfo", resolve_the_api)
    monkeypatch.setattr(drawing, "ray_runtime", lambda **_: nullcontext(InProcess()))
    for engine in (local, vllm):
        monkeypatch.setattr(engine, "prepare", refuse)


@pytest.fixture
def has_cognition_data(monkeypatch, tmp_path):
    """In a cache of the test's own, as if it had been downloaded."""
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache" / name)
    monkeypatch.setitem(sys.modules, HIDDEN_MODULE, None)
    monkeypatch.setattr(data, "download", lambda *_: None)
    data.cache_folder().mkdir(parents=True)
    (copy := data.cache_folder() / data.COMMIT[:7]).symlink_to(SHARED / "visual-cognition")
    return copy.is_dir()


@pytest.fixture
def runner(api, _only_the_fake_api, has_cognition_data, monkeypatch):
    monkeypatch.setattr(images, "_prepared", _prepared_once)
    monkeypatch.setattr("woc_ray.report.figures._saved", lambda *_: FIGURE)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    yield ExampleRunner(api, monkeypatch, has_cognition_data=has_cognition_data)
    logging.disable(logging.NOTSET)
