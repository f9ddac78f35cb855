"""Recorded and made-up answers, drawn through the real sampler and run folder, and then scored."""

from pathlib import Path

import matplotlib.figure
import pytest

from tests.experiments.cognition.results import one
from tests.fake_api import error
from tests.helpers import draw
from tests.report.runs import store_run
from woc_ray.analysis.contents import read_contents
from woc_ray.experiments.cognition.regression import Fitter
from woc_ray.experiments.cognition.report import sections
from woc_ray.experiments.cognition.scores import score_published
from woc_ray.experiments.cognition.study import EXPERIMENTS, trials
from woc_ray.experiments.cognition.tasks import item_of, load_tasks
from woc_ray.experiments.cognition.trial import TrialKey
from woc_ray.report.content import Figure
from woc_ray.study import Question, Variant

MODEL = "openai:x"


def ask(api, chosen, reply, variants=("default",), n=1, **settings):
    """`reply(trial, variant, turn)` answers. The turn is None for the greedy reply, and else runs through 0 to n-1."""
    by_id = {trial.id: trial for trial in chosen}

    def answer(call, seed):
        trial, variant = call.prompt.split()
        return reply(by_id[trial], variant, None if call.is_greedy else seed % n)

    api.reply = answer
    questions = [
        Question(
            id=trial.id,
            metadata=trial.key.metadata(),
            question=trial.prompt,
            prompts={variant: f"{trial.id} {variant}" for variant in variants},
            **{name: getattr(trial.answer_type, name) for name in ("type", "choices", "scale")},
        )
        for trial in chosen
    ]
    draw(questions=questions, variants=[Variant(name=name) for name in variants], n=n, extract="never", **settings)


def some(data, experiment, question, images=None):
    return [trial for trial in trials(experiment, data) if trial.scored_as == question][:images]


@pytest.mark.parametrize("experiments", [["michotte"], pytest.param(EXPERIMENTS, marks=pytest.mark.opt_in)])
def test_replaying_a_published_model_gives_its_published_scores(api, data, least_squares, woc, experiments):
    recorded = {
        (task.experiment, task.question, item): next(iter(counts))
        for task in load_tasks(data, experiments)
        for item, counts in task.published.get("GPT-4V", {}).items()
    }

    def reply(trial, *_):
        answer = recorded.get((trial.key.experiment, trial.scored_as, item_of(trial)))
        return "I cannot tell." if answer is None else ("No", "Yes")[int(answer)] if is_binary(trial) else str(answer)

    def is_binary(trial):
        return trial.answer_type.type == "yes_no"

    ask(api, [trial for name in experiments for trial in trials(name, data)], reply)
    status, out, _ = woc("cognition", "score", "run", "--data", data, "--json")
    assert status == 0
    published = [row for row in score_published(data, Fitter(), experiments) if row["variant"] is None]
    expected = [row for row in published if row["model"] == "GPT-4V"]
    for method in ("greedy", "single", "crowd"):
        rows = [row for row in out["results"] if row["method"] == method and row["statistic"] != "accuracy_1b_1c"]
        assert rows == [row | {"model": MODEL, "variant": "default", "method": method} for row in expected]
    assert [row for row in out["results"] if row["model"] != MODEL] == [
        row for row in published if row["model"] in ("human", "random")
    ]


def test_yes_means_that_the_tower_falls(api, data, least_squares, woc):
    ask(api, some(data, "towers", "stability", 10), lambda trial, _, turn: "No" if turn is None else trial.truth)
    _, out, _ = woc("cognition", "score", "run", "--data", data, "--json")
    crowd = {row["statistic"]: row["value"] for row in out["results"] if row["method"] == "crowd"}
    assert crowd["accuracy"] == 1
    assert crowd["b"] > 0
    assert "same answer" in one(out["results"], "towers", "stability", MODEL, "b", method="greedy")["note"]


def test_the_three_methods_on_a_few_images(api, data, least_squares, woc):
    def reply(trial, _, turn):
        return {None: "Blue.", 0: "Red.", 1: "Hard to tell.", 2: "Grey.", 3: "Grey.", 4: "White."}[turn]

    ask(api, some(data, "towers", "background", 3), reply, n=5)
    _, out, err = woc("cognition", "score", "run", "--data", data, "--json")
    assert {row["method"]: row["value"] for row in out["results"]} == pytest.approx(
        {"greedy": 0, "single": 0.6, "crowd": 1}
    )
    assert {(row["n"], row["n_total"]) for row in out["results"]} == {(3, 100)}
    assert "only some of the images of towers" in err
    _, out, _ = woc("cognition", "score", "run", "--data", data)
    assert f"{MODEL}, single" in out
    assert "60.0%" in out


def test_images_that_an_unfinished_run_never_reached_are_not_wrong(api, data, least_squares, woc, impatient):
    api.fault = lambda call: error(400, "no") if call.prompt.startswith("michotte/direction/2 ") else None
    ask(api, some(data, "michotte", "direction", 3), lambda *_: "right to left")
    status, out, err = woc("cognition", "score", "run", "--data", data, "--json")
    row = one(out["results"], "michotte", "direction", MODEL, "accuracy", method="crowd")
    assert (status, row["value"], row["n"]) == (0, 1, 2)
    assert "unfinished" in err


