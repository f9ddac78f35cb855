"""From runs to a report's files."""

import gc
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from woc_ray.analysis.contents import read_contents
from woc_ray.errors import InputError
from woc_ray.experiments.cognition import parse_id
from woc_ray.report import accuracy, breakdowns, curves, losses, questions, settings, verdicts
from woc_ray.report.figures import figure_files
from woc_ray.report.page import render
from woc_ray.report.parts import Figure, File, Section, Table
from woc_ray.report.sources import Sources
from woc_ray.report.tables import table_files
from woc_ray.store.folder import Folder

_PAGE = "report.html"
_INDEX = "index.json"
_QUESTIONS_BESIDE_COGNITION = 24


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A large run's counts all stay alive, so frequent passes over them cost seconds and free nothing."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_collecting_seldom()
def write_report(
    folders: Sequence[str],
    *,
    out: str | None = None,
    surveys: Sequence[Path] = (),
    data: Path | None = None,
    **reading: Any,
) -> tuple[str, str]:
    """Returns where the page and its folder of files are. `reading` holds the options of `read_people`."""
    place, page = _destination(out) if out else (folders[0], _PAGE)
    folder, files = Folder(place), f"{page.rpartition('.')[0]}-files"
    folder.names(files)  # refuses a file in the folder's place, before the work is done
    _refuse_repeats(folders)
    sources = Sources([read_contents(each) for each in folders], surveys, **reading)
    sections = _sections(sources, files, data)
    html = render(sources, sections, files)
    _write_files(folder, files, dict(_files(sections)))
    folder.write(page, html.encode())
    return os.path.join(place, page), os.path.join(place, files)


def _destination(out: str) -> tuple[str, str]:
    place, name = os.path.split(out)
    if name.lower().endswith((".html", ".htm")):
        return place or ".", name
    if name.lower().endswith((".pdf", ".tex", ".csv", ".md", ".docx")):
        raise InputError(
            f"A report is an HTML page, so --out cannot be {name}. Name a folder or a file ending in .html."
        )
    return out, _PAGE


def _refuse_repeats(folders: Sequence[str]) -> None:
    places = [os.path.realpath(folder) for folder in folders]
    for folder, place in zip(folders, places, strict=True):
        if places.count(place) > 1:
            raise InputError(f"The run in {folder} is named more than once. Leave out the repeats.")


def _sections(sources: Sources, files: str, data: Path | None) -> list[Section]:
    of_cognition = {row["source"] for row in sources.estimates if parse_id(row["question_id"])}
    others = sources.without(of_cognition)
    results: list[Section] = []
    if runs := [source.run for source in sources.runs if source.run and source.name in of_cognition]:
        from woc_ray.report import cognition  # whose statistics take seconds to import

        results += cognition.sections(runs, data)
    if others.runs:
        results += [section for maker in (accuracy, curves, verdicts) if (section := maker.section(others))]
        results += filter(None, [questions.section(sources), breakdowns.section(others)])
    else:
        results.append(questions.section(sources, most=_QUESTIONS_BESIDE_COGNITION))
    return [*results, losses.section(sources), settings.section(sources, files)]


def _files(sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    for part in (part for section in sections for part in section.parts):
        if isinstance(part, Table) and part.rows:
            yield from table_files(part).items()
        elif isinstance(part, Figure) and part.panels:
            yield from figure_files(part).items()
        elif isinstance(part, File):
            yield part.name, part.content.encode()


def _write_files(folder: Folder, directory: str, files: dict[str, bytes]) -> None:
    """An earlier report's files go, lest they pass for this one's. The index tells them from the user's own."""
    present, earlier = folder.names(directory), []
    if _INDEX in present:
        with suppress(ValueError, TypeError):
            earlier = list(json.loads(folder.read(f"{directory}/{_INDEX}")))
    for name in present:
        if name in earlier and name not in files:
            folder.delete(f"{directory}/{name}")
    for name, content in {_INDEX: json.dumps(sorted(files), indent=1).encode(), **files}.items():
        folder.write(f"{directory}/{name}", content)
