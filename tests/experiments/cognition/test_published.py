"""The figures here are those of Schulze Buschoff et al. (2025), or of their saved output where they only plot one."""

import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from tests.experiments.cognition.results import one
from woc_ray.experiments.cognition.regression import Fitter
from woc_ray.experiments.cognition.scores import score_published
from woc_ray.experiments.cognition.tasks import MODELS


@pytest.mark.parametrize(
    ("experiment", "question", "statistic", "out_of", "expected"),
    [
        ("towers", "background", "accuracy", 100, [100, 100, 98, 100, 100]),
        ("towers", "block_colours", "accuracy", 100, [18, 16, 5, 98, 89]),
        ("towers", "block_colours", "accuracy_by_words", 100, [24, 24, 7, 98, 92]),
        ("towers", "stability", "accuracy", 100, [45, 50, 49, 60, 58]),
        ("jenga", "count", "distance", 1, [4.262, 2.786, 3.810, 2.024, 1.333]),
        ("jenga", "falling", "distance", 1, [2.488, 8.268, 9.732, 3.390, 4.634]),
        ("jenga", "falling", "distance_to_people", 1, [1.507, 6.243, 7.854, 1.817, 2.543]),
        ("michotte", "background", "accuracy", 18, [0, 10, 14, 18, 18]),
        ("michotte", "direction", "accuracy", 18, [0, 13, 0, 9, 2]),
        ("astronaut", "background", "accuracy", 16, [12, 12, 9, 16, 16]),
        ("astronaut", "count", "accuracy", 16, [9, 9, 0, 15, 9]),
        ("help_or_hinder", "background", "accuracy", 24, [0, 22, 17, 24, 24]),
        ("help_or_hinder", "count", "accuracy", 24, [4, 4, 7, 16, 15]),
    ],
)
def test_the_models_scores(published, experiment, question, statistic, out_of, expected):
    found = [one(published, experiment, question, model, statistic)["value"] * out_of for model in MODELS]
    assert found == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("towers", "stability", "human", "accuracy"), {"value": 0.65607}),
        (("towers", "stability", "random", "accuracy"), {"value": 0.5}),
        (("michotte", "direction", "random", "accuracy"), {"value": 0.5}),
        (("towers", "stability", "GPT-4V", "odds_ratio"), {"value": 2.597, "p": 0.0289}),
        (("towers", "stability", "CLAUDE-3", "odds_ratio"), {"value": 2.016, "p": 0.078}),
        (("jenga", "falling", "human", "distance"), {"value": 2.675, "n": 41}),
        (("jenga", "falling", "human", "distance_to_people"), {"value": 1.653}),
        (("jenga", "falling", "random", "distance"), {"value": 4.354}),
        (("jenga", "falling", "random", "distance_to_people"), {"value": 2.250}),
        (("jenga", "falling", "GPT-4V", "t"), {"value": 2.590, "p": 0.011, "df": 80}),
    ],
)
def test_people_baselines_and_tests(published, names, expected):
    row = one(published, *names)
    assert {key: row[key] for key in expected} == pytest.approx(expected, abs=5e-4)


def test_the_prompting_analysis(published):
    rows = [row for row in published if row["statistic"] == "pearson_r"]
    assert len(rows) == 24
    assert all(row["note"] for row in rows if row["value"] is None)
    assert {
        (row["variant"], row["model"], row["question"]): round(row["value"], 4) for row in rows if row["value"]
    } == {
        ("standard_single_number", "GPT-4V-Preview", "reward"): 0.3323,
        ("standard_single_number", "FUYU", "reward"): -0.2927,
        ("simplified_single_number", "GPT-4V", "reward"): 0.4140,
        ("simplified_single_number", "GPT-4V-Preview", "cost"): 0.1290,
        ("simplified_single_number", "FUYU", "cost"): 0.1316,
        ("simplified_single_number", "FUYU", "reward"): -0.1858,
        ("standard_step_by_step", "GPT-4V", "cost"): -0.3008,
        ("standard_step_by_step", "GPT-4V", "reward"): 0.5139,
        ("standard_step_by_step", "GPT-4V-Preview", "reward"): 0.2425,  # the paper leaves two replies unread: 0.2355
        ("simplified_step_by_step", "GPT-4V", "cost"): -0.1611,
        ("simplified_step_by_step", "GPT-4V", "reward"): 0.0055,
    }


