"""A template: a question's text with the names of a table's columns in braces."""

import re
from collections.abc import Sequence

from woc_ray.errors import InputError, did_you_mean
from woc_ray.inputs.text import quoted

_PART = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_LITERAL_BRACES = "For a brace that is part of the question, write two."


class Template:
    """Makes a question from a row's cells. `names` are the columns that it needs, in order."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.names = list(dict.fromkeys(part[1] for part in _PART.finditer(text) if part[1] is not None))
        if not self.names:
            raise InputError(
                f"The template {quoted(text)} names no column, so every row would give the same question. Put a "
                "column's name in braces, as in 'What does {product} cost?'."
            )
        if not all(name.strip() for name in self.names):
            raise InputError(f"The template {quoted(text)} has empty braces. Name a column there. {_LITERAL_BRACES}")

    def find_columns(self, header: Sequence[str], source: str) -> list[int]:
        """Return the position in the header of each of `names`, or raise InputError."""
        positions = []
        for name in self.names:
            position = find_column(name, header, source)
            if position is None:
                raise InputError(
                    f"The template names {{{name}}}, and {source} has no such column. {_advice(name, header)}"
                )
            positions.append(position)
        return positions

    def fill(self, cells: Sequence[str]) -> str:
        """Return the question, given a cell for each of `names`. Braces in a cell are never expanded."""
        values = dict(zip(self.names, cells, strict=True))
        return _PART.sub(lambda part: part[0][0] if part[1] is None else values[part[1]], self._text).strip()


def find_column(name: str, header: Sequence[str], source: str) -> int | None:
    """Return the position of a column. Letter case matters only where it tells two columns apart."""
    name = name.strip()
    found = [position for position, each in enumerate(header) if each == name]
    found = found or [position for position, each in enumerate(header) if each.lower() == name.lower()]
    if len(found) > 1:
        raise InputError(f"{source} has the column {quoted(name)} twice. Remove or rename one.")
    return found[0] if found else None


def _advice(name: str, header: Sequence[str]) -> str:
    if re.split("[:!]", name)[0] in header:
        return "A template takes no format. Add a column that holds the text as you want it."
    advice = did_you_mean(name, filter(None, header))
    return advice if re.fullmatch(r"[\w -]+", name) else f"{advice} {_LITERAL_BRACES}"
