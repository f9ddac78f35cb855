"""The `woc` command. Its flags and JSON keys are public; this package is internal.

`woc --help` imports every command, so each module here imports what is slow inside the function that needs it.
"""

import sys
from collections.abc import Sequence

from woc_ray.cli.commands import parser
from woc_ray.cli.runner import EXPECTED_ERRORS, escape_unencodable_text, report_error, set_up_process


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `argv`, the process is the command's own."""
    escape_unencodable_text()
    arguments = parser().parse_args(argv)
    set_up_process(is_own=argv is None)
    try:
        status: int = arguments.main(arguments)
        sys.stdout.flush()
    except EXPECTED_ERRORS as error:
        return report_error(error)
    return status
