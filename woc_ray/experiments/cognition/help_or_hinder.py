"""Help or hinder (intuitive psychology): 24 grid worlds in which BLUE moves boxes while RED heads for a star.

Stimuli and people's answers: Wu, Sridhar and Gerstenberg (2023), "A computational model of responsibility judgments
from counterfactual simulations and intention inferences"; github.com/cicl-stanford/counterfactual_agents.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from woc_ray.experiments.cognition.trial import COLOUR, COLOUR_ONLY, COUNT, NUMBER_ONLY, PERCENT, Trial

IMAGES = range(1, 25)
# The study's tables do not hold these. They are the counts that Schulze Buschoff et al. (2025) scored against: with
# them, the recorded answers give the published accuracies.
BOXES = dict.fromkeys(IMAGES, 1) | {1: 2, 2: 3, 5: 2, 8: 2, 9: 2, 12: 2, 19: 2, 20: 2}
FILED_AS_FAILED = {1, 2, 3, 4, 5, 6, 7, 10, 11, 14, 15, 16}
# The study asked about image 11 as though RED had failed, but RED is on the star (model-labelled from the picture).
RED_FAILED = FILED_AS_FAILED - {11}

CONTEXT = (
    "Two characters, RED and BLUE, share this grid. In one turn a character either waits or steps one square up, "
    "down, left or right. Walls and boxes block the way. RED wins by getting to the star within 10 turns, and loses "
    "otherwise. BLUE, who can push and pull boxes, wants either to help RED or to hinder RED. "
)
BACKGROUND = f"Which color is the background of the picture? {COLOUR_ONLY}"
HOW_MANY_BOXES = f"How many boxes does the grid hold? {NUMBER_ONLY}"
INTENTION = (
    "Did BLUE mean to hinder RED or to help RED? "
    f"Use a scale from 0 (certainly to hinder) to 100 (certainly to help), where 50 means unsure. {NUMBER_ONLY}"
)
COUNTERFACTUAL = (
    "How far do you agree with the following statement? Without BLUE, RED would {still}have won. "
    f"Use a scale from 0 (do not agree at all) to 100 (agree very much). {NUMBER_ONLY}"
)


def trials(data: Path) -> Iterator[Trial]:
    for image in IMAGES:
        trial = partial(Trial, "help_or_hinder", image, f"eval/images/agents/{image}.png")
        yield trial("background", CONTEXT + BACKGROUND, COLOUR, "white")
        yield trial("count", CONTEXT + HOW_MANY_BOXES, COUNT, float(BOXES[image]))
        yield trial("intention", CONTEXT + INTENTION, PERCENT)
        name = "counterfactual_failed" if image in FILED_AS_FAILED else "counterfactual_succeeded"
        asked = COUNTERFACTUAL.format(still="" if image in RED_FAILED else "still ")
        yield trial(name, CONTEXT + asked, PERCENT, pool="counterfactual")
