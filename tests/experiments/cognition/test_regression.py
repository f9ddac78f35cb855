import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.experiments.cognition.results import one
from woc_ray.experiments.cognition import regression
from woc_ray.experiments.cognition.regression import Fitter, r_squared
from woc_ray.experiments.cognition.scores import Respondent, benchmarks, fit_warnings, score, score_published
from woc_ray.experiments.cognition.statistics import Design
from woc_ray.experiments.cognition.tasks import load_tasks


def made_up(trials=0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=60).astype(float)
    return Design(rng.binomial(trials or 9, 0.3 + 0.3 * x).astype(float), x, np.arange(60) % 4, trials)


@pytest.mark.parametrize("trials", [0, 1, 107])
def test_pooled_r_squared_is_that_of_the_rows(trials):
    design, (intercepts, slopes) = made_up(trials), np.random.default_rng(1).normal(size=(2, 5, 4))
    expected = intercepts[:, design.person] + slopes[:, design.person] * design.x
    expected = trials * expit(expected) if trials else expected
    explained, left = expected.var(axis=1), (design.y - expected).var(axis=1)
    assert r_squared(design, intercepts, slopes) == pytest.approx(explained / (explained + left))


def test_fits_are_cached_by_their_table_and_a_damaged_one_is_redone(least_squares):
    first = Fitter()(made_up(), "first")
    assert Fitter()(made_up(), "again") == first
    assert Fitter()(made_up(seed=1), "other") != first
    for file in regression.cache_folder().glob("fits/*"):
        file.write_text('{"b": 0.')
    assert Fitter()(made_up(), "redone") == first
    for file in regression.cache_folder().glob("fits/*"):
        file.write_text(file.read_text().replace('"b": ', '"b": 1'))
    assert Fitter()(made_up(), "changed") == first
    assert list(least_squares) == ["first", "other", "redone", "changed"]


@pytest.mark.parametrize("fault", [{"r_hat": 1.02}, {"effective_size": 399.0}, {"divergences": 1}])
def test_a_fit_that_does_not_converge_is_tried_harder_and_then_flagged(data, monkeypatch, fault):
    posterior, attempts = pytest.importorskip("woc_ray.experiments.cognition.posterior"), []

    def sample(design, *, acceptance, thinning, seed):
        attempts.append(thinning)
        lines = np.full((2, 10, design.n_people), 0.1)
        return posterior.Posterior(np.full(10, 0.1), *lines, 1.0, 1000.0, 0)._replace(**fault)

    monkeypatch.setattr(posterior, "sample", sample)
    task, fitter = load_tasks(data, ["michotte"])[-1], Fitter()
    rows = list(benchmarks(task, task.items, fitter))
    assert attempts[0] < attempts[-1]
    assert [row["converged"] for row in rows] == [False] * 3
    (warning,) = fit_warnings(rows, fitter)
    assert "did not converge" in warning


@pytest.mark.slow
def test_two_real_fits_are_the_papers(data):
    pytest.importorskip("numpyro")
    tasks, fitter = {task.question: task for task in load_tasks(data, ["michotte", "astronaut"])}, Fitter()
    people = benchmarks(tasks["outcome"], tasks["outcome"].items, fitter)
    claude = score(tasks["reward"], Respondent("CLAUDE-3", None, ""), tasks["reward"].published["CLAUDE-3"], fitter)
    for (b, r2, _), slope, explained in [(people, [0.85, 0.69, 1.03], 0.556), (claude, [0.39, 0.11, 0.66], 0.110)]:
        assert b["converged"]
        assert [b["value"], b["low"], b["high"]] == pytest.approx(slope, abs=0.03)
        assert r2["value"] == pytest.approx(explained, abs=0.01)


@pytest.mark.opt_in
def test_every_fit_is_the_authors(data):
    results, references = score_published(data, Fitter()), pd.read_csv(data / "reference_fits.csv")
    assert sum(row["statistic"] == "b" and row["value"] is not None for row in results) == len(references)
    for fit in references.itertuples():
        names = (fit.experiment, fit.question, fit.model.replace("HUMAN", "human"))
        b, r2, pseudo_r = (one(results, *names, statistic) for statistic in ("b", "r2", "pseudo_r"))
        assert b["converged"], names
        assert [b["value"], b["low"], b["high"]] == pytest.approx([fit.b, fit.b_low, fit.b_high], abs=0.03), names
        assert [r2["value"], r2["low"], r2["high"]] == pytest.approx([fit.r2, fit.r2_low, fit.r2_high], abs=0.01), names
        assert pseudo_r["value"] == pytest.approx(fit.pseudo_r, abs=0.01), names
