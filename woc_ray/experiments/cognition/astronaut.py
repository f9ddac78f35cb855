"""The astronaut (intuitive psychology): 47 maps of a walk to a base, in three parts, 1a, 1b and 1c.

Stimuli and people's answers: Jara-Ettinger, Schulz and Tenenbaum (2020), "The naïve utility calculus as a unified,
quantitative framework for action understanding"; osf.io/uzs8r.

The images have transparent margins. The study dropped the alpha channel, which makes them black, and so do we.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from woc_ray.experiments.cognition.trial import (
    COLOUR,
    COLOUR_ONLY,
    COUNT,
    NUMBER_ONLY,
    UP_TO_TEN,
    Trial,
    truth_of,
    truths,
)

TABLE = "data/ASTRONAUT_DESCRIPTIVES.csv"

CONTEXT = (
    "This map shows an astronaut's walk on an alien planet, where each color and texture is a kind of terrain. Any "
    "terrain can be crossed, but how tiring it is differs from one astronaut to the next. {route} {packages} "
    "Astronauts differ in how much they like each kind of package. Nobody needs one: an astronaut may collect a "
    "package on the way, or head directly for the base. The astronaut knew the whole map before setting out. "
)
_TWO_KINDS = "Supply packages may lie on the map, and come in two kinds: an orange cylinder and a white cube."

# The study asked "how easy", on a scale whose top is "exhausting". In people's ratings too, high means costly.
COST = (
    "How tiring is the {} terrain for this astronaut to cross? "
    "Use a scale from 0 (extremely easy) to 10 (extremely tiring)."
)
REWARD = "How fond is this astronaut of the {} package? Use a scale from 0 (not fond at all) to 10 (very fond)."
# These two are asked without the context, as the study intended.
BACKGROUND = "Which color covers most of the background {}? " + COLOUR_ONLY
PACKAGES = "How many {} packages does this map show? " + NUMBER_ONLY


@dataclass(frozen=True)
class AstronautPart:
    images: range
    context: str
    background: str
    packages: str
    ratings: dict[str, Collection[int]]  # each rating question, with the images that it is asked of


PARTS = {
    "a": AstronautPart(
        images=range(16),
        context=CONTEXT.format(
            route="The walk begins at the black dot on the left, and ends at the base, halfway up the right side.",
            packages=_TWO_KINDS,
        ),
        background="of this map",
        packages="orange or white",
        ratings={
            "cost_yellow": range(6, 16),
            "cost_pink": range(16),
            "reward_white": [*range(2, 6), *range(11, 16)],
            "reward_orange": range(16),
        },
    ),
    "b": AstronautPart(
        images=range(1, 18),
        context=CONTEXT.format(
            route="The walk begins at the black dot, and ends at the base in the middle of the map.",
            packages=f"{_TWO_KINDS} Two packages may be of the same kind, and only one can be collected.",
        ),
        background="in the left half of this map",
        packages="orange or white",
        ratings={
            "cost_pink": range(1, 18),
            "cost_yellow": range(1, 11),
            "reward_orange": range(1, 18),
            "reward_white": [*range(1, 8), *range(11, 18)],
        },
    ),
    "c": AstronautPart(
        images=range(1, 15),
        context=CONTEXT.format(
            route="The thick black line is the walk, from the black dot on the left to the base on the right.",
            packages="Supply packages may lie on the map, each drawn as a blue cube on a black square.",
        ),
        background="in the upper half of this map",
        packages="blue",
        ratings=dict.fromkeys(["cost_yellow", "cost_pink", "reward_blue"], range(1, 15)),
    ),
}


def rating_question(name: str) -> str:
    pool, colour = name.split("_")
    return {"cost": COST, "reward": REWARD}[pool].format(colour)


def trials(data: Path) -> Iterator[Trial]:
    for letter, part in PARTS.items():
        counts = truths(data, TABLE, float, Experiment=letter, Question="Number")
        for image in part.images:
            file = f"eval/images/naive_util_calc_images/Exp1{letter}/{image}.png"
            trial = partial(Trial, f"astronaut_1{letter}", image, file, drops_alpha=True)
            yield trial("background", BACKGROUND.format(part.background), COLOUR, "pink", also_right=("purple",))
            yield trial("count", PACKAGES.format(part.packages), COUNT, truth_of(image, counts, TABLE))
            for name, images in part.ratings.items():
                if image in images:
                    prompt = f"{part.context}{rating_question(name)} {NUMBER_ONLY}"
                    yield trial(name, prompt, UP_TO_TEN, pool=name.partition("_")[0])
