"""A stored run, as Python users see it."""

import copy
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from woc_ray.analysis.contents import Contents, read_contents
from woc_ray.analysis.estimates import total
from woc_ray.errors import WocError
from woc_ray.store.log import REQUEST_LOG, SAMPLE_LOG, Log
from woc_ray.store.state import read_consistently
from woc_ray.wording import counted

if TYPE_CHECKING:
    import pandas as pd

    from woc_ray.analysis.calibrated import Calibrator


class Run:
    """The contents of a run folder. Get one from `run`, `ask` or `load`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._contents = read_contents(folder)

    @property
    def folder(self) -> str:
        """Where it is stored."""
        return self._contents.folder.location

    @property
    def complete(self) -> bool:
        """Whether every sample that was asked for is there."""
        return self._contents.complete

    @property
    def estimates(self) -> "pd.DataFrame":
        """A row per crowd: its estimate, median, mode, mean, greedy answer and counts."""
        return _frame(self._contents.summary["estimates"])

    @property
    def errors(self) -> "pd.DataFrame":
        """A row per model and method: the mean normalised and log error over the questions that have a true answer."""
        return _frame(self._contents.summary["errors"])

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
        return copy.deepcopy(self._contents.summary)

    def __repr__(self) -> str:
        estimates, state = self._contents.summary["estimates"], "complete" if self.complete else "unfinished"
        crowds, samples = counted(len(estimates), "crowd"), counted(total(estimates, "n"), "sample")
        return f"<Run {self.folder}: {crowds}, {samples}, {state}>"

    def _read(self, log: Log) -> "pd.DataFrame":
        folder = self._contents.folder
        batches = read_consistently(folder, lambda: list(log.scan(folder)))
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
    calibrate(run, calibrator)
    return run


def contents_of(run: Run) -> Contents:
    """For the package's own use. An attribute would be public, and kept for good."""
    return run._contents


def calibrate(run: Run, calibrator: "Calibrator") -> None:
    """Add the calibrated estimates to its results."""
    run._contents = calibrator.applied(run._contents)


def _frame(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)
