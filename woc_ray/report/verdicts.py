"""The section on the paper's four claims."""

from collections import Counter
from collections.abc import Iterator

from woc_ray.analysis.claims import CLAIMS, NOT_TESTABLE, comparisons, joint_verdict
from woc_ray.analysis.estimates import is_scored
from woc_ray.experiments.marbles_published import CITATION
from woc_ray.report.parts import Cell, Heading, Numeric, Part, Section, Table, Verdict
from woc_ray.report.sources import Sources, by_group
from woc_ray.report.text import error, span_cell
from woc_ray.types import Row

_METHOD = (
    "Each comparison pairs two normalised errors question by question. The gain is the mean amount by which the "
    "first-named is lower, and it wins the questions on which it is lower. The 95% interval is that of a sign-flip "
    "test, stretched towards the longer tail by Hall's correction for skew. A claim is supported where every interval "
    "lies on its side of zero, contradicted where one lies on the other side, and otherwise inconclusive. The "
    "intervals treat the questions as independent, are not corrected for the number of comparisons, and cover the true "
    "gain less often than 95% where errors are very skewed."
)
_RULES = {
    2: "One sample's error is the mean over all of a question's answers. That the mode does not improve is "
    "contradicted if it clearly gains, and supported if it clearly loses, or shows no clear gain and is clearly "
    "beaten by the median.",
    3: "The medians of one model and variant, or of one survey, in the two conditions.",
    4: "The median of the people, with photographs if any had them, against the median of each model.",
}
_LACKING = {
    3: "No model or survey answered the same questions both with and without images.",
    4: "There is no human crowd here. Add one with --crowd.",
}


def section(sources: Sources) -> Section:
    rows = comparisons(sources.estimates, sources.distributions, sources.seed)
    parts: list[Part] = [f"The claims are those of {CITATION}.", *[_METHOD] * bool(rows)]
    has_truths = any(map(is_scored, sources.estimates))
    for number, claim in CLAIMS.items():
        mine, title = [row for row in rows if row["claim"] == number], f"{number}. {claim}"
        if not mine:
            lacking = _LACKING[number] if has_truths else "No question has a true answer to measure an error against."
            parts += [Heading(title, [(NOT_TESTABLE, "")]), lacking]
            continue
        table = Table(
            f"claim-{number}", f"{claim}. {_RULES.get(number, '')}".strip(), list(_shown(sources, mine)), mine
        )
        untested = _in_one_condition(sources, mine) if number == 3 else []
        parts += [Heading(title, _verdicts(number, mine, len(untested))), table]
        if untested:
            parts.append(f"Not testable here, for want of answers in both conditions: {'; '.join(untested)}.")
    return Section("The MARBLES paper's claims", parts)


def _in_one_condition(sources: Sources, rows: list[Row]) -> list[str]:
    """Lest a verdict on one model or survey pass for a verdict on all."""
    tested = {row["model"] for row in rows}
    return list(dict.fromkeys(row["model"] for row in sources.estimates if row["model"] not in tested))


def _verdicts(number: int, rows: list[Row], n_untested: int) -> list[tuple[str, str]]:
    groups = [rows] if number == 4 else by_group(rows)  # the fourth is about every model at once
    each = [joint_verdict([row["verdict"] for row in group]) for group in groups] + [NOT_TESTABLE] * n_untested
    return [(verdict, f"{n} of {len(each)}" * (n < len(each))) for verdict, n in Counter(each).most_common()]


def _shown(sources: Sources, rows: list[Row]) -> Iterator[dict[str, Cell]]:
    for row in rows:
        yield (sources.columns_of(row) if sources.n_groups > 1 else {}) | {
            "Comparison": row["comparison"],
            "Verdict": Verdict(row["verdict"]),
            "Gain": Numeric(error(row["gain"])),
            "95% interval": span_cell(row["low"], row["high"], error),
            "Won/lost/of": Numeric(f"{row['n_better']}/{row['n_worse']}/{row['n_questions']}"),
            "Why": row["reason"],
        }
