"""Reading a colour, or a sequence of colours."""

import re
from itertools import pairwise

from woc_ray.answers.base import AnswerType
from woc_ray.answers.labels import (
    NEGATION,
    REJECTS,
    before_the_reason,
    is_open,
    marked_passage,
    question_in,
    read_label,
    unwrapped,
)
from woc_ray.answers.statement import MAX_SENTENCE
from woc_ray.answers.text import plain_reply

_COLOUR_NAMES = (
    "red orange yellow green blue purple pink brown black white gray beige cream ivory tan gold silver violet lavender "
    "lilac magenta fuchsia indigo navy cyan teal turquoise aqua lime olive maroon burgundy crimson peach coral salmon"
)
COLOURS = {name: name for name in _COLOUR_NAMES.split()} | {"grey": "gray", "golden": "gold"}  # spelling: label

_SHADE = (
    r"(?:(?:very|light|dark|pale|bright|deep|pure|plain|solid|soft|off|hot|sky|royal|navy(?= blue)|lime(?= green)|"
    r"olive(?= green)|[a-z]{3,8}ish)[ -]){0,3}"
)
_COLOUR = re.compile(rf"\b{_SHADE}({'|'.join(COLOURS)})\b", re.I | re.A)
_LEADS_TO_A_COLOUR = re.compile(
    r"(?:^|:|\b(?:is|are|be|it's|looks?|appears?|seems?|say))\W{0,8}"
    r"(?:(?:an?|the|mostly|mainly|predominantly|primarily|probably|likely|clearly|"
    r"shade of|colou?r(?:ed)?)\W{1,8}){0,4}$",
    re.I,
)
_NAMES_A_THING = re.compile(r"[ -](?!(?:with|in|and|colou?r\w*|is|on|at|for)\b)([a-z]+)")
# Words that do not tell one thing in a picture from another.
_VAGUE = re.compile(
    r"the|what|which|colou?r\w*|image|picture|photo\w*|this|that|are|has|does|its|they|would|say|looks?|appears|seems|"
    r"probably|likely|most(?:ly)?|main|(?:pre)?dominant|therefore|thus"
)
_PAIRS = re.compile(r"(?:,? and|,| to| ?&)?[ -](?:an? )?| (?:in|on|at) [\w ]{1,30},? (?:and|but) ")
_IN_A_LIST = re.compile(
    r"(?:\b(?:and|then|an?|the|is|on|at|in|of|it|by|followed|next|last|finally|blocks?|cubes?|one|colou?r|top|middle|"
    r"bottom|first|second|third|fourth|fifth)\b|\b\d{1,2}[.):]|[^\w/])*",
    re.I,
)
_AFTER_A_LIST = re.compile(r"\b(?:from|to|that|order|respectively|left|right)\b", re.I)
_ONE_A_LINE = re.compile(rf"({_COLOUR.pattern}),? ?\n ?(?={_COLOUR.pattern}\W{{0,2}}$)", re.I | re.A | re.M)
_SEVERAL = re.compile(r"\b(?:first|top|upper|lower|bottom|last|other) (?:two|three|four)\b", re.I)
_PLACE = re.compile(r"\b(?:top|bottom|left|right)\b")
_STARTS_AT = re.compile(r"\bfrom (?:the )?(top|bottom|base|left|right)\b|\b(top|bottom|left|right)[ -](?:to|up|down)\b")
_BESIDE = re.compile(r"\b(?:in front of|against|near|next to) (?:the )?\w+", re.I)
_BROKEN_OFF = re.compile(rf"(?:^|, ){_COLOUR.pattern},? ?\n ?\w\S{{0,20}}(?: \S{{1,20}}){{0,3}} ?$", re.I | re.A | re.M)


class Colour(AnswerType):
    """One of the colours in `COLOURS`."""

    def instruction(self) -> str:
        return "The name of one color"

    def parse_truth(self, cell: object) -> str:
        return self._known_label(cell, COLOURS)

    def parse(self, reply: str) -> str | None:
        text = plain_reply(reply)
        topic = _things(question_in(self.question))

        def bare(sentence: str) -> str | None:
            return _label(found) if (found := _COLOUR.fullmatch(unwrapped(sentence))) else None

        def stated(sentence: str) -> str | None:
            sentence = before_the_reason(sentence)
            said = [found for found in _COLOUR.finditer(sentence) if _is_said_of(topic, sentence, found)]
            if (
                len(set(map(_label, said))) != 1
                or is_open(sentence)
                or any(_is_paired(sentence, each) for each in said)
            ):
                return None
            return _label(said[0])

        return read_label(text, bare, stated)


