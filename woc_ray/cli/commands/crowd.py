import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

from woc_ray.cli import COMPLETE
from woc_ray.cli.flags import add_json_flag
from woc_ray.cli.results import print_results
from woc_ray.cli.survey_flags import add_survey_flags, survey_options

PURPOSE = "give the same results for people's estimates"


def add_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("questions", metavar="QUESTIONS", help="marbles, a questions file or a study file")
    add("estimates", metavar="ESTIMATES", help="a row per estimate, or a survey's export with a column per question")
    add_json_flag(command)
    add("--name", default="human", help="what to call the crowd (default: human)")
    add_survey_flags(command)


def main(arguments: Namespace) -> int:
    from woc_ray.analysis.people import read_people
    from woc_ray.api.compose import read_study
    from woc_ray.cli.tables.people import print_people

    with warnings.catch_warnings(record=True) as caught:
        questions = read_study(arguments.questions).questions
    people = read_people(questions, Path(arguments.estimates), name=arguments.name, **survey_options(arguments))
    summary = people.summary | {"warnings": [str(warning.message) for warning in caught] + people.summary["warnings"]}
    print_results(summary, lambda: print_people(people), as_json=arguments.json)
    return COMPLETE
