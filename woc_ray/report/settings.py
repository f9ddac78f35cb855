"""The section on how to repeat each run, with a study file that does."""

import json
import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import yaml

from woc_ray.analysis.contents import settings_of
from woc_ray.experiments import marbles
from woc_ray.report.parts import Code, File, Heading, Part, Section, Table
from woc_ray.report.privacy import WITHHELD, public_setting, without_path
from woc_ray.report.sources import Source, Sources
from woc_ray.report.text import shortened
from woc_ray.store.manifest import Manifest
from woc_ray.study import Study, extraction_prompt
from woc_ray.types import Row

_SHOWN_ALREADY = {"questions", "models", "variants", "name", "n", "seed", "max_tokens", "extract"}
_MOST_VALUES = 6
_LONGEST = 3_000
_ADVICE = (
    "The study file is among this report's files. Keys, private addresses and local paths are left out of it: put "
    f"back what is marked … or {WITHHELD}, and lay any images beside it. A self-hosted model of the same name draws "
    "from the same seeds; a hosted model gives a fresh crowd."
)


def section(sources: Sources, files: str) -> Section:
    parts: list[Part] = []
    for place, source in enumerate(sources.runs, 1):
        assert source.run
        manifest, suffix = source.run.manifest, f"-{place}" * (len(sources.runs) > 1)
        parts += [Heading(source.name)] * bool(suffix)
        rows = list(_settings(source, manifest, source.run.state.served_models))
        rows = [row | {"For": row.get("For", "all")} for row in rows] if any("For" in row for row in rows) else rows
        parts += [
            Table(f"settings{suffix}", f"The settings of {source.name}, as recorded when it was drawn.", rows),
            Code(f"woc run {shlex.quote(f'{files}/study{suffix}.yaml')} --out {shlex.quote(f'again{suffix}')}"),
            File(f"study{suffix}.yaml", _study_file(source, manifest.study)),
        ]
    return Section("Repeating the run", [*parts, _ADVICE])


def _settings(source: Source, manifest: Manifest, served_models: dict[str, str]) -> Iterator[Row]:
    """Each value once, with whom it is for if that is not everyone."""
    holders: dict[str, dict[str, dict[tuple[str, str], None]]] = defaultdict(lambda: defaultdict(dict))
    models = {model.name: model for model in manifest.study.models}
    seen = set()
    for entry in manifest.crowds.values():
        model, served = models[entry.model], served_models.get(entry.model)
        settings = {"model": source.models[entry.model], "samples asked for": entry.n, "wording": entry.wording}
        settings |= settings_of(entry)
        settings |= {"served as": served and without_path(served), "engine arguments": model.engine_args}
        if (marker := repr((entry.variant, settings))) not in seen:
            seen.add(marker)
            for name, value in settings.items():
                if value not in (None, {}, []):
                    holders[name][_text(name, value)][source.models[entry.model], entry.variant] = None
    everyone = {(source.models[entry.model], entry.variant) for entry in manifest.crowds.values()}
    yield {"Setting": "seed", "Value": str(manifest.seed)}
    yield {"Setting": "model", "Value": "\n".join(holders.pop("model"))}
    for name, values in holders.items():
        if len(values) > len(everyone) + _MOST_VALUES:
            yield {"Setting": name, "Value": "varies by question: see the study file"}
            continue
        for value, held in values.items():
            yield {"Setting": name, "Value": value} | _whom(held, everyone)
    if manifest.study.extract != "never":
        prompts = list(dict.fromkeys(extraction_prompt(question.form) for question in manifest.study.questions))
        yield from ({"Setting": "extraction prompt", "Value": _text("prompt", each)} for each in prompts[:_MOST_VALUES])
    for name, value in manifest.study.model_dump(exclude_defaults=True, exclude=_SHOWN_ALREADY).items():
        yield {"Setting": name.replace("_", " "), "Value": _text(name, value)}
    for versions in manifest.versions:
        yield {"Setting": "versions", "Value": ", ".join(f"{name} {version}" for name, version in versions.items())}


def _text(name: str, value: Any) -> str:
    if name not in ("model", "prompt", "system prompt"):
        value = public_setting(value, name)
    return shortened(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), _LONGEST, " […] ")


def _whom(held: Iterable[tuple[str, str]], everyone: set[tuple[str, str]]) -> Row:
    if set(held) == everyone:
        return {}
    for part in (0, 1):
        names = dict.fromkeys(holder[part] for holder in held)
        if set(held) == {holder for holder in everyone if holder[part] in names}:
            return {"For": ", ".join(names)}
    return {"For": "; ".join(map(", ".join, held))}


def _study_file(source: Source, study: Study) -> str:
    settings = study.model_dump(mode="json", exclude_defaults=True, exclude={"questions", "models"})
    settings["models"] = [
        public_setting(model.model_dump(mode="json", exclude_defaults=True, exclude={"api_key_env"}))
        | {"name": source.models[model.name]}
        for model in study.models
    ]
    settings["questions"] = "marbles" if list(study.questions) == marbles.questions() else list(_questions(study))
    return yaml.dump(
        settings, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), allow_unicode=True, sort_keys=False
    )


def _questions(study: Study) -> Iterator[Row]:
    folders = {os.path.dirname(os.path.abspath(image)) for question in study.questions for image in question.images}
    root = os.path.commonpath(list(folders)) if folders else ""
    for question in study.questions:
        images = [PurePath(os.path.relpath(image, root)).parts[-2:] for image in question.images]
        row = question.model_dump(mode="json", exclude_defaults=True)
        yield row | ({"images": list(map("/".join, images))} if images else {})
