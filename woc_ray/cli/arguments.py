"""The parser. This uses argparse alone, so that `woc --help` is instant."""

import argparse
import importlib
import pkgutil
from typing import Any, NoReturn

from woc_ray.cli import commands

_FIRST = ("ask", "run", "show")
_EXIT_STATUS = "exit status: 0 complete, 1 stopped short, 2 bad input, 130 interrupted"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, epilog=_EXIT_STATUS, **settings)

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized") and " -" not in message:
            message += ". Put quotes around text that has spaces"
        command = "woc COMMAND" if message.startswith("unrecognized") else self.prog
        self.exit(2, f"Error: {message}. See `{command} --help`.\n")


class _PrintVersion(argparse.Action):
    """Unlike argparse's own, this looks the version up only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib import metadata

        print("woc-ray", metadata.version("woc-ray"))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    woc = _Parser(prog="woc", description="Estimate numbers with the median of many samples from a language model.")
    woc.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    subparsers = woc.add_subparsers(required=True, metavar="COMMAND")
    for name in dict.fromkeys([*_FIRST, *(module.name for module in pkgutil.iter_modules(commands.__path__))]):
        module = importlib.import_module(f"woc_ray.cli.commands.{name}")
        command = subparsers.add_parser(name, help=module.PURPOSE, description=module.PURPOSE.capitalize() + ".")
        command.set_defaults(main=module.main)
        module.add_flags(command)
    return woc
