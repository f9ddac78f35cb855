"""Figures as SVG for the page, and as PDF and SVG files."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import matplotlib.figure
import matplotlib.style
from matplotlib import font_manager
from matplotlib.text import Text

from woc_ray.report.parts import Figure, Panel

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {"median": "#0072b2", "mode": "#d55e00", "greedy": "#009e73", "truth": "#1b1f24", "answers": "#b4bdc7"}
_FONT = "DejaVu Sans"
_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # text stays text, in the reader's own fonts
    "pdf.fonttype": 42,  # journals refuse Type 3
    "font.family": [_FONT, "sans-serif"],
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#57606a",
    "axes.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_NO_METADATA = {"svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]), "pdf": {"CreationDate": None}}


def inline_panels(figure: Figure) -> Iterator[str]:
    """An <svg> element per panel."""
    for position, panel in enumerate(figure.panels):
        with _styled(f"{figure.name}-{position}"):
            svg = _saved(_drawn(figure, [panel]), "svg").decode()
        svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
        svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg, count=2)
        yield re.sub(r'(?<=<g) id="[^"]*"|(?<=>)\s+(?=<)', "", svg)  # the groups' ids would repeat from panel to panel


def figure_files(figure: Figure) -> dict[str, bytes]:
    with _styled(figure.name):
        drawn = _drawn(figure, figure.panels)
        svg = _saved(drawn, "svg")
        drawn.set_layout_engine("none")
        for text in () if svg.isascii() else drawn.findobj(Text):
            _find_glyphs(text)
        return {f"{figure.name}.svg": svg, f"{figure.name}.pdf": _saved(drawn, "pdf")}


@contextmanager
def _styled(salt: str) -> Iterator[None]:
    """The same look and the same bytes, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE | {"svg.hashsalt": salt}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _drawn(figure: Figure, panels: Sequence[Panel]) -> matplotlib.figure.Figure:
    columns = min(figure.columns, len(panels))
    rows, (width, height) = math.ceil(len(panels) / columns), figure.panel_inches
    size = (columns * width, rows * height)
    drawn = matplotlib.figure.Figure(size, layout=None if figure.margin_inches else "constrained")
    grid = drawn.add_gridspec(rows, columns)
    if figure.margin_inches:
        left, bottom, right, top = figure.margin_inches
        grid.update(left=left / size[0], right=1 - right / size[0], bottom=bottom / size[1], top=1 - top / size[1])
        grid.update(wspace=(left + right) / (width - left - right), hspace=(bottom + top) / (height - bottom - top))
    for position, panel in enumerate(panels):
        panel(drawn.add_subplot(grid[position]))
    return drawn


def _saved(drawn: matplotlib.figure.Figure, kind: str) -> bytes:
    content = io.BytesIO()
    drawn.savefig(content, format=kind, metadata=_NO_METADATA[kind])
    return content.getvalue()


def _find_glyphs(text: Text) -> None:
    """A PDF carries its fonts: use installed ones for other scripts, and spell out what none of them has."""
    if text.get_text().isascii():
        return
    families = {character: _family_with(character) for character in text.get_text()}
    text.set_fontfamily(list(dict.fromkeys([_FONT, *filter(None, families.values())])))
    text.set_text(
        "".join(each if families[each] else each.encode("unicode_escape").decode() for each in text.get_text())
    )


@cache
def _family_with(character: str) -> str | None:
    return next((name for name, characters in _fonts() if character == "\n" or ord(character) in characters), None)


@cache
def _fonts() -> list[tuple[str, frozenset[int]]]:
    """Each installed regular font's characters, ours first."""
    regular = {font.name: font.fname for font in font_manager.fontManager.ttflist if _is_regular(font)}
    fonts = []
    for name in sorted(regular, key=lambda name: (name != _FONT, name)):
        with suppress(OSError, RuntimeError):  # removed since matplotlib listed it
            fonts.append((name, frozenset(font_manager.get_font(regular[name]).get_charmap())))
    return fonts


def _is_regular(font: font_manager.FontEntry) -> bool:
    is_for_text = not re.search("Last Resort|Emoji|^cm|^STIX", font.name)
    return is_for_text and (font.style, font.weight, font.stretch) == ("normal", 400, "normal")
