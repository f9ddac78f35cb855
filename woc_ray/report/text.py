"""Text and numbers as a report shows them."""

import math
import re
from collections.abc import Callable

from woc_ray.report.parts import Cell, Numeric

MISSING = "–"
# What XML forbids, and what can hide or reorder the text around it.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: str) -> str:
    """With its control characters spelt out. Tabs and line breaks stay."""
    if text.isprintable():
        return str(text)
    return _UNSHOWABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def line(text: str, length: int) -> str:
    """On one line, with the middle left out if it is too long: names tend to differ at their ends."""
    return shortened(" ".join(plain(text).split()), length, "…")


def shortened(text: str, length: int, gap: str) -> str:
    return text if len(text) <= length else text[: length // 2] + gap + text[-(length - length // 2 - 1) :]


def number(value: float | None) -> str:
    if value is None:
        return MISSING
    if value and not 1e-3 <= abs(value) < 1e9:
        return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.3g}")
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value + 0:.4g}"


def error(value: float | None) -> str:
    """Two decimals, as the paper has them, where those say enough."""
    if value is None or math.isinf(value):
        return MISSING if value is None else "∞"
    if 0 < abs(value) < 0.01:
        return number(float(f"{value:.2g}"))
    return f"{value + 0:.2f}" if abs(value) < 1000 else number(value)


def with_se(value: float | None, se: float | None) -> Numeric:
    return Numeric(error(value) if se is None else f"{error(value)} ± {error(se)}")


def shown(cell: Cell) -> str:
    if isinstance(cell, str):
        return plain(cell)
    return f"{cell:,}" if isinstance(cell, int) else number(cell)


def span_cell(low: float | None, high: float | None, written: Callable[[float | None], str] = number) -> Numeric | None:
    return None if low is None else Numeric(f"{written(low)} to {written(high)}")
