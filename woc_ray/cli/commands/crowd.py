import json
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from woc_ray.cli import COMPLETE
from woc_ray.cli.flags import add_json_flag
from woc_ray.cli.results import tell

PURPOSE = "give the same results for people's estimates"
_MARKS = {"point": ".", "comma": ","}


def add_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("questions", metavar="QUESTIONS", help="marbles, a questions file or a study file")
    add("estimates", metavar="ESTIMATES", help="a row per estimate, or a survey's export with a column per question")
    add_json_flag(command)
    add("--name", default="human", help="what to call the crowd (default: human)")
    add(
        "--min-familiarity",
        type=_rating,
        default=4,
        metavar="R",
        help="count an estimate only if each of its familiarity ratings is at least this; 0 counts all (default: 4)",
    )
    add("--decimal", choices=_MARKS, help="how to read 1,200 and 1.200 (default: told from the file)")


def main(arguments: Namespace) -> int:
    from woc_ray._api.compose import read_study
    from woc_ray.analysis.people import read_people

    with warnings.catch_warnings(record=True) as caught:
        questions = read_study(arguments.questions).questions
    people = read_people(
        questions,
        Path(arguments.estimates),
        name=arguments.name,
        min_familiarity=arguments.min_familiarity,
        decimal=_MARKS.get(arguments.decimal),
    )
    summary = people.summary | {"warnings": [str(warning.message) for warning in caught] + people.summary["warnings"]}
    if arguments.json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        from woc_ray.cli.people_tables import print_people

        print_people(people)
    sys.stdout.flush()
    for warning in summary["warnings"]:
        tell(f"Warning: {warning}")
    return COMPLETE


def _rating(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"must be a whole number, or 0 for no filter, not {text!r}")
    return int(text)
