"""Many questions at a small n: how many requests they take, and in which order."""

import random
from collections import Counter

import pytest

from tests.fake_api import error, seeded_reply
from tests.helpers import Notes, assert_every_index_once, draw, study_of, summary
from woc_ray.api.compose import compose
from woc_ray.api.execute import execute

MODEL = {"name": "openai:x", "prices": {"input": 1, "output": 10}}


def questions(count):
    return [f"How many beans are in jar {number}?" for number in range(count)]


def choices(api):
    return Counter(len(call.texts) for call in api.answered)


@pytest.mark.parametrize(("count", "n"), [(900, 5), (150, 32), (3, 10)])
def test_a_questions_samples_share_one_request(api, count, n):
    draw(questions=questions(count), n=n)
    assert choices(api) == {n: count, 1: count}
    assert_every_index_once("run", n, count)


@pytest.mark.parametrize(
    ("settings", "limits"),
    [({}, {}), ({"max_cost": 1}, {}), ({}, {"rpm": 10**7}), ({"max_tokens": 40_000}, {"tpm": 10**7})],
    ids=["plainly", "under a cap that is mostly reserved", "with a given rate", "above a second's tokens"],
)
def test_without_greedy_replies_only_the_first_request_is_split(api, settings, limits):
    luck, count = random.Random(1), 3 if "tpm" in limits else 200
    api.delay = lambda call: luck.uniform(0, 0.03)
    assert draw(questions=questions(count), n=5, greedy=False, models=[MODEL | limits], **settings).run.complete
    assert choices(api) == {5: count - 1, 2: 1, 3: 1}


def test_a_cap_that_is_too_low_buys_whole_questions(api):
    api.reply = lambda call, seed: seeded_reply(call, seed) if seed % 5 or call.is_extraction else "unclear"
    draw(questions=questions(300), n=5, models=[MODEL], max_tokens=50, max_cost=0.2)
    rows = summary()["estimates"]
    assert sum(row["n"] == 5 for row in rows) > 25
    assert sum(row["greedy_status"] is not None for row in rows) < 100
    assert summary()["usage"][0]["cost"] <= 0.2


def test_a_larger_n_takes_one_more_request_a_question(api):
    draw(questions=questions(50), n=5)
    api.calls.clear()
    draw(questions=questions(50), n=20)
    assert choices(api) == {15: 49, 2: 1, 13: 1}


def test_large_crowds_advance_together_in_requests_that_double(api):
    api.fault = lambda call: error(401) if call.number >= 150 else None
    draw(questions=questions(40), n=1000, models=[MODEL | {"concurrency": 2}])
    assert {row["n"] for row in summary()["estimates"]} <= {8, 16, 32}


def test_progress_counts_what_was_stored_before_and_what_is_new(api):
    class Watcher(Notes):
        def progress(self, progress):
            self.notes.append((progress.done, progress.total, len(progress.crowds)))

    draw(questions=questions(30), n=2)
    execute(compose(study_of(questions(40)[10:], n=5)), "run", watcher := Watcher(), use_ray=False)
    assert (watcher.notes[1], watcher.notes[-1]) == ((60, 180, 20), (180, 180, 30))
