"""A snapshot of a run folder. `Run` is its public face."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from woc_ray.analysis.estimates import CrowdResult, Estimate, crowd_results
from woc_ray.analysis.summary import RunSummary, summarise
from woc_ray.errors import InputError
from woc_ray.store.folder import Folder
from woc_ray.store.log import REQUEST_LOG, SAMPLE_LOG, Log
from woc_ray.store.manifest import QUESTION_KEYS, READER, CrowdEntry, Fingerprint, Manifest, read_manifest
from woc_ray.store.state import RunState, read_consistently, read_state

if TYPE_CHECKING:
    import pandas as pd

_SET_BY_EXTRACTION = ["value", "label", "source", "extraction_text", "extraction_ending"]


@dataclass(frozen=True)
class Contents:
    """A folder as it was when it was opened. The replies' texts are only read on request."""

    folder: Folder
    manifest: Manifest
    state: RunState
    results: list[CrowdResult]
    summary: RunSummary

    @property
    def complete(self) -> bool:
        return self.summary["complete"]

    @property
    def distributions(self) -> list[Counter[Any]]:
        """Each crowd's counts per answer, in the order of the estimates."""
        return [crowd.counts for crowd in self.results]

    @property
    def crowds(self) -> list[tuple[CrowdEntry, Estimate]]:
        """Each crowd's settings, with its estimate."""
        return list(zip(self.manifest.crowds.values(), self.summary["estimates"], strict=True))

    def read_samples(self) -> "pd.DataFrame":
        """Return a row for each reply that the snapshot holds, however the folder has grown since."""
        rows = self._read(SAMPLE_LOG).to_pandas()
        self._require_same_readers()
        keys = zip(rows["crowd_id"].tolist(), rows["sample_index"].tolist(), strict=True)
        rows["when_opened"] = [self._status_when_opened(*key) for key in keys]
        # A reply's pending row stays in the journal beside the row that replaces it, until compaction drops it.
        rows["is_other_row"] = (rows["status"] == "pending") != (rows["when_opened"] == "pending")
        rows = rows[rows["when_opened"] != "absent"].sort_values("is_other_row", kind="stable")
        rows = rows.drop_duplicates(["crowd_id", "sample_index"])
        was_pending = rows["when_opened"] == "pending"
        rows.loc[was_pending, "status"] = "pending"
        rows.loc[was_pending, _SET_BY_EXTRACTION] = None
        order = ["model", "question_id", "variant", "condition", "sample_index"]
        return rows[SAMPLE_LOG.schema.names].sort_values(order, ignore_index=True)

    def read_requests(self) -> "pd.DataFrame":
        """Return the ledger's rows that the snapshot holds. It only grows at its end, so they are the first ones."""
        return self._read(REQUEST_LOG).slice(0, self.state.ledger_rows).to_pandas()

    def _read(self, log: Log) -> pa.Table:
        return pa.Table.from_batches(read_consistently(self.folder, lambda: list(log.scan(self.folder))), log.schema)

    def _status_when_opened(self, crowd_id: str, index: int) -> str:
        if crowd_id not in self.manifest.crowds:
            return "absent"
        if self.state.tallies[crowd_id].has(index):
            return "final"
        return "pending" if (crowd_id, index) in self.state.pending else "absent"

    def _require_same_readers(self) -> None:
        """Raise InputError if the stored answers have been replaced, since the old ones cannot be brought back."""
        then, now = self.manifest.crowds, _require_manifest(self.folder).crowds
        sampled = self.state.sampled & then.keys() & now.keys()
        if any(then[key].fingerprint.get(READER) != now[key].fingerprint.get(READER) for key in sampled):
            raise InputError(
                f"The replies in {self.folder.location} have been read again by another parser since this Run was "
                "opened, so they no longer match its estimates. Open the folder again with woc_ray.load."
            )


def read_contents(location: str | os.PathLike[str]) -> Contents:
    """Open a run folder, or raise InputError if it holds no run."""
    folder = Folder(location)
    manifest = _require_manifest(folder)
    state = read_state(folder, manifest)
    results = crowd_results(manifest, state)
    return Contents(folder, manifest, state, results, summarise(folder.location, manifest, state, results))


def _require_manifest(folder: Folder) -> Manifest:
    if (manifest := read_manifest(folder)) is None:
        raise InputError(f"There is no run in {folder.location}. Name a folder that `woc run` or `woc ask` wrote.")
    return manifest


def settings_of(entry: CrowdEntry) -> Fingerprint:
    """Return how a crowd was sampled, without the keys that describe its question."""
    return {name: value for name, value in (entry.fingerprint | entry.served).items() if name not in QUESTION_KEYS}
