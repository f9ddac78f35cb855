"""A run's results as tables."""

from collections.abc import Sequence
from datetime import timedelta

from rich import box
from rich.console import Console
from rich.table import Table

from woc_ray._api.terminal import console, number, printable
from woc_ray.analysis.summary import GROUP, Summary, grouped
from woc_ray.cli.histogram import histogram
from woc_ray.records import Row
from woc_ray.stats import Counts
from woc_ray.study import ENGINES

_METHOD_NAMES = {"median": "median (wisdom of crowds)", "mode": "mode (self-consistency)"}
_INTERVAL_NOTE = "* For the model's own median: it says how settled the crowd is, not where the truth lies."


def print_results(summary: Summary, distributions: Sequence[Counts]) -> None:
    out, estimates = console(), summary["estimates"]
    one_question = len({row["question_id"] for row in estimates}) == 1
    if one_question:
        _say(out, estimates[0]["question"] + "\n")
    for group, rows in grouped(estimates).items():
        _say(out, _title(group), style="bold")
        if one_question:
            for line in histogram(distributions[estimates.index(rows[0])], ascii_only=out.options.ascii_only):
                _say(out, line)
            out.print()
        out.print(_estimates_table(rows, name_questions=not one_question))
        _say(out, _counts(rows))
        if errors := [row for row in summary["errors"] if tuple(row[key] for key in GROUP) == group]:
            out.print()
            out.print(_errors_table(errors))
        out.print()
    too_few = any(row["low"] is None and row["n_read"] for row in estimates)
    _say(out, _INTERVAL_NOTE + " It needs six answers." * too_few)
    for usage in summary["usage"]:
        _say(out, _usage(usage))
    _say(out, f"Stored in {summary['folder']} (seed {summary['seed']}).")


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
