"""What every part of a study shares: strict fields, and errors worded for a person."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from woc_ray.errors import InputError, did_you_mean

# The study sets these request fields, and relies on them.
_RESERVED_FIELDS = {
    "model", "messages", "system", "n", "seed", "stream", "max_tokens", "max_completion_tokens", "temperature",
}  # fmt: skip


def _refuse_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _as_stored(arguments: dict[str, Any]) -> Any:
    """Return the arguments as they will come back from run.json, so that a resumed run sees no change."""
    try:
        return json.loads(json.dumps(arguments, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError("may hold only text, numbers, lists and mappings. Put quotes around a date.") from None


def _refuse_reserved_fields(arguments: dict[str, Any]) -> dict[str, Any]:
    if reserved := sorted(_RESERVED_FIELDS & arguments.keys()):
        raise ValueError(f"cannot set '{reserved[0]}', which comes from the study. Leave it out.")
    return arguments


T = TypeVar("T", bound=BaseModel)
Count = Annotated[int, BeforeValidator(_refuse_booleans), Field(ge=1, le=10**9)]
Positive = Annotated[float, BeforeValidator(_refuse_booleans), Field(gt=0)]
Price = Annotated[float, BeforeValidator(_refuse_booleans), Field(ge=0)]
Arguments = Annotated[dict[str, Any], AfterValidator(_as_stored)]
RequestArguments = Annotated[Arguments, AfterValidator(_refuse_reserved_fields)]


class InvalidSettings(InputError, ValidationError):
    """A setting is wrong. Programs may catch this as InputError or as pydantic's ValidationError."""

    def __str__(self) -> str:
        first = self.errors(include_url=False)[0]
        place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in first["loc"])
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
        return f"{place}: {problem}" if place else problem


@contextmanager
def _raising_invalid_settings() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InvalidSettings.from_exception_data(error.title, cast(Any, error.errors()), hide_input=True) from None


class Settings(BaseModel):
    """The base of a study's parts. They cannot be changed, and they refuse unknown keys by name."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)
    _listed_under: ClassVar[str | None] = None  # the key that lists such parts in a study file

    def __init__(self, /, **settings: Any) -> None:
        with _raising_invalid_settings():
            super().__init__(**settings)

    # Without this mark, pydantic would also build every nested part through __init__.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        with _raising_invalid_settings():
            return super().model_validate(obj, **options)

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        with _raising_invalid_settings():
            return super().model_validate_json(json_data, **options)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        fields = cls.model_fields
        unknown = [key for key in given if key not in fields] if isinstance(given, dict) else []
        if not unknown:
            return given
        advice = did_you_mean(str(unknown[0]), fields)
        for part in Settings.__subclasses__():
            if part._listed_under and unknown[0] in part.model_fields:
                advice = f"It belongs under '{part._listed_under}'."
                break
        raise ValueError(f"unknown key '{unknown[0]}'. {advice}")


def slug(text: str, length: int) -> str:
    """Return the text's ASCII words in lower case, joined by hyphens and cut to `length`."""
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:length].strip("-")


def validated(kind: type[T], settings: object, source: str = "") -> T:
    """Build settings from plain values. An error starts with `source`, which says where they came from."""
    try:
        with _raising_invalid_settings():
            return kind.model_validate(settings)
    except InvalidSettings as error:
        raise InputError(f"{source}: {error}" if source else str(error)) from None
