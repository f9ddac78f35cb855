"""The fuzzers' checks, on their seeds and without atheris."""

import pytest

from fuzz import replies
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_every_seed_is_read(name, monkeypatch):
    monkeypatch.setattr(replies, "process_time", lambda: 0)  # a test is never timed
    seeds = TARGETS[name].seeds()
    assert seeds
    assert [seed for seed in seeds if TARGETS[name].check(seed) is None] == []


def test_quadratic_time_is_a_finding(monkeypatch):
    clock = []
    monkeypatch.setattr(replies, "process_time", lambda: sum(clock))
    replies.require_linear(clock.append)
    with pytest.raises(AssertionError, match="16 times as long"):
        replies.require_linear(lambda size: clock.append(size**2))
