"""Numbers in cells, whose decimal mark may be a point or a comma."""

import re
import unicodedata
from collections.abc import Iterable

from woc_ray.inputs.cells import Exact

_CURRENCY = re.compile(r"(?:US|[ACR])?[$€£¥₹] ?|\b(?:USD|EUR|GBP|CHF)\b ?")
_NUMBER = {  # the mark in 3.085e+18 groups no thousands
    point: re.compile(rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?![eE])|\d*)(?:[{point}]\d+)?(?:[eE][-+]?\d+)?")
    for group, point in ((",", "."), (".", ","))
}


def readings(cell: str) -> dict[str, str]:
    """The number that a cell holds, for each decimal mark under which it is one."""
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell)).replace("−", "-")
    text = _CURRENCY.sub("", text, count=1).removesuffix("%").strip()
    return {
        point: text.replace(group, "").replace(point, ".")
        for group, point in ((",", "."), (".", ","))
        if _NUMBER[point].fullmatch(text) and re.search(r"\d", text)
    }


def decimal_marks(column: Iterable[str], separator: str) -> set[str]:
    """Which marks could be this column's decimal mark. One cell such as 1250.5 settles it for 1,250 too."""
    cells = [cell for cell in column if not isinstance(cell, Exact)]
    settled = {point for cell in cells if len(found := readings(cell)) == 1 for point in found}
    if not settled and separator != ";" and not any("," in cell for cell in cells):
        return {"."}  # semicolons are the sign of places where 1.250 is over a thousand
    return settled or {".", ","}
