import json
import shlex
import sys
from importlib import metadata
from pathlib import Path

import pytest

from woc_ray import extras

METADATA = """Name: woc-ray
Requires-Dist: numpy>=2.0
Requires-Dist: torch>=2.9; extra == 'local'
Requires-Dist: transformers<6,>=5.19; extra == "local"
Requires-Dist: vllm>=0.32; extra == 'vllm'
"""
PIP = [sys.executable, "-m", "pip", "install"]
UV = ["uv", "pip", "install", "--python", sys.executable]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Writes the records that an installer would, and gives the words of the command for the local extra."""

    def command(origin, *, by="pip", has=("pip", "uv"), prefix="venv", receipt=None):
        (records := tmp_path / prefix / "woc_ray-0.1.0.dist-info").mkdir(parents=True)
        (records / "METADATA").write_text(METADATA)
        (records / "INSTALLER").write_text(f"{by}\n")
        if origin:
            (records / "direct_url.json").write_text(json.dumps(origin))
        if receipt:
            (records.parent / "uv-receipt.toml").write_text(f"[tool]\nrequirements = [{receipt}]")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "prefix", str(records.parent))
            patch.setattr(sys, "path", [str(records.parent), *sys.path])
            patch.setattr(extras.util, "find_spec", has.__contains__)
            patch.setattr(extras.shutil, "which", has.__contains__)
            return advice()

    return command


@pytest.fixture
def checkout(tmp_path):
    (folder := tmp_path / "Zoë's code" / "woc_ray").mkdir(parents=True)
    return folder.parent


def advice():
    return shlex.split(str(extras.missing_extra("It", "local")).partition("Run: ")[2])


@pytest.mark.parametrize(("info", "flags"), [({}, []), ({"editable": True}, ["-e"])])
def test_a_checkout_is_installed_as_it_was(installed, checkout, info, flags):
    assert installed({"url": checkout.as_uri(), "dir_info": info}) == [*PIP, *flags, f"{checkout}[local]"]


def test_a_wheel_is_named_by_its_path(installed, checkout):
    (wheel := checkout / "woc_ray-0.1.0-py3-none-any.whl").touch()
    assert installed({"url": wheel.as_uri(), "archive_info": {}}) == [*PIP, f"{wheel}[local]"]


def test_a_git_url_stays_at_its_commit_and_has_a_host(installed, checkout):
    origin = {"url": checkout.as_uri(), "vcs_info": {"vcs": "git", "commit_id": "abc", "requested_revision": "main"}}
    path = checkout.as_uri().removeprefix("file://")
    assert installed(origin) == [*PIP, f"woc-ray[local] @ git+file://localhost{path}@abc"]


def test_a_remote_source_keeps_its_subdirectory(installed):
    origin = {"url": "https://example.org/all.zip", "archive_info": {}, "subdirectory": "woc"}
    assert installed(origin) == [*PIP, "woc-ray[local] @ https://example.org/all.zip#subdirectory=woc"]


@pytest.mark.parametrize("source", [None, ("gone.whl", "archive_info"), ("", "dir_info")])
def test_with_no_source_the_extras_own_requirements_are_named(installed, tmp_path, source):
    origin = source and {"url": (tmp_path / source[0]).as_uri(), source[1]: {}}
    assert installed(origin) == [*PIP, "torch>=2.9", "transformers<6,>=5.19"]


@pytest.mark.parametrize(
    ("by", "has", "start"), [("uv", ("uv",), UV), ("uv", ("uv", "pip"), UV), ("uv", ("pip",), PIP), ("pip", (), UV)]
)
def test_the_installer_is_one_that_can_be_run(installed, by, has, start):
    assert installed(None, by=by, has=has)[:-2] == start


@pytest.mark.parametrize(
    ("others", "start", "wanted"),
    [("", ["uv", "tool", "install"], "cognition,local"), (', { name = "boto3" }', UV, "local")],
)
def test_a_uv_tool_keeps_what_it_has(installed, checkout, others, start, wanted):
    receipt = '{ name = "woc-ray", extras = ["cognition"] }' + others
    command = installed({"url": checkout.as_uri(), "dir_info": {}}, by="uv", receipt=receipt)
    assert command == [*start, f"{checkout}[{wanted}]"]


@pytest.mark.parametrize(("folder", "start"), [("archive-v0", "uvx --from"), ("builds-v0", "uv run --with")])
def test_uvs_cache_is_left_alone(installed, checkout, folder, start):
    command = installed({"url": checkout.as_uri(), "dir_info": {}}, by="uv", prefix=f"{folder}/abc")
    assert command == [*start.split(), f"{checkout}[local]", "woc", "..."]


def test_a_checkout_that_was_never_installed(monkeypatch):
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    assert advice()[-2:] == ["-e", f"{Path(extras.__file__).parents[1]}[local]"]
