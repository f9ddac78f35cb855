"""Tables as CSV and LaTeX files, in which text stays text."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence

from woc_ray.report.parts import Cell, Numeric, Table
from woc_ray.report.text import plain, shown

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\n]")
_NUMBER = Numeric | int | float | None
_LONG = 40  # rows that no longer fit a page
_WIDE = 45  # characters that no longer fit a column
_FITTED = (r"\providecommand{\resizebox}[3]{#3}", r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%")
_PREAMBLE = "% Needs booktabs and longtable; graphicx to shrink a wide table; XeLaTeX for other scripts than Latin."
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # which would be read as options of the \\ before them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "∞": r"$\infty$",
        "−": "$-$",
        "√": r"$\surd$",
        "…": r"\dots{}",
        "–": "--",
        "“": "``",
        "”": "''",
    }
)


def table_files(table: Table) -> dict[str, bytes]:
    return {f"{table.name}.csv": as_csv(table.data or table.rows), f"{table.name}.tex": as_latex(table).encode()}


def headings(rows: Sequence[Mapping[str, Cell]]) -> dict[str, bool]:
    """Each column, and whether it holds numbers alone."""
    columns = dict.fromkeys(name for row in rows for name in row)
    return {name: all(isinstance(row.get(name), _NUMBER) for row in rows) for name in columns}


def as_csv(rows: Sequence[Mapping[str, Cell]]) -> bytes:
    content, columns = io.StringIO(), list(headings(rows))
    out = csv.writer(content)
    out.writerow(map(_inert, columns))
    out.writerows([_inert(row.get(name)) for name in columns] for row in rows)
    text = content.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark to see UTF-8


def _inert(cell: Cell) -> Cell:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return "'" * bool(_FORMULA.match(cell)) + plain(cell) if isinstance(cell, str) else cell


def as_latex(table: Table) -> str:
    columns = headings(table.rows)
    cells = [[shown(row.get(name)) for name in columns] for row in table.rows]
    layout = "".join(_column_types(list(columns.values()), cells))
    head = [r"\toprule", _latex_row(list(columns)), r"\midrule"]
    body, caption = [*map(_latex_row, cells), r"\bottomrule"], rf"\caption{{{_escaped(table.caption)}}}"
    if len(cells) > _LONG:
        lines = [r"{\footnotesize", rf"\begin{{longtable}}{{{layout}}}", caption + r"\\", *head, r"\endfirsthead"]
        lines += [*head, r"\endhead", *body, r"\end{longtable}}"]
    else:
        lines = [r"\begin{table}", r"\centering\footnotesize", caption, *_FITTED, rf"\begin{{tabular}}{{{layout}}}"]
        lines += [*head, *body, r"\end{tabular}}", r"\end{table}"]
    return "\n".join([_PREAMBLE, *lines, ""])


def _column_types(are_numbers: list[bool], cells: list[list[str]]) -> Iterator[str]:
    for position, is_numbers in enumerate(are_numbers):
        is_wide = any(len(row[position]) > _WIDE for row in cells)
        yield "r" if is_numbers else r"p{0.3\linewidth}" if is_wide else "l"


def _latex_row(cells: list[str]) -> str:
    return " & ".join(map(_escaped, cells)) + r" \\"


def _escaped(text: str) -> str:
    return " ".join(plain(text).split()).translate(_LATEX)