def test_prompting_variants_get_pearsons_r(api, data, woc):
    means = next(task for task in load_tasks(data, ["astronaut"]) if task.question == "cost").human_means
    chosen = [trial for trial in some(data, "astronaut", "cost") if trial.part == "astronaut_1a"]

    def reply(trial, variant, _):
        return "5" if variant.startswith("standard") else f"{5 - 2 * means[item_of(trial)]:.3f}"

    ask(api, chosen, reply, ["standard_single_number", "simplified_step_by_step"])
    _, out, _ = woc("cognition", "score", "run", "--data", data, "--json")
    found = {row["variant"]: row["value"] for row in out["results"] if row["method"] == "crowd"}
    assert found == {"standard_single_number": None, "simplified_step_by_step": pytest.approx(-1, abs=1e-4)}
    assert ({row["statistic"] for row in out["results"]}, out["warnings"]) == ({"pearson_r"}, [])


def test_sensitivity_to_a_changed_character_is_scored_and_plotted(api, data, least_squares, woc):
    def reply(trial, variant, _):
        return "100" if variant == "unquoted" and trial.image <= 11 else "0"

    ask(api, some(data, "michotte", "counterfactual"), reply, ["quoted", "unquoted", "space_added"])
    _, out, _ = woc("cognition", "score", "run", "--data", data, "--json")
    found = {
        (row["variant"], row["statistic"]): row["value"]
        for row in out["results"]
        if row["method"] == "greedy" and row["statistic"] != "pearson_r"
    }
    unmoved = {("space_added", "changed"): 0, ("space_added", "shift"): 0}
    assert found == pytest.approx({("unquoted", "changed"): 11 / 18, ("unquoted", "shift"): 1100 / 18} | unmoved)
    parts = sections([read_contents("run")], data, print)[-1].parts
    *_, changed, _ = [part for part in parts if isinstance(part, Figure)][-1].panels
    changed(axes := matplotlib.figure.Figure().add_subplot())
    bars = {label.get_text(): bar.get_width() for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)}
    assert bars[f"{MODEL}, unquoted, crowd"] == pytest.approx(11 / 18)


def test_the_report_sets_a_run_beside_the_published_models_and_people(api, data, least_squares, woc, tmp_path):
    ask(api, some(data, "jenga", "responsibility", 3), lambda *_: "3")
    assert woc("report", "run", "--data", data)[0] == 0
    figure = (tmp_path / "run/report-files/cognition-jenga.svg").read_text()
    for text in ("GPT-4V", "people", f"{MODEL}, crowd", "always gives the same answer (3)", "dashed: random"):
        assert text in figure
    page = (tmp_path / "run/report.html").read_text()
    assert "Only some of the images were run in: Jenga" in page
    assert "Zhou, Smith, Tenenbaum and Gerstenberg" in page
    assert "Michotte" not in page


def test_a_blind_answer_never_stands_in_for_one_to_the_image(data, woc):
    def answers(crowd, question):
        is_drawn = crowd.condition == "verbal" or question.id.endswith("/1")
        return ["white" if crowd.condition == "multimodal" else "red"] * 2 * is_drawn

    asked = {"question": "Which colour?", "type": "colour", "images": ["shown.png"]}
    store_run(
        "run", [asked | {"id": f"michotte/background/{image}"} for image in (1, 2)], answers, n=1, both_conditions=True
    )
    _, out, _ = woc("cognition", "score", "run", "--data", data, "--json")
    assert [(row["value"], row["n"]) for row in out["results"] if row["model"] == MODEL] == [(1, 1)] * 3


@pytest.mark.parametrize(
    "identity",
    [
        {"id": "any name", "metadata": TrialKey("michotte", "michotte", "background", 2).metadata()},
        {"id": "michotte/direction/7", "metadata": TrialKey("michotte", "michotte", "background", 2).metadata()},
        {"id": "michotte/background/2"},  # as version 0.1.0 stored it
    ],
)
def test_a_trial_is_known_by_its_metadata_or_else_by_its_released_id(data, least_squares, woc, identity):
    columns = {"experiment": "michotte", "image": 3, "cognition_image": "three"}
    questions = [identity, {"id": "mine", "metadata": columns}]
    store_run("run", [each | {"question": "Which?", "type": "colour"} for each in questions], lambda *_: ["white"] * 2)
    _, out, err = woc("cognition", "score", "run", "--data", data, "--json")
    assert {(row["question"], row["value"], row["n"]) for row in out["results"]} == {("background", 1, 1)}
    assert "1 question is of none of these experiments" in err
    assert woc("report", "run", "--data", data)[0] == 0
    assert Path("run/report-files/cognition-michotte.svg").is_file()


def test_a_model_whose_alias_is_human_is_not_scored_as_people(data, least_squares, woc):
    questions = [{"id": f"michotte/counterfactual/{image}", "question": "How far?"} for image in range(1, 7)]
    models = [{"name": "openai:x", "alias": "human"}]
    store_run("run", questions, lambda *_: [50.0] * 2, models=models, n=1)
    _, out, _ = woc("cognition", "score", "run", "--data", data, "--json")
    notes = {row["method"]: row["note"] for row in out["results"] if row["statistic"] == "b"}
    assert notes == dict.fromkeys(["greedy", "single", "crowd"], "always gives the same answer (50)") | {
        "published": None
    }


def test_another_kind_of_run_is_refused(api, data, woc):
    draw(n=1)
    status, _, err = woc("cognition", "score", "run", "--data", data)
    assert status == 2
    assert "woc show" in err
