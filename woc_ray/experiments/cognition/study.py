"""Build the study that `woc cognition run` samples, from the names of experiments and variants."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from woc_ray.errors import InputError, did_you_mean
from woc_ray.experiments.cognition import astronaut, help_or_hinder, jenga, michotte, towers
from woc_ray.experiments.cognition.data import data_file, data_folder, without_alpha
from woc_ray.experiments.cognition.prompts import (
    DEFAULT,
    GROUPS,
    ONE_CHARACTER,
    VARIANTS,
    PromptsFile,
    built_in_prompt,
    is_asked,
)
from woc_ray.experiments.cognition.trial import PARTS, Trial
from woc_ray.study import BaseStudy, Model, Question, Variant, validated

EXPERIMENTS = {
    "towers": towers.trials,
    "jenga": jenga.trials,
    "michotte": michotte.trials,
    "astronaut": astronaut.trials,
    "help_or_hinder": help_or_hinder.trials,
}
DEFAULT_MODEL = "local:HuggingFaceTB/SmolVLM-256M-Instruct"
BUILT_IN = "built-in"

Wording = Callable[[Trial, str], str | None]


def trials(experiment: str, data: Path) -> list[Trial]:
    """Return every question on every image of an experiment. This reads the folder's tables, but not its images."""
    return sorted(EXPERIMENTS[experiment](data), key=lambda trial: (trial.part, trial.image))


def cognition_study(
    experiments: Sequence[str] = (),
    variants: Sequence[str] = (),
    *,
    data: Path | None = None,
    prompts: Path | None = None,
    first_images: int | None = None,
) -> BaseStudy:
    """Return the study of these experiments and variants: by default all five, in the default variant.

    `data` is a copy of the authors' repository, `prompts` is a file of exact wording, and `first_images` limits each
    part to its first images. The names are checked before anything is downloaded.
    """
    parts, names = _parts(experiments), _variants(variants)
    file = PromptsFile(prompts) if prompts else None
    folder = data_folder(data)
    every = [trial for name in dict.fromkeys(PARTS[part] for part in parts) for trial in trials(name, folder)]
    if file:
        file.require_known_questions(every)
    chosen = _first_images([trial for trial in every if trial.part in parts], first_images)
    wording: Wording = file.prompt if file else built_in_prompt
    worded = _prompts(chosen, names, wording)
    for name in experiments:
        if not any(trial.part in _parts([name]) for trial in worded):
            lacks = f"{prompts} has no wording for {name}" if DEFAULT in names else f"{name} has none of these variants"
            raise InputError(f"{lacks}, so there is nothing to ask. Leave that experiment out.")
    one_per_image = {trial.file: trial for trial in worded}
    shown = {name: stimulus(trial, folder) for name, trial in one_per_image.items()}
    return BaseStudy(
        name="cognition",
        questions=tuple(
            _question(trial, by_variant, wording, shown[trial.file]) for trial, by_variant in worded.items()
        ),
        models=(Model(name=DEFAULT_MODEL),),
        variants=tuple(Variant(name=name, system="", wording=file.wording if file else BUILT_IN) for name in names),
        extract="never",  # that step does not show the image, so it would turn a non-answer into a blind guess
    )


def stimulus(trial: Trial, data: Path) -> Path:
    """Return the path of a trial's image, as the study showed it."""
    source = data_file(data, trial.file)
    return without_alpha(source) if trial.drops_alpha else source


def _parts(experiments: Sequence[str]) -> list[str]:
    parts = []
    for given in experiments or EXPERIMENTS:
        name = given.lower().replace("-", "_")
        if not (found := [part for part, experiment in PARTS.items() if name in (part, experiment)]):
            raise InputError(f"'{given}' is not an experiment. {did_you_mean(name, EXPERIMENTS)}")
        parts += found
    return parts


def _variants(variants: Sequence[str]) -> list[str]:
    names: list[str] = []
    for given in variants or [DEFAULT]:
        name = given.lower().replace("-", "_")
        if name not in (*VARIANTS, *GROUPS):
            raise InputError(f"--variant: '{given}' is not one. {did_you_mean(name, (*VARIANTS, *GROUPS))}")
        names += GROUPS.get(name, [name])
    return list(dict.fromkeys(names))


def _first_images(chosen: list[Trial], count: int | None) -> list[Trial]:
    first = {part: sorted({trial.image for trial in chosen if trial.part == part})[:count] for part in PARTS}
    return [trial for trial in chosen if trial.image in first[trial.part]]


def _prompts(chosen: list[Trial], variants: list[str], wording: Wording) -> dict[Trial, dict[str, str]]:
    """Return each trial's prompts by variant. A trial with no wording in any of them is left out."""
    worded: dict[Trial, dict[str, str]] = {}
    left_out: dict[str, None] = {}
    for variant in variants:
        asked = {trial: _prompt(trial, variant, wording) for trial in chosen if is_asked(trial, variant)}
        if not asked:
            home = "michotte" if variant not in GROUPS["prompting"] else "astronaut"
            raise InputError(f"The variant '{variant}' belongs to {home}. Name that experiment too, or leave it out.")
        if not any(asked.values()):
            names = ", ".join(dict.fromkeys(trial.part for trial in asked))
            raise InputError(f"The prompts file has no wording for {names} in the variant '{variant}'. Add it there.")
        for trial, prompt in asked.items():
            if prompt:
                worded.setdefault(trial, {})[variant] = prompt
            else:
                left_out[f"{trial.part}/{trial.question}"] = None
    if left_out:
        some = ", ".join(list(left_out)[:4]) + (", ..." if len(left_out) > 4 else "")
        warnings.warn(f"What the prompts file has no wording for is not asked: all or part of {some}", stacklevel=1)
    return worded


def _prompt(trial: Trial, variant: str, wording: Wording) -> str | None:
    if variant not in ONE_CHARACTER:
        return wording(trial, variant)
    quoted = wording(trial, "quoted")
    return quoted and ONE_CHARACTER[variant](quoted)


def _question(trial: Trial, prompts: dict[str, str], wording: Wording, image: Path) -> Question:
    settings = {
        "id": trial.id,
        "question": wording(trial, DEFAULT) or trial.prompt,
        "type": trial.answer_type.name,
        "choices": trial.answer_type.choices,
        "scale": trial.answer_type.scale,
        "answer": None if trial.also_right else trial.truth,  # a question holds only one; the scoring has them all
        "images": [image],
        "prompts": prompts,
        "metadata": trial.key.metadata(),
    }
    return validated(Question, settings, trial.id)
