"""Stored runs keep opening. Each fixture was written by the release that brought its contents; never rewrite one."""

import json
import shutil
from pathlib import Path

import pytest

import woc_ray
from tests.helpers import draw

FIXTURES = Path(__file__).parents[1] / "fixtures"
NO_GREEDY = "anthropic:x has no greedy answer"


# The second has labels, a margin and a batch that is out. The third has a checksum in every kind of file.
@pytest.mark.parametrize("fixture", ["format-1", "format-1-extended", "format-1-checksums"])
def test_format_1_opens_whole(fixture):
    run = woc_ray.load(FIXTURES / fixture)
    expected = json.loads((FIXTURES / f"{fixture}.json").read_text())
    for table in ("estimates", "errors", "usage"):
        pairs = zip(run.to_dict()[table], expected[table], strict=True)
        assert [{key: row[key] for key in old} for row, old in pairs] == expected[table]
    assert run.samples.status.value_counts().to_dict() == expected["statuses"]
    assert len(run.requests) == expected["ledger rows"]


@pytest.mark.parametrize(
    ("fixture", "warnings"),
    [
        ("format-1", ["openai:x: 4 of 17 replies (24%) were cut off at 1,024 tokens", NO_GREEDY]),
        ("format-1-extended", [NO_GREEDY, "anthropic:x: 10 replies are in batches that have not been collected"]),
    ],
)
def test_a_stored_run_keeps_its_seed_its_state_and_its_warnings(fixture, warnings):
    found = woc_ray.load(FIXTURES / fixture).to_dict()
    assert (found["complete"], found["seed"]) == (False, 1)
    assert [warning[: len(start)] for warning, start in zip(found["warnings"], warnings, strict=True)] == warnings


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
