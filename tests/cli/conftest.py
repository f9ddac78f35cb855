from contextlib import nullcontext

import pytest

from woc_ray.api import drawing
from woc_ray.sampling.driver import InProcess


@pytest.fixture
def no_ray(monkeypatch):
    """`run` samples in this process, with the classes that Ray's actors hold."""
    monkeypatch.setattr(drawing, "ray_runtime", lambda **_: nullcontext(InProcess()))
