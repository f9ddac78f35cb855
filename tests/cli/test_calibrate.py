import json
import re
import shutil
from pathlib import Path

import pytest

import woc_ray
from tests.cli.test_commands import call  # noqa: F401
from tests.helpers import draw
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
    Path("seeing.json").write_text(json.dumps(stored).replace("verbal", "multimodal"))
    Path("damaged.json").write_text(json.dumps(stored | {"level": 2}))
    Path("binary").write_bytes(b"\xff\x00")
    sent = len(api.calls)
    for file, more, reason in [
        ("a/calibration.json", ["-m", "openai:y"], "not for openai:y"),
        ("b/calibration.json", [], "another prompt"),
        ("seeing.json", [], "not in the verbal condition"),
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
