"""The end of a reply, where it can be read without the rest. Reading all of one costs more CPU than requesting it."""

import re

_LONGEST = 240  # characters
_BEFORE_THE_LAST_MARKER = re.compile(r".*(?:\n|\. )(?=.{0,40}?(?i:final answer))", re.S)
_NAMES_A_SCALE = re.compile(r"(?i)(?:units?|scale)\W{1,12}(?:in )?(?:thousand|\w{1,8}illion)")


def self_contained_ending(text: str) -> str | None:
    """From the sentence that says "final answer", unless markup or a stated scale reaches it from further up."""
    before = _BEFORE_THE_LAST_MARKER.match(text, max(0, len(text) - _LONGEST))
    if before is None:
        return None
    rest, ending = text[: before.end()], text[before.end() :]
    is_inside_markup = "~~" in ending or ("}" in ending and rest.count("{") != rest.count("}"))
    may_be_scaled = any(map(rest.lower().__contains__, ("illion", "thousand"))) and _NAMES_A_SCALE.search(text)
    return None if is_inside_markup or may_be_scaled else ending
