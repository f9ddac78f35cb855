"""A run's results as tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from woc_ray._api.terminal import console, number, printable
from woc_ray.analysis.summary import GROUP, Summary, grouped
from woc_ray.cli.histogram import histogram, label_histogram
from woc_ray.records import NUMERIC_TYPES, Row
from woc_ray.study import ENGINES

_METHOD_NAMES = {"median": "median (wisdom of crowds)", "mode": "mode (self-consistency)", "single": "one sample"}
_MOST_ROWS = 60
_INTERVAL_NOTE = "* For the model's own median: it says how settled the crowd is, not where the truth lies."


def print_results(summary: Summary, distributions: Sequence[Mapping[Any, int]]) -> None:
    out, estimates = console(), summary["estimates"]
    one_question = len({row["question_id"] for row in estimates}) == 1
    if one_question:
        _say(out, estimates[0]["question"] + "\n")
    with_intervals: list[Row] = []
    for group, rows in grouped(estimates).items():
        _say(out, _title(group), style="bold")
        if one_question:
            _draw(out, rows[0], distributions[estimates.index(rows[0])])
        with_intervals += _print_estimates(out, rows, name_questions=not one_question)
        _say(out, _counts(rows))
        if wordings := dict.fromkeys(row["wording"] for row in rows if row["wording"]):
            _say(out, f"Wording: {'; '.join(wordings)}.")
        for scores, table in [("errors", _errors_table), ("accuracies", _accuracies_table)]:
            if of_the_group := [row for row in summary[scores] if tuple(row[key] for key in GROUP) == group]:
                out.print()
                out.print(table(of_the_group))
        out.print()
    if with_intervals:
        too_few = any(row["low"] is None and row["n_read"] for row in with_intervals)
        _say(out, _INTERVAL_NOTE + " It needs six answers." * too_few)
    for usage in summary["usage"]:
        _say(out, _usage(usage))
    _say(out, f"Stored in {summary['folder']} (seed {summary['seed']}).")


def _draw(out: Console, row: Row, counts: Mapping[Any, int]) -> None:
    plain = out.options.ascii_only
    of_labels = isinstance(row["mode"], str)
    for line in (
        label_histogram(counts, row["mode"], ascii_only=plain) if of_labels else histogram(counts, ascii_only=plain)
    ):
        _say(out, line)
    out.print()


def _print_estimates(out: Console, rows: list[Row], *, name_questions: bool) -> list[Row]:
    """Gives the rows that it printed with an interval."""
    families: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        families.setdefault((row["question_id"].rpartition("/")[0], row["type"]), []).append(row)
    if len(rows) > _MOST_ROWS and len(families) < len(rows) / 2 and all(name for name, _ in families):
        out.print(_families_table(families))
        _say(out, f"--json has a row for each of the {len(rows):,} questions.")
        return []
    numeric = [row for row in rows if row["type"] in NUMERIC_TYPES]
    if numeric:
        out.print(_estimates_table(numeric, name_questions=name_questions))
    if labelled := [row for row in rows if row["type"] not in NUMERIC_TYPES]:
        if numeric:
            out.print()
        out.print(_labels_table(labelled, name_questions=name_questions))
    return numeric


def _say(out: Console, text: str, style: str | None = None) -> None:
    out.print(printable(text), style=style, soft_wrap=True)


def _title(group: tuple[str, ...]) -> str:
    return ", ".join(part for part in group if part not in ("default", "verbal"))


def _table(columns: dict[str, list[str]], *, first_is_text: bool = True) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(columns):
        table.add_column(name, justify="left" if position == 0 and first_is_text else "right", overflow="fold")
    for row in zip(*columns.values(), strict=True):
        table.add_row(*map(printable, row))
    return table


def _estimates_table(rows: list[Row], *, name_questions: bool) -> Table:
    columns = {"question": [row["question_id"] for row in rows]} if name_questions else {}
    columns["read"] = [f"{row['n_read']:,}/{row['n']:,}" for row in rows]
    columns["median"] = [number(row["median"]) for row in rows]
    columns["95% interval*"] = [
        "-" if row["low"] is None else f"{number(row['low'])} to {number(row['high'])}" for row in rows
    ]
    columns |= {method: [number(row[method]) for row in rows] for method in ("mode", "mean", "greedy")}
    if any(row["answer"] is not None for row in rows):
        columns["truth"] = [number(row["answer"]) for row in rows]
    return _table(columns, first_is_text=name_questions)


def _labels_table(rows: list[Row], *, name_questions: bool) -> Table:
    columns = {"question": [row["question_id"] for row in rows]} if name_questions else {}
    columns["read"] = [f"{row['n_read']:,}/{row['n']:,}" for row in rows]
    columns["mode"] = [_answer(row["mode"]) for row in rows]
    columns["agreeing"] = [f"{row['n_agreeing'] / row['n_read']:.0%}" if row["n_read"] else "-" for row in rows]
    columns["greedy"] = [_answer(row["greedy"]) for row in rows]
    if any(row["answer"] is not None for row in rows):
        columns["truth"] = [_answer(row["answer"]) for row in rows]
    return _table(columns, first_is_text=name_questions)


def _families_table(families: dict[tuple[str, str], list[Row]]) -> Table:
    """A row for all the questions whose ids differ only after the last slash."""

    def estimates(rows: list[Row]) -> str:
        given = Counter(row["estimate"] for row in rows if row["estimate"] is not None)
        if len(given) > 2 and rows[0]["type"] in NUMERIC_TYPES:
            return f"{number(min(given))} to {number(max(given))}"
        common = [f"{_answer(answer)} ({count})" for answer, count in given.most_common(2)]
        return "; ".join(common + ["..."] * (len(given) > 2)) or "-"

    def total(rows: list[Row], key: str) -> str:
        return f"{sum(row[key] for row in rows):,}"

    return _table(
        {
            "questions": [f"{name}/*" for name, _ in families],
            "count": [f"{len(rows):,}" for rows in families.values()],
            "read": [f"{total(rows, 'n_read')}/{total(rows, 'n')}" for rows in families.values()],
            "estimates": [estimates(rows) for rows in families.values()],
        }
    )


def _answer(answer: float | str | None) -> str:
    return answer if isinstance(answer, str) else number(answer)


def _accuracies_table(accuracies: list[Row]) -> Table:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    return _table(
        {
            "method": [_METHOD_NAMES.get(row["method"]) or row["method"] for row in accuracies],
            "accuracy": [percent(row["accuracy"]) for row in accuracies],
            "s.e.": [percent(row["se"]) for row in accuracies],
            "questions": [str(row["n_questions"]) for row in accuracies],
        }
    )


def _errors_table(errors: list[Row]) -> Table:
    def figure(value: float | None) -> str:
        return f"{value:.2f}" if value is not None and value < 1000 else number(value)

    return _table(
        {
            "method": [_METHOD_NAMES.get(row["method"]) or row["method"] for row in errors],
            "normalised error": [figure(row["error"]) for row in errors],
            "s.e.": [figure(row["se"]) for row in errors],
            "questions": [str(row["n_questions"]) for row in errors],
        }
    )


def _counts(rows: list[Row]) -> str:
    def total(key: str) -> int:
        return sum(row[key] for row in rows)

    kinds = {
        "n_cut_off": "cut off",
        "n_unreadable": "unreadable",
        "n_refused": "refused",
        "n_given_up": "given up",
        "n_ahead": "more stored, which count once those before them are in",
    }
    extracted = f" ({total('n_extracted'):,} by the extraction step)" if total("n_extracted") else ""
    others = "".join(f", {total(key):,} {what}" for key, what in kinds.items() if total(key))
    return f"{total('n'):,} samples: {total('n_read'):,} read{extracted}{others}."


def _usage(usage: Row) -> str:
    failed = f" ({usage['failed_requests']:,} failed)" if usage["failed_requests"] else ""
    tokens = f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
    thinking = f" ({usage['reasoning_tokens']:,} thinking)" if usage["reasoning_tokens"] else ""
    is_free = usage["model"].partition(":")[0] in ENGINES
    cost = "" if is_free else ", cost unknown" if usage["cost"] is None else f", cost {_dollars(usage['cost'])}"
    at_risk = f", and up to {_dollars(usage['cost_at_risk'])} for unanswered requests" if usage["cost_at_risk"] else ""
    return f"{usage['model']}: {usage['requests']:,} requests{failed}, {tokens}{thinking}{cost}{at_risk}."


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}" if amount >= 1e-3 else f"${amount:.6f}"


def print_forecast(forecast: Summary) -> None:
    out = console()
    for model in forecast["models"]:
        if not model["replies"]:
            _say(out, f"{model['model']} has nothing left to draw.")
            continue
        requests = " to ".join(dict.fromkeys(f"{model[key]:,}" for key in ("requests_fewest", "requests")))
        cost, seconds = model["cost"], model["seconds"]
        is_free = model["model"].partition(":")[0] in ENGINES
        lines = {
            "replies": f"{model['replies']:,}",
            "requests": requests + " (fewer where the server honours n)" * (" to " in requests),
            "tokens": f"about {model['input_tokens']:,} in and {model['output_tokens']:,} out, at "
            f"{model['tokens_per_reply']:,} a reply ({'as so far' if model['measured'] else 'a guess'})",
            "cost": f"about {_dollars(cost)}; {_dollars(model['cost_at_cap'])} if every reply ran to the token cap"
            if cost is not None
            else "none beyond the machine's"
            if is_free
            else "unknown; give --price",
            "time": f"about {timedelta(seconds=round(seconds))} at the rate limit"
            if seconds is not None
            else "depends on the machine"
            if is_free
            else "unknown until the limits are learnt; give --rpm or --tpm",
        }
        _say(out, model["model"], style="bold")
        for name, line in lines.items():
            _say(out, f"  {name:<9}{line}")
    if (cap := forecast["max_cost"]) is not None:
        too_low = sum(model["cost"] or 0 for model in forecast["models"]) > cap
        _say(out, f"The cost cap is {_dollars(cap)}" + (", so expect the run to stop unfinished." if too_low else "."))
    _say(out, "Retries, and extractions for unreadable replies, come on top.")
    _say(
        out,
        f"Nothing was sent, or written to {forecast['folder']}.",
    )
