import math

import numpy as np
import pytest
from scipy import stats as reference

from woc_ray.analysis import conformal
from woc_ray.analysis.calibration import narrow_pass_warning
from woc_ray.analysis.conformal import Known, held_out, questions_needed, scores


def questions(rng, n, factor=1.0, exponent=1.0, spread=0.3):
    medians = rng.lognormal(4, 1, n)
    return list(zip(medians, factor * medians**exponent * rng.lognormal(0, spread, n), strict=True))


def conforms(pairs, level):
    """Whether the last pair is in the full conformal set, the slow way."""
    x, y = np.log(pairs).T
    design = np.stack([np.ones_like(x), x], axis=1)
    left_out = [y[i] - design[i] @ np.linalg.lstsq(np.delete(design, i, 0), np.delete(y, i))[0] for i in range(len(x))]
    residuals = np.abs(y - x)
    gains = residuals - np.abs(left_out)
    if gains.mean() / reference.sem(gains) > reference.t.ppf(0.95, len(x) - 1):
        residuals = np.abs(left_out) * np.sqrt(1 - np.diag(design @ np.linalg.pinv(design)))
    return (residuals < residuals[-1]).sum() < math.ceil(level * len(x))


@pytest.mark.parametrize("factor", [1, 1.4, 1.5, 1.6, 3])
def test_the_interval_holds_the_full_conformal_set_and_little_else(factor, monkeypatch):
    pairs = questions(np.random.default_rng(3), 11, factor)
    low, high = Known.of(pairs).interval(60, 0.8)
    inside = [truth for truth in np.geomspace(low / 1.5, high * 1.5, 70) if conforms([*pairs, (60, truth)], 0.8)]
    assert low <= min(inside) <= max(inside) <= high
    monkeypatch.setattr(conformal, "_CELLS", 4000)  # what it holds beyond the set is down to the size of its cells
    assert Known.of(pairs).interval(60, 0.8) == pytest.approx((min(inside), max(inside)), rel=0.04)


@pytest.mark.parametrize("factor", [1, 1.45, 4])  # at 1.45 the choice whether to correct falls either way
def test_new_questions_are_covered_as_often_as_stated(factor):
    rng, held = np.random.default_rng(0), []
    for _ in range(1000):
        (median, truth), *pairs = questions(rng, 10, factor)
        low, high = Known.of(pairs).interval(median, 0.8)
        held.append(low <= truth <= high)
    assert 0.775 < np.mean(held) < 0.88


def test_an_unbiased_model_is_seldom_corrected_and_a_biased_one_always():
    rng = np.random.default_rng(0)
    assert sum(Known.of(questions(rng, 20)).correction_helps for _ in range(200)) < 10
    assert all(Known.of(questions(rng, 20, factor=3)).correction_helps for _ in range(200))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_power_law_is_recovered(sign):
    pairs = questions(np.random.default_rng(0), 30, factor=0.5, exponent=1.3, spread=0.001)
    known = Known.of([(sign * median, sign * truth) for median, truth in pairs])
    truth = sign * 0.5 * 80**1.3
    assert known.estimate(sign * 80) == pytest.approx(truth, rel=0.001)
    assert known.interval(sign * 80, 0.9) == pytest.approx((truth, truth), rel=0.005)


def test_a_model_that_is_always_right_is_left_alone():
    known = Known.of([(value, value) for value in range(1, 21)])
    assert known.estimate(7.3) == 7.3
    assert known.interval(7.3, 0.9) == pytest.approx((7.3, 7.3))


def test_a_model_that_always_says_the_same_gets_a_plain_factor():
    known = Known.of([(10, truth) for truth in [50, 200] * 10])
    assert (known.estimate(10), known.estimate(20)) == pytest.approx((100, 200))
    assert known.interval(10, 0.9)[0] <= 50


@pytest.mark.parametrize(("level", "beyond", "needed"), [(0.5, 0, 1), (0.9, 0, 9), (0.95, 0, 19), (0.9, 2, 29)])
def test_an_interval_takes_just_as_many_questions_as_is_said(level, beyond, needed):
    pairs = [(5, 0)] * beyond + questions(np.random.default_rng(0), needed - beyond)
    assert questions_needed(level, beyond) == needed
    assert Known.of(pairs).interval(50, level)
    assert Known.of(pairs[:-1]).interval(50, level) is None


def test_a_held_out_truth_does_not_move_what_is_said_of_it():
    pairs = questions(np.random.default_rng(0), 15, factor=2)
    before, after = (next(held_out([(40, truth), *pairs], 0.9)) for truth in (80, 1e9))
    assert before[2:] == after[2:]


def test_a_correction_that_fails_the_nested_test_is_warned_of():
    rng, outcomes = np.random.default_rng(0), set()
    for factor in [1.3] * 40 + [3]:
        if Known.of(pairs := questions(rng, 10, factor)).correction_helps:
            report = {"model": "m", "variant": "v", "condition": "verbal", "correction": True}
            report |= scores(list(held_out(pairs, 0.95)))
            median, _, calibrated = (row["log_error"] for row in report["errors"])
            outcomes.add((calibrated > median, bool(narrow_pass_warning(report))))
    assert outcomes == {(True, True), (False, False)}


def test_wild_numbers_overflow_nothing():
    pairs = [(10.0**power, 10.0 ** (-power if power % 40 else power)) for power in range(-300, 301, 20)]
    found = scores(list(held_out(pairs, 0.9)))
    assert all(row["log_error"] is None or math.isfinite(row["log_error"]) for row in found["errors"])
    assert found["width"] is None or math.isfinite(found["width"])
