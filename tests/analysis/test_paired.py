import numpy as np
import pytest
from scipy import optimize, stats

from benchmarks.coverage import median_coverage, paired_coverage
from woc_ray.analysis.paired import _sign_flip_interval, paired_interval

SKEWED = np.random.default_rng(3).lognormal(0, 1, 10) - 0.7


def test_the_sign_flip_interval_holds_just_the_shifts_that_scipys_test_accepts():
    def p(shift):
        return stats.permutation_test([SKEWED - shift], np.mean, permutation_type="samples").pvalue

    low, high = _sign_flip_interval(SKEWED, 0)
    assert max(p(low - 1e-7), p(high + 1e-7)) <= 0.05 < min(p(low + 1e-7), p(high - 1e-7))


def test_the_end_in_the_long_tail_solves_halls_cubic():
    n, skew = len(SKEWED), stats.skew(SKEWED)

    def statistic(mean):
        w = (SKEWED.mean() - mean) / SKEWED.std(ddof=1)
        return np.sqrt(n) * (w + skew * w**2 / 3 + skew**2 * w**3 / 27 + skew / (6 * n))

    high = optimize.brentq(lambda mean: statistic(mean) - stats.t.ppf(0.025, n - 1), -1e3, 1e3)
    low = _sign_flip_interval(SKEWED, 0)[0]
    assert paired_interval(SKEWED.tolist(), 0) == pytest.approx((low, high))
    assert paired_interval((-SKEWED).tolist(), 0) == pytest.approx((-high, -low))


def test_with_many_normal_differences_it_is_students():
    gains = np.random.default_rng(1).normal(1, 1, 400)
    students = stats.ttest_1samp(gains, 0).confidence_interval()
    assert paired_interval(gains.tolist(), 5) == pytest.approx(students, abs=0.01)


def test_few_equal_and_wild_differences():
    assert paired_interval([1, 2, 3, 4, 5], 0) == (None, None)
    assert paired_interval([0] * 8, 0) == (0, 0)
    assert paired_interval([2.5] * 8, 0) == (2.5, 2.5)
    low, high = paired_interval([1e300, *range(14)], 0)
    assert 0 < low < 1e300 / 15 < high < float("inf")


def test_coverage_on_skewed_errors():
    assert paired_coverage((0, 1), (0, 1), trials=400)[0] > 0.93
    ours, students = paired_coverage((0, 1), (-1, 0.5), trials=400)
    assert ours > max(0.89, students + 0.03)
    assert 0.94 < median_coverage(30, rounded=False, trials=600) < 0.98
