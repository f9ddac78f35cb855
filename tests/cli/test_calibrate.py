import json
import re
import shutil
from pathlib import Path

import pytest

import woc_ray
from tests.cli.test_commands import call  # noqa: F401
from tests.helpers import draw, study_of
from woc_ray.study import Variant

pytestmark = pytest.mark.usefixtures("halving")


@pytest.fixture
def halving(api):
    """A model that gives about half the number in the question."""

    def reply(request, seed):
        truth = int(re.search(r"\d+", request.prompt)[0])
        return f"Final answer: {truth / 2 * (1 + (truth % 7 - 3) / 100)}"

    api.reply = reply


@pytest.fixture
def woc(call):  # noqa: F811
    return call


def known(count=12, out="known", **settings):
    questions = [{"question": f"About {truth}?", "answer": truth} for truth in range(100, 100 + 37 * count, 37)]
    draw(out, questions=questions, n=2, **settings)


def test_a_calibration_corrects_and_bounds_a_new_question(woc):
    known()
    status, out, err = woc("calibrate", "known")
    assert (status, err) == (0, "")
    assert all(part in out for part in ("ln(truth) =", "90% interval", "known/calibration.json"))
    ask = ("ask", "About 304?", "-m", "openai:x", "-n", 2, "--out", "new", "--calibration", "known/calibration.json")
    row = json.loads(woc(*ask, "--json")[1])["estimates"][0]
    assert row["median"] == 152
    assert row["calibrated"] == pytest.approx(304, rel=0.02)
    assert 280 < row["truth_low"] < 304 < row["truth_high"] < 330
    assert "90% interval for the truth" in woc("show", "new", "--calibration", "known/calibration.json")[1]
    assert woc_ray.load("new", calibration="known/calibration.json").estimates.calibrated.item() == row["calibrated"]
    assert "calibrated" not in woc_ray.load("new").estimates


def test_on_its_own_run_it_gives_the_held_out_figures(woc):
    known()
    learnt = json.loads(woc("calibrate", "known", "--json", "--out", "c.json")[1])["members"][0]
    applied = woc_ray.load("known", calibration="c.json").to_dict()["calibration"]["errors"][0]
    assert applied.items() >= learnt["errors"][-1].items()
    assert (applied["coverage"], applied["n_intervals"]) == (learnt["coverage"], 12)
    assert "Here it held the truth in" in woc("show", "known", "--calibration", "c.json")[1]


@pytest.mark.parametrize(
    ("prompt", "is_own"), [("Guess: {{question}} Be {mood}.", False), ("Guess: about {truth}?", True)]
)
def test_questions_with_prompts_of_their_own_are_all_calibrated(woc, prompt, is_own):
    def asked(truth, mood):
        prompts = {"default": prompt.format(truth=truth, mood=mood)}
        return {"question": f"About {truth}?", "answer": truth, "prompts": prompts}

    draw("known", questions=[asked(truth, ["bold", "calm"][truth % 2]) for truth in range(100, 322, 37)], n=1)
    woc("calibrate", "known", "--out", "c.json", "--level", "80%")
    own = woc_ray.load("known", calibration="c.json")
    assert own.estimates.calibrated.tolist() == pytest.approx(own.estimates.answer.tolist(), rel=0.1)
    assert own.to_dict()["warnings"] == []
    draw("new", questions=[asked(200, "brief")], n=1)
    status, out, err = woc("show", "new", "--calibration", "c.json")
    assert (status, "interval for the truth" in out) == ((0, True) if is_own else (2, False))
    assert "another prompt" in err


def test_too_few_questions_give_no_interval_and_say_how_many_it_takes(woc):
    known(6)
    status, _, err = woc("calibrate", "known", "--level", "95%", "--out", "c.json")
    assert status == 0
    assert all(part in err for part in ("too few questions", "needs 19", "has 6", "--level 85%"))
    _, out, err = woc("show", "known", "--calibration", "c.json", "--json")
    assert {row["truth_low"] for row in json.loads(out)["estimates"]} == {None}
    assert "needs 19" in err


