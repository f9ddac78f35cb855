"""Putting a study together from what a user names and a run's options."""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from pydantic import field_validator

from woc_ray.backends import provider
from woc_ray.errors import InputError, did_you_mean
from woc_ray.study import APIS, ENGINES, BaseStudy, Model, Prices, Question, label_of, slug, validated
from woc_ray.types import Extract

FilePath = str | os.PathLike[str]
Models = str | Model | Sequence[str | Model]
AggregatorSpec = str | Callable[..., float | str | None]
F = TypeVar("F", bound=Callable[..., object])


class Options(TypedDict, total=False):
    """The keywords that `run` and `ask` share. One that is left out, or is None, leaves the study's own setting.

    Args:
        n: The number of samples for each question, model and variant.
        until: Stop each crowd once its median is known to within this margin, such as "10%" or 5. `n` is the ceiling.
        out: The run folder, local or in a bucket. By default it is under runs/, and the same for the same study.
        seed: The run's seed. By default one is drawn and recorded.
        max_tokens: The longest reply, for every model and variant.
        extract: When to ask the model for the answer in its own reply: "missing", "always" or "never".
        engine_args: Options for the engine of each self-hosted model, added to the model's own.
        replicas: The number of replicas of each self-hosted model. By default it follows the backlog.
        rpm: Each API model's limit of requests a minute. By default it is learnt from the provider.
        tpm: Each API model's limit of tokens a minute. By default it is learnt from the provider.
        max_cost: A cap in US dollars on the folder's whole cost, earlier runs included.
        prices: Each API model's US dollars per million tokens, in place of its list price.
        batch: Whether to use the providers' Batch APIs, which cost half as much and answer within a day.
        greedy: Whether each crowd also gets one reply at temperature 0. By default it does.
        calibration: A file from `woc calibrate`, with which to correct the medians and bound the true values.
        aggregators: More ways to reduce a crowd's answers, one or a list. Each is "FILE.py:NAME", "module:NAME" or a
            function that takes a mapping from answers to their counts.
        progress: Whether to show progress on standard error.
        verbose: Whether to log the scheduling on standard error, with Ray's and the engine's logs.
    """

    n: int | None
    until: str | float | None
    out: FilePath | None
    seed: int | None
    max_tokens: int | None
    extract: Extract | None
    engine_args: Mapping[str, Any] | None
    replicas: int | None
    rpm: float | None
    tpm: float | None
    max_cost: float | None
    prices: Prices | Mapping[str, float] | None
    batch: bool | None
    greedy: bool | None
    calibration: FilePath | None
    aggregators: AggregatorSpec | Sequence[AggregatorSpec] | None
    progress: bool
    verbose: bool


class RunArguments(Options, total=False):
    """Everything that `run` takes besides the study."""

    models: Models | None
    photos: FilePath | None


DEFAULTS: Options = {"progress": True, "verbose": False}  # every other default is None


class UnknownOptionError(InputError, TypeError):
    """A keyword is not an option. It is also a TypeError, as Python's own error for an unknown keyword is."""


def check_names(options: Mapping[str, object], function: Callable[..., object]) -> None:
    """Refuse a keyword that `function` does not take, which Python does not do for `**options`."""
    known = inspect.signature(function).parameters
    for name in options:
        if name not in known:
            raise UnknownOptionError(f"{function.__name__}() has no option '{name}'. {did_you_mean(name, known)}")


def takes_options(function: F) -> F:
    """Spell out `**options` in a function's signature and docstring, for `help` and for completion in notebooks."""
    signature = inspect.signature(function)
    own = [parameter for parameter in signature.parameters.values() if parameter.name != "options"]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=DEFAULTS.get(name), annotation=annotation)
        for name, annotation in Options.__annotations__.items()
    ]
    function.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    descriptions = (inspect.getdoc(Options) or "").partition("Args:\n")[2]
    function.__doc__ = (inspect.getdoc(function) or "").replace("    **options: See `Options`.", descriptions)
    return function


StudySource = BaseStudy | FilePath

