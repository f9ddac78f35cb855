import itertools
import math
import statistics
from collections import Counter

import numpy as np
import pytest

from tests.helpers import draw, summary
from woc_ray import stats
from woc_ray.analysis.pooling import log_median_variance, split_error
from woc_ray.cli.runner import print_run


def answer_by_model(api, **answers):
    api.reply = lambda call, seed: f"Final answer: {answers[call.body['model']]}"


def test_a_large_member_weighs_no_more_than_a_small_one(api, capsys):
    answer_by_model(api, a=10, b=100, c=400, d="no idea")
    questions = [{"question": "q", "answer": 200}]
    draw(questions=questions, models=["openai:a"], n=60)
    run = draw(questions=questions, models=["openai:b", "openai:c", "openai:d"], n=6, extract="never").run
    found = run.to_dict()
    expected = {"median": 100, "n_members": 3, "n_read": 72, "lowest_member": 10, "highest_member": 400}
    assert found["pooled"][0].items() >= expected.items()
    assert [row["error"] for row in found["pooled_errors"]] == pytest.approx([0.5, (0.95 + 0.5 + 1) / 3])
    assert [row["bias"] for row in found["bias_and_noise"]] == pytest.approx([*np.log([20, 2, 2]), None])
    assert len(found["estimates"]) == 4
    print_run(run, as_json=False)
    out = capsys.readouterr().out
    assert all(part in out for part in ("Pooled", "10 to 400", "share that is bias", "100%", "log error"))


def test_labels_are_pooled_by_their_mode(api):
    answer_by_model(api, a="yes", b="no", c="no")
    questions = [{"question": "q", "type": "yes_no"}]
    draw(questions=questions, models=["openai:a"], n=20)
    draw(questions=questions, models=["openai:b", "openai:c"], n=2)
    assert [(row["estimate"], row["median"]) for row in summary()["pooled"]] == [("no", None)]


def test_one_member_is_no_pool(api):
    draw(n=2)
    assert summary()["pooled"] == summary()["pooled_errors"] == []


def test_an_even_split_is_exact_whatever_the_sizes():
    assert stats.lower_median(stats.pooled([dict.fromkeys(range(10), 1), {50: 3, 60: 4}])) == 9
    assert stats.lower_median(stats.pooled([{}, {}])) is None


def test_log_error_skips_what_has_no_logarithm_and_says_so():
    found = stats.mean_errors("median", [(50, 100), (-200, -100), (0, 100), (-5, 100), (5, 0), (None, 100)])
    assert (found["log_error"], found["log_se"]) == pytest.approx((math.log(2), 0))
    assert (found["n_questions"], found["n_log_questions"]) == (4, 2)
    assert stats.log_error(1e300, 1e-300) == pytest.approx(600 * math.log(10))


@pytest.mark.parametrize("answers", [[1, 2, 2, 7, 30], [-3, -4, -9, -9, -20, -21]])
def test_the_variance_is_that_over_every_resample(answers):
    medians = map(statistics.median_low, itertools.product(answers, repeat=len(answers)))
    found = log_median_variance(Counter(answers), statistics.median_low(answers))
    assert found == pytest.approx(np.log(np.abs(list(medians))).var())


def test_answers_of_zero_and_below_leave_the_noise_finite():
    assert 0 < split_error([(Counter([-1, 0, 5, 6, 7]), 5, 5)])["noise"] < 1


@pytest.mark.parametrize(("bias", "n"), [(0, 25), (0.3, 25), (0.3, 400)])
def test_a_known_bias_and_noise_are_recovered(bias, n):
    rng = np.random.default_rng(0)
    crowds = [Counter(rng.lognormal(sign * bias, 1, n).tolist()) for sign in [1, -1] * 300]
    found = split_error((counts, stats.lower_median(counts), 1) for counts in crowds)
    assert found["bias"] == pytest.approx(bias, abs=0.05)
    assert found["noise"] == pytest.approx(math.sqrt(math.pi / 2 / n), rel=0.15)
