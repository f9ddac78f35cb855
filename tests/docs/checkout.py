"""What a command that is not run still needs of the checkout."""

import re
import tomllib

from tests.shared_data import ROOT


def require_module(name):
    path = ROOT / name.replace(".", "/")
    assert path.with_suffix(".py").is_file() or (path / "__main__.py").is_file(), f"there is no such module: {name}"


def require_extras(command):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for extras in re.findall(r"(?:\.|woc.ray|\.whl)\[(.*?)\]", command):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys(), f"there is no such extra: {extras}"
