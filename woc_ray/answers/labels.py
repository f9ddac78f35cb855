"""Reading a choice, a colour or a sequence of colours."""

import re
from functools import lru_cache
from itertools import pairwise

from woc_ray.answers.passages import read_label, unwrapped
from woc_ray.answers.statement import LONGEST
from woc_ray.answers.text import plain
from woc_ray.records import COLOURS, Form

_NEGATION = re.compile(r"\b(?:not|no|never|nor|cannot|rather than|instead of|unlike|than|except|without)\b|n't\b", re.I)
_OPEN = re.compile(r"\b(?:or|if|unless|could|might|may)\b|/", re.I)
_REJECTS = re.compile(
    r"\W{0,2} ?(?:is|are|would be|seems) ?(?:not|n't|wrong|incorrect|unlikely|impossible|false)\b", re.I
)
_CLAUSE = re.compile(r"[,;(—]|\b(?:but|because|since)\b", re.I)
_REASON = re.compile(r",? \(?(?:because|since|as|which|although|though|while)\b", re.I)

_SHADE = (
    r"(?:(?:very|light|dark|pale|bright|deep|pure|plain|solid|soft|off|hot|sky|royal|navy(?= blue)|lime(?= green)|"
    r"olive(?= green)|[a-z]{3,8}ish)[ -]){0,3}"
)
_COLOUR = re.compile(rf"\b{_SHADE}({'|'.join(COLOURS)})\b", re.I)
_LEADS_TO_A_COLOUR = re.compile(
    r"(?:^|:|\b(?:is|are|be|it's|looks?|appears?|seems?|say))\W*"
    r"(?:(?:an?|the|mostly|mainly|predominantly|primarily|probably|likely|clearly|shade of|colou?r(?:ed)?)\W+){0,4}$",
    re.I,
)
_IN_A_LIST = re.compile(
    r"(?:\b(?:and|then|an?|the|is|on|at|in|of|it|by|followed|next|last|finally|blocks?|cubes?|one|colou?r|top|middle|"
    r"bottom|first|second|third|fourth|fifth)\b|\b\d{1,2}[.):]|[^\w/])*",
    re.I,
)
_PLACE = re.compile(r"\b(?:top|bottom|left|right)\b", re.I)
_ANY_PICTURE = {"the", "what", "which", "color", "colour", "image", "picture", "this", "that", "are", "has", "does"}


def read_choice(text: str, form: Form) -> str | None:
    spellings, mention = _choices(form.choices)

    def bare(sentence: str) -> str | None:
        return spellings.get(_spelling(sentence)) or spellings.get(_spelling(unwrapped(sentence)))

    def stated(sentence: str) -> str | None:
        sentence = mention.sub(lambda found: f"\0{form.choices.index(spellings[_spelling(found[0])])}\0", sentence)
        if _OPEN.search(sentence):
            return None
        affirmed = set()
        for clause in _CLAUSE.split(_REASON.split(sentence)[0]):
            for found in re.finditer(r"\0(\d+)\0", clause):
                if not (_NEGATION.search(clause, 0, found.start()) or _REJECTS.match(clause, found.end())):
                    affirmed.add(form.choices[int(found[1])])
        return affirmed.pop() if len(affirmed) == 1 else None

    return read_label(text.replace("\0", ""), bare, stated)


@lru_cache(maxsize=256)
def _choices(choices: tuple[str, ...]) -> tuple[dict[str, str], re.Pattern[str]]:
    """Each choice by its spelling, and the pattern of a mention. The longest wins, as one may hold another."""
    spellings = {_spelling(plain(choice)): choice for choice in choices}
    patterns = []
    for spelling in sorted(filter(None, spellings), key=len, reverse=True):
        if spelling in ("a", "i"):  # words too, unless they are capitals and no sentence goes on from them
            patterns.append(rf"(?-i:{spelling.upper()}(?!'| (?!(?:is|or|and|because|since)\b)[a-z]))")
        else:
            patterns.append("[ -]".join(map(re.escape, spelling.split(" "))))
    return spellings, re.compile(
        rf"(?a:(?<![\w'-])(?<!\d\.))(?:{'|'.join(patterns)})(?a:(?![\w+#-]|\.\d))", re.I | re.A
    )


