import statistics
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import quantile_test

from woc_ray import stats
from woc_ray.types import digest

answers = st.lists(st.integers(-20, 20).map(float) | st.floats(-1e308, 1e308), min_size=1, max_size=60)


@given(answers)
def test_median_mode_and_mean_agree_with_the_standard_library(values):
    counts = Counter(values)
    assert stats.lower_median(counts) == statistics.median_low(values)
    assert stats.mode(counts, 1) in statistics.multimode(values)
    assert stats.mean(counts) == statistics.mean(values)


def test_the_statistics_of_nothing_are_none():
    assert [stats.lower_median({}), stats.mode({}, 1), stats.mean({}), *stats.median_interval({})] == [None] * 5


def test_a_tied_mode_follows_the_seed_and_not_the_order():
    forwards, backwards = {1.0: 2, 2.0: 2, 3.0: 1}, {3.0: 1, 2.0: 2, 1.0: 2}
    modes = [stats.mode(forwards, seed) for seed in range(200)]
    assert modes == [stats.mode(backwards, seed) for seed in range(200)]
    assert 70 < modes.count(1.0) < 130
    assert set(modes) == {1.0, 2.0}


@pytest.mark.parametrize("n", [6, 7, 10, 31, 100, 1001])
def test_the_interval_is_scipys(n):
    values = np.random.default_rng(n).normal(size=n)
    assert stats.median_interval(Counter(values)) == tuple(quantile_test(values).confidence_interval(0.95))


def test_five_answers_give_no_interval():
    assert stats.median_interval(Counter(range(5))) == (None, None)


def test_normalised_error_is_never_negative_or_infinite():
    assert stats.normalised_error(93, 62) == 0.5
    assert stats.normalised_error(-30, -60) == 0.5
    assert [stats.normalised_error(*pair) for pair in [(1, 0), (None, 1), (1, None), (1e308, 1e-9)]] == [None] * 4


@pytest.mark.parametrize("n", [1, 2, 5, 19, 20, 21, 100, 1001])
def test_the_quantiles_are_numpys_inverted_cdf(n):
    values = np.random.default_rng(n).integers(0, 500, n).tolist()
    expected = np.percentile(values, [5, 25, 75, 95], method="inverted_cdf")
    assert list(stats.quantiles(Counter(values))) == list(expected)


@pytest.mark.parametrize("sizes", [(3, 3), (5, 5), (5, 4), (3, 40), (20, 20)])
@pytest.mark.parametrize("gap", [0, 1, 5])
def test_the_pooled_interval_holds_the_mixtures_median(sizes, gap):
    draw = np.random.default_rng(0)
    held = 0
    for _ in range(2000):
        members = [Counter(draw.normal(centre, 1, n).tolist()) for centre, n in zip((-gap, gap), sizes, strict=True)]
        low, high = stats.pooled_interval(members)
        held += low <= 0 <= high
    assert held >= 0.94 * 2000
    assert stats.pooled_interval(members[1:]) == stats.median_interval(members[1])


@given(st.sets(st.floats(allow_nan=False, allow_infinity=False), min_size=1) | st.sets(st.text(), min_size=1))
def test_a_tie_goes_to_the_answer_with_the_lowest_digest_as_in_stored_runs(answers):
    tie_breaker = (7, "crowd")
    expected = min(answers, key=lambda answer: digest(tie_breaker, answer))
    assert stats.mode(dict.fromkeys(answers, 2), tie_breaker) == expected


@pytest.mark.parametrize("n", [6, 8, 9, 17, 100, 2000, 2001])
def test_the_interval_starts_at_the_binomial_quantile(n):
    from scipy.stats import binom

    low, high = stats.median_interval(dict.fromkeys(map(float, range(1, n + 1)), 1))
    assert (low, high) == (binom.ppf(0.025, n, 0.5), n + 1 - low)
