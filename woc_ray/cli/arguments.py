"""The flags. This uses argparse alone, so that `woc --help` is instant."""

import argparse
import json
from typing import Any, NoReturn

_EXIT_STATUS = "exit status: 0 complete, 1 stopped short, 2 bad input, 130 interrupted"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, epilog=_EXIT_STATUS, **settings)

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized") and " -" not in message:
            message += ". Put quotes around text that has spaces"
        command = "woc COMMAND" if message.startswith("unrecognized") else self.prog
        self.exit(2, f"Error: {message}. See `{command} --help`.\n")


def parser() -> argparse.ArgumentParser:
    woc = _Parser(prog="woc", description="Estimate numbers with the median of many samples from a language model.")
    commands = woc.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose.capitalize() + ".")
        added.add_argument("--json", action="store_true", help="print the results as JSON")
        return added

    ask = command("ask", "sample one question and draw its answers")
    ask.add_argument("question", metavar="QUESTION")
    ask.add_argument("--image", action="append", default=[], metavar="FILE", help="show this too; repeatable")
    _add_sampling_flags(ask, default_n=32)

    run = command("run", "sample a study, or whatever its folder still lacks")
    run.add_argument("study", metavar="marbles|QUESTIONS_FILE|STUDY.yaml")
    _add_sampling_flags(run, default_n=100)

    show = command("show", "print the results in a run folder")
    show.add_argument("folder", metavar="DIR")
    return woc


def _add_sampling_flags(command: argparse.ArgumentParser, default_n: int) -> None:
    add = command.add_argument
    add(
        "-m",
        "--model",
        action="append",
        dest="models",
        metavar="MODEL",
        help="vllm:HF_ID, local:HF_ID, openai:NAME or anthropic:NAME; repeatable "
        "(default: local:Qwen/Qwen2.5-1.5B-Instruct)",
    )
    add("-n", type=_count, metavar="N", help=f"samples per question and model (default: {default_n})")
    add("--out", metavar="DIR", help="the run folder (default: under runs/, the same for the same command)")
    add("--seed", type=int, metavar="S", help="the run's seed (default: drawn and recorded)")
    add("--max-tokens", type=_count, metavar="T", help="the longest reply (default: 1024)")
    add(
        "--extract",
        choices=["missing", "always", "never"],
        help="when to ask the model for the number in its own reply (default: missing, where none can be read)",
    )
    add(
        "--engine-arg",
        action="append",
        type=parse_setting,
        dest="engine_args",
        metavar="KEY=VALUE",
        help="an option for vLLM or the local engine; repeatable",
    )
    add("--rpm", type=_amount, metavar="R", help="each API model's requests a minute (default: learnt)")
    add("--tpm", type=_amount, metavar="T", help="each API model's tokens a minute (default: learnt)")
    add("--max-cost", type=_amount, metavar="USD", help="a hard cap on the whole run's cost, resumes included")
    add(
        "--price",
        type=_prices,
        dest="prices",
        metavar="INPUT,OUTPUT",
        help="each API model's US dollars per million tokens (default: its list price)",
    )
    add("--dry-run", action="store_true", help="print the requests, tokens, cost and time to expect; send nothing")
    add("-v", "--verbose", action="store_true", help="show Ray's and the engine's logs")


def _count(text: str) -> int:
    try:
        count = int(text)
    except ValueError:
        count = 0
    if count < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number, at least 1, not {text!r}")
    return count


def _amount(text: str) -> float:
    try:
        amount = float(text.removeprefix("$"))
    except ValueError:
        amount = -1
    if not 0 <= amount < float("inf"):
        raise argparse.ArgumentTypeError(f"must be a positive number, as in 12.5, not {text!r}")
    return amount


def _prices(text: str) -> dict[str, float]:
    if text.count(",") != 1:
        raise argparse.ArgumentTypeError(f"must be two prices, as in 0.15,0.60, not {text!r}")
    return dict(zip(("input", "output"), map(_amount, text.split(",")), strict=True))


def parse_setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, as in dtype=float32, not {key!r}")
    key = key.strip().lstrip("-").replace("-", "_")
    try:
        spelt = {"true": "true", "false": "false", "none": "null"}.get(value.lower(), value)
        return key, value if key == "revision" else json.loads(spelt)
    except ValueError:
        return key, value
