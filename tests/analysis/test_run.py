"""A Run is one snapshot of its folder."""

import pandas as pd
import pytest

import woc_ray
from tests.fake_api import error
from tests.helpers import draw


def assert_same_tables(lazy, eager):
    pd.testing.assert_frame_equal(lazy.samples, eager.samples)
    pd.testing.assert_frame_equal(lazy.requests, eager.requests)


def opened_twice():
    """Return a Run whose tables have not been read yet, and one whose tables have."""
    lazy, eager = woc_ray.load("run"), woc_ray.load("run")
    _ = eager.samples, eager.requests
    return lazy, eager


def test_a_run_does_not_change_when_its_folder_grows(api):
    draw(n=5)
    lazy, eager = opened_twice()
    draw(n=9, models=["openai:x", "openai:y"])
    assert_same_tables(lazy, eager)
    assert (lazy.estimates.n.tolist(), len(lazy.samples), len(woc_ray.load("run").samples)) == ([5], 6, 20)


def test_a_run_that_was_opened_empty_stays_empty(api):
    api.fault = lambda call: error(401, "bad key")
    draw(n=3)
    lazy, eager = opened_twice()
    api.fault = lambda call: None
    draw(n=3)
    assert_same_tables(lazy, eager)
    assert lazy.samples.empty


def test_replies_that_awaited_extraction_stay_pending(api):
    api.reply = lambda call, seed: " 7" if call.prompt.endswith(" is") else "It is a close thing."
    api.fault = lambda call: error(401, "bad key") if call.prompt.endswith(" is") else None
    draw(n=3)
    lazy, eager = opened_twice()
    api.fault = lambda call: None
    assert draw(n=3).run.complete
    assert_same_tables(lazy, eager)
    assert set(lazy.samples.status) == {"pending"}


def test_samples_that_were_read_again_are_not_passed_off_as_the_old_ones(api):
    first = draw(questions=[{"question": "Q?", "type": lambda text: 1}], n=2).run
    draw(questions=[{"question": "Q?", "type": lambda text: 2}], n=2)
    with pytest.raises(woc_ray.InputError, match="Open the folder again"):
        _ = first.samples