def test_a_calibration_for_something_else_is_refused_before_anything_is_sent(woc, api):
    known(2, "a")
    known(2, "b", variants=[Variant(prompt="Guess: {question}")])
    for name in "ab":
        woc("calibrate", name)
    stored = json.loads(Path("a/calibration.json").read_text())
    Path("edited.json").write_text(json.dumps(stored | {"level": 0.8}))
    del stored["checksum"]
    Path("seeing.json").write_text(json.dumps(stored).replace("verbal", "multimodal"))
    Path("damaged.json").write_text(json.dumps(stored | {"level": 2}))
    Path("binary").write_bytes(b"\xff\x00")
    sent = len(api.calls)
    for file, more, reason in [
        ("a/calibration.json", ["-m", "openai:y"], "not for openai:y"),
        ("b/calibration.json", [], "another prompt"),
        ("a", [], "calibration.json"),
        ("seeing.json", [], "not in the verbal condition"),
        ("edited.json", [], "does not match its checksum"),
        ("damaged.json", [], "damaged at 'level'"),
        *[(name, [], "no calibration in") for name in ("missing", "binary", "a", "a/run.json", "")],
    ]:
        status, _, err = woc("ask", "About 5?", "-m", "openai:x", *more, "--out", "new", "--calibration", file)
        assert (status, reason in err) == (2, True), err
    assert len(api.calls) == sent
    assert not Path("new").exists()


def test_doubtful_uses_are_warned_of(woc):
    known()
    woc("calibrate", "known", "--out", "c.json")
    settings = {"models": ["openai:x", "openai:y"], "variants": [Variant(name="renamed")], "max_tokens": 99}
    draw("new", questions=["About 90000?", "About 0?"], n=1, **settings)
    status, _, err = woc("show", "new", "--calibration", "c.json")
    assert status == 0
    assert all(part in err for part in ("far outside", "median of zero", "another token cap", "not for openai:y"))


def test_calibrate_refuses_bad_input_and_overwrites_only_a_calibration(woc):
    draw("open", questions=["About 5?"], n=1)
    known(2)
    shutil.copy("known/run.json", "before")
    for arguments, reason in [
        (["open"], "no number with a true answer"),
        (["known", "--out", "known/run.json"], "not a calibration"),
        (["known", "--out", "known"], "not a calibration"),
        (["known", "--out", "before/c.json"], "not a folder"),
        *[(["known", "--level", level], "as in 90%") for level in ("0", "1", "100%", "nan", "high", "5")],
    ]:
        status, _, err = woc("calibrate", *arguments)
        assert (status, reason in err) == (2, True), err
    assert Path("known/run.json").read_text() == Path("before").read_text()
    assert [woc("calibrate", "known", "--out", "deep/c.json")[0] for _ in range(2)] == [0, 0]


def test_python_callers_get_the_same_calibration_and_the_same_refusal(woc, api):
    known()
    woc("calibrate", "known", "--out", "c.json")
    sent = len(api.calls)
    for draws, source in [(woc_ray.ask, "About 5?"), (woc_ray.run, study_of(["About 5?"]))]:
        with pytest.raises(woc_ray.InputError, match="not for openai:y"):
            draws(source, "openai:y", out="new", calibration=Path("c.json"))
    assert (len(api.calls), Path("new").exists()) == (sent, False)
    asked = woc_ray.ask("About 304?", "openai:x", n=2, out="new", calibration="c.json", progress=False)
    assert asked.estimates.calibrated.item() == pytest.approx(304, rel=0.02)
    again = woc_ray.run(study_of(["About 304?"]), n=2, out="new", calibration="c.json", progress=False)
    assert again.to_dict() == asked.to_dict() == woc_ray.load("new", calibration="c.json").to_dict()


@pytest.mark.parametrize(
    "pairs",
    [
        [(5, 7)],
        [(100, truth) for truth in range(190, 202)],
        [(f"1e{power}", 10.0**-power) for power in range(-300, 301, 50)],
        [(-size, -2 * size) for size in range(1, 12)] + [(0, 3), (3, 0), (4, -4), ("no idea", 1)],
    ],
    ids=["one", "tied", "huge", "signs"],
)
def test_awkward_numbers_give_plain_json_and_tables(woc, api, pairs):
    api.reply = lambda request, seed: f"Final answer: {pairs[int(re.search('[0-9]+', request.prompt)[0])][0]}"
    questions = [{"question": f"Item {index}?", "answer": truth} for index, (_, truth) in enumerate(pairs)]
    draw("known", questions=questions, models=["openai:x", "openai:y"], n=5, extract="never")
    for command in (["calibrate", "known"], ["show", "known", "--calibration", "known/calibration.json"]):
        assert woc(*command)[0] == 0
        found = json.loads(woc(*command, "--json")[1], parse_constant=pytest.fail)
    bounded = [row for row in found["estimates"] if row["truth_low"] is not None]
    assert all(row["truth_low"] <= row["calibrated"] <= row["truth_high"] for row in bounded)
    assert len(found["pooled"]) == len(pairs)
