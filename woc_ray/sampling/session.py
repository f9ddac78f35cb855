"""Opening a folder for a study: every check that can be made before anything starts or is paid for."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from woc_ray.backends import provider
from woc_ray.backends.base import ModelSpec
from woc_ray.backends.vision import allow_images
from woc_ray.errors import InputError, StorageError
from woc_ray.sampling.budgets import cap_for_the_ledger, require_sendable
from woc_ray.sampling.crowds import crowds_of, images_of
from woc_ray.sampling.journal import LOCK_WAIT
from woc_ray.store.folder import Folder
from woc_ray.store.locations import default_location
from woc_ray.store.manifest import READER, Manifest, read_manifest
from woc_ray.store.state import Key, RunState, read_pending, read_state
from woc_ray.store.tally import Tally
from woc_ray.study import ENGINES, Study, slug
from woc_ray.types import Crowd, Image, Row, digest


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

    def record_stops(self, tallies: Mapping[str, Tally]) -> None:
        stops = {crowd_id: tallies[crowd_id].stopping_index for crowd_id in self.manifest.crowds}
        if any(entry.stopping_index != stops[crowd_id] for crowd_id, entry in self.manifest.crowds.items()):
            for crowd_id, entry in self.manifest.crowds.items():
                entry.stopping_index = stops[crowd_id]
            with suppress(StorageError):  # nothing depends on it
                self.manifest.save(self.folder)

    def awaits_batches(self, crowds: Sequence[Crowd]) -> bool:
        return any(crowd.id in self.state.in_batches for crowd in crowds)

    def confirm_served(self, model: str, served: dict[str, Any]) -> None:
        self.manifest.confirm_served(model, served, self.state.sampled)
        self.manifest.save(self.folder)


@contextmanager
def open_session(study: Study, out: str | None, *, here: bool, wait: float = 0) -> Iterator[Session]:
    """Holds the folder against other writers, after waiting up to `wait` seconds for one to finish.

    `here` says that self-hosted models will run on this machine.
    """
    folder, images = _locate(study, out)
    # Bad input should leave no new folder behind, and a busy folder be refused before a long download.
    specs = None if read_manifest(folder) else _prepare(study, images, here)
    with folder.locked("run", wait):
        with folder.locked("journal", LOCK_WAIT):
            session = _inspect(study, folder, images)
            folder.delete_drafts()
        for spec in specs or _prepare(study, images, here):
            session.manifest.confirm_served(spec.model.name, spec.served, session.state.sampled)
            spec.served_model = session.state.served_models.get(spec.model.name)
            crowds = session.crowds_of(spec.model.name)
            if session.n_missing(crowds) or session.awaits_batches(crowds):
                session.specs.append(spec)
        _share_out(session)
        try:
            session.manifest.record_versions()
            session.manifest.save(folder)
        except StorageError as error:
            raise InputError(str(error)) from None
        yield session


def preview_session(study: Study, out: str | None) -> tuple[Session, dict[Path, Image]]:
    """The session without its models, and its images. Locks and writes nothing."""
    folder, images = _locate(study, out)
    return _inspect(study, folder, images), images


def _locate(study: Study, out: str | None) -> tuple[Folder, dict[Path, Image]]:
    images = images_of(study)
    require_sendable(study, images)
    return Folder(out or _default_folder(study, images)), images


def _inspect(study: Study, folder: Folder, images: Mapping[Path, Image]) -> Session:
    manifest = read_manifest(folder)
    if manifest is None:
        manifest = Manifest(seed=secrets.randbelow(1 << 31) if study.seed is None else study.seed, study=study)
    state = read_state(folder, manifest)
    margins = {crowd_id: entry.until for crowd_id, entry in manifest.crowds.items()}
    if study.seed not in (None, manifest.seed):
        if state.sampled:
            raise InputError(
                f"This folder's seed is {manifest.seed}, not {study.seed}. Leave out --seed, or choose another --out."
            )
        manifest.seed = study.seed or 0
    crowds = list(crowds_of(study, manifest.seed, images))
    manifest.take_in(study, {crowd.id: entry for crowd, entry in crowds}, state.sampled, folder.location)
    if _set_margins(manifest, state, margins):
        state = read_state(folder, manifest)
    return Session(study, folder, manifest, state, read_pending(folder, state), [crowd for crowd, _ in crowds], [])


def _set_margins(manifest: Manifest, state: RunState, before: Mapping[str, str | None]) -> bool:
    """A new margin never takes back samples that already count. Gives whether any crowd's has changed."""
    changed = False
    for crowd_id, entry in manifest.crowds.items():
        counted = state.tallies[crowd_id].frontier
        if not entry.until and entry.n < counted:  # the margin chose their number, not n
            entry.until = before.get(crowd_id)
        if entry.until != before.get(crowd_id):
            entry.until_from, changed = counted, True
    return changed


def _default_folder(study: Study, images: Mapping[Path, Image]) -> str:
    """The same for the same command, whatever its n or the release's reader, so that running it again resumes."""
    fingerprints = {crowd.id: entry.fingerprint | {READER: 1} for crowd, entry in crowds_of(study, 0, images)}
    return default_location(f"{slug(study.name, 40) or 'study'}-{digest(fingerprints, study.seed)[:8]}")


def _prepare(study: Study, images: Mapping[Path, Image], here: bool) -> list[ModelSpec]:
    specs = []
    for model in study.models:
        specs.append(spec := provider(model).prepare(model, here=here))
        spec.chat_template = model.chat_template.read_text() if model.chat_template else None
        if images:
            allow_images(spec, max_images=max(len(question.images) for question in study.questions))
        spec.images = {image.digest: image for image in images.values()}
    return specs


def _share_out(session: Session) -> None:
    """The API models share the cost cap, and the engines the machine."""
    cap = cap_for_the_ledger(session.manifest.study, session.state, {crowd.model for crowd in session.crowds})
    engines = [spec for spec in session.specs if spec.model.provider in ENGINES]
    for spec in session.specs:
        spec.max_cost = cap
    for spec in engines:
        spec.machine_share = 1 / len(engines)
