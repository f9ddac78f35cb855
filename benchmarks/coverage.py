"""How often the report's 95% intervals cover what they are for, by simulation.

python -m benchmarks.coverage
"""

import math
from collections import Counter

import numpy as np
from scipy.stats import t

from woc_ray.analysis.paired import paired_interval
from woc_ray.stats import median_interval

TRIALS, QUESTIONS = 2_000, 15
# The mean and standard deviation of the logarithm of each method's errors.
ERRORS = {
    "equal, skewed": ((0, 1), (0, 1)),
    "equal, very skewed": ((0, 2), (0, 2)),
    "unequal, skewed": ((0, 1), (-1, 0.5)),
    "unequal, very skewed": ((0, 2), (-1, 0.5)),
}


def paired_coverage(first, second, trials=TRIALS):
    """Of our interval, and of Student's on the same draws."""
    random = np.random.default_rng(1)
    gains = random.lognormal(*first, (trials, QUESTIONS)) - random.lognormal(*second, (trials, QUESTIONS))
    truth = math.exp(first[0] + first[1] ** 2 / 2) - math.exp(second[0] + second[1] ** 2 / 2)
    ours = np.mean([low <= truth <= high for low, high in (paired_interval(row.tolist(), 1) for row in gains)])
    reach = t.ppf(0.975, QUESTIONS - 1) * gains.std(axis=1, ddof=1) / math.sqrt(QUESTIONS)
    return ours, np.mean(abs(gains.mean(axis=1) - truth) <= reach)


def median_coverage(n, *, rounded, trials=TRIALS):
    """Lognormal answers with a median of 60, as they are or to the nearest ten."""
    answers = 60 * np.random.default_rng(1).lognormal(0, 1, (trials, n))
    crowds = answers.round(-1) if rounded else answers
    return np.mean([low <= 60 <= high for low, high in (median_interval(Counter(row)) for row in crowds.tolist())])


if __name__ == "__main__":
    for name, errors in ERRORS.items():
        print("paired, {}: {:.1%} (Student's: {:.1%})".format(name, *paired_coverage(*errors)))
    for n in (6, 30, 100, 1000):
        print(f"median of {n}: {median_coverage(n, rounded=False):.1%}, rounded {median_coverage(n, rounded=True):.1%}")
