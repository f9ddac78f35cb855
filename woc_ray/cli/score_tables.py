"""What the terminal shows of accuracies, votes, scores and comparisons: tables by column, and notes under them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from woc_ray.analysis.comparisons import HIGHER_IS_BETTER, other_group
from woc_ray.analysis.estimates import AnyRow, Group, group_by, group_of, grouped, has_accuracy, member_name, total
from woc_ray.analysis.scores import has_biased_shares, shows_accuracy, stopped_early
from woc_ray.analysis.summary import RunSummary
from woc_ray.inputs.text import quoted
from woc_ray.wording import counted, number

Part = dict[str, list[str]] | str

_METRICS = {"error": "normalised error", "log_error": "log error", "brier": "Brier", "log": "log score", "crps": "CRPS"}
_MIN_QUESTIONS_FOR_BINS = 50
_MAX_MEMBERS_FOR_ALL_METRICS = 4


class ScoreTables:
    """A run's scores, without those that mean little for its kind of question. --json has them all."""

    def __init__(self, summary: RunSummary) -> None:
        self._summary = summary
        self._is_exact = shows_accuracy(summary["estimates"])
        self._hidden = ("crps",) if self._is_exact else HIGHER_IS_BETTER

    def of_member(self, group: Group, estimates: Sequence[AnyRow]) -> Iterator[Part]:
        def own(rows: Sequence[AnyRow]) -> list[AnyRow]:
            return [row for row in rows if group_of(row) == group and row.get("metric") not in self._hidden]

        summary, scored = self._summary, [row for row in estimates if has_accuracy(row) and row["n"]]
        scores = own(summary["scores"])
        if proper := [row for row in scores if row["metric"] != "crps"]:
            yield _scores(proper)
        if has_biased_shares(scored):
            yield "No Brier or log score for yes or no, as stopping early biases the share of yes."
        for row in scores:
            if row["metric"] == "crps":
                se = "" if row["se"] is None else f" (s.e. {number(row['se'])})"
                yield f"CRPS: {number(row['value'])}{se}, the whole distribution's error, in the answers' units."
        yield from _dominant(own(summary["dominant_questions"]))
        if total(bins := own(summary["reliability"]), "n_questions") >= _MIN_QUESTIONS_FOR_BINS:
            yield _reliability(bins)
        if self._is_exact:
            if accuracies := [row for row in own(summary["accuracies"]) if row["n_questions"]]:
                yield _accuracies(accuracies)
            yield from _votes(own(summary["votes"]), scored)
        elif right := total(scored, "n_correct"):
            yield f"Exactly right: {right:,} of {total(scored, 'n'):,} samples. --json has pass@k and maj@k."

    def of_pool(self, condition: str) -> Iterator[Part]:
        if scores := [row for row in self._summary["pooled_scores"] if row["condition"] == condition]:
            yield _scores(scores)

    def notes(self) -> Iterator[str]:
        """Say once what holds for every member's tables."""
        if self._is_exact and any(row["k"] > 1 for row in self._summary["votes"]):
            yield "maj@k takes the most common answer, and shares a tie. A reply with no answer is a wrong attempt."

    def comparisons(self) -> Iterator[Part]:
        """Compare each member with the one that does best by the first metric. The other metrics break a tie."""
        rows: list[AnyRow] = [row for row in self._summary["comparisons"] if row["metric"] not in self._hidden]
        if all(row["low"] is None for row in rows):
            return
        rows += [_reversed(row) for row in rows]
        first = [row for row in rows if _metric_name(row) == _metric_name(rows[0])]
        wins, all_wins = (Counter(map(group_of, filter(_is_a_win, each))) for each in (first, rows))
        members = grouped(first)
        best = max(members, key=lambda group: (wins[group], all_wins[group]))
        candidates = rows if len(members) <= _MAX_MEMBERS_FOR_ALL_METRICS else first
        shown = [row for row in candidates if other_group(row) == best]
        yield f"Compared with {member_name(best)}, question by question"
        yield _differences([row for its in grouped(shown).values() for row in its])
        if any(row["statistic"] == "median" for row in shown):
            yield "*** The median difference, on the questions where the two differ. Its interval needs six of those."
        if len(members) > 2:
            yield "The intervals are not corrected for picking the best of several. --json has every pair."


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _questions(rows: Sequence[AnyRow]) -> list[str]:
    return [f"{row['n_questions']:,}" for row in rows]


