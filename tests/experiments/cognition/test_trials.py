"""The trials and their wording, against the list of the study's prompts."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from woc_ray.errors import InputError
from woc_ray.experiments.cognition import study as building
from woc_ray.experiments.cognition.prompts import VARIANTS
from woc_ray.experiments.cognition.study import EXPERIMENTS, cognition_study, stimulus, trials
from woc_ray.experiments.cognition.trial import trial_keys
from woc_ray.inputs.images import load_image
from woc_ray.study import Question


@pytest.fixture
def listed(data):
    return json.loads((data / "prompts.json").read_text(encoding="utf-8"))


@pytest.fixture
def no_images(monkeypatch):
    monkeypatch.setattr(building, "stimulus", lambda trial, data: data / trial.file)


@pytest.fixture
def bare_folder(no_images):
    """Enough for the two experiments whose true answers are in no table."""
    Path("copy/eval").mkdir(parents=True)
    return Path("copy")


def as_listed(listed):
    for part, experiment in listed["experiments"].items():
        for question in experiment["questions"]:
            for image in experiment["image_files"] if question["images"] == "all" else map(str, question["images"]):
                yield f"{part}/{question['id']}/{image}", experiment, question, image


def test_every_question_is_asked_of_the_images_that_the_study_asked_it_of(data, listed):
    ours = {trial.id: trial for name in EXPERIMENTS for trial in trials(name, data)}
    assert ours.keys() == {name for name, *_ in as_listed(listed)}
    for name, experiment, question, image in as_listed(listed):
        trial, answer = ours[name], question["answer"]
        assert trial.file == f"{experiment['image_folder']}/{experiment['image_files'][image]}"
        assert trial.pool == question.get("pool")
        stored_by_the_release = Question(id=name, question="?")
        assert trial_keys([stored_by_the_release]) == {name: trial.key}
        assert list(trial.accepted) == answer.get("correct", list(trial.accepted))
        assert trial.truth == question.get("truth", {}).get(image, trial.truth)
        if "max" in answer:
            assert trial.answer_type.scale == (0, question.get("num_blocks", {}).get(f"{image}.0", answer["max"]))
    assert Counter(trial.truth for trial in ours.values() if trial.question == "stability") == {"yes": 49, "no": 51}
    assert [name for name, trial in ours.items() if trial.question == "falling" and not trial.accepted] == [
        "jenga/falling/5"
    ]


def test_a_prompts_file_is_sent_to_the_letter(data, listed, no_images):
    study = cognition_study(variants=["all"], data=data, prompts=data / "prompts.json")
    sent = {question.id: question.prompts for question in study.questions}
    for name, experiment, question, image in as_listed(listed):
        text = question["text"].replace("{num_blocks}", str(question.get("num_blocks", {}).get(f"{image}.0")))
        assert sent[name]["default"] == experiment["context"] + experiment.get("prefix", "") + text
    analysis, changes = listed["prompt_analysis"], listed["character_variants"]
    steps, white = analysis["responses"]["step_by_step"], analysis["questions"][2]["text"]["object"]
    assert sent["astronaut_1a/reward_white/2"]["simplified_step_by_step"] == (
        analysis["contexts"]["simplified"] + steps["prefix"] + white + steps["suffix"]
    )
    for change in changes["variants"]:
        assert sent["michotte/counterfactual/9"][change["id"]] == changes["context"] + change["text"]
    assert Counter(variant for prompts in sent.values() for variant in prompts) == dict(
        zip(VARIANTS, [839] + [51] * 4 + [18] * 5, strict=True)
    )


def test_the_built_in_prompts_are_not_the_authors(data, no_images):
    def phrases(text):
        words = re.findall(r"[a-z0-9]+", text.lower())
        return {" ".join(words[start : start + 10]) for start in range(len(words) - 9)}

    prompts = {
        text for each in cognition_study(variants=["all"], data=data).questions for text in each.prompts.values()
    }
    assert not phrases("\n".join(prompts)) & phrases((data / "prompts.json").read_text(encoding="utf-8"))


def test_the_changes_of_a_character_change_no_more(bare_folder):
    (question,) = cognition_study(
        variants=["characters", "quoted"], experiments=["michotte"], data=bare_folder, first_images=1
    ).questions
    quoted = question.prompts["quoted"]
    assert (question.prompts["last_character_dropped"], question.prompts["space_added"]) == (quoted[:-1], quoted + " ")
    assert len(quoted) - len(question.prompts["unquoted"]) == 4
    assert len(set(question.prompts.values())) == 5


def test_red_is_said_to_have_won_on_image_11(bare_folder):
    asked = {trial.image: trial.prompt for trial in trials("help_or_hinder", bare_folder) if trial.pool}
    assert ("still" in asked[11], "still" in asked[10]) == (True, False)


def test_the_astronauts_margins_are_black_and_the_copy_is_left_alone(data, tmp_path):
    trial = next(trial for trial in trials("astronaut", data) if trial.id == "astronaut_1c/count/1")
    original, prepared = np.asarray(Image.open(data / trial.file)), stimulus(trial, data)
    assert prepared.is_relative_to(tmp_path)
    assert (original[..., 3] == 0).any()
    assert (np.asarray(Image.open(prepared)) == original[..., :3]).all()
    prepared.write_bytes(b"damaged")
    assert load_image(stimulus(trial, data)).digest.startswith("19bc780fe97e")  # the same on every machine


def write(**changes):
    question = {"id": "direction", "text": "Which way?", "images": [1, 2]} | changes
    Path("p.json").write_text(json.dumps({"experiments": {"michotte": {"context": "Look.", "questions": [question]}}}))
    return Path("p.json")


def test_what_a_file_has_no_wording_for_is_left_out_with_a_warning(bare_folder):
    with pytest.warns(UserWarning, match="not asked: all or part of michotte/background"):
        study = cognition_study(["michotte"], data=bare_folder, prompts=write())
    assert [(each.id, each.prompts) for each in study.questions] == [
        (f"michotte/direction/{image}", {"default": "Look.Which way?"}) for image in (1, 2)
    ]


@pytest.mark.filterwarnings("ignore:What the prompts file")
@pytest.mark.parametrize(
    ("experiments", "variants", "changes", "message"),
    [
        (["michote"], [], None, "Did you mean 'michotte'"),
        (["michotte"], ["promting"], None, "Did you mean 'prompting'"),
        (["michotte"], ["prompting"], None, "belongs to astronaut"),
        (["michotte", "help-or-hinder"], ["quoted"], None, "help-or-hinder has none of these variants"),
        (["towers"], [], None, "has no data/LERER_RESULTS_NEW.csv"),
        (["michotte"], [], {"id": "directon"}, "Did you mean 'direction'"),
        (["michotte"], [], {"text": 5}, "questions #1 text"),
        (["michotte"], [], {"text": "{num_blocks}"}, "no num_blocks for image 1"),
        (["michotte"], [], {"id": "counterfactual", "answer": {"max": 10}}, "scored from 0 to 100"),
        (["michotte"], ["unquoted"], {}, "no wording for michotte in the variant 'unquoted'"),
        (["michotte", "help_or_hinder"], [], {}, "no wording for help_or_hinder"),
    ],
)
def test_bad_input_is_refused_by_name(bare_folder, experiments, variants, changes, message):
    with pytest.raises(InputError, match=message):
        cognition_study(experiments, variants, data=bare_folder, prompts=None if changes is None else write(**changes))
