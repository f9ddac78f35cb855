"""The visual cognition experiments' part of a report."""

from collections.abc import Sequence
from pathlib import Path

from woc_ray.analysis.run import Run
from woc_ray.report.parts import Section


def sections(runs: Sequence[Run], data: Path | None) -> list[Section]:
    """Sections for the runs that are of these experiments. If there are any, the MARBLES analysis is left out."""
    return []
