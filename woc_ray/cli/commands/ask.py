import os
from argparse import ArgumentParser, Namespace

from woc_ray.cli.flags import add_sampling_flags
from woc_ray.cli.sampling import composed, sample
from woc_ray.errors import InputError

PURPOSE = "sample one question and draw its answers"


def add_flags(command: ArgumentParser) -> None:
    command.add_argument("question", metavar="QUESTION", help="in quotes; its answer should be a number")
    command.add_argument("--image", action="append", default=[], metavar="FILE", help="show this too; repeatable")
    add_sampling_flags(command, default_n=32)


def main(arguments: Namespace) -> int:
    from woc_ray.api.compose import one_question
    from woc_ray.api.execute import needs_ray_to_ask

    if os.path.isfile(arguments.question):
        raise InputError(f"'{arguments.question}' is a file, not a question. For a questions file, use `woc run`.")
    study = composed(one_question(arguments.question, arguments.image), arguments)
    return sample(study, arguments, use_ray=needs_ray_to_ask(study))
