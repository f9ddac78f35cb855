"""The parser of the `woc` command. It uses argparse alone, so that `woc --help` is instant."""

import argparse
from typing import Any, NoReturn

from woc_ray.cli.commands import COMMANDS
from woc_ray.cli.results import BAD_INPUT

_EXIT_STATUS = "exit status: 0 complete, 1 stopped short, 2 bad input, 130 interrupted"


class Parser(argparse.ArgumentParser):
    """A parser that takes no abbreviated flags, and reports a mistake in one line."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, epilog=_EXIT_STATUS, **settings)

    def error(self, message: str) -> NoReturn:
        unrecognized = message.startswith("unrecognized")
        if unrecognized and " -" not in message:
            message += ". Put quotes around text that has spaces"
        command = "woc COMMAND" if unrecognized and self.prog == "woc" else self.prog
        self.exit(BAD_INPUT, f"Error: {message}. See `{command} --help`.\n")


class _PrintVersion(argparse.Action):
    """Print the version. Unlike argparse's own action, this looks it up only when asked, which saves start-up time."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib import metadata

        print("woc-ray", metadata.version("woc-ray"))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    """Build the parser. In what it parses, `main` is the function that runs the chosen command."""
    woc = Parser(prog="woc", description="Estimate numbers with the median of many samples from a language model.")
    woc.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    subparsers = woc.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        subparser = subparsers.add_parser(
            command.name, help=command.purpose, description=command.purpose.capitalize() + "."
        )
        subparser.set_defaults(main=command.main)
        command.add_flags(subparser)
    return woc
