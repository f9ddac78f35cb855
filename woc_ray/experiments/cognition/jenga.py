"""Jenga (causal reasoning): 42 piles of red bricks on a table, each with one gray brick.

Images and people's answers: Zhou, Smith, Tenenbaum and Gerstenberg (2023), "Mental Jenga";
github.com/cicl-stanford/mental_jenga.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from woc_ray.answers import answer_type
from woc_ray.experiments.cognition.trial import COUNT, NUMBER_ONLY, PERCENT, Trial, truth_of, truths

TABLE = "data/JENGA_RESULTS_REV2.csv"
IMAGES = range(1, 43)

# The study asked for all the blocks, but its true count leaves out the gray one. So we ask for the red ones.
RED_BRICKS = f"Count the red bricks in this picture, leaving out the gray one. How many are there? {NUMBER_ONLY}"
# The study's upper limits are not published. Ours is the number of red bricks.
FALLING = (
    "Suppose that the dark gray brick were taken away. How many red bricks would then drop off the table? "
    "Reply with one number from 0 to {red_bricks} and nothing else."
)
RESPONSIBILITY = (
    "To what extent is the dark gray brick responsible for keeping the red bricks on the table? "
    f"Use a scale from 0 (not responsible at all) to 100 (entirely responsible). {NUMBER_ONLY}"
)


def trials(data: Path) -> Iterator[Trial]:
    counts = truths(data, TABLE, float, Experiment="1")
    falling = truths(data, TABLE, float, Experiment="2")  # image 5 has none
    for image in IMAGES:
        difficulty, index = divmod(image - 1, 6)
        file = f"eval/images/jenga/initial_trial_{image}_diff_{difficulty + 1}_index_{index + 1}.png"
        trial, red_bricks = partial(Trial, "jenga", image, file), truth_of(image, counts, TABLE)
        yield trial("count", RED_BRICKS, COUNT, red_bricks)
        up_to_all = answer_type("number", scale=(0, red_bricks))
        yield trial("falling", FALLING.format(red_bricks=round(red_bricks)), up_to_all, falling.get(image))
        yield trial("responsibility", RESPONSIBILITY, PERCENT)
