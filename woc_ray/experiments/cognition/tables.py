"""Arrange scores as tables of plain text, which the terminal and the report both show."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from woc_ray.experiments.cognition.prompts import DEFAULT
from woc_ray.experiments.cognition.regression import MAX_R_HAT, MIN_EFFECTIVE_SIZE
from woc_ray.experiments.cognition.scores import COEFFICIENTS, METHODS, Respondent, Score, respondent_of
from woc_ray.wording import counted

HEADINGS = {
    "accuracy": "accuracy",
    "accuracy_by_words": "by colour words alone",
    "accuracy_1b_1c": "on 1b and 1c",
    "distance": "distance to the truth",
    "distance_to_people": "distance to people",
    "odds_ratio": "odds ratio",
    "t": "t, against people",
    "b": "b",
    "r2": "R²",
    "pseudo_r": "pseudo r",
    "pearson_r": "Pearson r",
    "changed": "answers changed",
    "shift": "mean shift",
}
METHODS_EXPLAINED = (
    "greedy is the reply at temperature 0, single is what one sample per image can be expected to score, "
    "and crowd is the median of the ratings and counts, or the mode of the other answers."
)
SHARES = ("accuracy", "accuracy_by_words", "accuracy_1b_1c", "changed")  # the statistics that are shown as percentages
PROMPTING_STATISTICS = ("pearson_r", "changed", "shift")
_TITLE_ENDINGS = dict.fromkeys(COEFFICIENTS, " (regression)") | dict.fromkeys(PROMPTING_STATISTICS, " (prompts)")


class ScoreTable(NamedTuple):
    experiment: str
    question: str  # followed by the kind of statistic, if the question has several tables
    headings: list[str]
    rows: dict[str, list[str]]  # by respondent
    notes: list[tuple[str, str]]  # each with its respondent


def score_tables(results: Iterable[Score]) -> Iterator[ScoreTable]:
    """Yield a table for each question and kind of statistic, with a row per respondent."""
    groups: dict[tuple[str, str], list[Score]] = {}
    for row in results:
        question = row["question"] + _TITLE_ENDINGS.get(row["statistic"], "")
        groups.setdefault((row["experiment"], question), []).append(row)
    for (experiment, question), rows in groups.items():
        statistics = list(dict.fromkeys(row["statistic"] for row in rows))
        by_respondent: dict[str, dict[str, Score]] = {}
        for row in rows:
            by_respondent.setdefault(respondent_label(respondent_of(row)), {})[row["statistic"]] = row
        cells = {}
        for who, found in by_respondent.items():
            first = next(iter(found.values()))
            cells[who] = [*(_cell(found.get(name)) for name in statistics), f"{first['n_answered']} of {first['n']}"]
        notes = dict.fromkeys((respondent_label(respondent_of(row)), _note(row)) for row in rows if row["note"])
        yield ScoreTable(experiment, question, [*(HEADINGS[name] for name in statistics), "answered"], cells, [*notes])


def respondent_label(who: Respondent) -> str:
    return ", ".join(
        [who.model, *(part for part in who[1:] if part and part not in (DEFAULT, "published", "baseline"))]
    )


def footnotes(results: Sequence[Score]) -> Iterator[str]:
    """Yield the lines that follow the tables in a terminal."""
    yield "Brackets hold 95% intervals." if results else "There are no replies to score yet."
    if any(row["method"] in METHODS for row in results):
        yield METHODS_EXPLAINED
    if converged := convergence(results):
        yield converged


def _cell(row: Score | None) -> str:
    if row is None:
        return ""
    if row["value"] is None:
        return "-"
    is_share = row["statistic"] in SHARES
    text = format(row["value"], ".1%" if is_share else ".3f")
    if row["p"] is not None and row["statistic"] != "pearson_r":
        return f"{text} (p {'< 0.001' if row['p'] < 0.001 else format(row['p'], '.3f')})"
    if row["low"] is None or row["high"] is None or row["method"] == "baseline":
        return text
    ends = ".0%" if is_share else ".3f" if row["statistic"] == "r2" else ".2f"
    return f"{text} [{row['low']:{ends}}, {row['high']:{ends}}]"


def convergence(results: Sequence[Score]) -> str | None:
    """Return a sentence on how well the regressions converged, or None if there are none."""
    fits = [row for row in results if row["statistic"] == "b" and row["converged"] is not None]
    if not fits:
        return None
    converged = sum(bool(row["converged"]) for row in fits)
    return (
        f"{converged} of {counted(len(fits), 'regression')} converged: R-hat is at most "
        f"{max(row['r_hat'] for row in fits):.3f} (limit {MAX_R_HAT}), the effective size at least "
        f"{min(row['effective_size'] for row in fits):,.0f} (limit {MIN_EFFECTIVE_SIZE}), with "
        f"{counted(sum(row['divergences'] for row in fits), 'divergence')}."
    )


def _note(row: Score) -> str:
    what = "coefficient" if row["statistic"] in COEFFICIENTS else HEADINGS[row["statistic"]].split(",")[0]
    return f"no {what}: {row['note']}." if row["value"] is None else f"{row['note']}."
