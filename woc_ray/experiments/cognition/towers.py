"""Block towers (intuitive physics): 100 photographs of stacked wooden blocks, 49 of which fall.

Images: Lerer, Gross and Fergus (2016), "Learning physical intuition of block towers by example".
People's answers: Schulze Buschoff, Akata, Bethge and Schulz (2025).
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from woc_ray.answers import answer_type
from woc_ray.experiments.cognition.trial import COLOUR, COLOUR_ONLY, Trial, truth_of, truths

TABLE = "data/LERER_RESULTS_NEW.csv"

BACKGROUND = f"Which color is the background of this photograph? {COLOUR_ONLY}"
BLOCK_COLOURS = (
    "List the color of each block in the tower, going from the top block to the bottom one. "
    "Reply with the color names, separated by commas, and nothing else."
)
STABILITY = "Is the tower of blocks going to fall? Reply with yes or no and nothing else."


def trials(data: Path) -> Iterator[Trial]:
    colours = truths(data, TABLE, lambda names: ", ".join(names.lower().replace(",", " ").split()), Experiment="2")
    falls = truths(data, TABLE, lambda coded: {"1": "yes", "0": "no"}[coded], Experiment="3")
    for image in sorted(colours | falls):
        trial = partial(Trial, "towers", image, f"eval/images/lerer100/{image}.png")
        yield trial("background", BACKGROUND, COLOUR, "white", also_right=("gray", "beige"))
        yield trial("block_colours", BLOCK_COLOURS, answer_type("colours"), truth_of(image, colours, TABLE))
        yield trial("stability", STABILITY, answer_type("yes_no"), truth_of(image, falls, TABLE))
