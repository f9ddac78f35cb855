"""Stored runs keep opening. Each fixture was written by the release that brought its contents; never rewrite one."""

import json
import shutil
from pathlib import Path

import pytest

import woc_ray
from tests.helpers import draw

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("fixture", ["format-1", "format-1-extended"])  # with labels, a margin and a batch that is out
def test_format_1_opens_whole(fixture):
    run = woc_ray.load(FIXTURES / fixture)
    expected = json.loads((FIXTURES / f"{fixture}.json").read_text())
    for table in ("estimates", "errors", "usage"):
        found = run.to_dict()[table]
        assert [{key: row[key] for key in old} for row, old in zip(found, expected[table], strict=True)] == expected[
            table
        ]
    assert run.samples.status.value_counts().to_dict() == expected["statuses"]
    assert len(run.requests) == expected["ledger rows"]


def test_a_batch_that_an_earlier_release_sent_is_still_awaited():
    assert "10 replies are in batches" in woc_ray.load(FIXTURES / "format-1-extended").to_dict()["warnings"][-1]


def test_another_format_is_refused_and_left_alone(api):
    shutil.copytree(FIXTURES / "format-1", "run")
    Path("run/run.json").write_text('{"format": 2}')
    for attempt in (draw, lambda: woc_ray.load("run")):
        with pytest.raises(woc_ray.InputError, match="format version 2"):
            attempt()
    assert Path("run/run.json").read_text() == '{"format": 2}'


@pytest.mark.parametrize(("name", "content"), [("thesis.txt", "x"), ("run.json", "[1]"), ("run.json", '{"a": 1}')])
def test_a_folder_that_holds_something_else_is_refused_and_left_alone(api, name, content):
    Path("run").mkdir()
    Path("run", name).write_text(content)
    with pytest.raises(woc_ray.InputError, match="something other than a run"):
        draw()
    assert [(file.name, file.read_text()) for file in Path("run").iterdir()] == [(name, content)]
