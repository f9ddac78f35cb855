import json
import math
import random
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import woc_ray
from tests.cli.test_commands import call  # noqa: F401
from tests.helpers import draw
from tests.shared_data import ROOT, shared

SPREADS = {"good": 0.1, "fair": 0.15, "poor": 1.5}
PRICES = {"good": 10, "fair": 2, "poor": 1}
MODELS = [{"name": f"openai:{name}", "prices": {"input": price, "output": 4 * price}} for name, price in PRICES.items()]
CALIBRATED = ["calibrated", "truth_low", "truth_high"]
FILE = "known/calibration.json"


@pytest.fixture
def woc(call, api):  # noqa: F811
    """The command line, with models that stray from the number in the question by their own amounts."""

    def reply(request, seed):
        truth, model = int(re.search(r"\d+", request.prompt)[0]), request.body["model"]
        error = random.Random(f"{model} {truth}").gauss() + 0.3 * random.Random(seed).gauss()
        return f"Final answer: {truth * math.exp(SPREADS[model] * error):.2f}"

    api.reply = reply
    return call


def known(count=30, models=MODELS, unit=None, **settings):
    truths = range(100, 100 + 37 * count, 37)
    questions = [{"question": f"About {truth}?", "answer": truth, "unit": unit} for truth in truths]
    draw("known", questions=questions, models=models, n=4, seed=1, **settings)


def as_json(woc, *arguments):
    status, out, err = woc(*arguments, "--json")
    assert status == 0, err
    return json.loads(out, parse_constant=pytest.fail)


def imported(rows, truths, out="known", type="number"):
    samples = pd.DataFrame(rows, columns=["question_id", "model", "value"])
    asked = pd.DataFrame({"id": [*truths], "question": [f"{key}?" for key in truths], "answer": [*truths.values()]})
    woc_ray.import_samples(samples, asked, out=out, type=type)


def test_the_pool_is_weighted_and_bounded_wherever_results_are_given(woc):
    known()
    pool = as_json(woc, "calibrate", "known")["pool"]
    weights = {row["model"]: row["weight"] for row in pool["weights"]}
    assert weights["openai:poor"] < 0.1 < weights["openai:fair"]
    assert all(part in woc("calibrate", "known")[1] for part in ("The pool: 30 questions", "What to buy", "weight"))

    models = [model["name"] for model in MODELS]
    options = {"n": 4, "out": "new", "calibration": FILE, "progress": False}
    frame = woc_ray.estimate(pd.DataFrame({"size": [500]}), "About {size}?", models, **options)
    estimate, low, high = found = frame[CALIBRATED].iloc[0].tolist()
    assert 100 < low < estimate < high < 2500
    assert woc_ray.load("new", calibration=FILE).pooled[CALIBRATED].iloc[0].tolist() == found
    assert "Pooled and calibrated" in woc("show", "new", "--calibration", FILE, "--table", "out.csv")[1]
    assert pd.read_csv("out.csv")[CALIBRATED].iloc[0].tolist() == pytest.approx(found)
    asked = as_json(woc, "ask", "About 700?", "-m", models[0], "-m", models[1], "-n", 2, "--calibration", FILE)
    assert 300 < asked["pooled"][0]["truth_low"] < asked["pooled"][0]["truth_high"] < 1500
    assert "calibrated" not in json.dumps(woc_ray.load("new").to_dict())

    # The folder also holds the third model, which this call leaves out.
    two = woc_ray.estimate(pd.DataFrame({"size": [500]}), "About {size}?", models[1:], **options)
    assert two.truth_high.item() != high


def test_on_its_own_run_the_pool_gives_the_held_out_figures(woc):
    known()
    learnt = as_json(woc, "calibrate", "known")["pool"]
    [applied] = as_json(woc, "show", "known", "--calibration", FILE)["calibration"]["pooled_errors"]
    assert applied == pytest.approx({key: learnt[key] for key in applied})


def test_the_pool_is_learnt_again_for_other_members_and_another_n(woc):
    """One sample of these models is far off, and the median of many is not."""
    rng = random.Random(0)

    def samples(keys, models, n):
        return [
            (key, model, keys[key] * rng.lognormvariate(0, 0.5)) for key in keys for model in models for _ in range(n)
        ]

    old, new = ({f"{name}{index}": rng.lognormvariate(5, 4) for index in range(120)} for name in "ab")
    imported(samples(old, "xyz", 12), old)
    as_json(woc, "calibrate", "known")
    for models, n in [("x", 1), ("xy", 1), ("xyw", 20)]:
        imported(samples(new, models, n), new, out=models)
        shown = as_json(woc, "show", models, "--calibration", FILE)
        errors = shown["calibration"]["pooled_errors"] or shown["calibration"]["errors"]
        assert 0.8 <= errors[0]["coverage"] < 1
    assert any("not for w" in warning for warning in shown["warnings"])


