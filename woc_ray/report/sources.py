"""The runs and surveys of a report, under names that are fit to publish and tell them apart."""

import copy
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from woc_ray.analysis.contents import Contents
from woc_ray.analysis.estimates import GROUP, grouped
from woc_ray.analysis.people import read_people
from woc_ray.analysis.summary import Summary
from woc_ray.report.parts import Cell
from woc_ray.report.privacy import last_name, public_message, public_model
from woc_ray.types import Row

KEY = ("source", *GROUP)
Answers = Mapping[Any, int]  # counts per number, or per label


@dataclass(frozen=True)
class Source:
    name: str
    summary: Summary
    distributions: Sequence[Answers]
    seed: int
    run: Contents | None = None  # None for a survey
    models: Mapping[str, str] = field(default_factory=dict)  # the public name of each

    def rows(self, table: str) -> list[Row]:
        """One of the summary's tables, with each row's source and its model's public name."""
        rows = [{"source": self.name, **row} for row in self.summary.get(table, ())]
        return [row | {"model": self.models[row["model"]]} if row.get("model") in self.models else row for row in rows]

    def public(self, message: str) -> str:
        for model in sorted(self.models, key=len, reverse=True):
            message = message.replace(model, self.models[model])
        return public_message(message)


class Sources:
    def __init__(self, runs: Sequence[Contents], surveys: Sequence[Path], **reading: Any) -> None:
        self.runs = _of_runs(runs)
        self.all = self.runs + _of_surveys(surveys, runs, **reading)
        self.seed = self.runs[0].seed
        self.estimates: list[Row] = [
            row | {"is_people": source.run is None} for source in self.all for row in source.rows("estimates")
        ]
        self.distributions = [counts for source in self.all for counts in source.distributions]
        groups = {key_of(row) for row in self.estimates}
        self._varying = [key for position, key in enumerate(GROUP, 1) if len({each[position] for each in groups}) > 1]
        self._runs_per_model = Counter(model for _, model in {group[:2] for group in groups})
        self.n_groups = len(groups)

    def without(self, names: Collection[str]) -> Self:
        """The other sources, under the same labels."""
        rest = copy.copy(self)
        rest.runs, rest.all = ([each for each in some if each.name not in names] for some in (self.runs, self.all))
        rest.estimates = [row for row in self.estimates if row["source"] not in names]
        rest.distributions = [counts for source in rest.all for counts in source.distributions]
        return rest

    def rows(self, table: str) -> list[Row]:
        return [row for source in self.all for row in source.rows(table)]

    def model_of(self, row: Row) -> str:
        """With its run's name, if several runs hold it."""
        return f"{row['model']} [{row['source']}]" if self._runs_per_model[row["model"]] > 1 else str(row["model"])

    def columns_of(self, row: Row) -> dict[str, Cell]:
        """The columns that open a table's row: the model, and what else tells groups apart."""
        return {"Model": self.model_of(row)} | {key.title(): row[key] for key in self._varying if key != "model"}

    def label_of(self, row: Row) -> str:
        return ", ".join(str(name) for name in self.columns_of(row).values() if name != "default")


def key_of(row: Row) -> tuple[str, ...]:
    return tuple(row[key] for key in KEY)


def by_group(rows: Iterable[Row], keys: Sequence[str] = KEY) -> list[list[Row]]:
    return list(grouped(rows, keys).values())


def _of_runs(runs: Sequence[Contents]) -> list[Source]:
    models = list(dict.fromkeys(model.name for run in runs for model in run.manifest.study.models))
    public = dict(zip(models, _distinct(map(public_model, models)), strict=True))
    names = _distinct(last_name(os.path.abspath(run.folder.location)) or "run" for run in runs)
    return [
        Source(name, run.summary, run.distributions, run.manifest.seed, run, public)
        for name, run in zip(names, runs, strict=True)
    ]


def _of_surveys(surveys: Sequence[Path], runs: Sequence[Contents], **reading: Any) -> list[Source]:
    questions = {question.id: question for run in reversed(runs) for question in run.manifest.study.questions}
    names = _distinct("people" if len(surveys) == 1 else f"people: {path.stem}" for path in surveys)
    sources = []
    for name, path in zip(names, surveys, strict=True):
        people = read_people(list(questions.values()), path, name=name, **reading)
        warnings = [warning.replace(str(path), path.name) for warning in people.summary["warnings"]]
        sources.append(
            Source(name, people.summary | {"warnings": warnings}, people.distributions, runs[0].manifest.seed)
        )
    return sources


def _distinct(names: Iterable[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        candidates = (name if number == 1 else f"{name} ({number})" for number in range(1, len(taken) + 2))
        taken.append(next(candidate for candidate in candidates if candidate not in taken))
    return taken
