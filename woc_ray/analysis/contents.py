"""What a run folder holds, read once. `Run` is its public face."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

from woc_ray.analysis.summary import Summary, distributions, summarise
from woc_ray.errors import InputError
from woc_ray.store.folder import Folder
from woc_ray.store.manifest import CrowdEntry, Fingerprint, Manifest, read_manifest
from woc_ray.store.state import RunState, read_state
from woc_ray.types import Row

_OF_THE_QUESTION = ("question text", "images", "answer type", "choices", "scale")


@dataclass(frozen=True)
class Contents:
    folder: Folder
    manifest: Manifest
    state: RunState
    summary: Summary

    @property
    def complete(self) -> bool:
        return bool(self.summary["complete"])

    @property
    def distributions(self) -> list[Counter[Any]]:
        """Each crowd's counts per answer, in the order of the estimates."""
        return distributions(self.manifest, self.state)

    @property
    def crowds(self) -> list[tuple[CrowdEntry, Row]]:
        """Each crowd's settings, with its estimate."""
        return list(zip(self.manifest.crowds.values(), self.summary["estimates"], strict=True))


def read_contents(location: str | os.PathLike[str]) -> Contents:
    folder = Folder(location)
    manifest = read_manifest(folder)
    if manifest is None:
        raise InputError(f"There is no run in {location}. Name a folder that `woc run` or `woc ask` wrote.")
    state = read_state(folder, manifest)
    return Contents(folder, manifest, state, {"folder": folder.location} | summarise(manifest, state))


def settings_of(entry: CrowdEntry) -> Fingerprint:
    """How a crowd was drawn, apart from what it was asked."""
    return {name: value for name, value in (entry.fingerprint | entry.served).items() if name not in _OF_THE_QUESTION}
