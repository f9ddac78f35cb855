"""Data that is not ours to ship. Tests that need it skip where it is absent."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("WOC_TEST_DATA", ROOT.parent / "shared" / "data"))


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not in the test data folder; set WOC_TEST_DATA")
    return SHARED / name


def shared_lines(name):
    return [json.loads(line) for line in shared(name).read_text(encoding="utf-8").splitlines()]