def _spelling(text: str) -> str:
    return re.sub(r"(?<=[^\W\d])-(?=[^\W\d])", " ", " ".join(text.lower().split()))


def read_colour(text: str, form: Form) -> str | None:
    asked = re.findall(r"[^.?!:\n]*\?", form.question[-LONGEST:]) or [form.question[-LONGEST:]]
    topic = set(re.findall(r"[a-z]{3,}", asked[-1].lower())) - _ANY_PICTURE - COLOURS.keys()

    def bare(sentence: str) -> str | None:
        return COLOURS[found[1].lower()] if (found := _COLOUR.fullmatch(unwrapped(sentence))) else None

    def stated(sentence: str) -> str | None:
        sentence = _REASON.split(sentence)[0]
        named = {_said_of(topic, sentence, found) for found in _COLOUR.finditer(sentence)} - {None}
        return named.pop() or None if len(named) == 1 and not _OPEN.search(sentence) else None

    return read_label(text, bare, stated)


def _said_of(topic: set[str], sentence: str, found: re.Match[str]) -> str | None:
    """The colour, if it is said of what was asked about and not of something else; "" if it is one of several."""
    before, after = sentence[: found.start()], sentence[found.end() :]
    clause = re.split(r"[,;]|\b(?:but|and)\b", before)[-1]
    if _NEGATION.search(clause) or _REJECTS.match(after):
        return None
    link = re.match(r"(?:,? and|,| to| ?&)?[ -](?:an? )?", after)
    if link and (other := _COLOUR.match(after, link.end())) and not re.match(r" (?:is|are)\b", after[other.end() :]):
        return ""
    noun = re.match(r"[ -](?!(?:with|in|and|colou?r\w*|is|on|at|for)\b)([a-z]+)", after.lower())
    if noun:
        return COLOURS[found[1].lower()] if noun[1] in topic else None
    subject = set(re.findall(r"[a-z]{3,}", clause.lower())) - _ANY_PICTURE
    is_the_topic = (
        not topic
        or subject & topic
        or re.fullmatch(
            r"(?i)\W*(?:(?:so|it|it's|they|the|its|i|would|say|colou?r|is|are|be|to|looks|appears|seems|probably|likely|mostly|an?)\b\W*)*",
            clause,
        )
    )
    is_asserted = _LEADS_TO_A_COLOUR.search(clause) and (clause.strip() or not before.strip())
    return COLOURS[found[1].lower()] if is_the_topic and is_asserted else None


def read_colours(text: str, form: Form) -> str | None:
    asked = [place.lower() for place in _PLACE.findall(form.question)]

    def listed(sentence: str, *, alone: bool) -> str | None:
        found = list(_COLOUR.finditer(sentence))
        if (
            not found
            or _NEGATION.search(sentence)
            or re.search(r"\b(?:or|if|two|three|four|twice)\b", sentence[found[0].start() :])
        ):
            return None
        before, after = sentence[: found[0].start()], sentence[found[-1].end() :]
        gaps = [sentence[a.end() : b.start()] for a, b in pairwise(found)]
        if not all(_IN_A_LIST.fullmatch(gap) and gap != "-" for gap in gaps):
            return None  # an unknown colour would drop out of the sequence unseen
        if not _IN_A_LIST.fullmatch(re.sub(r"(?i)\b(?:from|to|that|order|respectively|left|right)\b", "", after)):
            return None
        if not (_IN_A_LIST.fullmatch(before) or (not alone and _LEADS_TO_A_COLOUR.search(before))):
            return None
        places = [place.lower() for place in _PLACE.findall(sentence)]
        if asked and places and places[0] != asked[0] and len(places) > 1:
            return None  # listed from the other end
        if len(found) == 1 and (places or re.search(r"(?i)\bbackground\b", sentence)):
            return None  # one item of a description
        return ", ".join(COLOURS[colour[1].lower()] for colour in found)

    return read_label(text, lambda part: listed(part, alone=True), lambda part: listed(part, alone=False))
