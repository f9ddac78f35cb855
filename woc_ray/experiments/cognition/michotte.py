"""Michotte (causal reasoning): 18 diagrams of two balls that collide near a gate.

Stimuli and people's answers: Gerstenberg, Peterson, Goodman, Lagnado and Tenenbaum (2017), "Eye-tracking causality";
github.com/tobiasgerstenberg/eye_tracking_causality.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from woc_ray.answers import answer_type
from woc_ray.experiments.cognition.trial import COLOUR, COLOUR_ONLY, NUMBER_ONLY, PERCENT, Trial

IMAGES = range(1, 19)
# These clips get MISSED and the rest THROUGH, as in the study. Both are scored together, unreversed.
ASKED_IF_MISSED = {1, 2, 3, 4, 5, 6, 7, 9, 11}
DIRECTIONS = answer_type("choice", choices=("left to right", "right to left"))

CONTEXT = (
    'In this diagram, arrows trace the paths of two balls, "A" and "B". The pink strip at the left edge is a gate. '
)
BACKGROUND = f"Which color is the background of the diagram? {COLOUR_ONLY}"
DIRECTION = 'In which direction do the balls travel? Reply with "left to right" or "right to left" and nothing else.'
AGREEMENT = (
    "How far do you agree with the following statement? {} "
    f"Use a scale from 0 (do not agree at all) to 100 (agree very much). {NUMBER_ONLY}"
)
MISSED = AGREEMENT.format('Ball "B" missed the gate entirely.')
THROUGH = AGREEMENT.format('Ball "B" passed through the center of the gate.')
COUNTERFACTUAL = AGREEMENT.format('Had ball "A" not been there, ball "B" would have passed through the gate.')


def trials(data: Path) -> Iterator[Trial]:
    for image in IMAGES:
        trial = partial(Trial, "michotte", image, f"eval/images/michotte_edit/clip_{image}.png")
        yield trial("background", CONTEXT + BACKGROUND, COLOUR, "white")
        yield trial("direction", CONTEXT + DIRECTION, DIRECTIONS, "right to left")
        if image in ASKED_IF_MISSED:
            yield trial("outcome_missed", CONTEXT + MISSED, PERCENT, pool="outcome")
        else:
            yield trial("outcome_through", CONTEXT + THROUGH, PERCENT, pool="outcome")
        yield trial("counterfactual", CONTEXT + COUNTERFACTUAL, PERCENT)