ASK_N = 32
_BUILT_IN = "marbles"
_STUDY_FILE_SUFFIXES = (".yaml", ".yml")
_DATA_SUFFIXES = "csv|tsv|txt|md|jsonl?|ndjson|xls[xmb]?|ods|parquet|ya?ml|gz|zip"
# One line with no question mark that ends in such a suffix, or one word that starts like a path.
_FILE_NAME = re.compile(rf"[^?\n]+\.({_DATA_SUFFIXES})|(~|\.\.?)?/\S+", re.IGNORECASE)


class Study(BaseStudy):
    """What to sample: every question, from every model, in every variant, `n` times.

    Args:
        questions: "marbles", the path of a questions file, one question, or a list of texts and `Question` objects.
            A text in a list is always a question, even if it looks like a file's name.
        models: A name such as "openai:gpt-5.4-mini", or a list of names and `Model` objects.
        variants: A list of `Variant` objects, each a prompt with its sampling settings.
        name: The start of the default folder's name.
        n: The number of samples for each question, model and variant.
        until: Stop each crowd once its median is known to within this margin, such as "10%" or 5. `n` is the ceiling.
        seed: The run's seed. By default one is drawn and recorded.
        max_tokens: The longest reply, unless a model or a variant sets its own.
        extract: When to ask the model for the answer in its own reply: "missing", "always" or "never".
        max_cost: A cap in US dollars on the folder's whole cost.
        batch: Whether to use the providers' Batch APIs.
        greedy: Whether each crowd also gets one reply at temperature 0.
        both_conditions: Whether a question with images is also asked without them.

    Example:
        study = Study(questions="marbles", models=["openai:gpt-5.4-mini"], n=50)
    """

    @field_validator("questions", mode="before")
    @classmethod
    def _load_named_questions(cls, given: object) -> object:
        if isinstance(given, os.PathLike):
            return _load_questions(os.fspath(given))
        if isinstance(given, str) and _names_questions(given):
            return _load_questions(given, advice="To ask this text as a question, put it in a list.")
        return given


def read_study(source: StudySource) -> BaseStudy:
    """Return the study that `source` is or names. A study from a file takes the file's name."""
    if isinstance(source, BaseStudy):
        return source
    name, path, advice = os.fspath(source), Path(source), "For a single question, use `woc ask`."
    if path.suffix.lower() not in _STUDY_FILE_SUFFIXES:
        return validated(BaseStudy, {"name": path.stem, "questions": _load_questions(name, advice=advice)}, name)
    from woc_ray.inputs.study_file import read_study_file

    settings = {"name": path.stem} | read_study_file(path)
    # In a file, a lone text always names a set, so that a misspelt name is never asked as a question.
    if isinstance(questions := settings.get("questions"), str):
        settings["questions"] = _load_questions(questions, path.parent, advice=advice)
    return validated(BaseStudy, settings, name)


def one_question(question: str, images: FilePath | Sequence[FilePath]) -> BaseStudy:
    """Return the study that `ask` samples."""
    paths = [images] if isinstance(images, str | os.PathLike) else images
    if not question.strip():
        raise InputError("The question is empty. Give its text, in quotes.")
    asked = validated(Question, {"question": question, "images": paths})
    return BaseStudy(name=f"ask-{slug(question, 30)}", questions=(asked,), n=ASK_N)


def _names_questions(text: str) -> bool:
    """Return whether a text names a set of questions, and so is not a question itself."""
    name = text.strip()
    return name.lower() == _BUILT_IN or os.path.isfile(os.path.expanduser(text)) or bool(_FILE_NAME.fullmatch(name))


def _load_questions(name: str, folder: Path = Path(), *, advice: str = "") -> list[Question]:
    """Load the built-in set, or a questions file whose path is relative to `folder`."""
    if name.strip().lower() == _BUILT_IN:
        from woc_ray.experiments import marbles

        return marbles.questions()
    path = folder / os.path.expanduser(name)
    if not os.path.exists(path):
        raise InputError(f"There is no file '{path}'. Name 'marbles' or a file that exists. {advice}".strip())
    from woc_ray.inputs.questions import read_questions

    return read_questions(path)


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
