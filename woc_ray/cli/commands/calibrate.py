from argparse import ArgumentParser, ArgumentTypeError, Namespace

from woc_ray.cli import COMPLETE
from woc_ray.cli.flags import add_json_flag
from woc_ray.cli.results import print_results

PURPOSE = "learn from questions with true answers how far to trust new estimates"


def add_flags(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="DIR", help="a run whose questions have true answers")
    command.add_argument("--out", metavar="FILE", help="the file to write (default: DIR/calibration.json)")
    command.add_argument(
        "--level", type=_level, default=0.9, metavar="L", help="how often the interval holds the truth (default: 90%%)"
    )
    add_json_flag(command)


def _level(text: str) -> float:
    try:
        given = float(text.removesuffix("%"))
    except ValueError:
        given = 0
    share = round(given / 100 if text.endswith("%") or given >= 50 else given, 12)
    if not 0 < share < 1:
        raise ArgumentTypeError(f"must lie between 0 and 100%, as in 90% or 0.9, not {text!r}")
    return share


def main(arguments: Namespace) -> int:
    from woc_ray.analysis.contents import read_contents
    from woc_ray.analysis.learning import write_calibration
    from woc_ray.cli.tables.calibration import print_learnt

    report = write_calibration(read_contents(arguments.folder), arguments.out, arguments.level)
    print_results(report, lambda: print_learnt(report), as_json=arguments.json)
    return COMPLETE
