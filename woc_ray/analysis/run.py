"""A stored run, as Python users see it."""

import copy
import os
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from woc_ray.analysis.state import despite_sealing, read_state
from woc_ray.analysis.summary import distributions, summarise
from woc_ray.errors import InputError, WocError
from woc_ray.records import Row
from woc_ray.store.folder import Folder
from woc_ray.store.log import REQUEST_LOG, SAMPLE_LOG, Log
from woc_ray.store.manifest import CrowdEntry, read_manifest

if TYPE_CHECKING:
    import pandas as pd

    from woc_ray.analysis.calibrated import Calibrator


class Run:
    """The contents of a run folder. Get one from `run`, `ask` or `load`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Folder(folder)
        manifest = read_manifest(self._folder)
        if manifest is None:
            raise InputError(f"There is no run in {folder}. Name a folder that `woc run` or `woc ask` wrote.")
        self._manifest = manifest
        self._state = read_state(self._folder)
        self._summary: dict[str, Any] = {"folder": self.folder} | summarise(manifest, self._state)

    @property
    def folder(self) -> str:
        return self._folder.location

    @property
    def complete(self) -> bool:
        """Whether every sample that was asked for is there."""
        return bool(self._summary["complete"])

    @property
    def estimates(self) -> "pd.DataFrame":
        """A row per crowd: its estimate, median, mode, mean, greedy answer and counts."""
        return _frame(self._summary["estimates"])

    @property
    def errors(self) -> "pd.DataFrame":
        """A row per model and method: the mean normalised and log error over the questions that have a true answer."""
        return _frame(self._summary["errors"])

    @cached_property
    def samples(self) -> "pd.DataFrame":
        """A row per reply, with its text, in order of crowd and index."""
        rows = self._read(SAMPLE_LOG)
        # A reply's pending row stays in the journal beside the row that replaces it.
        rows = rows.sort_values("status", key=lambda status: status == "pending", kind="stable")
        rows = rows.drop_duplicates(["crowd_id", "sample_index"])
        return rows.sort_values(["model", "question_id", "variant", "condition", "sample_index"], ignore_index=True)

    @cached_property
    def requests(self) -> "pd.DataFrame":
        """The ledger: a row per request, failed ones too."""
        return self._read(REQUEST_LOG)

    def to_dict(self) -> dict[str, Any]:
        """What `woc show --json` prints."""
        return copy.deepcopy(self._summary)

    def __repr__(self) -> str:
        estimates, state = self._summary["estimates"], "complete" if self.complete else "unfinished"
        return (
            f"<Run {self.folder}: {len(estimates)} crowd(s), {sum(row['n'] for row in estimates):,} samples, {state}>"
        )

    def _distributions(self) -> list[Counter[Any]]:
        """Each crowd's counts per answer, in the order of the estimates."""
        return distributions(self._manifest, self._state)

    def _crowds(self) -> list[tuple[CrowdEntry, Row]]:
        return list(zip(self._manifest.crowds.values(), self._summary["estimates"], strict=True))

    def _calibrate(self, calibrator: "Calibrator") -> None:
        entries = list(self._manifest.crowds.values())
        calibrator.require_fit(entries, of_all=False)
        self._summary = calibrator.applied(self._summary, entries)

    def _read(self, log: Log) -> "pd.DataFrame":
        batches = despite_sealing(self._folder, lambda: list(log.scan(self._folder)))
        return pa.Table.from_batches(batches, log.schema).to_pandas()


class IncompleteRun(WocError):
    """A run stopped short. What it drew is stored, and is in `run`."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


def load(folder: str | os.PathLike[str], *, calibration: str | os.PathLike[str] | None = None) -> Run:
    """Open a run folder, finished or not. Needs neither Ray nor a model.

    With a file from `woc calibrate`, the estimates also have `calibrated`, `truth_low` and `truth_high`.
    """
    if calibration is None:
        return Run(folder)
    from woc_ray.analysis.calibrated import Calibrator

    calibrator, run = Calibrator(calibration), Run(folder)
    run._calibrate(calibrator)
    return run


def _frame(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)
