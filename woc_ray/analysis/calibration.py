"""The calibration file: for each member, the questions with true answers that it was learnt on."""

import json
import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, ValidationError

from woc_ray.analysis.contents import settings_of
from woc_ray.errors import InputError, one_line
from woc_ray.store.folder import Folder
from woc_ray.store.manifest import CrowdEntry, Fingerprint
from woc_ray.types import digest

FILE_NAME = "calibration.json"
_KIND = "woc-ray calibration"
_DECISIVE = ("system prompt", "prompt", "temperature")


def _not_zero(median: float) -> float:
    if not median:
        raise ValueError("no factor corrects a median of zero")
    return median


class Example(BaseModel):
    question: str  # a digest of its text and images
    median: Annotated[FiniteFloat, AfterValidator(_not_zero)]
    answer: FiniteFloat
    n_read: int


class Member(BaseModel):
    model: str
    variant: str
    condition: str
    settings: Fingerprint  # of the first question
    other_settings: dict[str, list[Any]] = {}  # the values that the other questions had, where they differ
    examples: list[Example] = Field(min_length=1)

    def differences(self, entry: CrowdEntry) -> list[str]:
        """The settings in which a crowd was drawn otherwise."""
        theirs = settings_of(entry)
        return [
            name
            for name, value in self.settings.items()
            if theirs.get(name, value) != value and theirs[name] not in self.other_settings.get(name, ())
        ]

    def conflicts(self, entry: CrowdEntry) -> list[str]:
        """The differences that rule it out. Where each known question had a prompt of its own, so may a new one."""
        prompts = 1 + len(self.other_settings.get("prompt", ()))
        may_differ = ["prompt"] * (prompts >= max(2, len(self.examples)) and entry.variant == self.variant)
        return [name for name in self.differences(entry) if name in _DECISIVE and name not in may_differ]


class Calibration(BaseModel):
    kind: Literal["woc-ray calibration"] = "woc-ray calibration"
    format: Literal[1] = 1
    level: float = Field(gt=0, lt=1)
    members: list[Member] = Field(min_length=1)

    def member_for(self, entry: CrowdEntry) -> Member | None:
        """A variant is known by its prompt and temperature, whatever its name."""
        fitting = [member for member in self._of_the_model(entry) if not member.conflicts(entry)]
        return min(
            fitting, key=lambda member: (len(member.differences(entry)), member.variant != entry.variant), default=None
        )

    def mismatch(self, entry: CrowdEntry) -> str:
        """Why no member fits."""
        if members := self._of_the_model(entry):
            nearest = min((member.conflicts(entry) for member in members), key=len)
            return f"for {entry.model} with another {' and '.join(nearest)} than the variant '{entry.variant}' has"
        models = dict.fromkeys(member.model for member in self.members)
        if entry.model in models:
            return f"for {entry.model}, but not in the {entry.condition} condition"
        return f"for {', '.join(models)}, not for {entry.model}"

    def save(self, folder: Folder, name: str) -> None:
        folder.write(name, self.model_dump_json(indent=1).encode())

    def _of_the_model(self, entry: CrowdEntry) -> list[Member]:
        return [each for each in self.members if (each.model, each.condition) == (entry.model, entry.condition)]


def question_of(entry: CrowdEntry) -> str:
    return digest(entry.fingerprint["question text"], entry.fingerprint.get("images"))[:16]


def place_of(file: str | os.PathLike[str]) -> tuple[Folder, str]:
    """The folder and name of a file, which can lie wherever a run can."""
    parent, name = os.path.split(os.fspath(file))
    return Folder(parent or "."), name


def read_calibration(file: str | os.PathLike[str]) -> Calibration:
    advice = f"Name a file that `woc calibrate` wrote, such as DIR/{FILE_NAME}."
    if (stored := _stored(*place_of(file))) is None:
        raise InputError(f"There is no calibration in '{file}'. {advice}")
    try:
        return Calibration.model_validate(stored)
    except ValidationError as error:
        place = one_line(".".join(map(str, error.errors()[0]["loc"])))
        raise InputError(
            f"{file} is damaged at '{place}', or is from a newer woc-ray. Run `woc calibrate` again, or upgrade."
        ) from None


def require_replaceable(folder: Folder, name: str) -> None:
    if not name or (name in folder.names() and _stored(folder, name) is None):
        raise InputError(
            f"'{os.path.join(folder.location, name)}' is a folder or some other file, not a calibration. "
            "Give --out the name of a new file."
        )


def _stored(folder: Folder, name: str) -> object:
    if os.path.isdir(os.path.join(folder.location, name)):
        return None
    try:
        stored = json.loads(folder.read(name))
    except (OSError, ValueError, RecursionError):
        return None
    return stored if isinstance(stored, dict) and stored.get("kind") == _KIND else None
