"""What a command that succeeded has to show for it."""

import json
from pathlib import Path

import woc_ray


def check_outcome(command, arguments, out):
    if getattr(arguments, "json", False):
        assert json.loads(out)
    if getattr(arguments, "dry_run", False):
        assert arguments.json or "Nothing was sent" in out
        assert all(model in out for model in arguments.models or ())
    else:
        _CHECKS[command](arguments, out)


def _estimates(arguments, out):
    folder = json.loads(out)["folder"] if arguments.json else out.rpartition("Stored in ")[2].partition(" (seed")[0]
    run = woc_ray.load(folder)
    assert run.complete
    assert set(getattr(arguments, "models", None) or ()) <= set(run.estimates.model)
    assert all(model in out for model in run.estimates.model)
    assert run.estimates.estimate.notna().all(), "a question has no estimate"
    if arguments.calibration:
        assert "calibrated" in out


def _scores(arguments, out):
    assert ("GPT-4V" if getattr(arguments, "published", False) else "crowd") in out


def _report(arguments, out):
    page = Path(out.strip()).read_text(encoding="utf-8")
    assert all(model in page for folder in arguments.folders for model in woc_ray.load(folder).estimates.model)


def _calibration(arguments, _):
    assert json.loads(Path(arguments.out or f"{arguments.folder}/calibration.json").read_bytes())


def _people(arguments, out):
    assert arguments.name in out
    assert all(row["median"] for row in json.loads(out)["estimates"]) if arguments.json else "median" in out


def _reread(arguments, out):
    assert json.loads(out)["changed"] == 0 if arguments.json else "No answer changed" in out


_CHECKS = {
    "ask": _estimates,
    "run": _estimates,
    "show": _estimates,
    "cognition": _scores,
    "report": _report,
    "calibrate": _calibration,
    "crowd": _people,
    "reread": _reread,
}
