"""A trial is one question about one image. This module defines it, and finds the trials in a stored run."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import JsonValue

from woc_ray.answers import AnswerType, answer_type
from woc_ray.errors import InputError
from woc_ray.experiments.cognition.data import USE_A_COPY, data_file
from woc_ray.inputs.text import read_text
from woc_ray.study import Question

T = TypeVar("T")

# Each part, with its experiment. Only the astronaut has more than one part.
PARTS = {
    "towers": "towers",
    "jenga": "jenga",
    "michotte": "michotte",
    **dict.fromkeys(["astronaut_1a", "astronaut_1b", "astronaut_1c"], "astronaut"),
    "help_or_hinder": "help_or_hinder",
}
COLOUR = answer_type("colour")
COUNT = answer_type("number", scale=(0, 1_000_000))  # the study sets no upper limit; this stands for "0 or more"
PERCENT = answer_type("rating", scale=(0, 100))
UP_TO_TEN = answer_type("rating", scale=(0, 10))
NUMBER_ONLY = "Reply with one number and nothing else."
COLOUR_ONLY = "Reply with the name of one color and nothing else."


class TrialKey(NamedTuple):
    """What identifies a trial. Its question carries these fields as metadata."""

    experiment: str
    part: str
    question: str
    image: int

    def metadata(self) -> dict[str, JsonValue]:
        return dict(zip(_METADATA_KEYS, self, strict=True))


# The prefix keeps these apart from a user's own columns, and from braces in a prompt, which metadata would fill.
_METADATA_KEYS = [f"cognition_{field}" for field in TrialKey._fields]


def trial_keys(questions: Iterable[Question]) -> dict[str, TrialKey]:
    """Return the keys of those questions that are trials, by question id."""
    keys = {}
    for question in questions:
        metadata = _metadata_from_id(question.id) | question.metadata
        match [metadata.get(name) for name in _METADATA_KEYS]:
            case [str(experiment), str(part), str(name), int(image)] if PARTS.get(part) == experiment:
                keys[question.id] = TrialKey(experiment, part, name, image)
    return keys


def _metadata_from_id(question_id: str) -> dict[str, JsonValue]:
    """Return the metadata for an id such as towers/stability/18. Version 0.1.0 stored questions without any."""
    found = re.fullmatch(rf"({'|'.join(PARTS)})/(\w+)/([0-9]{{1,9}})", question_id)
    return TrialKey(PARTS[found[1]], found[1], found[2], int(found[3])).metadata() if found else {}


@dataclass(frozen=True)
class Trial:
    part: str
    image: int
    file: str  # in the data folder
    question: str
    prompt: str
    answer_type: AnswerType
    truth: float | str | None = None  # as the answer type spells it: "yes", "red, blue"
    also_right: tuple[str, ...] = ()
    pool: str | None = None  # the questions of one pool are analysed together
    drops_alpha: bool = False

    @property
    def id(self) -> str:
        return f"{self.part}/{self.question}/{self.image}"

    @property
    def key(self) -> TrialKey:
        return TrialKey(PARTS[self.part], self.part, self.question, self.image)

    @property
    def scored_as(self) -> str:
        """The name that this trial's question has in the scores."""
        return self.pool or self.question

    @property
    def accepted(self) -> tuple[float | str, ...]:
        return () if self.truth is None else (self.truth, *self.also_right)


def truths(data: Path, name: str, read: Callable[[str], T], **where: str) -> dict[int, T]:
    """Read the true answers (column `GT`) by image, from the rows of a table that have the values in `where`.

    This avoids pandas, whose import would delay the first request.
    """
    path = data_file(data, name)
    text = read_text(path)
    try:
        rows = csv.DictReader(io.StringIO(text), delimiter=";" if ";" in text.partition("\n")[0] else ",", restval="")
        chosen = [row for row in rows if all(row[column] == value for column, value in where.items())]
        found = {int(row["Image"]): read(row["GT"].strip()) for row in chosen if row["GT"].strip() not in ("", "NA")}
    except (KeyError, ValueError, csv.Error):
        found = {}
    if not found:
        raise InputError(f"{path} does not hold the true answers as published. Leave out --data, or {USE_A_COPY}.")
    return found


def truth_of(image: int, known: dict[int, T], name: str) -> T:
    if image not in known:
        raise InputError(f"{name} lacks a true answer for image {image}. Leave out --data, or {USE_A_COPY}.")
    return known[image]
