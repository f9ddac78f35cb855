import json
import logging
import shutil
import signal
from pathlib import Path

import pytest

import woc_ray
from tests.shared_data import shared
from woc_ray.cli import main
from woc_ray.cli.commands import cognition
from woc_ray.cli.runner import sample
from woc_ray.experiments.cognition import towers


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """`woc cognition run` in this process, without Ray."""
    data = shared("visual-cognition")
    monkeypatch.setattr(cognition, "sample", lambda *given, use_ray, show: sample(*given, use_ray=False, show=show))
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache" / name)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    yield lambda *flags: (main(["cognition", "run", "--data", str(data), *map(str, flags)]), *capsys.readouterr())
    logging.disable(logging.NOTSET)


def scores(out, **wanted):
    return {row["question"]: row["value"] for row in json.loads(out)["results"] if row | wanted == row}


def test_a_run_is_scored_and_a_later_one_adds_to_its_folder(api, run):
    api.reply = lambda call, seed: "Right to left." if "direction" in call.prompt else "Gray"
    flags = ["-m", "openai:x", "-n", 3, "--images", 1]
    status, out, _ = run("michotte", *flags, "--json")
    assert status == 0
    assert scores(out, model="openai:x", method="crowd", statistic="accuracy") == {"background": 0, "direction": 1}
    assert all([message["role"] for message in call.body["messages"]] == ["user"] for call in api.calls)

    api.calls.clear()
    status, out, _ = run("michotte", *flags, "--variant", "default", "--variant", "unquoted")
    assert (status, "Wording: built-in." in out) == (0, True)
    assert len({call.prompt for call in api.calls}) == 1
    assert len(woc_ray.load("runs/cognition").estimates) == 5


def test_a_run_records_its_wording_and_never_mixes_two(api, run):
    prompts, flags = shared("visual-cognition/prompts.json"), ["michotte", "-m", "openai:x", "-n", 1, "--images", 1]
    assert run(*flags, "--prompts", prompts)[0] == 0
    crowds = json.loads(Path("runs/cognition/run.json").read_text(encoding="utf-8"))["crowds"].values()
    assert all(crowd["wording"].startswith("prompts.json, SHA-256 ") for crowd in crowds)
    assert {crowd["fingerprint"]["prompt"] for crowd in crowds} == {call.prompt for call in api.calls}
    status, _, error = run(*flags)
    assert (status, "drawn differently" in error) == (2, True)


@pytest.mark.parametrize("as_json", [[], ["--json"]])
def test_a_run_goes_under_woc_runs_and_warns_once_without_advising_a_blind_guess(api, run, monkeypatch, as_json):
    monkeypatch.setenv("WOC_RUNS", "elsewhere")
    api.reply = lambda call, seed: "Who knows?"
    status, _, error = run("michotte", "-m", "openai:x", "-n", 2, "--images", 1, *as_json)
    assert (status, woc_ray.load("elsewhere/cognition").complete) == (0, True)
    assert (error.count("no readable answer"), error.count("only some of the images")) == (1, 1)
    assert "--extract" not in error


def test_a_run_that_cannot_be_scored_says_that_its_replies_are_kept(api, run):
    shutil.copytree(shared("visual-cognition/eval/images/michotte_edit"), "mine/eval/images/michotte_edit")
    status, _, error = run("michotte", "-m", "openai:x", "-n", 1, "--images", 1, "--data", "mine")
    assert (status, woc_ray.load("runs/cognition").complete) == (2, True)
    assert "The replies are kept" in error
    assert "HUMAN_outcome.csv" in error


def test_a_folder_without_metadata_resumes_for_free_and_gets_the_same_scores(api, run):
    api.reply = lambda call, seed: "White"
    flags, path = ["michotte", "-m", "openai:x", "-n", 1, "--images", 1, "--json"], Path("runs/cognition/run.json")
    first = run(*flags)[:2]
    manifest = json.loads(path.read_text(encoding="utf-8"))
    removed = [question.pop("metadata") for question in manifest["study"]["questions"]]  # as version 0.1.0 wrote it
    assert {(each["cognition_experiment"], each["cognition_image"]) for each in removed} == {("michotte", 1)}
    del manifest["checksum"]
    path.write_text(json.dumps(manifest), encoding="utf-8")
    api.calls.clear()
    assert (run(*flags)[:2], api.calls) == (first, [])


def test_metadata_fills_no_braces_in_a_prompts_file(api, run):
    asked = {"id": "direction", "text": "In {image} of {experiment}, {part}: which way?"}
    Path("p.json").write_text(json.dumps({"experiments": {"michotte": {"questions": [asked]}}}))
    assert run("michotte", "-m", "openai:x", "-n", 1, "--images", 1, "--prompts", "p.json")[0] == 0
    assert {call.prompt for call in api.calls} == {asked["text"]}


@pytest.mark.slow
def test_the_default_model_answers_about_real_images(run):
    """One question of each image, since every pair of the two costs a pass through the image encoder."""
    asked = {"id": "block_colours", "text": towers.BLOCK_COLOURS}
    Path("one.json").write_text(json.dumps({"experiments": {"towers": {"questions": [asked]}}}))
    engine = ["--engine-arg", 'mm_processor_kwargs={"do_image_splitting": false}', "--engine-arg", "threads=1"]
    sampling = ["--images", 3, "-n", 3, "--max-tokens", 12, "--seed", 1]
    status, out, _ = run("towers", "--prompts", "one.json", *sampling, *engine, "--json")
    assert status == 0
    assert "block_colours" in scores(out, model="local:HuggingFaceTB/SmolVLM-256M-Instruct", method="crowd")
    samples = woc_ray.load("runs/cognition").samples
    assert len(samples) == 3 * 4
    seen = {colour for label in samples.label.dropna() for colour in label.split(", ")}
    assert {"red", "green", "yellow"} <= seen  # the colours of these towers, which the prompt does not name
