"""From what the user named, and the options beside it, to a study."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from woc_ray.backends.vision import check_supports_images
from woc_ray.errors import InputError
from woc_ray.experiments import marbles
from woc_ray.study import APIS, DEFAULT_MODEL, ENGINES, Model, Question, Study, slug, validated

Source = Study | str | os.PathLike[str]
Models = str | Model | Sequence[str | Model]

ASK_N = 32
_API_FLAGS = {"rpm": "--rpm", "tpm": "--tpm", "prices": "--price"}


def compose(source: Source, models: Models | None = None, **options: Any) -> Study:
    """An option that is not None replaces the study's own setting."""
    study = read_study(source)
    options = {name: value for name, value in options.items() if value is not None}
    engine_args, replicas = options.pop("engine_args", None), options.pop("replicas", None)
    if (photos := options.pop("photos", None)) is not None:
        if not os.fspath(photos):
            raise InputError("--photos is empty. Name the folder of photographs.")
        study = marbles.with_photos(study, Path(os.path.expanduser(photos)))
    api_options = {name: options.pop(name) for name in _API_FLAGS if name in options}
    if models:
        listed = {model.name: model for model in study.models}
        named = [models] if isinstance(models, str | Model) else models
        options["models"] = [listed.get(model, model) if isinstance(model, str) else model for model in named]
    study = validated(Study, dict(study) | options)

    chosen = [dict(model) for model in study.models]
    if engine_args:
        for model in _of_kind(chosen, ENGINES, "--engine-arg"):
            model["engine_args"] = model["engine_args"] | dict(engine_args)
    for model in _of_kind(chosen, ENGINES, "--replicas") if replicas else ():
        model["replicas"] = replicas
    if options.get("batch"):
        _of_kind(chosen, APIS, "--batch")
    for name, value in api_options.items():
        for model in _of_kind(chosen, APIS, _API_FLAGS[name]):
            model[name] = value
    variants = [dict(variant) for variant in study.variants]
    for part in (chosen + variants) if "max_tokens" in options else ():
        part["max_tokens"] = None
    study = validated(Study, dict(study) | {"models": chosen, "variants": variants})
    for seer in study.models if any(question.images for question in study.questions) else ():
        check_supports_images(seer)  # here, so that it comes before any model's download, and in a dry run
    return study


def read_study(source: Source) -> Study:
    return validated(Study, *_settings_of(source))


def one_question(question: str, images: Sequence[str | os.PathLike[str]]) -> Study:
    paths = [images] if isinstance(images, str | os.PathLike) else images
    asked = validated(Question, {"question": question, "images": paths})
    return Study(name=f"ask-{slug(question, 30)}", questions=(asked,), models=(Model(name=DEFAULT_MODEL),), n=ASK_N)


def _of_kind(models: list[dict[str, Any]], providers: Sequence[str], option: str) -> list[dict[str, Any]]:
    found = [model for model in models if model["name"].partition(":")[0] in providers]
    if not found:
        kinds = " and ".join(f"{provider}:" for provider in providers)
        raise InputError(f"{option} is for {kinds} models, and this run has none. Leave it out.")
    return found


def _settings_of(source: Source) -> tuple[dict[str, Any], str]:
    if isinstance(source, Study):
        return dict(source), ""
    path = Path(source)
    if path.suffix.lower() not in (".yaml", ".yml"):
        return {"name": path.stem, "questions": _questions(str(source), Path())}, str(source)
    from woc_ray.inputs.study_file import read_study_file

    settings = {"name": path.stem} | read_study_file(path)
    if isinstance(settings.get("questions"), str):
        settings["questions"] = _questions(settings["questions"], path.parent)
    return settings, str(source)


def _questions(name: str, beside: Path) -> list[Question]:
    if name.lower() == "marbles":
        return marbles.questions()
    path = beside / os.path.expanduser(name)
    if not os.path.exists(path):
        raise InputError(
            f"There is no file '{path}'. Name 'marbles', a questions file or a study file. "
            "For a single question, use `woc ask`."
        )
    from woc_ray.inputs.table import read_questions

    return read_questions(path)
