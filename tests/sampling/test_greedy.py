"""A study can do without the greedy reply."""

import pytest

import woc_ray
from tests.helpers import assert_every_index_once, draw, study_of, summary
from woc_ray.cli.tables import stopping_notes
from woc_ray.sampling.forecast import forecast


@pytest.mark.parametrize("model", ["openai:x", "anthropic:x"])
def test_none_is_asked_for_probed_for_or_missed(api, model):
    run = woc_ray.ask("How many beans?", model, n=5, greedy=False, out="run", progress=False)
    assert sum(len(call.texts) for call in api.calls) == len(run.samples) == 5
    assert not api.probes
    assert run.complete
    assert summary()["warnings"] == []
    [row] = summary()["estimates"]
    assert (row["n_missing"], row["greedy"], row["greedy_status"]) == (0, None, None)


def test_a_later_run_adds_it_in_the_same_default_folder(api):
    folder = woc_ray.ask("How many beans?", "openai:x", n=5, greedy=False, progress=False).folder
    api.calls.clear()
    run = woc_ray.ask("How many beans?", "openai:x", n=5, progress=False)
    assert run.folder == folder
    assert [call.is_greedy for call in api.calls] == [True]
    assert run.estimates["greedy_status"].tolist() == ["ok"]


def test_a_stored_one_stays_and_other_questions_need_none(api):
    draw(questions=["a"], n=3)
    run = draw(questions=["a", "b"], n=3, greedy=False).run
    assert [row["greedy_status"] for row in summary()["estimates"]] == ["ok", None]
    assert draw(questions=["a"], n=3).run.complete
    assert len(run.samples) == sum(len(call.texts) for call in api.calls) == 7
    assert_every_index_once("run", 3, crowds=2)


def test_a_dry_run_counts_it_only_if_it_is_wanted(api):
    def replies(**settings):
        return forecast(study_of(n=5, **settings), "run")["models"][0]["replies"]

    assert (replies(), replies(greedy=False)) == (6, 5)
    draw(n=5, greedy=False)
    assert (replies(), replies(greedy=False)) == (1, 0)


def test_the_saving_of_a_margin_is_of_all_the_samples(api):
    draw(n=500, until="50%", greedy=False)
    assert "of 500 samples" in next(stopping_notes(summary()["estimates"]))
