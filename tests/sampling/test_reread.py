import json
import shutil
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

import woc_ray
from tests.cli.test_commands import call  # noqa: F401
from tests.helpers import Notes, assert_every_index_once, draw, sampled, study_of
from woc_ray.answers import answer_type
from woc_ray.api.execute import execute
from woc_ray.sampling import reread
from woc_ray.store import open_folder
from woc_ray.store.folder import Disk

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


def files(folder="run"):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def upgrade(monkeypatch, change):
    """Act as a later release, whose readers give `change(text, answer)` for a reply and read extractions as before."""
    for kind in (type(answer_type(name)) for name in ("number", "yes_no")):

        def parse(self, reply, released=kind.parse):
            return change(reply, released(self, reply))

        def parse_extraction(self, text, *, finished, released=kind.parse):
            return released(self, f"Final answer: {text}")

        monkeypatch.setattr(kind, "parse", parse)
        monkeypatch.setattr(kind, "parse_extraction", parse_extraction)
        monkeypatch.setattr(kind, "version", 99)


def doubled(text, answer):
    return answer and 2 * answer


def test_the_same_reader_changes_no_sample(call):  # noqa: F811
    shutil.copytree(FIXTURE, "run")
    call("reread", "run")  # an earlier reader wrote the fixture
    before = files()
    status, out, _ = call("reread", "run")
    assert (status, out.splitlines()[-1]) == (0, "No answer changed.")
    assert files() == before


@pytest.mark.parametrize("model", ["openai:x", "openai:another"])
def test_a_newer_reader_reads_the_stored_replies_again_and_goes_on(api, monkeypatch, model):
    api.reply = lambda sent, seed: "Final answer: 5"
    draw(n=2)
    upgrade(monkeypatch, doubled)
    observer = Notes()
    assert execute(study_of(models=[model], n=3), "run", observer, use_ray=False).reasons == []
    assert set(woc_ray.load("run").samples.value) == {10}
    assert sum(len(sent.texts) for sent in api.calls) == (4 if model == "openai:x" else 7)
    assert "read 3 stored replies again, at no cost. 3 answers changed" in observer.notes[0]


def test_only_the_questions_whose_reader_is_newer_are_read_again(api, monkeypatch):
    api.reply = lambda sent, seed: "Final answer: yes" if sent.prompt.startswith("Is") else "Final answer: 5"
    questions = ["How many?", {"question": "Is it?", "type": "yes_no"}]
    with monkeypatch.context() as earlier:
        earlier.setattr(type(answer_type("yes_no")), "version", 1)
        draw(n=1, questions=questions)
    observer = Notes()
    execute(study_of(questions, n=1), "run", observer, use_ray=False)
    assert "read 2 stored replies again" in observer.notes[0]


def test_another_reader_changes_the_answers_and_nothing_else(call, monkeypatch):  # noqa: F811
    shutil.copytree(FIXTURE, "run")
    monkeypatch.setattr("woc_ray.store.log._BATCH_ROWS", 5)
    upgrade(monkeypatch, doubled)
    status, out, _ = call("reread", "run", "--json")
    old, new = woc_ray.load(FIXTURE), woc_ray.load("run")
    from_reply = old.samples.source == "reply"
    assert from_reply.sum() > 20
    assert (status, json.loads(out)["changed"], json.loads(out)["different"]) == (0, *[from_reply.sum()] * 2)
    pd.testing.assert_frame_equal(new.samples, old.samples.assign(value=old.samples.value * (1 + from_reply)))
    pd.testing.assert_frame_equal(new.requests, old.requests)


