"""The options of a run, declared once for `woc_ray.run`, `woc_ray.ask` and the command line.

To add one, give it a line in `Options` and in its docstring, and a flag with the same `dest` in cli/flags.py. An option
that is named after a setting of `Study` replaces that setting, with no more code.
"""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

from woc_ray.errors import InputError, did_you_mean
from woc_ray.study import Model, Prices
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
