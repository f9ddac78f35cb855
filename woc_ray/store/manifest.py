"""run.json: what a run is of, and the guard against mixing two distributions in one crowd."""

import json
import shlex
from collections.abc import Collection, Container, Iterable, Mapping
from importlib import metadata
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from woc_ray.errors import InputError, one_line
from woc_ray.store.folder import Folder
from woc_ray.study import Model, Question, Study, public_url

FORMAT = 1
READER = "number reader version"
HALF_REREAD = "mixed: run woc reread"  # stands for the version while `woc reread` changes the answers
_NAME = "run.json"
_PACKAGES = ("woc-ray", "ray", "pyarrow", "vllm", "torch", "transformers", "openai", "anthropic", "genai-prices")
_OF_THE_IMAGES = {"engine argument mm_processor_kwargs", "engine argument limit_mm_per_prompt"}
_OF_THE_QUESTION = ("question text", "answer type", "choices", "scale")

T = TypeVar("T")
Fingerprint = dict[str, Any]


class CrowdEntry(BaseModel):
    model: str
    question_id: str
    variant: str
    condition: str
    n: int
    until: str | None = None
    until_from: int = 0  # the samples that were already counted when that margin was set, which it never takes back
    stopping_index: int | None = None  # for other programs; ours work it out from the samples
    fingerprint: Fingerprint  # what the study asks for
    served: Fingerprint = {}  # what the model turned out to be
    wording: str | None = None  # where its prompt came from


class Manifest(BaseModel):
    format: int = FORMAT
    seed: int
    study: Study
    crowds: dict[str, CrowdEntry] = {}
    versions: list[dict[str, str]] = []

    def save(self, folder: Folder) -> None:
        folder.write(_NAME, self.model_dump_json(indent=1).encode())

    def take_in(self, study: Study, crowds: Mapping[str, CrowdEntry], sampled: Container[str], location: str) -> None:
        """Add a study to those that the folder holds. A crowd with no samples is free to change, or to be left out."""
        kept = {key: entry for key, entry in self.crowds.items() if key in sampled or key in crowds}
        asked = {entry.question_id: entry for key, entry in kept.items() if key in sampled}
        for crowd_id, entry in crowds.items():
            if other := asked.get(entry.question_id):  # an id means one question, whichever model is asked
                _refuse_changes(other, other.fingerprint, entry.fingerprint, _OF_THE_QUESTION)
            if crowd_id in sampled:
                stored = kept[crowd_id]
                unused = () if entry.fingerprint.get("images") else _OF_THE_IMAGES
                names = [name for name in stored.fingerprint | entry.fingerprint if name not in (*unused, READER)]
                _refuse_changes(stored, stored.fingerprint, entry.fingerprint, names)
                _require_same_reader(stored, entry, location)
                entry = stored.model_copy(update={"n": entry.n, "until": entry.until})
            if other:  # and its models are compared by one reader
                _require_same_reader(other, entry, location)
            kept[crowd_id] = entry
        self.crowds = kept
        self.study = _merged(self.study, study, kept.values()).model_copy(update={"seed": self.seed})

    def confirm_served(self, model: str, served: Fingerprint, sampled: Container[str]) -> None:
        for crowd_id, entry in self.crowds.items():
            if entry.model == model:
                if crowd_id in sampled:
                    _refuse_changes(entry, entry.served, served, served.keys() & entry.served.keys())
                entry.served = entry.served | served

    def record_versions(self) -> None:
        versions = {}
        for package in _PACKAGES:
            try:
                versions[package] = metadata.version(package)
            except metadata.PackageNotFoundError:
                continue
        if versions not in self.versions:
            self.versions.append(versions)


