from argparse import ArgumentParser, Namespace

from woc_ray.cli.flags import add_sampling_flags
from woc_ray.cli.sampling import composed, sample

PURPOSE = "sample a study, or whatever its folder still lacks"


def add_flags(command: ArgumentParser) -> None:
    command.add_argument(
        "study",
        metavar="marbles|QUESTIONS_FILE|STUDY.yaml",
        help="the built-in study, a table of questions, or a study file",
    )
    command.add_argument(
        "--photos", metavar="DIR", help="with marbles: also ask with these photographs, named as in marbles-cup-1.jpg"
    )
    add_sampling_flags(command, default_n=100)


def main(arguments: Namespace) -> int:
    return sample(composed(arguments.study, arguments), arguments, use_ray=True)
