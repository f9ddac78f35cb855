import json
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from woc_ray.cli import COMPLETE
from woc_ray.cli.flags import add_json_flag
from woc_ray.cli.results import tell

PURPOSE = "learn from questions with true answers how far to trust new estimates"


def add_flags(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="DIR", help="a run whose questions have true answers")
    command.add_argument("--out", metavar="FILE", help="the file to write (default: DIR/calibration.json)")
    command.add_argument(
        "--level", type=level, default=0.9, metavar="L", help="how often the interval holds the truth (default: 90%%)"
    )
    add_json_flag(command)


def level(text: str) -> float:
    try:
        given = float(text.removesuffix("%"))
    except ValueError:
        given = 0
    share = round(given / 100 if text.endswith("%") or given >= 50 else given, 12)
    if not 0 < share < 1:
        raise ArgumentTypeError(f"must lie between 0 and 100%, as in 90% or 0.9, not {text!r}")
    return share


def main(arguments: Namespace) -> int:
    from woc_ray.analysis.calibration import FILE_NAME, place_of, require_replaceable
    from woc_ray.analysis.contents import read_contents
    from woc_ray.analysis.learning import learn
    from woc_ray.cli.calibration_tables import print_learnt
    from woc_ray.errors import InputError, StorageError

    stored = read_contents(arguments.folder)
    calibration, report = learn(stored.crowds, arguments.level)
    file = arguments.out or os.path.join(stored.folder.location, FILE_NAME)
    folder, name = place_of(file)
    if arguments.out:
        require_replaceable(folder, name)
    try:
        calibration.save(folder, name)
    except StorageError as error:
        raise InputError(str(error)) from None
    if not stored.complete:
        report["warnings"].append("This run is unfinished, so its medians are noisier than they will be.")
    report = {"folder": stored.folder.location, "file": file} | report
    if arguments.json:
        print(json.dumps(report, indent=2, allow_nan=False), flush=True)
    else:
        print_learnt(report)
    for warning in report["warnings"]:
        tell(f"Warning: {warning}")
    return COMPLETE