def test_a_budget_buys_a_study_that_runs_at_that_price_and_takes_the_calibration(woc):
    known()
    dearest = as_json(woc, "calibrate", "known")["frontier"][-1]
    budget = dearest["budget"] / 5
    learnt = as_json(woc, "calibrate", "known", "--budget", budget)
    [row] = [row for row in learnt["frontier"] if row["budget"] == budget]
    assert (row["unit"], learnt["study_file"]) == ("dollars", "known/best-crowd.yaml")
    assert "seed" not in yaml.safe_load(Path(learnt["study_file"]).read_text())
    ran = as_json(woc, "run", learnt["study_file"], "--calibration", FILE, "--out", "bought")
    assert {(each["model"], each["n"]) for each in ran["estimates"]} == {(model, row["n"]) for model in row["models"]}
    assert sum(usage["cost"] for usage in ran["usage"]) / 3 == pytest.approx(row["cost"], rel=0.1)
    assert row["cost"] <= budget
    assert all(each["truth_low"] for each in ran["pooled"] or ran["estimates"])


def test_the_bought_study_keeps_the_pilots_unit_for_the_users_own_questions(woc):
    known(unit="km")
    study = Path(as_json(woc, "calibrate", "known", "--budget", 1)["study_file"])
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"questions": "new.csv"}))
    study.with_name("new.csv").write_text("id,question\nfar,About 500?\n")
    ran = as_json(woc, "run", study, "--calibration", FILE, "--out", "bought")
    assert all(each["truth_low"] and each["unit"] == "km" for each in ran["estimates"])


def test_the_report_draws_the_same_frontier(woc):
    known(12)
    rows = as_json(woc, "calibrate", "known")["frontier"]
    assert woc("report", "known")[0] == 0
    table = pd.read_csv("known/report-files/frontier.csv")
    assert table.error.tolist() == pytest.approx([row["error"] for row in rows])
    assert "Budget per question, in dollars" in Path("known/report.html").read_text(encoding="utf-8")


def test_a_budget_replaces_its_own_study_and_never_an_edited_one(woc):
    known(12)
    study = Path("known/best-crowd.yaml")
    assert [woc("calibrate", "known", "--budget", amount)[0] for amount in (1, "$2")] == [0, 0]
    for text in (study.read_text().replace("About 100", "About 5"), "n: 3\n"):
        study.write_text(text)
        status, _, err = woc("calibrate", "known", "--budget", 1)
        assert (status, "would replace" in err, study.read_text()) == (2, True, text)
    assert woc("calibrate", "known", "--budget", 1, "--out", "other/c.json")[0] == 0
    assert Path("other/best-crowd.yaml").exists()


@pytest.mark.parametrize(
    ("count", "models", "budget", "reason"),
    [
        (10, MODELS, "1e-9", "The cheapest crowd"),
        (9, MODELS, "1", "too small to tell"),
        (10, [MODELS[0], "openai:fair"], "1", "openai:fair has no known price"),
        *[(1, MODELS[:1], budget, "as in 0.02") for budget in ("nan", "inf", "cheap")],
    ],
)
def test_a_budget_that_cannot_be_met_is_refused_and_nothing_is_written(woc, count, models, budget, reason):
    known(count, models)
    status, _, err = woc("calibrate", "known", "--budget", budget)
    assert (status, reason in err) == (2, True), err
    assert not Path(FILE).exists()


def test_prices_that_are_given_after_the_pilot_serve_for_a_budget(woc, api):
    known(10)
    expected = as_json(woc, "calibrate", "known", "--budget", 1)["frontier"]
    shutil.rmtree("known")
    known(10, [model["name"] for model in MODELS])
    asked = len(api.calls)
    known(10)
    found = as_json(woc, "calibrate", "known", "--budget", 1)["frontier"]
    assert [row["cost"] for row in found] == pytest.approx([row["cost"] for row in expected])
    assert len(api.calls) == asked


def test_a_member_whose_correction_beats_the_pool_is_named(woc):
    rng, truths = random.Random(1), {f"q{index}": 100 + 37 * index for index in range(40)}
    errors = {"twice": (math.log(2), 0.05), "noisy": (0, 0.5)}
    rows = [(key, name, truths[key] * rng.lognormvariate(*errors[name])) for key in truths for name in errors]
    imported(rows, truths)
    warnings = as_json(woc, "calibrate", "known")["warnings"]
    assert [each.split()[0] for each in warnings if "alone, once corrected" in each] == ["twice"]


def test_without_prices_the_cost_is_in_tokens(woc):
    known(10, [MODELS[0], "openai:fair"], greedy=False)
    usage, rows = as_json(woc, "show", "known")["usage"], as_json(woc, "calibrate", "known")["frontier"]
    assert {row["unit"] for row in rows} == {"tokens"}
    assert rows[0]["cost"] == pytest.approx(
        usage[0]["input_tokens"] / usage[0]["requests"] + usage[0]["output_tokens"] / 40, rel=0.1
    )