def test_the_fitted_tables_are_the_authors_32(data, least_squares):
    score_published(data, Fitter())
    references = pd.read_csv(data / "reference_fits.csv")
    assert len(least_squares) == len(references) == 32
    for fit in references.itertuples():
        ours = least_squares[f"{fit.experiment} {fit.question}: {fit.model.replace('HUMAN', 'human')}, published"]
        theirs = pd.read_csv(data / fit.table).dropna(subset=["Model", "Human"])
        assert len(ours.y) == fit.rows
        assert np.corrcoef(ours.x, ours.y)[0, 1] == pytest.approx(theirs["Model"].corr(theirs["Human"]), abs=1e-6)


def test_json_has_one_row_per_statistic_and_says_why_one_is_missing(copy, least_squares, woc):
    status, out, _ = woc("cognition", "score", "--published", "--data", copy, "--json")
    rows = [row for row in out["results"] if row["statistic"] != "pearson_r"]
    assert (status, out["warnings"]) == (0, [])
    names = Counter((row["experiment"], row["question"], row["model"], row["statistic"]) for row in rows)
    assert set(names.values()) == {1}
    assert len({tuple(row) for row in out["results"]}) == 1
    assert all(row["note"] for row in rows if row["value"] is None)
    assert all(row["low"] <= row["value"] <= row["high"] for row in rows if row["low"] is not None)
    constant = one(rows, "jenga", "responsibility", "OTTER", "b")
    assert (constant["value"], constant["note"]) == (None, "always gives the same answer (50)")
    assert one(rows, "michotte", "outcome", "CLAUDE-3", "pseudo_r")["high"] < 0


def test_without_numpyro_the_rest_is_printed(copy, woc, monkeypatch):
    monkeypatch.setitem(
        sys.modules, "woc_ray.experiments.cognition.posterior", None
    )  # SciPy would trip on a None for JAX
    status, out, err = woc("cognition", "score", "--published", "--data", copy)
    assert status == 0
    assert "2.597 (p 0.029)" in out
    assert "ADAPTER: no coefficient: always gives the same answer" in out
    assert (err.count("pip install"), err.count("The regressions are left out")) == (1, 1)


def test_windows_line_ends_and_real_worker_numbers_change_nothing(data, copy, least_squares):
    for name in ("intention", "counterfactual"):
        rows = pd.read_csv(copy / f"data/agents_{name}.csv")
        rows["workerid"] = 2000 - 7 * rows["workerid"]
        rows.to_csv(copy / f"data/agents_{name}.csv", index=False, lineterminator="\r\n")
    assert score_published(copy, Fitter(), ["help_or_hinder"]) == score_published(data, Fitter(), ["help_or_hinder"])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("data/tower_human_data.csv", None),
        ("data/tower_human_data.csv", lambda content: content[:20_000]),
        ("data/LERER_RESULTS_NEW.csv", lambda content: content.replace(b"GPT-4V", b"GPT-5")),
        ("data/exp1_prediction.RData", lambda content: content[:1000]),
        ("data/JENGA_RESULTS_REV2.csv", lambda content: content.replace(b";7;7;4;", b";7;seven;4;")),
        ("data/MICHOTTE_RESULTS_REV2.csv", lambda content: content + b"\n1,color,a,b,c,d,e\n"),
        ("data/agents_intention.csv", lambda content: b""),
        ("eval/results/prompt_analysis/3_basic_cot_comb.csv", lambda content: content[:3000]),
    ],
)
def test_a_missing_or_damaged_file_is_named_before_any_fit(copy, woc, least_squares, name, damage):
    if damage:
        (copy / name).write_bytes(damage((copy / name).read_bytes()))
    else:
        (copy / name).unlink()
    status, out, err = woc("cognition", "score", "--published", "--data", copy)
    assert (status, out, least_squares) == (2, "", {})
    assert name in err
    assert err.count("\n") == 1


def test_there_must_be_something_to_score(woc):
    status, _, err = woc("cognition", "score")
    assert status == 2
    assert "--published" in err
