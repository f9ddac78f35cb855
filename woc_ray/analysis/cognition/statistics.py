"""The study's statistics. Each gives its figures by name, or raises `Undefined`. Intervals are 95%."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import stats

from woc_ray.analysis.cognition.design import Undefined, require_variety
from woc_ray.analysis.cognition.replies import Answer, Numbers, Replies, answered, shares, typical
from woc_ray.stats import mean_and_se
from woc_ray.types import Row

_Z = 1.959963984540054


def accuracy(replies: Replies, truth: Mapping[str, tuple[Answer, ...]]) -> Row:
    """A reply with no answer is wrong. The interval is Wilson's, over images."""
    right = [sum(counts[answer] for answer in truth[item]) / counts.total() for item, counts in replies.items()]
    share, n = math.fsum(right) / len(right), len(right)
    variance = share * (1 - share) / n
    centre, half, stretch = share + _Z**2 / (2 * n), _Z * math.sqrt(variance + (_Z / (2 * n)) ** 2), 1 + _Z**2 / n
    low, high = max(0.0, (centre - half) / stretch), min(1.0, (centre + half) / stretch)
    return {"value": share, "low": min(low, share), "high": max(high, share), "se": math.sqrt(variance)}


def distance(replies: Replies, targets: Mapping[str, float]) -> Row:
    """The mean absolute difference. Replies with no answer are skipped, and every answered image weighs the same."""
    distributions = {item: shares(replies[item]) for item in answered(replies)}
    return _mean(float(weights @ abs(values - targets[item])) for item, (values, weights) in distributions.items())


def odds_ratio(replies: Replies, truth: Mapping[str, float]) -> Row:
    """Fisher's exact test, one-sided, of answer against truth."""
    true = np.array([truth[item] for item in replies])

    def crossed(answers: Numbers) -> list[list[int]]:
        given = answers[~np.isnan(answers)]
        require_variety(given)
        if np.ptp(true[~np.isnan(answers)]) == 0:
            raise Undefined("the truth is the same for all these images")
        return [[int(np.sum((answers == said) & (true == fact))) for fact in (0, 1)] for said in (0, 1)]

    def ratio(answers: Numbers) -> float:
        (a, b), (c, d) = crossed(answers)
        return a * d / (b * c) if b * c else math.inf

    answers = typical(replies, ratio)
    table, value = crossed(answers), ratio(answers)
    test = {"p": stats.fisher_exact(table, alternative="greater").pvalue}
    if math.isinf(value):
        return test | {"note": "infinite, since one kind of mistake is never made"}
    if value:
        test["low"], test["high"] = stats.contingency.odds_ratio(table, kind="sample").confidence_interval()
    return test | {"value": value}


def t_test(replies: Replies, truth: Mapping[str, float], people: Mapping[str, float]) -> Row:
    """The model's distances to the truth against those of the human mean, as two samples with equal variances."""
    true = np.array([truth[item] for item in replies])
    of_people = abs(np.array([people[item] for item in replies]) - true)

    def t(answers: Numbers) -> float:
        given = ~np.isnan(answers)
        ours, theirs = abs(answers - true)[given], of_people[given]
        if len(ours) < 2 or not (variance := (ours.var(ddof=1) + theirs.var(ddof=1)) / len(ours)):
            raise Undefined("too few usable answers")
        return float((ours.mean() - theirs.mean()) / math.sqrt(variance))

    answers = typical(replies, t)
    value, df = t(answers), 2 * np.count_nonzero(~np.isnan(answers)) - 2
    return {"value": value, "p": 2 * stats.t.sf(abs(value), df), "df": df}


def pearson_r(replies: Replies, people: Mapping[str, float]) -> Row:
    answers = most_typical_of(replies, people)
    given, means = ~np.isnan(answers), np.array([people[item] for item in replies])
    value = _correlation(answers, means)
    test = stats.pearsonr(answers[given], means[given])
    low, high = test.confidence_interval()
    return {"value": value, "low": low, "high": high, "p": test.pvalue}


def most_typical_of(replies: Replies, people: Mapping[str, float]) -> Numbers:
    """The replication whose correlation with the human mean is the median one."""
    means = np.array([people[item] for item in replies])
    return typical(replies, lambda answers: _correlation(answers, means))


def changed(first: Replies, second: Replies) -> Row:
    """The share of answers that differ between two prompts: per image, the total variation distance.

    Two samples of one prompt can differ too; this compares distributions, so it tends to 0 if the prompt has no effect.
    """
    each = [
        math.fsum(abs(counts[answer] / counts.total() - other[answer] / other.total()) for answer in counts | other) / 2
        for counts, other in ((first[item], second[item]) for item in first)
    ]
    return _mean(each, most=1.0)


def shift(first: Replies, second: Replies) -> Row:
    """How far the answers move between two prompts: per image, the earth mover's distance."""
    pairs = [(shares(first[item]), shares(second[item])) for item in answered(first) if item in answered(second)]
    return _mean(stats.wasserstein_distance(ours[0], theirs[0], ours[1], theirs[1]) for ours, theirs in pairs)


def _correlation(answers: Numbers, means: Numbers) -> float:
    given = ~np.isnan(answers)
    require_variety(answers[given])
    if np.ptp(means[given]) == 0:
        raise Undefined("people all gave one answer on these images")
    return float(np.corrcoef(answers[given], means[given])[0, 1])


def _mean(each: Iterable[float], most: float = math.inf) -> Row:
    """With Student's interval over images, kept within the values that the mean can take."""
    values = [float(value) for value in each]
    mean, se = mean_and_se(values)
    if mean is None:
        raise Undefined("no usable answer")
    if se is None:
        return {"value": mean}
    half = se * stats.t.ppf(0.975, len(values) - 1)
    return {"value": mean, "low": max(0.0, mean - half), "high": min(most, mean + half), "se": se}
