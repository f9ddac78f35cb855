"""Opening a folder for a study: every check that can be made before anything starts or is paid for."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from woc_ray.analysis.state import Key, RunState, read_pending, read_state
from woc_ray.backends import provider
from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError, StorageError
from woc_ray.questions.images import load_image
from woc_ray.records import Crowd, Image, Row, digest
from woc_ray.sampling.crowds import crowds_of
from woc_ray.sampling.reducer import JOURNAL_LOCK_WAIT
from woc_ray.store.folder import Folder
from woc_ray.store.manifest import Manifest, read_manifest
from woc_ray.study import ENGINES, Study, slug


@dataclass
class Session:
    study: Study
    folder: Folder
    manifest: Manifest
    state: RunState  # as it was at the start
    pending: dict[Key, Row]
    crowds: list[Crowd]
    specs: list[ModelSpec]  # of the models that have something left to draw

    def crowds_of(self, model: str) -> list[Crowd]:
        return [crowd for crowd in self.crowds if crowd.model == model]

    def n_missing(self, crowds: Sequence[Crowd]) -> int:
        return sum(self.state.tallies[crowd.id].n_missing(self.study.n) for crowd in crowds)

    def confirm_served(self, model: str, served: dict[str, Any]) -> None:
        self.manifest.confirm_served(model, served, self.state.sampled)
        self.manifest.save(self.folder)


@contextmanager
def open_session(study: Study, out: str | None, *, here: bool) -> Iterator[Session]:
    """Holds the folder against other writers. `here` says that self-hosted models will run on this machine."""
    images = {path: load_image(path) for path in {path for question in study.questions for path in question.images}}
    folder = Folder(out or default_folder(study, images))
    # Bad input should leave no new folder behind, and a busy folder be refused before a long download.
    specs = None if read_manifest(folder) else _prepare(study, images, here)
    with folder.locked("run"):
        with folder.locked("journal", JOURNAL_LOCK_WAIT):
            session = inspect(study, folder, images)
            folder.delete_drafts()
        for spec in specs or _prepare(study, images, here):
            session.manifest.confirm_served(spec.model.name, spec.served, session.state.sampled)
            if session.n_missing(session.crowds_of(spec.model.name)):
                session.specs.append(spec)
        engines = [spec for spec in session.specs if spec.model.provider in ENGINES]
        for spec in engines:
            spec.machine_share = 1 / len(engines)
        try:
            session.manifest.record_versions()
            session.manifest.save(folder)
        except StorageError as error:
            raise InputError(str(error)) from None
        yield session


def inspect(study: Study, folder: Folder, images: Mapping[Path, Image]) -> Session:
    """What the study adds to the folder. Writes nothing."""
    manifest = read_manifest(folder)
    if manifest is None:
        manifest = Manifest(seed=secrets.randbelow(1 << 31) if study.seed is None else study.seed, study=study)
    state = read_state(folder)
    if study.seed not in (None, manifest.seed):
        if state.sampled:
            raise InputError(
                f"This folder's seed is {manifest.seed}, not {study.seed}. Leave out --seed, or choose another --out."
            )
        manifest.seed = study.seed or 0
    crowds = list(crowds_of(study, manifest.seed, images))
    manifest.take_in(study, {crowd.id: entry for crowd, entry in crowds}, state.sampled)
    return Session(study, folder, manifest, state, read_pending(folder, state), [crowd for crowd, _ in crowds], [])


def default_folder(study: Study, images: Mapping[Path, Image]) -> str:
    """The same for the same command, whatever its n, so that running it again resumes."""
    fingerprints = {crowd.id: entry.fingerprint for crowd, entry in crowds_of(study, 0, images)}
    return f"runs/{slug(study.name, 40) or 'study'}-{digest(fingerprints, study.seed)[:8]}"


def _prepare(study: Study, images: Mapping[Path, Image], here: bool) -> list[ModelSpec]:
    specs = []
    for model in study.models:
        if images and model.provider in ENGINES:
            raise InputError(f"{model.name} cannot be given images. Use an API model, or leave the images out.")
        specs.append(spec := provider(model).prepare(model, here=here))
        spec.images = {image.digest: image for image in images.values()}
    return specs