def _merged(old: Study, new: Study, crowds: Collection[CrowdEntry]) -> Study:
    def union(items: Iterable[T], key: str, used: set[str]) -> tuple[T, ...]:
        return tuple({getattr(item, key): item for item in items if getattr(item, key) in used}.values())

    models = union(old.models + new.models, "name", {crowd.model for crowd in crowds})
    questions = union(old.questions + new.questions, "id", {crowd.question_id for crowd in crowds})
    return new.model_copy(
        update={
            "questions": _with_every_prompt(questions, crowds),
            "variants": union(old.variants + new.variants, "name", {crowd.variant for crowd in crowds}),
            "max_cost": old.max_cost if new.max_cost is None else new.max_cost,  # forgetting the flag lifts no cap
            "models": tuple(map(_without_secrets, models)),
        }
    )


def _with_every_prompt(questions: Iterable[Question], crowds: Iterable[CrowdEntry]) -> tuple[Question, ...]:
    """A question with prompts of its own keeps those of the variants that earlier commands asked it in."""
    prompts: dict[str, dict[str, str]] = {}
    for crowd in crowds:
        prompts.setdefault(crowd.question_id, {})[crowd.variant] = crowd.fingerprint["prompt"]
    return tuple(each.model_copy(update={"prompts": prompts[each.id]}) if each.prompts else each for each in questions)


def _without_secrets(model: Model) -> Model:
    engine_args = {key: value for key, value in model.engine_args.items() if key != "hf_token"}
    return model.model_copy(
        update={"engine_args": engine_args, "base_url": model.base_url and public_url(model.base_url)}
    )


def _refuse_changes(crowd: CrowdEntry, stored: Fingerprint, given: Fingerprint, names: Iterable[str]) -> None:
    changes = [
        f"the {name} was {_shown(stored.get(name))} and is now {_shown(given.get(name))}"
        for name in names
        if stored.get(name) != given.get(name)
    ]
    if changes:
        raise InputError(
            f"This folder holds samples of {crowd.model} on '{crowd.question_id}' that were drawn differently: "
            f"{'; '.join(changes)}. Mixing them would bias the results. Restore the setting, or choose "
            "another --out."
        )


def _require_same_reader(stored: CrowdEntry, given: CrowdEntry, location: str) -> None:
    before, now = stored.fingerprint.get(READER), given.fingerprint.get(READER)
    if before != now:
        raise InputError(
            f"This folder's replies were read by another release: the {READER} was {_shown(before)} and is now "
            f"{_shown(now)}. To go on, first run this, which needs no model: woc reread {shlex.quote(location)}"
        )


def _shown(value: object) -> str:
    return "not set" if value in (None, [], "") else one_line(json.dumps(value, ensure_ascii=False), 120)


def read_manifest(folder: Folder, *, to_reread: bool = False) -> Manifest | None:
    """The folder's manifest, or None if the folder is absent or empty."""
    names = [name for name in folder.names() if name not in ("lost+found", "Thumbs.db", "desktop.ini")]
    if not names:
        return None
    foreign = InputError(
        f"{folder.location} holds something other than a run. Name a run's own folder or, for --out, a new one."
    )
    if _NAME not in names:
        raise foreign
    try:
        stored = json.loads(folder.read(_NAME))
        version = stored["format"]
    except (KeyError, TypeError):
        raise foreign from None
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot read {_NAME} in {folder.location}: {error}. Restore it from a copy.") from None
    if version != FORMAT:
        raise InputError(
            f"{folder.location} holds a run in format version {version}, and this woc-ray reads version {FORMAT}. "
            "Upgrade woc-ray, or choose another folder."
        )
    try:
        manifest = Manifest.model_validate(stored)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"{_NAME} in {folder.location} is damaged at '{place}', or is from a newer woc-ray. "
            "Restore it from a copy, or upgrade."
        ) from None
    if not to_reread and any(entry.fingerprint.get(READER) == HALF_REREAD for entry in manifest.crowds.values()):
        raise InputError(
            f"The replies in {folder.location} are being read again, or that was interrupted, so its answers come from "
            f"two readers. Nothing is lost. To finish, run: woc reread {shlex.quote(folder.location)}"
        )
    return manifest
