"""The README and the manual, as data."""

import re
import shlex
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

from tests.shared_data import ROOT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]

_WORD = r"""(?:[^\s;&|'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+"""
_SHELL_PIECE = re.compile(rf"#[^\n]*|\\\n|(?P<end>[\n;&|])|(?P<word>{_WORD})")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    named_before: list[str]  # the inline code of the paragraph above it


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(text_of(page))


def _inline(tokens, *types):
    return [child for token in tokens for child in token.children or () if child.type in types]


def blocks(page):
    tokens = _tokens(page)
    return [
        Block(
            f"{page}:{token.map[0] + 1}",
            token.info.strip(),
            token.content,
            [code.content for code in _inline(tokens[max(position - 2, 0) : position], "code_inline")],
        )
        for position, token in enumerate(tokens)
        if token.type in ("fence", "code_block")
    ]


def inline_code(page):
    return [code.content for code in _inline(_tokens(page), "code_inline")]


def words_in_code(*pages):
    return {word for page in pages for code in inline_code(page) for word in re.findall(r"[\w-]+", code)}


def links(page):
    return [link.attrGet("href") or link.attrGet("src") for link in _inline(_tokens(page), "link_open", "image")]


def anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    headings = [tokens[position + 1] for position, token in enumerate(tokens) if token.type == "heading_open"]
    titles = ["".join(part.content for part in heading.children) for heading in headings]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(script):
    """The words of each simple command in a shell script."""
    found = [[]]
    for piece in _SHELL_PIECE.finditer(script):
        if piece["end"]:
            found.append([])
        elif piece["word"]:
            found[-1] += shlex.split(piece["word"])
    return [words for words in found if words]
