from argparse import ArgumentParser, Namespace

from woc_ray.cli import COMPLETE
from woc_ray.cli.flags import add_calibration_flag, add_json_flag
from woc_ray.cli.results import print_run, tell

PURPOSE = "print the results in a run folder"


def add_flags(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="DIR", help="a run folder, finished or not")
    add_json_flag(command)
    add_calibration_flag(command)


def main(arguments: Namespace) -> int:
    from woc_ray.analysis.run import load

    stored = load(arguments.folder, calibration=arguments.calibration)
    print_run(stored, as_json=arguments.json)
    if not stored.complete:
        tell("This run is unfinished. The command that started it goes on from here.")
    return COMPLETE
