"""The five experiments of Schulze Buschoff, Akata, Bethge and Schulz (2025), "Visual cognition in multimodal large
language models", Nature Machine Intelligence 7, 96-106, doi:10.1038/s42256-024-00963-y.

Each has a module with its stimuli, prompts, scales and true answers. The prompts are ours: they ask what the study
asked, on its scales.
"""

from pathlib import Path

from woc_ray.experiments.cognition import astronaut, help_or_hinder, jenga, michotte, towers
from woc_ray.experiments.cognition.trial import Trial, TrialId, parse_id

__all__ = ["EXPERIMENTS", "Trial", "TrialId", "parse_id", "trials"]

_TRIALS = {
    "towers": towers.trials,
    "jenga": jenga.trials,
    "michotte": michotte.trials,
    "astronaut": astronaut.trials,
    "help_or_hinder": help_or_hinder.trials,
}
EXPERIMENTS = tuple(_TRIALS)


def trials(experiment: str, data: Path) -> list[Trial]:
    """Every question on every image of one of `EXPERIMENTS`. Reads the folder's tables, and none of its images."""
    return sorted(_TRIALS[experiment](data), key=lambda trial: (trial.part, trial.image))
