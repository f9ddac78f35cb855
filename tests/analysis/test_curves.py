from collections import Counter
from itertools import combinations
from statistics import multimode

import numpy as np
import pytest

from woc_ray import stats
from woc_ray.analysis.curves import curves, one_sample_error

ANSWERS = [1, 2, 2, 5, 9, 9, 9, 30, 200]


def curves_of(crowds, truth=8.0, seed=1):
    counts = [Counter(map(float, answers)) for answers in crowds]
    rows = [
        {"model": "m", "variant": "v", "condition": "c", "question_id": str(place), "answer": truth}
        | {"median": stats.lower_median(each), "mode": stats.mode(each, 0)}
        for place, each in enumerate(counts)
    ]
    return {(row["method"], row["n_samples"]): row for row in curves(rows, counts, seed)}


@pytest.mark.parametrize("size", [1, 3, 5])
def test_the_curves_and_their_standard_errors_agree_with_every_possible_subset(size):
    questions, points = 100, curves_of([ANSWERS] * 100)
    subsets = list(combinations(ANSWERS, size))
    candidates = {"median": [[np.quantile(s, 0.5, method="lower")] for s in subsets], "mode": map(multimode, subsets)}
    for method, tied in candidates.items():
        errors = [abs(np.array(values) - 8) / 8 for values in tied]
        mean, square = np.mean([each.mean() for each in errors]), np.mean([(each**2).mean() for each in errors])
        se = np.sqrt((square - mean**2) / questions / 30)
        assert points[method, size]["error"] == pytest.approx(mean, abs=3.5 * se)
        assert points[method, size]["se"] == pytest.approx(se, rel=0.4)


def test_a_curve_ends_at_the_error_of_the_whole_crowds_whatever_their_sizes():
    points = curves_of([ANSWERS, [4], []])
    assert sorted({size for _, size in points}) == [1, 3, 5, 9]
    assert points["median", 9]["error"] == pytest.approx((1 / 8 + 4 / 8) / 2)
    assert (points["median", 9]["se"], points["median", 9]["n_questions"]) == (0, 2)


def test_the_seed_alone_decides_and_not_the_order_of_arrival():
    assert curves_of([ANSWERS]) == curves_of([ANSWERS[::-1]]) != curves_of([ANSWERS], seed=2)


def test_a_billion_answers_are_never_laid_out():
    row = {
        "model": "m",
        "variant": "v",
        "condition": "c",
        "question_id": "q",
        "answer": 4.0,
        "median": 2.0,
        "mode": 2.0,
    }
    points = curves([row], [{2.0: 6 * 10**8, 8.0: 4 * 10**8}], 1)
    assert [point["error"] for point in points if point["n_samples"] >= 1000] == [0.5] * 8


def test_wild_answers_and_truths_give_finite_errors_of_the_right_sign():
    assert all(0 <= row["error"] < np.inf for row in curves_of([[1e308, -1e308, 0, 3]], truth=-1e-3).values())
    assert curves_of([ANSWERS], truth=0.0) == curves_of([ANSWERS], truth=None) == {}
    assert one_sample_error({1.0: 3, -6.0: 1}, -2.0) == pytest.approx((3 * 1.5 + 2) / 4)