@pytest.mark.parametrize(
    ("extract", "expected", "changed"),
    [
        ("missing", [(7, "reply"), (9, "extraction"), (None, None)], {"different": 1, "now_unread": 1}),
        ("always", [(9, "extraction")] * 3, {}),
        ("never", [(7, "reply"), (None, None), (None, None)], {"now_read": 1, "now_unread": 1}),
    ],
)
def test_stored_extractions_count_as_they_would_in_a_new_run(extract, expected, changed, api, monkeypatch):
    replies = {"a": "A fair few.", "b": "Who knows.", "c": "Final answer: 5"}
    api.reply = lambda sent, seed: " 9" if sent.is_extraction else replies[sent.prompt[0]]
    settings = {"questions": [{"id": name, "question": name} for name in replies], "extract": extract}
    draw(n=1, **settings)
    upgrade(monkeypatch, lambda text, answer: 7.0 if "fair few" in text else None)

    asked, done = len(api.calls), reread.reread(open_folder("run"))
    assert len(api.calls) == asked
    found = sampled().sort_values("question_id")[["value", "source"]].astype(object)
    assert [tuple(row) for row in found.where(found.notna(), None).to_numpy()] == expected
    kinds = {kind: done[kind] // 2 for kind in ("different", "now_read", "now_unread") if done[kind]}  # with greedy
    assert kinds == changed
    assert draw(n=2, **settings).reasons == []
    assert_every_index_once("run", 2, crowds=3)


def test_answers_that_are_not_numbers_are_read_as_their_type(api, monkeypatch):
    api.reply = lambda sent, seed: "Final answer: yes"
    with monkeypatch.context() as older:
        upgrade(older, lambda text, answer: None)
        draw(questions=[{"question": "Is it?", "type": "yes_no"}], n=2, extract="never")
    assert reread.reread(open_folder("run"))["now_read"] == 3
    assert sampled().label.tolist() == ["yes", "yes"]


def test_a_crowd_that_stopped_early_goes_on_if_its_new_answers_are_not_settled(api, monkeypatch):
    api.reply = lambda sent, seed: "Final answer: 5"
    draw(n=200, until="10%", extract="never")
    upgrade(monkeypatch, lambda text, answer: None)

    def stopping_index():
        return next(iter(json.loads(Path("run/run.json").read_text())["crowds"].values()))["stopping_index"]

    assert stopping_index() < 200
    reread.reread(open_folder("run"))
    assert (stopping_index(), woc_ray.load("run").complete) == (None, False)


class Killed(BaseException):
    pass


def test_a_kill_at_any_write_is_never_silent_and_a_second_go_finishes(monkeypatch):
    upgrade(monkeypatch, doubled)
    shutil.copytree(FIXTURE, "whole")
    reread.reread(open_folder("whole"))

    class Doomed(Disk):
        @contextmanager
        def writing(self, name):
            with super().writing(name) as file:
                yield file
                if next(writes) == fatal:
                    raise Killed

    for fatal in count():
        shutil.copytree(FIXTURE, out := f"run-{fatal}")
        writes = count()
        try:
            reread.reread(Doomed(out))
            break
        except Killed:
            pass
        if fatal == 0:
            pd.testing.assert_frame_equal(woc_ray.load(out).samples, woc_ray.load(FIXTURE).samples)
        else:
            with pytest.raises(woc_ray.InputError, match=f"woc reread {out}"):
                woc_ray.load(out)
        reread.reread(open_folder(out))
        pd.testing.assert_frame_equal(woc_ray.load(out).samples, woc_ray.load("whole").samples)
    assert fatal >= 4  # run.json twice, the Parquet file and the journal


def test_a_busy_absent_or_damaged_folder_is_refused_and_left_alone(call):  # noqa: F811
    status, _, err = call("reread", "none")
    assert (status, "no run in none" in err, Path("none").exists()) == (2, True, False)
    shutil.copytree(FIXTURE, "run")
    next(Path("run/samples").iterdir()).write_bytes(b"PAR1")
    before = files()
    with open_folder("run").locked("run"):
        assert "Another run is writing" in call("reread", "run")[2]
    assert "is damaged" in call("reread", "run")[2]
    assert files() == before
