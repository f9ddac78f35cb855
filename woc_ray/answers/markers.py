"""The signs that a reply gives its answer here, whether that is a number or a word."""

import re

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


def is_marked(text: str) -> bool:
    return any(pattern.search(text) for pattern in (FINAL, BOXED, ANSWER))


def is_json_key(marker: re.Match[str]) -> bool:
    return bool(re.search(r"""["'] ?:$""", marker[0]))
