"""The columns `type`, `choices` and `scale` of a questions file. People use these names for other things too."""

import re
import warnings
from pathlib import Path
from typing import Any, get_args

from woc_ray.errors import InputError, did_you_mean
from woc_ray.inputs.cells import Listed, items, quoted, require_whole, words
from woc_ray.types import AnswerType

TYPE_COLUMNS = ("type", "choices", "scale")
_TYPES = get_args(AnswerType)
_END = r"([-+]?\d+(?:\.\d+)?)"
_SCALE = re.compile(rf"[\[(]? ?{_END} ?(?:to|\.\.+|[-–;,: ]) ?{_END} ?[\])]?")


def has_types(rows: list[dict[str, str]], path: Path) -> bool:
    """Whether `type` is the type of answer, and not a topic such as "volume"."""
    names = {_name(cells.get("type", "")) for cells in rows} - {""}
    others = sorted(names.difference(_TYPES))
    if not others:
        return bool(names)
    if "yes_no" in names or any(_name(cells["type"]) == "choice" and cells.get("choices") for cells in rows):
        return True  # so a slip in another row is an error
    if len(others) < len(names) or did_you_mean(others[0], _TYPES).startswith("Did"):
        warnings.warn(
            f"{path}: the column 'type' is not used, since {quoted(others[0])} is no type of answer, so every question "
            f"asks for a number. {did_you_mean(others[0], _TYPES)}",
            stacklevel=1,
        )
    return False


def type_settings(cells: dict[str, str], place: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"type": _name(cells["type"]) or "number"}
    choices, scale = cells.get("choices", ""), cells.get("scale", "")
    if choices and settings["type"] == "choice":
        found = items(choices)
        if len(found) == 1 and not isinstance(choices, Listed):
            found = choices.split("|" if "|" in choices else ",")
        require_whole("".join(found), f"{place}: a choice")
        settings["choices"] = [str(choice) for choice in found]
    if ends := _SCALE.fullmatch(scale):
        settings["scale"] = ends.groups()
    elif scale and settings["type"] == "rating":
        raise InputError(f"{place}: the scale {quoted(scale)} is not clear. Write its two ends, as in '0 to 10'.")
    return settings


def _name(cell: str) -> str:
    return words(cell).replace(" ", "_").replace("color", "colour")
