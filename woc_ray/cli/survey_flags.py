"""How to read people's estimates: the flags that `woc crowd` and `woc report` share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

_MARKS = {"point": ".", "comma": ","}


def add_survey_flags(command: ArgumentParser, when: str = "") -> None:
    """`when` opens their help."""
    command.add_argument(
        "--min-familiarity",
        type=_rating,
        default=4,
        metavar="R",
        help=f"{when}count an estimate only if each of its familiarity ratings is at least this; 0 counts all "
        "(default: 4)",
    )
    command.add_argument(
        "--decimal", choices=_MARKS, help=f"{when}how to read 1,200 and 1.200 (default: told from the file)"
    )


def survey_options(arguments: Namespace) -> dict[str, Any]:
    """As `read_people` takes them."""
    return {"min_familiarity": arguments.min_familiarity, "decimal": _MARKS.get(arguments.decimal)}


def _rating(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"must be a whole number, or 0 for no filter, not {text!r}")
    return int(text)