def _label(found: re.Match[str]) -> str:
    return COLOURS[found[1].lower()]


def _things(text: str) -> set[str]:
    return {word for word in re.findall(r"[a-z]{3,}", text.lower()) if not _VAGUE.fullmatch(word)} - COLOURS.keys()


def _is_said_of(topic: set[str], sentence: str, found: re.Match[str]) -> bool:
    """Return whether a colour describes the thing asked about. "A red ball" says nothing about the background."""
    before, after = sentence[: found.start()], sentence[found.end() :]
    clause = re.split(r"[,;]|\b(?:but|and|while)\b", before)[-1]
    if NEGATION.search(clause) or REJECTS.match(after):
        return False
    if thing := _NAMES_A_THING.match(after.lower()):
        return thing[1] in topic
    subject = _things(_BESIDE.sub("", clause))
    is_asserted = _LEADS_TO_A_COLOUR.search(clause) and (clause.strip() or not before.strip())
    return bool(is_asserted and (not topic or not subject or subject & topic))


def _is_paired(sentence: str, found: re.Match[str]) -> bool:
    """Return whether a colour is one of two, as in "black and white" or "red on the left and blue on the right"."""
    for first, second in pairwise(_COLOUR.finditer(sentence)):
        if found.start() in (first.start(), second.start()) and _PAIRS.fullmatch(sentence, first.end(), second.start()):
            return True
    return False


class ColourSequence(AnswerType):
    """Colours in order, as one label such as "red, blue, red"."""

    def instruction(self) -> str:
        return "The names of the colors in order, separated by commas"

    def parse_truth(self, cell: object) -> str:
        text = ", ".join(map(str, cell)) if isinstance(cell, list | tuple) else str(cell)
        words = [word for word in re.findall(r"[^\s,;]+", text) if word != "and"]
        return ", ".join(self._known_label(word, COLOURS) for word in words or [text])

    def parse(self, reply: str) -> str | None:
        text = plain_reply(reply)
        start = next(iter(_PLACE.findall(self.question.lower())), None)

        def bare(sentence: str) -> str | None:
            first = _COLOUR.search(sentence)
            return stated(sentence) if first and _IN_A_LIST.fullmatch(sentence, 0, first.start()) else None

        def stated(sentence: str) -> str | None:
            found, places = list(_COLOUR.finditer(sentence)), _PLACE.findall(sentence.lower())
            if not found or NEGATION.search(sentence) or not _is_a_list(sentence, found):
                return None
            ends_at_the_start = len(found) > 1 and re.search(
                rf"\b(?:on|at)(?: the)? {start}\b", sentence[found[1].end() :]
            )
            from_the_other_end = start and places and (places[0] != start or ends_at_the_start)
            one_of_several = len(found) == 1 and (places or "background" in sentence.lower())
            return None if from_the_other_end or one_of_several else ", ".join(map(_label, found))

        text = _ONE_A_LINE.sub(r"\1, ", text)
        label = read_label(text, bare, stated)
        if label is None or (len(text) <= MAX_SENTENCE and bare(text)):
            return label
        marked = marked_passage(text)
        return (
            None
            if _BROKEN_OFF.search(marked or text) or (not marked and _is_contradicted(label, text, start))
            else label
        )


def _is_contradicted(label: str, text: str, start: str | None) -> bool:
    """Return whether other sentences state the opposite order, or name more colours than the one found."""
    starts = {"".join(found).replace("base", "bottom") for found in _STARTS_AT.findall(text.lower())}
    return bool(start and starts - {start}) or ("," not in label and len(set(map(_label, _COLOUR.finditer(text)))) > 1)


def _is_a_list(sentence: str, found: list[re.Match[str]]) -> bool:
    """Return whether only list words stand among the colours. Any other word may be an unknown colour."""
    before, after = sentence[: found[0].start()], sentence[found[-1].end() :]
    gaps = [sentence[first.end() : second.start()] for first, second in pairwise(found)]
    if _SEVERAL.search(before):
        return False  # in "the first two are red, and the third is blue", one word stands for two items
    if "-" in gaps and (len(gaps) == 1 or set(gaps) != {"-"}):
        return False  # "blue-green" is one item
    opens = _IN_A_LIST.fullmatch(before) or _LEADS_TO_A_COLOUR.search(before)
    return bool(opens) and all(_IN_A_LIST.fullmatch(gap) for gap in [*gaps, _AFTER_A_LIST.sub("", after)])
