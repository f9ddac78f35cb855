"""The table that a regression is fitted to: a row per person and image."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_FEWEST_IMAGES = 3  # a line passes through any two


class Undefined(Exception):
    """A statistic has no value for these answers. The message says why."""


class Design(NamedTuple):
    y: NDArray[np.float64]  # the model's answer, repeated for every person
    x: NDArray[np.float64]  # that person's answer
    person: NDArray[np.int64]  # from 0; a lone person gets no effects of their own
    trials: int  # of a binomial outcome; 0 for a Gaussian one

    @property
    def n_people(self) -> int:
        return int(self.person.max()) + 1


def design(outcomes: Mapping[str, float], people: pd.DataFrame, trials: int = 0) -> Design:
    """`people` has the columns person, item and answer. The order of the steps is the authors'."""
    rows = people.sort_values(["person", "item"])
    if not trials and rows["person"].nunique() > 1:  # the astronaut's means are of z-scores already
        rows["answer"] = _z(rows["answer"])
    rows = rows.assign(outcome=rows["item"].map(outcomes)).dropna()
    require_variety(rows.drop_duplicates("item")["outcome"].to_numpy(float))
    if rows["answer"].nunique() < 2:
        raise Undefined("people all gave one answer on these images")
    if trials and not rows.groupby("answer")["outcome"].mean().between(0, trials, inclusive="neither").all():
        raise Undefined("people's answers separate the model's completely, so the slope has no bound")
    y = rows["outcome"] if trials else _z(rows["outcome"])
    return Design(y.to_numpy(float), rows["answer"].to_numpy(float), pd.factorize(rows["person"])[0], trials)


def require_variety(answers: NDArray[np.float64]) -> None:
    if not len(answers):
        raise Undefined("no usable answer")
    if len(answers) == 1:
        raise Undefined("only one usable answer")
    if np.ptp(answers) == 0:
        raise Undefined(f"always gives the same answer ({answers[0]:g})")
    if len(answers) < _FEWEST_IMAGES:
        raise Undefined(f"only {len(answers)} usable answers, and it takes {_FEWEST_IMAGES}")


def _z(column: pd.Series) -> pd.Series:
    return (column - column.mean()) / column.std(ddof=1)
