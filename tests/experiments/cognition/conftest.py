import json
import shutil
import signal

import numpy as np
import pytest

from tests.shared_data import shared
from woc_ray.cli import main
from woc_ray.experiments.cognition import regression
from woc_ray.experiments.cognition.scores import score_published


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "user-cache" / name)


@pytest.fixture(scope="session")
def data():
    return shared("visual-cognition")


@pytest.fixture
def copy(data, tmp_path):
    """The tables that the download gives, and no other file."""
    from woc_ray.experiments.cognition.data import checksums

    for name in checksums():
        if not name.endswith(".png"):
            (tmp_path / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(data / name, tmp_path / "copy" / name)
    return tmp_path / "copy"


@pytest.fixture(scope="session")
def published(data):
    """Without the regressions."""
    return score_published(data, None)


@pytest.fixture
def least_squares(monkeypatch):
    """In place of the sampler, for tests of what is fitted and not of how. Gives each table by its name."""
    designs = {}

    def fit(self, design, name):
        designs[name] = design
        b, r2 = np.polyfit(design.x, design.y, 1)[0], np.corrcoef(design.x, design.y)[0, 1] ** 2
        return regression.Fit(b, b - 0.1, b + 0.1, r2, r2 / 2, (1 + r2) / 2, 1.0, 1000.0, 0)

    monkeypatch.setattr(regression.Fitter, "_fit", fit)
    return designs


@pytest.fixture
def woc(capsys):
    """The command, in this process. With --json, its output is parsed."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def call(*arguments):
        capsys.readouterr()
        status, (out, err) = main(list(map(str, arguments))), capsys.readouterr()
        return status, json.loads(out) if out and "--json" in arguments else out, err

    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)
