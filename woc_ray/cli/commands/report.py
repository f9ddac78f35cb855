from argparse import ArgumentParser, Namespace
from pathlib import Path

from woc_ray.api.terminal import printable
from woc_ray.cli import COMPLETE
from woc_ray.cli.results import tell
from woc_ray.cli.survey_flags import add_survey_flags, survey_options

PURPOSE = "write a report on one run or several, as a page that opens offline"


def add_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("folders", nargs="+", metavar="DIR", help="a run folder, finished or not")
    add("--out", metavar="FILE.html|DIR", help="where to write it (default: report.html in the first DIR)")
    add(
        "--crowd",
        action="append",
        type=Path,
        default=[],
        metavar="ESTIMATES",
        help="people's estimates for the same questions, as for `woc crowd`; repeatable",
    )
    add_survey_flags(command, when="with --crowd: ")
    add("--data", type=Path, metavar="DIR", help="for the visual cognition experiments: a copy of their data")


def main(arguments: Namespace) -> int:
    from woc_ray.report.writing import write_report

    page, files = write_report(
        arguments.folders,
        out=arguments.out,
        surveys=arguments.crowd,
        data=arguments.data,
        **survey_options(arguments),
    )
    print(printable(page))
    tell(f"Its tables and figures are also in {files}.")
    return COMPLETE
