"""Estimates as people type them. `read_number` reads them, once their decimal marks are settled."""

import math
import re
import statistics
import unicodedata
import warnings
from collections import Counter, defaultdict
from functools import cache

from woc_ray.answers.numbers import read_number
from woc_ray.errors import InputError
from woc_ray.inputs.cells import Exact, Faulty, Listed, quoted
from woc_ray.inputs.numerals import readings
from woc_ray.inputs.survey import Response, Survey
from woc_ray.wording import counted

_LONGEST = 600  # characters
_MARKED = re.compile(r"(?<![\d.,])\d+(?:[ '’]\d{3})*(?:[.,]\d+)+(?:[eE][-+]?\d+)?")
_PLAIN = re.compile(r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
# A model that writes these may still be working; a person is giving an estimate.
_HEDGE = re.compile(r"^(?:i (?:think|guess|reckon)(?: it'?s| it is)?|like)\b|(?:\?|\.\.\.)+$", re.I)
_ALTERNATIVES = re.compile(r"\d\d ?/ ?\d")  # 50/60 is hardly five sixths

Options = dict[str, float | None]  # an estimate's value under each decimal mark


def read_values(survey: Survey, decimal: str | None) -> list[float | None]:
    """A value for each response. `decimal` is the decimal mark, where the user has named it."""
    cells = [response.cell for response in survey.responses]
    seen = _marks_seen(cells)
    semicolons = survey.table.separator == ";"  # the sign of places where 1.250 is over a thousand
    # One "60,70" among points may be a list or a slip, and is left to `read_number`, which refuses it.
    commas = decimal == "," if decimal else seen[","] >= max(seen["."], 1 if semicolons else 2)
    read = cache(lambda cell: {mark: _read(cell, mark, commas=commas) for mark in ".,"})
    options = [_stored(cell) if isinstance(cell, Exact | Faulty | Listed) else read(cell) for cell in cells]
    if decimal:
        return [option[decimal] for option in options]
    usual = "," if commas else "." if seen["."] or not (semicolons or seen[","]) else None
    return _settled(survey, options, usual, unanimous=not (seen["."] if usual == "," else seen[","]))


def _marks_seen(cells: list[str]) -> Counter[str]:
    """How many typed numbers make sense with one decimal mark only, as 12,5 and 1,000,000 do."""
    seen: Counter[str] = Counter()
    for cell, count in Counter(cell for cell in cells if not isinstance(cell, Exact)).items():
        for found in map(readings, _MARKED.findall(_normal(cell))):
            if len(found) == 1:
                seen[min(found)] += count
    return seen


def _stored(cell: str) -> Options:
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


def _settled(survey: Survey, options: list[Options], usual: str | None, *, unanimous: bool) -> list[float | None]:
    """1,200 has two readings, a thousand times apart. Unless the file is plainly English, the other estimates pick."""
    typical, english = _typical(survey, options), usual == "." and unanimous
    values, guessed, doubted = [], [], []
    for response, option in zip(survey.responses, options, strict=True):
        if option["."] == option[","]:
            values.append(option["."])
            continue
        near = _near(option, typical.get(response.question.id))
        mark = "." if english else near or usual
        if mark is None:
            raise InputError(
                f"{survey.table.place(response.number)}: the estimate {quoted(response.cell)} depends on the decimal "
                "mark, which the other rows leave open. Write it as in 1250 or 1.25, or give --decimal point or comma."
            )
        values.append(option[mark])
        if not english and not (unanimous and near == usual):
            guessed.append((response, option[mark]))
        elif near not in (None, mark) and "," not in response.cell:
            doubted.append((response, option[mark]))
    _tell(guessed, "were read as the other rows suggest", survey)
    _tell(doubted, "were read with a decimal point, though the other estimates suggest thousands", survey)
    return values


def _typical(survey: Survey, options: list[Options]) -> dict[str, float]:
    """For each question, the median size of the estimates that have one reading."""
    clear = defaultdict(list)
    for response, option in zip(survey.responses, options, strict=True):
        if option["."] == option[","] and option["."]:
            clear[response.question.id].append(abs(option["."]))
    return {question_id: statistics.median_low(values) for question_id, values in clear.items()}


def _near(option: Options, typical: float | None) -> str | None:
    near = [mark for mark, value in option.items() if value and typical and 0.1 <= abs(value) / typical <= 10]
    return near[0] if len(near) == 1 else None


def _tell(cases: list[tuple[Response, float | None]], how: str, survey: Survey) -> None:
    if cases:
        response, value = cases[0]
        warnings.warn(
            f"{counted(len(cases), 'estimate')} with an unclear decimal mark {how}: {quoted(response.cell)} at "
            f"{survey.table.place(response.number)} as {'nothing' if value is None else format(value, '.12g')}. "
            "--decimal point or --decimal comma settles it.",
            stacklevel=1,
        )
