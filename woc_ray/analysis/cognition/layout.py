"""Results arranged for reading, in a terminal or a report: a table per question and kind of statistic."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from woc_ray.analysis.cognition.regression import LARGEST_R_HAT, SMALLEST_EFFECTIVE_SIZE
from woc_ray.analysis.cognition.scoring import COEFFICIENTS
from woc_ray.experiments.cognition.prompting import DEFAULT
from woc_ray.types import Row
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
_KINDS = dict.fromkeys(COEFFICIENTS, "regression") | dict.fromkeys(["pearson_r", "changed", "shift"], "prompts")
_SHARES = ("accuracy", "changed")


class ScoreTable(NamedTuple):
    title: str
    headings: list[str]
    rows: dict[str, list[str]]  # by respondent
    notes: list[str]


def score_tables(results: Iterable[Row]) -> Iterator[ScoreTable]:
    groups: dict[str, list[Row]] = {}
    for row in results:
        kind = f" ({_KINDS[row['statistic']]})" if row["statistic"] in _KINDS else ""
        groups.setdefault(f"{row['experiment']}: {row['question']}{kind}", []).append(row)
    for title, rows in groups.items():
        statistics = list(dict.fromkeys(row["statistic"] for row in rows))
        by_respondent: dict[str, dict[str, Row]] = {}
        for row in rows:
            by_respondent.setdefault(respondent(row), {})[row["statistic"]] = row
        cells = {
            who: [*(cell(found.get(name)) for name in statistics), _coverage(next(iter(found.values())))]
            for who, found in by_respondent.items()
        }
        headings = [*(HEADINGS[name] for name in statistics), "answered"]
        yield ScoreTable(title, headings, cells, list(dict.fromkeys(map(_note, filter(_has_note, rows)))))


def respondent(row: Row) -> str:
    parts = (row["model"], row["variant"], row["method"])
    return ", ".join(part for part in parts if part not in (None, DEFAULT, "published", "baseline"))


def cell(row: Row | None) -> str:
    if row is None:
        return ""
    if row["value"] is None:
        return "-"
    form = ".1%" if row["statistic"].startswith(_SHARES) else ".3f"
    text = format(row["value"], form)
    if row["p"] is not None and row["statistic"] != "pearson_r":
        return f"{text} (p {'< 0.001' if row['p'] < 0.001 else format(row['p'], '.3f')})"
    if row["low"] is None or row["high"] is None or row["method"] == "baseline":
        return text
    ends = {".1%": ".0%", ".3f": ".3f" if row["statistic"] == "r2" else ".2f"}[form]
    return f"{text} [{row['low']:{ends}}, {row['high']:{ends}}]"


def convergence(results: Sequence[Row]) -> str | None:
    fits = [row for row in results if row["statistic"] == "b" and row["converged"] is not None]
    if not fits:
        return None
    return (
        f"{sum(row['converged'] for row in fits)} of {counted(len(fits), 'regression')} converged: R-hat is at most "
        f"{max(row['r_hat'] for row in fits):.3f} (limit {LARGEST_R_HAT}), the effective size at least "
        f"{min(row['effective_size'] for row in fits):,.0f} (limit {SMALLEST_EFFECTIVE_SIZE}), with "
        f"{counted(sum(row['divergences'] for row in fits), 'divergence')}."
    )


def _coverage(row: Row) -> str:
    return f"{row['n_answered']} of {row['n']}"


def _has_note(row: Row) -> bool:
    return row["note"] is not None


def _note(row: Row) -> str:
    what = "coefficient" if row["statistic"] in COEFFICIENTS else HEADINGS[row["statistic"]].split(",")[0]
    return f"{respondent(row)}: {f'no {what}: ' if row['value'] is None else ''}{row['note']}."
