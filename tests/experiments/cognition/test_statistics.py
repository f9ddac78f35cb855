from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from woc_ray.experiments.cognition import statistics
from woc_ray.experiments.cognition.statistics import Undefined, design, one_each, typical


def test_a_single_samples_accuracy_is_its_expectation_and_no_answer_is_wrong():
    replies = {"1": Counter({"white": 5, "gray": 1, "red": 2, None: 2}), "2": Counter({"white": 1, None: 1})}
    found = statistics.accuracy(replies, dict.fromkeys("12", ("white", "gray")))
    assert found["value"] == pytest.approx((0.6 + 0.5) / 2)


@pytest.mark.parametrize("right", [0, 7, 18])
def test_accuracy_has_wilsons_interval(right):
    replies = one_each({str(image): float(image < right) for image in range(18)})
    found = statistics.accuracy(replies, dict.fromkeys(replies, (1.0,)))
    assert (found["low"], found["high"]) == pytest.approx(
        tuple(stats.binomtest(right, 18).proportion_ci(method="wilson"))
    )


def test_a_single_samples_distance_skips_no_answer_and_weighs_images_alike():
    replies = {"1": Counter({2.0: 30, 8.0: 10, None: 60}), "2": Counter({5.0: 1}), "3": Counter({None: 4})}
    assert statistics.distance(replies, {"1": 4, "2": 4, "3": 4})["value"] == pytest.approx((2.5 + 1) / 2)


def test_the_typical_replication_is_the_median_one_whatever_the_order():
    replies = {str(image): Counter({0.0: 1, 1.0: 3}) for image in range(40)}
    answers = typical(replies, np.sum)
    assert answers.sum() == 30
    backwards = {item: Counter({1.0: 3, 0.0: 1}) for item in reversed(replies)}
    assert typical(backwards, np.sum)[::-1].tolist() == answers.tolist()


def test_single_samples_are_noisier_than_their_crowd():
    people = {str(image): float(image) for image in range(40)}
    replies = {item: Counter({mean - 20: 1, mean: 1, mean + 20: 1}) for item, mean in people.items()}
    signal, noise = np.var(range(40)), 800 / 3
    assert statistics.pearson_r(replies, people)["value"] == pytest.approx((signal / (signal + noise)) ** 0.5, abs=0.02)


def test_a_rare_stray_sample_gives_no_correlation():
    replies = {str(image): Counter({5.0: 999, 6.0: 1}) for image in range(10)}
    with pytest.raises(Undefined, match=r"same answer \(5\)"):
        statistics.pearson_r(replies, {item: float(item) for item in replies})


def test_a_faultless_model_has_a_p_value_and_no_odds_ratio():
    truth = {str(image): float(image % 2) for image in range(6)}
    found = statistics.odds_ratio(one_each(truth), truth)
    assert found["p"] == pytest.approx(1 / 20)
    assert "value" not in found
    assert "infinite" in found["note"]


def test_sensitivity_compares_distributions():
    before = {"1": Counter({0.0: 2, 100.0: 2}), "2": Counter({0.0: 4})}
    after = {"1": Counter({0.0: 5, 100.0: 5}), "2": Counter({0.0: 2, 80.0: 1, None: 1})}
    assert statistics.changed(after, before)["value"] == pytest.approx(0.5 / 2)
    assert statistics.shift(after, before)["value"] == pytest.approx(80 / 3 / 2)


@pytest.mark.parametrize(
    ("outcomes", "why"),
    [
        ({}, "no usable answer"),
        ({"0": 1, "1": np.nan}, "only one"),
        ({"0": 1, "1": 0}, "only 2"),
        ({"0": 1, "1": 1, "2": 1}, "same answer"),
        ({"0": 0, "1": 1, "2": 1, "3": 1}, "separate"),
    ],
)
def test_answers_that_give_no_regression(outcomes, why):
    people = pd.DataFrame([(p, str(i), float(i % 2)) for p in range(3) for i in range(4)])
    with pytest.raises(Undefined, match=why):
        design(outcomes, people.set_axis(["person", "item", "answer"], axis=1), trials=1)
