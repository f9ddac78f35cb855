"""The command that adds a missing package to this very environment, however woc-ray was installed.

No command names woc-ray without its source: the project is on no index, where the name could be a stranger's.
"""

import json
import re
import shlex
import shutil
import sys
import tomllib
from collections.abc import Iterable
from importlib import metadata, util
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from woc_ray.errors import InputError

_NAME = "woc-ray"
# The folders of uv's cache that hold environments made for one command, and how that command asks for more.
_MADE_BY_UV = {"archive": ["uvx", "--from"], "builds": ["uv", "run", "--with"]}


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} is not installed. It comes with the '{extra}' extra. Run: {_command_for(extra)}")


def install_command(*arguments: str) -> str:
    """It names the interpreter, since the environment need not be the active one. Those of uv have no pip."""
    by_uv = (_record("INSTALLER") or "").strip() == "uv" and shutil.which("uv")
    if by_uv or not util.find_spec("pip"):
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *arguments])
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])


def _command_for(extra: str) -> str:
    origin = _origin()
    if not _still_there(origin):
        return install_command(*_requirements(extra))
    if cached := re.fullmatch(rf"({'|'.join(_MADE_BY_UV)})-v\d+", Path(sys.prefix).parent.name):
        return shlex.join([*_MADE_BY_UV[cached[1]], _from_source(origin, [extra])[-1], "woc", "..."])
    if tool := _sole_uv_tool():
        return shlex.join(["uv", "tool", "install", *_from_source(origin, [*tool.get("extras", []), extra])])
    return install_command(*_from_source(origin, [extra]))


def _origin() -> dict[str, Any]:
    """What the installer noted (PEP 610). Code that was never installed is running from its checkout."""
    if _record("METADATA") is None:
        return {"url": Path(__file__).parents[1].as_uri(), "dir_info": {"editable": True}}
    return dict(json.loads(_record("direct_url.json") or "{}"))


def _still_there(origin: dict[str, Any]) -> bool:
    if not origin.get("url", "").startswith("file:"):
        return "url" in origin
    source = _path(origin["url"])
    return (source / "woc_ray" if "dir_info" in origin else source).exists()


def _from_source(origin: dict[str, Any], extras: Iterable[str]) -> list[str]:
    url, wanted = origin["url"], f"[{','.join(sorted(set(extras)))}]"
    if vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # pip 23, which Python 3.11 brings, wants a host here
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    elif url.startswith("file:"):
        return ["-e"] * origin.get("dir_info", {}).get("editable", False) + [f"{_path(url)}{wanted}"]
    return [f"{_NAME}{wanted} @ {url}"]


def _requirements(extra: str) -> list[str]:
    lines = (line.partition(";") for line in metadata.requires(_NAME) or [])
    return [wanted.strip() for wanted, _, marker in lines if re.search(rf"extra == ['\"]{extra}['\"]", marker)]


def _sole_uv_tool() -> dict[str, Any] | None:
    """What `uv tool install` was asked for, unless asking again would drop packages that were added `--with` it."""
    receipt = Path(sys.prefix, "uv-receipt.toml")
    asked = tomllib.loads(receipt.read_text("utf-8"))["tool"]["requirements"] if receipt.exists() else []
    return asked[0] if [each["name"] for each in asked] == [_NAME] else None


def _record(name: str) -> str | None:
    try:
        return metadata.distribution(_NAME).read_text(name)
    except metadata.PackageNotFoundError:
        return None


def _path(url: str) -> Path:
    from urllib.request import url2pathname  # slow to import

    return Path(url2pathname(urlsplit(url).path))
