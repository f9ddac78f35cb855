"""What every part of a study shares: strict fields, and errors worded for a person."""

import re
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from woc_ray.errors import InputError, did_you_mean


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


T = TypeVar("T", bound=BaseModel)
Count = Annotated[int, BeforeValidator(_not_a_truth_value), Field(ge=1, le=10**9)]
Positive = Annotated[float, BeforeValidator(_not_a_truth_value), Field(gt=0)]
Price = Annotated[float, BeforeValidator(_not_a_truth_value), Field(ge=0)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)
    _listed_under: ClassVar[str | None] = None  # in a study file, where a stray key of this kind belongs

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                parts = {
                    kind._listed_under: kind.model_fields for kind in Settings.__subclasses__() if kind._listed_under
                }
                homes = [home for home, fields in parts.items() if key in fields]
                advice = f"It belongs under '{homes[0]}'." if homes else did_you_mean(str(key), cls.model_fields)
                raise ValueError(f"unknown key '{key}'. {advice}")
        return given


def slug(text: str, length: int) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:length].strip("-")


def validated(kind: type[T], settings: object, source: str = "") -> T:
    """Build settings from plain values, with errors worded for a person."""
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in first["loc"])
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
        raise InputError(": ".join(filter(None, [source, place, problem]))) from None
