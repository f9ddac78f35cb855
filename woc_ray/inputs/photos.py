"""A folder of photographs, matched to questions by the names of its files or sub-folders."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from woc_ray.errors import InputError, did_you_mean

_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".heic", ".heif", ".hif", ".webp", ".avif", ".tif", ".tiff"}
_SUFFIXES |= {".bmp", ".gif"}
_CLUTTER = re.compile(r"\..*|__macosx|@eadir|thumbs\.db|desktop\.ini|icon\r|.*\.(?:aae|xmp)|.*:zone\.identifier", re.I)
_MOST_FILES = 10_000


def photos_by_question(folder: Path, ids: Sequence[str]) -> dict[str, tuple[Path, ...]]:
    """Each question's photographs, in the order of their names. A question with none is left out, with a warning."""
    naming = f"Name each after its question, as in {ids[0]}-1.jpg, or put it in a sub-folder such as {ids[0]}/."
    files = sorted(_files_in(folder), key=lambda file: _natural_order(file.relative_to(folder)))
    others = [file for file in files if file.suffix.lower() not in _SUFFIXES]
    if len(others) == len(files):
        raise InputError(f"{folder} holds no photographs (JPEG, PNG, HEIC and the like). {naming}")
    found: dict[str, tuple[Path, ...]] = {}
    for file in files:
        if file.suffix.lower() in _SUFFIXES:
            question = _question_of(file, folder, ids, naming)
            found[question] = (*found.get(question, ()), file)
    if others:
        names = _some([str(file.relative_to(folder)) for file in others], 3)
        warnings.warn(f"These files in {folder} are not photographs, and are left out: {names}.", stacklevel=2)
    if missing := [question for question in ids if question not in found]:
        warnings.warn(
            f"{folder} has no photograph for {len(missing)} of the {len(ids)} questions: {', '.join(missing)}. "
            "Those are asked in words only, so the two conditions' errors are over different questions.",
            stacklevel=2,
        )
    return found


def _files_in(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read the folder of photographs {error.filename}: {error.strerror}.")

    count = 0
    for directory, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not _CLUTTER.fullmatch(name)]
        if (count := count + len(folders) + len(names)) > _MOST_FILES:
            raise InputError(f"{folder} holds over {_MOST_FILES:,} files. Name a folder of the photographs alone.")
        yield from (Path(directory, name) for name in names if not _CLUTTER.fullmatch(name))


def _question_of(file: Path, folder: Path, ids: Sequence[str], naming: str) -> str:
    parts = file.relative_to(folder).with_suffix("").parts
    starts = [_letters("".join(parts[depth:])) for depth in range(len(parts))]
    named = [question for question in ids if any(start.startswith(_letters(question)) for start in starts)]
    if len(named) > 1:
        raise InputError(f"{file} is named after both {named[0]} and {named[1]}. Move or rename it.")
    if not named:
        raise InputError(f"{file} belongs to no question. {naming} {did_you_mean(parts[0], ids)}")
    return named[0]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """2 before 10, and the same on every system."""
    pieces = re.split(r"([0-9]+)", path.with_suffix("").as_posix())
    return [int(piece) if odd % 2 else _letters(piece) for odd, piece in enumerate(pieces)], path.as_posix()


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
