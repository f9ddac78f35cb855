"""`run` and `ask`, as Python users call them."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from woc_ray.analysis.run import IncompleteRun, Run, calibrate
from woc_ray.api.calibrating import calibrator_for
from woc_ray.api.compose import Models, Source, compose, one_question
from woc_ray.api.execute import execute, needs_ray_to_ask
from woc_ray.api.progress import watching
from woc_ray.types import Extract


def run(
    study: Source,
    models: Models | None = None,
    *,
    n: int | None = None,
    until: str | float | None = None,
    photos: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    max_tokens: int | None = None,
    extract: Extract | None = None,
    engine_args: Mapping[str, Any] | None = None,
    replicas: int | None = None,
    rpm: float | None = None,
    tpm: float | None = None,
    max_cost: float | None = None,
    batch: bool | None = None,
    calibration: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Run:
    """Draw what the folder `out` lacks of a study: a `Study`, "marbles", a questions file or a study file.

    The options are those of `woc run`. Raises InputError before anything is paid for, and IncompleteRun if the run
    stops short.
    """
    return _carry_out(**locals(), always_on_ray=True)


def ask(
    question: str,
    models: Models | None = None,
    *,
    n: int | None = None,
    until: str | float | None = None,
    images: Sequence[str | os.PathLike[str]] = (),
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    max_tokens: int | None = None,
    extract: Extract | None = None,
    engine_args: Mapping[str, Any] | None = None,
    replicas: int | None = None,
    rpm: float | None = None,
    tpm: float | None = None,
    max_cost: float | None = None,
    batch: bool | None = None,
    calibration: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Run:
    """`run` for one question, in this process where it can be."""
    options = locals().copy()
    study = one_question(options.pop("question"), options.pop("images"))
    return _carry_out(study, **options, always_on_ray=False)


def _carry_out(
    study: Source,
    *,
    out: str | os.PathLike[str] | None,
    calibration: str | os.PathLike[str] | None,
    progress: bool,
    always_on_ray: bool,
    **options: Any,
) -> Run:
    composed = compose(study, **options)
    calibrator, use_ray = calibrator_for(composed, calibration), always_on_ray or needs_ray_to_ask(composed)
    with watching(quiet=not progress) as observer:
        ending = execute(composed, os.fspath(out) if out else None, observer, use_ray=use_ray)
    if calibrator:
        calibrate(ending.run, calibrator)
    if ending.interrupted:
        raise KeyboardInterrupt(f"The samples so far are in {ending.run.folder}. The same call goes on from there.")
    if ending.reasons:
        raise IncompleteRun("\n".join(ending.reasons), ending.run)
    for warning in ending.run.to_dict()["warnings"]:
        warnings.warn(warning, stacklevel=3)
    return ending.run
