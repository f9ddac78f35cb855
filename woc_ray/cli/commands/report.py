from argparse import ArgumentParser, Namespace
from pathlib import Path

from woc_ray._api.terminal import printable
from woc_ray.cli import COMPLETE
from woc_ray.cli.results import tell

PURPOSE = "write a report on one run or several, as a page that opens offline"


def add_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("folders", nargs="+", metavar="DIR")
    add("--out", metavar="FILE.html|DIR", help="where to write it (default: report.html in the first DIR)")
    add(
        "--crowd",
        action="append",
        type=Path,
        default=[],
        metavar="ESTIMATES",
        help="people's estimates for the same questions, as for `woc crowd`; repeatable",
    )
    add("--min-familiarity", type=int, default=4, metavar="R", help="with --crowd: as for `woc crowd` (default: 4)")
    add("--decimal", choices=["point", "comma"], help="with --crowd: as for `woc crowd`")
    add("--data", type=Path, metavar="DIR", help="for the visual cognition experiments: a copy of their data")


def main(arguments: Namespace) -> int:
    from woc_ray.report.writing import write_report

    page, files = write_report(
        arguments.folders,
        out=arguments.out,
        surveys=arguments.crowd,
        data=arguments.data,
        min_familiarity=arguments.min_familiarity,
        decimal={"point": ".", "comma": ","}.get(arguments.decimal),
    )
    print(printable(page))
    tell(f"Its tables and figures are also in {files}.")
    return COMPLETE
