"""Running a job's script in the test's own process."""

import runpy
import sys
from unittest import mock

from woc_ray.cli import runner


def run_script(script, arguments):
    """Run it as `python SCRIPT ARGUMENTS` would, and return its exit status."""
    with mock.patch.object(sys, "argv", [str(script), *map(str, arguments)]), mock.patch.object(runner, "tune_gc"):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            return stop.code
    return 0