def _accuracies(rows: Sequence[AnyRow]) -> Part:
    return {
        "method": ["one sample" if row["method"] == "single" else row["method"] for row in rows],
        "accuracy": [_percent(row["accuracy"]) for row in rows],
        "s.e.": [_percent(row["se"]) for row in rows],
        "questions": _questions(rows),
    }


def _votes(rows: Sequence[AnyRow], estimates: Sequence[AnyRow]) -> Iterator[Part]:
    if len(rows) > 1:
        headings = {"pass_at_k": "pass@k", "pass_at_k_se": "s.e.", "maj_at_k": "maj@k", "maj_at_k_se": "s.e. "}
        columns = {heading: [_percent(row[key]) for row in rows] for key, heading in headings.items()}
        yield {"k": [f"{row['k']:,}" for row in rows]} | columns
    if stopped_early(estimates):
        yield "No pass@k or maj@k, as stopping early would bias them. The same command without --until draws the rest."
    elif rows and (largest := max(row["n"] for row in estimates)) > rows[-1]["k"]:
        smallest = min(estimates, key=lambda row: row["n"])
        yield (
            f"pass@k and maj@k end at the smallest crowd, {counted(smallest['n'], 'sample')} on "
            f"{quoted(smallest['question_id'])}. The largest has {largest:,}."
        )


def _scores(rows: Sequence[AnyRow]) -> Part:
    return {
        "score": [_METRICS[row["metric"]] for row in rows],
        "mean (0 is best)": [f"{row['value']:.3f}" for row in rows],
        "s.e.": ["-" if row["se"] is None else f"{row['se']:.3f}" for row in rows],
        "questions": _questions(rows),
    }


def _reliability(rows: Sequence[AnyRow]) -> Part:
    return {
        "probability": [f"{row['bin_low']:.0%} to {row['bin_high']:.0%}" for row in rows],
        "mean": [f"{row['probability']:.0%}" for row in rows],
        "came true": [f"{row['share_of_yes']:.0%}" for row in rows],
        "questions": _questions(rows),
    }


def _dominant(rows: Sequence[AnyRow]) -> Iterator[str]:
    for question_id, (first, *others) in group_by(rows, lambda row: row["question_id"]).items():
        also = f" It also dominates {', '.join(map(_mean_name, others))}." if others else ""
        share = "over 99%" if first["share"] > 0.99 else f"{first['share']:.0%}"
        yield (
            f"The question {quoted(question_id)} makes {share} of {_mean_name(first)}, which is "
            f"{number(first['mean_without'])} without it.{also}"
        )


def _mean_name(row: AnyRow) -> str:
    if row["method"] == "greedy":
        return f"the greedy {_METRICS[row['metric']]}"
    return f"the {row['method']}'s {_METRICS[row['metric']]}" if row["method"] else f"the {_METRICS[row['metric']]}"


def _is_a_win(row: AnyRow) -> bool:
    """Return whether a comparison favours its first member, clearly or not."""
    return bool(row["difference"] > 0 if row["metric"] in HIGHER_IS_BETTER else row["difference"] < 0)


def _reversed(row: AnyRow) -> AnyRow:
    """Return a comparison as the other member sees it."""
    swapped = [(key, f"other_{key}") for key in ("model", "variant", "condition")]
    swapped += [("n_better", "n_worse"), ("low", "high")]
    turned = {**row, **{one: row[other] for pair in swapped for one, other in (pair, pair[::-1])}}
    return turned | {key: 0 - turned[key] for key in ("difference", "low", "high") if turned[key] is not None}


def _metric_name(row: AnyRow) -> str:
    metric: str = row["metric"]
    return metric.replace("_at_k", f"@{row['k']}") if row["k"] else _METRICS.get(metric, metric)


def _differences(rows: Sequence[AnyRow]) -> Part:
    def signed(row: AnyRow, key: str) -> str:
        return f"{row[key]:+.1%}" if row["metric"] in HIGHER_IS_BETTER else f"{row[key]:+.3g}"

    names = [member_name(group_of(row)) for row in rows]
    return {
        "member": [name if name != above else "" for name, above in zip(names, ["", *names], strict=False)],
        "metric": [_metric_name(row) + ("***" if row["statistic"] == "median" else "") for row in rows],
        "difference": [signed(row, "difference") for row in rows],
        "95% interval": [
            "-" if row["low"] is None else f"{signed(row, 'low')} to {signed(row, 'high')}" for row in rows
        ],
        "won/lost/of": [f"{row['n_better']}/{row['n_worse']}/{row['n_questions']}" for row in rows],
    }