def test_overconfident_forecasts_are_recalibrated_for_the_pool_and_each_member(woc):
    truths = {f"q{index}": "yes" if (index % 2 == 0) == (index % 7 < 5) else "no" for index in range(140)}
    rows = [(key, model, 0.02 if index % 2 else 0.98) for index, key in enumerate(truths) for model in "ab"]
    imported(rows, truths, type="probability")
    imported([("new", model, 0.98) for model in "ab"], {"new": None}, out="new", type="probability")
    assert "log odds =" in woc("calibrate", "known")[1]
    shown = as_json(woc, "show", "new", "--calibration", FILE)
    assert [row["calibrated"] for row in shown["pooled"] + shown["estimates"]] == pytest.approx([5 / 7] * 3, abs=0.02)
    assert "Brier score is 0.2" in woc("show", "known", "--calibration", FILE)[1]
    status, _, err = woc("ask", "About 5?", "-m", "openai:good", "--calibration", FILE)
    assert (status, "whose answer is a probability" in err) == (2, True)
    assert "no prices" in woc("calibrate", "known", "--budget", 1)[2]


@pytest.mark.parametrize(("others_are_right", "winner"), [(0.3, "Paris"), (1, "Rome")])
def test_a_good_member_outvotes_two_poor_ones_only_where_they_were_poor(woc, others_are_right, winner):
    rng, truths = random.Random(0), {f"q{index}": f"city {index}" for index in range(60)}
    rows = [(key, "a", truth) for key, truth in truths.items()]
    rows += [
        (key, m, truth if rng.random() < others_are_right else "no") for key, truth in truths.items() for m in "bc"
    ]
    imported(rows, truths, type="text")
    imported([("new", "a", "Paris"), ("new", "b", "Rome"), ("new", "c", "rome")], {"new": None}, "new", "text")
    assert as_json(woc, "calibrate", "known")["pool"]["is_used"] == (winner == "Paris")
    assert as_json(woc, "show", "new", "--calibration", FILE)["pooled"][0]["calibrated"].title() == winner
    assert woc("show", "known", "--calibration", FILE, "--table", "out.csv")[0] == 0
    assert pd.read_csv("out.csv").calibrated.tolist() == list(truths.values())


def test_a_vote_that_gains_nothing_breaks_its_ties_as_before(woc):
    truths = {f"q{index}": "left" for index in range(8)}
    imported([(key, *vote) for key in truths for vote in [("a", "left"), ("b", "right")]], truths, type="text")
    as_json(woc, "calibrate", "known")
    pooled = woc_ray.load("known", calibration=FILE).pooled
    assert (pooled.calibrated.tolist(), pooled.estimate.nunique()) == (pooled.estimate.tolist(), 2)


def test_a_stored_pool_gives_the_same_values_and_a_file_without_one_says_so(woc):
    imported([("new", "a", 90), ("new", "a", 110), ("new", "b", 300)], {"new": None}, out="new")
    stored = ROOT / "tests/fixtures/calibration-pool.json"
    row = as_json(woc, "show", "new", "--calibration", stored)["pooled"][0]
    assert [row[key] for key in CALIBRATED] == pytest.approx([110, 43.188747, 280.16557])
    content = json.loads(stored.read_text())
    Path("old.json").write_text(json.dumps({key: content[key] for key in ("kind", "format", "level", "members")}))
    shown = as_json(woc, "show", "new", "--calibration", "old.json")
    assert (shown["pooled"][0]["calibrated"], "holds no pool" in shown["warnings"][-1]) == (None, True)
    content["pools"][0]["examples"][0]["samples"].pop()
    Path("short.json").write_text(json.dumps(content))
    assert "damaged at 'pools.0'" in woc("show", "new", "--calibration", "short.json")[2]


def test_on_recorded_estimates_the_pool_beats_the_best_model(woc):
    samples, questions = (shared(f"recorded/openestimate-{name}.csv") for name in ("samples", "questions"))
    woc("import", samples, "--questions", questions, "--out", "known")
    pool = as_json(woc, "calibrate", "known")["pool"]
    assert pool["error"] < 0.3 < min(row["error"] for row in pool["weights"])
    assert 0.87 < pool["coverage"] < 0.93


def test_a_question_that_no_member_answers_counts_as_a_wrong_label(woc):
    truths = {f"q{number}": "yes" for number in range(24)}
    rows = [(key, model, "yes" if number % 2 else None) for number, key in enumerate(truths) for model in "ab"]
    imported(rows, truths, type="yes_no")
    report = as_json(woc, "calibrate", "known")
    pool = report["pool"]
    assert (pool["n_questions"], pool["error"], pool["even_error"]) == (24, 0.5, 0.5)
    assert [row["error"] for row in [*pool["weights"], report["frontier"][0]]] == [0.5] * 3
    [applied] = as_json(woc, "show", "known", "--calibration", FILE)["calibration"]["pooled_errors"]
    assert (applied["n_questions"], applied["error"]) == (24, 0.5)


@pytest.mark.parametrize(("type", "truth", "given"), [("number", 100, 100), ("probability", 1, 1)])
def test_the_frontier_does_not_recommend_a_model_that_gives_no_answers(woc, type, truth, given):
    truths = {f"q{number}": truth for number in range(12)}
    imported([row for key in truths for row in [(key, "mute", None), (key, "speaks", given)]], truths, type=type)
    assert as_json(woc, "calibrate", "known")["frontier"][0]["models"] == ["speaks"]
