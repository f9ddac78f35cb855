"""Turning a reply into plain text, without thinking or markup, and finding the markers of its answer."""

import re
import unicodedata
from functools import lru_cache

_THINKING_ENDS = re.compile(r"</(?:think|thinking|thought)>|\[/THINK\]", re.I)
_THINKING_STARTS = re.compile(r"<(?:think|thinking|thought)>|\[THINK\]", re.I)

_SUPERSCRIPT = re.compile("[⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_SPACED_MINUS = re.compile(r"(: ?)− (?=\d)")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_FOREIGN_DIGIT = re.compile(r"(?![0-9])\d")
_PUNCTUATION = str.maketrans("−‐‑⁄’٫٬〜。∼", "---/'.,~.~", "\u200b\u200e\u200f\u2060\ufeff")

# These apply in order. A pattern is skipped unless the text has one of the characters listed before it.
# Every repetition is bounded or cannot restart inside itself, which keeps the time linear.
_REWRITES = [
    (signs, re.compile(pattern), plain)
    for signs, pattern, plain in [
        ("\r", r"\r\n?", "\n"),
        ("<", r"(?i)<(?:final_)?answer>", "\nFinal answer: "),
        ("<", r"(?i)<sup>", "^"),
        ("<", r"(?i)<br ?/?>|</(?:p|final_answer|answer)>", "\n"),
        ("<", r"(?i)</?(?:b|i|u|p|em|sup|strong|code|span)>", ""),
        ("`", r"```[a-z]{0,12}|`", ""),
        ("~", r"~~[^~\n]{1,40}~~", ""),
        ("*", r"(?<=\d)(?:\*\*| \*\* )(?=-?\d)", "^"),
        ("*_", r"\*\*+|__+|(?<![\w*])_(?=\w)|(?<=\w)_(?![\w])", ""),
        ("*", r"(?<=[\d)]) ?\* ?(?=[\d.(]{0,2}\d)", " × "),
        ("*", r"(?m)^[ \t]{0,8}\* ", "- "),
        ("*", r"\*", ""),
        ("{\\", r"\{,\}|,\\!", ","),
        ("\\", r"\\[,;: ]|\\q?quad", " "),
        ("\\·", r"\\(?:times|cdot)|·", " × "),
        ("\\", r"\\div", " ÷ "),
        ("\\≃≅", r"\\(?:approx|simeq)|≃|≅", " ≈ "),
        ("\\", r"\\sim\b", "~"),
        ("\\+", r"\\pm|\+ ?/ ?-|\+-", " ± "),
        ("\\", r"\\(?:geq?|gt)\b", ">"),
        ("\\", r"\\(?:leq?|lt)\b", "<"),
        ("\\", r"\^\{?\\circ\}?", "°"),
        ("^", r"\^[{(] ?([-+]?\d{1,4}) ?[})]", r"^\1"),
        ("\\", r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm|it)|mbox|boldsymbol) ?\{([^{}]{0,200})\}", r" \1 "),
        ("\\", r"\\[dt]?frac ?\{([\d., ]{1,30})\} ?\{([\d., ]{1,30})\}", r" \1/\2"),
        ("\\", r"\\[dt]?frac ?\{([^{}]{1,80})\} ?\{([^{}]{1,80})\}", r" \1 ÷ \2"),
        ("\\$", r"\\(?:left|right|displaystyle|!)|\\[()\[\]]|\\(?=[%$&])|\$", ""),
    ]
]
_ODD_SPACING = re.compile(r"[^\S\n](?:[^\S\n]+|(?<! ))")
_DISPLAYED = re.compile(r"\\([\[\]])")
_END_OF_TEXT = re.compile(r"<?\|(?:endoftext|im_end|eot_id)\|>?|<end_of_(?:utterance|turn)>|</s>", re.I)
_QUOTES = str.maketrans("“”‘", '""\'')

# The markers with which a reply says that its answer follows.
_LINK = r"""(?: ?\([^()\n]{0,30}\))?["']? ?(?:(?:is|would be|will be|should be)\b ?:?|:|=|≈|->|→|—|[-–](?= ))"""
FINAL = re.compile(
    rf"\bfinal[ _-]?(?:numeric(?:al)? )?answer(?: (?:to|for) th\w+ (?:question|problem))?"
    rf"(?:{_LINK}| (?=[\d\[])|\]|(?= ?\n))",
    re.I,
)
ANSWER = re.compile(
    rf"""(?:\b(?:the|my|our) (?:correct |best |revised |corrected )?answer|\bmy (?:best |final )?(?:estimate|guess)|"""
    rf"""\bfinal (?:estimate|guess|result|count)|(?:^|[.{{,] ?)[ #>"'-]{{0,8}}(?:answer|estimate)){_LINK}|"""
    r"^[ #]{0,8}answer ?$|^#### (?=[\d,.]{1,30} ?\Z)",
    re.I | re.M,
)
BOXED = re.compile(r"\\(?:boxed|fbox) ?\{((?:[^{}]|\{[^{}]{0,80}\}){0,200})\}")
CONCLUDES = re.compile(r"\W*(?:therefore|so|thus|hence|in (?:total|conclusion|summary)|overall|altogether)\b", re.I)
SENTENCE_END = re.compile(r"(?<![ .(][A-Za-z])(?<!approx)(?<!Approx)(?<!\bca)(?<!\bfl)(?<!\.)[.!](?= |$)(?! [a-z])")


def visible(text: str) -> str:
    """Return a reply without its thinking. Only the closing tag may show, as some chat templates open the block."""
    if "<" not in text and "k]" not in text and "K]" not in text:
        return text
    return _THINKING_STARTS.split(_THINKING_ENDS.split(text)[-1], maxsplit=1)[0]


def plain(text: str) -> str:
    """Return text without Markdown, HTML or LaTeX markup, with ASCII digits and single spaces."""
    if not text.isascii():
        # Both come before NFKC, which would turn 10² into 102 and 2½ into 21/2.
        text = _VULGAR_FRACTION.sub(r" \g<0>", _SUPERSCRIPT.sub(r"^\g<0>", _SPACED_MINUS.sub(r"\1−", text)))
        text = _NOT_ASCII.sub(lambda character: _plain_character(character[0]), text)
    for signs, pattern, replacement in _REWRITES:
        if any(map(text.__contains__, signs)):
            text = pattern.sub(replacement, text)
    return _ODD_SPACING.sub(" ", text)


def plain_reply(reply: str) -> str:
    """Return a reply as plain text for the readers of labels and ratings, without a model's special tokens."""
    said = _END_OF_TEXT.split(visible(reply).rpartition("\x04")[2], maxsplit=1)[0]  # Fuyu's answer starts at \x04
    return plain(_DISPLAYED.sub(r"\1", said)).translate(_QUOTES).strip()


def is_marked(text: str) -> bool:
    return any(pattern.search(text) for pattern in (FINAL, BOXED, ANSWER))


def is_json_key(marker: re.Match[str]) -> bool:
    return bool(re.search(r"""["'] ?:$""", marker[0]))


@lru_cache(maxsize=4096)
def _plain_character(character: str) -> str:
    text = unicodedata.normalize("NFKC", character).translate(_PUNCTUATION)
    return _FOREIGN_DIGIT.sub(lambda digit: str(int(digit[0])), text)
