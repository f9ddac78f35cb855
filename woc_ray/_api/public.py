"""`run` and `ask`, as Python users call them."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from woc_ray._api.compose import Models, Source, compose, one_question
from woc_ray._api.execute import Ending, execute, needs_ray_to_ask
from woc_ray._api.progress import watching
from woc_ray.analysis.run import IncompleteRun, Run
from woc_ray.records import Extract
from woc_ray.study import Study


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
    progress: bool = True,
) -> Run:
    """Draw what the folder `out` lacks of a study: a `Study`, "marbles", a questions file or a study file.

    The options are those of `woc run`. Raises InputError before anything is paid for, and IncompleteRun if the run
    stops short.
    """
    composed = compose(
        study,
        models,
        n=n,
        until=until,
        photos=photos,
        seed=seed,
        max_tokens=max_tokens,
        extract=extract,
        engine_args=engine_args,
        replicas=replicas,
        rpm=rpm,
        tpm=tpm,
        max_cost=max_cost,
        batch=batch,
    )
    return _carry_out(composed, out, progress, use_ray=True)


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
    progress: bool = True,
) -> Run:
    """`run` for one question, in this process where it can be."""
    study = one_question(question, images)
    composed = compose(
        study,
        models,
        n=n,
        until=until,
        seed=seed,
        max_tokens=max_tokens,
        extract=extract,
        engine_args=engine_args,
        replicas=replicas,
        rpm=rpm,
        tpm=tpm,
        max_cost=max_cost,
        batch=batch,
    )
    return _carry_out(composed, out, progress, use_ray=needs_ray_to_ask(composed))


def _carry_out(study: Study, out: str | os.PathLike[str] | None, progress: bool, *, use_ray: bool) -> Run:
    with watching(quiet=not progress) as observer:
        ending: Ending = execute(study, os.fspath(out) if out else None, observer, use_ray=use_ray)
    if ending.interrupted:
        raise KeyboardInterrupt(f"The samples so far are in {ending.run.folder}. The same call goes on from there.")
    if ending.reasons:
        raise IncompleteRun("\n".join(ending.reasons), ending.run)
    for warning in ending.run.to_dict()["warnings"]:
        warnings.warn(warning, stacklevel=3)
    return ending.run
