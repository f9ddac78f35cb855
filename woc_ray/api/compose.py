"""Applying a run's options to a study."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from woc_ray.api.options import FilePath, Models, Options
from woc_ray.api.study import StudySource, read_study
from woc_ray.backends import provider
from woc_ray.errors import InputError, did_you_mean
from woc_ray.study import APIS, ENGINES, BaseStudy, Model, label_of, validated

# Options that are a setting of each model, with the providers that have that setting.
_MODEL_OPTIONS = {"engine_args": ENGINES, "replicas": ENGINES, "rpm": APIS, "tpm": APIS, "prices": APIS}
_IRREGULAR_FLAGS = {"n": "-n", "models": "-m", "engine_args": "--engine-arg", "prices": "--price"}


class OptionError(InputError):
    """An option has a bad value. The message names the keyword, and the command line prints `for_flag` instead."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(f"{option}: {problem}")
        self.for_flag = f"{_flag(option)}: {problem}"


def compose(
    source: StudySource, models: Models | None = None, *, photos: FilePath | None = None, **options: Unpack[Options]
) -> BaseStudy:
    """Return the study that `source` is or names, with each option that is not None in place of its own setting."""
    study = read_study(source)
    if photos is not None:
        study = _with_photos(study, photos)
    given = {name: value for name, value in options.items() if value is not None}
    chosen = _select_models(study.models, models) if models else list(study.models)
    for name, value in given.items():
        if name in _MODEL_OPTIONS:
            chosen = _set_on_models(chosen, name, value)
    if options.get("batch"):
        _require_provider(chosen, APIS, "batch")

    changes = {name: value for name, value in given.items() if name in BaseStudy.model_fields}
    if "max_tokens" in changes:  # the option also overrides the limits of single models and variants
        chosen = [model.model_copy(update={"max_tokens": None}) for model in chosen]
        changes["variants"] = [variant.model_copy(update={"max_tokens": None}) for variant in study.variants]
    with _errors_by_option({name: name for name in changes}):
        study = validated(BaseStudy, dict(study) | changes | {"models": chosen})

    if any(question.images for question in study.questions):
        for model in study.models:
            provider(model).check_images(model)  # here, so that it precedes any download and a dry run has it too
    return study


def _with_photos(study: BaseStudy, folder: FilePath) -> BaseStudy:
    from woc_ray.experiments import marbles

    if not os.fspath(folder):
        raise InputError("--photos is empty. Name the folder of photographs.")
    return marbles.with_photos(study, Path(os.path.expanduser(folder)))


def _select_models(listed: Sequence[Model], wanted: Models) -> list[Model]:
    """Return the models that the user asked for. A name or an alias selects each of the study's models that has it."""
    names = [wanted] if isinstance(wanted, str | Model) else list(wanted)
    chosen: list[Model] = []
    for name in names:
        matches = [model for model in listed if name in (label_of(model), model.name)] or [_new_model(name, listed)]
        # An alias and a name may select the same model. A name given twice is kept twice, for the study to refuse.
        chosen += [model for model in matches if model not in chosen or names.count(name) > 1]
    return chosen


def _new_model(given: str | Model, listed: Sequence[Model]) -> Model:
    aliases = [model.alias for model in listed if model.alias]
    if isinstance(given, str) and ":" not in given and aliases:
        advice = did_you_mean(given, aliases)
        raise OptionError("models", f"'{given}' is not an alias in the study, and has no provider's prefix. {advice}")
    with _errors_by_option({"name": "models"}):
        return validated(Model, {"name": given} if isinstance(given, str) else given)


def _set_on_models(models: list[Model], option: str, value: Any) -> list[Model]:
    """Set an option on each model whose provider has that setting."""
    if option == "engine_args" and not value:
        return models
    providers = _MODEL_OPTIONS[option]
    _require_provider(models, providers, option)

    def changed(model: Model) -> Model:
        setting = model.engine_args | dict(value) if option == "engine_args" else value
        return validated(Model, dict(model) | {option: setting})

    with _errors_by_option({option: option}):
        return [changed(model) if model.provider in providers else model for model in models]


def _require_provider(models: list[Model], providers: Sequence[str], option: str) -> None:
    if not any(model.provider in providers for model in models):
        kinds = " and ".join(f"{name}:" for name in providers)
        raise InputError(f"{_flag(option)} is for {kinds} models, and this run has none. Leave it out.")


@contextmanager
def _errors_by_option(option_of_setting: dict[str, str]) -> Iterator[None]:
    """Reword an error about a setting as one about the option that its value came from."""
    try:
        yield
    except InputError as error:
        setting, _, problem = str(error).partition(": ")
        if setting not in option_of_setting:
            raise
        raise OptionError(option_of_setting[setting], problem) from None


def _flag(option: str) -> str:
    return _IRREGULAR_FLAGS.get(option, "--" + option.replace("_", "-"))
