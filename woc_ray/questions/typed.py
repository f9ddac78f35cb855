"""Estimates as people type them. `read_number` reads them, once their decimal marks are settled."""

import math
import re
import statistics
import unicodedata
import warnings
from collections import Counter, defaultdict
from functools import cache

from woc_ray.answers import read_number
from woc_ray.errors import InputError
from woc_ray.questions.cells import Exact, Faulty, Listed, quoted
from woc_ray.questions.numerals import readings
from woc_ray.questions.survey import Response, Survey

_LONGEST = 600  # characters
_MARKED = re.compile(r"(?<![\d.,])\d+(?:[ '’]\d{3})*(?:[.,]\d+)+")
_PLAIN = re.compile(r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
# A model that writes these may still be working; a person is giving an estimate.
_HEDGE = re.compile(r"^(?:i (?:think|guess|reckon)(?: it'?s| it is)?|like)\b|(?:\?|\.\.\.)+$", re.I)
_ALTERNATIVES = re.compile(r"\d\d ?/ ?\d")  # 50/60 is hardly five sixths


def read_values(survey: Survey, decimal: str | None) -> list[float | None]:
    """A value for each response. `decimal` is the decimal mark, where the user has named it."""
    cells = [response.cell for response in survey.responses]
    typed = Counter(cell for cell in cells if not isinstance(cell, Exact))
    seen = Counter[str]()
    for cell, count in typed.items():
        for found in map(readings, _MARKED.findall(_normal(cell))):
            seen.update(dict.fromkeys(found, count) if len(found) == 1 else ())
    semicolons = survey.table.separator == ";"  # the sign of places where 1.250 is over a thousand
    marks = {decimal} if decimal else set(seen) or ({".", ","} if semicolons else {"."})
    # One "60,70" among points may be a list or a slip, and is left to `read_number`, which refuses it.
    commas = decimal == "," or (not decimal and seen[","] >= max(seen["."], 2 - semicolons))
    read = cache(lambda cell: {mark: _read(cell, mark, commas=commas) for mark in ".,"})
    options = [_stored(cell) if isinstance(cell, Exact | Faulty | Listed) else read(cell) for cell in cells]
    if decimal:
        return [option[decimal] for option in options]
    return _settled(survey, options, marks)


def _stored(cell: str) -> dict[str, float | None]:
    return dict.fromkeys(".,", cell.value if isinstance(cell, Exact) else None)


def _normal(cell: str) -> str:
    """Wide digits and thin spaces only: NFKC as a whole would turn 10² into 102."""
    return re.sub(r"[！-～\s]", lambda found: unicodedata.normalize("NFKC", found[0]), cell[: _LONGEST + 1])


def _read(cell: str, mark: str, *, commas: bool) -> float | None:
    def rewritten(number: re.Match[str]) -> str:
        found = readings(number[0])
        return found[mark] if len(found) == 2 else found[","] if commas and "," in found else number[0]

    text = _HEDGE.sub("", _MARKED.sub(rewritten, _normal(cell))).strip()
    if len(cell) > _LONGEST or _ALTERNATIVES.search(text):
        return None
    value = float(text) if _PLAIN.fullmatch(text) else read_number(text)
    return value if value is not None and math.isfinite(value) else None


def _settled(survey: Survey, options: list[dict[str, float | None]], marks: set[str]) -> list[float | None]:
    """1,200 has two readings, a thousand times apart. Unless the file is plainly English, the others' answers pick."""
    clear = defaultdict(list)
    for response, option in zip(survey.responses, options, strict=True):
        if option["."] == option[","] and option["."]:
            clear[response.question.id].append(abs(option["."]))
    typical = {question_id: statistics.median_low(values) for question_id, values in clear.items()}
    values, guessed, doubted = [], [], []
    for response, option in zip(survey.responses, options, strict=True):
        mark = "."
        if option["."] != option[","]:
            near = _near(option, typical.get(response.question.id))
            mark = "." if marks == {"."} else near or _only(marks, response, survey)
            if marks != {mark}:
                guessed.append((response, option[mark]))
            elif near not in (None, mark) and "," not in response.cell:
                doubted.append((response, option[mark]))
        values.append(option[mark])
    _tell(guessed, "were read in the way that is nearer the other estimates", survey)
    _tell(doubted, "were read with a decimal point, though the other estimates suggest thousands", survey)
    return values


def _near(option: dict[str, float | None], typical: float | None) -> str | None:
    near = [mark for mark, value in option.items() if value and typical and 0.1 <= abs(value) / typical <= 10]
    return near[0] if len(near) == 1 else None


def _only(marks: set[str], response: Response, survey: Survey) -> str:
    if len(marks) > 1:
        raise InputError(
            f"{survey.table.place(response.number)}: the estimate {quoted(response.cell)} depends on the decimal mark, "
            "which the other rows leave open. Write it as in 1250 or 1.25, or give --decimal point or --decimal comma."
        )
    return min(marks)


def _tell(cases: list[tuple[Response, float | None]], how: str, survey: Survey) -> None:
    if cases:
        response, value = cases[0]
        warnings.warn(
            f"{len(cases):,} estimate(s) with an unclear decimal mark {how}: {quoted(response.cell)} at "
            f"{survey.table.place(response.number)} as {'nothing' if value is None else format(value, '.12g')}. "
            "--decimal point or --decimal comma settles it.",
            stacklevel=1,
        )
