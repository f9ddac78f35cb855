"""A trial is one question about one image."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from woc_ray.errors import InputError
from woc_ray.experiments.cognition.data import USE_A_COPY, data_file
from woc_ray.inputs.text import decode, read_bytes
from woc_ray.types import Form

T = TypeVar("T")

PARTS = ("towers", "jenga", "michotte", "astronaut_1a", "astronaut_1b", "astronaut_1c", "help_or_hinder")
COLOUR = Form("colour")
COUNT = Form("number", scale=(0, 1_000_000))  # the study sets no upper limit; this one only stands for "0 or more"
PERCENT = Form("rating", scale=(0, 100))
NUMBER_ONLY = "Reply with one number and nothing else."
COLOUR_ONLY = "Reply with the name of one color and nothing else."


class TrialId(NamedTuple):
    part: str  # the experiment's name, but for the astronaut's three: astronaut_1a, astronaut_1b and astronaut_1c
    question: str
    image: int

    @property
    def experiment(self) -> str:
        return re.sub(r"_1[abc]$", "", self.part)


def parse_id(question_id: str) -> TrialId | None:
    """The parts of a run's question id, as in towers/stability/18, or None if it is not a trial's."""
    found = re.fullmatch(rf"({'|'.join(PARTS)})/(\w+)/([0-9]{{1,9}})", question_id)
    return TrialId(found[1], found[2], int(found[3])) if found else None


@dataclass(frozen=True)
class Trial:
    part: str
    image: int
    file: str  # in the data folder
    question: str
    prompt: str
    form: Form
    truth: float | str | None = None  # spelt as a reply is read: "yes", "red, blue"
    also_right: tuple[str, ...] = ()
    pool: str | None = None  # the questions of one pool are analysed together
    drops_alpha: bool = False

    @property
    def id(self) -> str:
        return f"{self.part}/{self.question}/{self.image}"

    @property
    def experiment(self) -> str:
        return TrialId(self.part, self.question, self.image).experiment

    @property
    def scored_as(self) -> str:
        """The `question` of the scores."""
        return self.pool or self.question

    @property
    def accepted(self) -> tuple[float | str, ...]:
        return () if self.truth is None else (self.truth, *self.also_right)


def truths(data: Path, name: str, read: Callable[[str], T], **where: str) -> dict[int, T]:
    """The column `GT` by `Image`, of the rows that have one and hold the values in `where`."""
    path = data_file(data, name)
    text = decode(read_bytes(path), path)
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
