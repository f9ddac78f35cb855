"""Reading the number that a reply gives. A wrong number is much worse than none, so any doubt means None."""

import re
from collections.abc import Mapping
from functools import lru_cache

from pydantic import JsonValue

from woc_ray.answers.base import AnswerType
from woc_ray.answers.quantities import as_float, find_quantities
from woc_ray.answers.statement import MAX_SENTENCE, SCALE_NOTE, Statement, read_statement
from woc_ray.answers.text import ANSWER, BOXED, CONCLUDES, FINAL, SENTENCE_END, is_json_key, plain, visible

_USUAL_ENDING = re.compile(r"(?:^|\n|\. )Final answer: (\d{1,15}(?:\.\d{1,15})?)\.?\s{0,4}\Z", re.A)
_TEMPLATE = re.compile(r"\W{0,8}[\[<] ?(?:a |your |the |insert )?(?:number|answer)\b[^\d\n]{0,60}?[\]>]", re.I)
_JSON_VALUE = re.compile(r""" ?\n? ?(?:"([^"\n]*)"|'([^'\n]*)'|(\[[^\]]*\]|[^\n}"']*?)(?=,? ?(?:["'\n}]|\Z)))""")
_JSON_SCALE = re.compile(r"""["'](?:units?|scale)["'] ?: ?["'](?:in )?(?:thousand|\w{1,8}illion)""", re.I)
_LIST_ITEM = re.compile(r"(?:[-•+]|\d{1,2}[.)]|Step \d{1,2}\W) ?[^\d\n]{0,40}\d|\d{1,2}[.)] [A-Za-z]", re.I)
_SECOND_THOUGHT = re.compile(
    r"\b(?:wait|actually|correction|oops|i meant?|scratch that|on second thought|mistake|(?:is|was|'s) wrong|incorrect|"
    r"hmm+|update|should be|let me re\w+)\b|(?:^|\n) ?(?:or|no|but)\b",
    re.I,
)
_ANSWERS = re.compile(
    r"\b(?:(?:would|will|it) (?:take|hold)s?|(?:you|we)(?:'d|'ll| would| will)? need|"
    r"(?:would|will|can|could) fi(?:t|ll)|fit in(?:to|side)?|"
    r"(?:are|be) (?:needed|required)|there (?:are|would be)|"
    r"i(?:'d| would)? (?:estimate|guess|say)|"
    r"number of\b.{1,200}\b(?:is|would be)(?= [^.]{0,20}\d))\b",
    re.I,
)
_MORE_WORKING = re.compile(
    r"(?:\n|[.!] )\W{0,8}(?:step \d|(?:now|next|then|finally|so|therefore|thus|hence|but|however)\b[^.\n]{0,200}\d)",
    re.I,
)
_NOT_BARE = re.compile(r"\b(?:is|are|has|holds?)\b|^(?:an?|the) \d|^\d+[.)] \D", re.I)
_PARTIAL = re.compile(
    r"\b(?:per|each|every|layers?|rows?|across|first|next|if|to (?:find|know|calculate|divide))\b", re.I
)
_MAX_ENDING = 240  # characters
_BEFORE_THE_LAST_MARKER = re.compile(r".*(?:\n|\. )(?=.{0,40}?(?i:final answer))", re.S)
_NAMES_A_SCALE = re.compile(r"(?i)(?:units?|scale)\W{1,12}(?:in )?(?:thousand|\w{1,8}illion)")


class Number(AnswerType):
    """Any number. With a scale, a question gets `ratings.BoundedNumber` instead."""

    numeric = True
    takes_scale = True
    has_accuracy = False

    @property
    def version(self) -> int:
        return 1  # its own version, so that a change to the other readers leaves runs of plain numbers alone

    def parse(self, reply: str) -> float | None:
        return read_number(reply)

    def extraction_hint(self) -> str:
        return "arabic numerals"

    def fingerprint(self) -> Mapping[str, JsonValue]:
        return {}  # runs of plain numbers were stored before there were other types


def read_number(text: str) -> float | None:
    """Return the number that a reply gives as its answer, or None if it does not clearly give one.

    A range counts as its midpoint. Alternatives, bounds, unfinished sums and thinking blocks are no answer.

    Args:
        text: A model's whole reply.
    """
    text = visible(text)
    if usual := _USUAL_ENDING.search(text, max(0, len(text) - 64)):
        return float(usual[1])
    if ending := self_contained_ending(text):
        marked, value = _from_ending(ending)
        if marked:
            return value
    return _from_whole(plain(text).strip())


def self_contained_ending(text: str) -> str | None:
    """Return the reply from its last "final answer" sentence on, or None if earlier markup or a unit affects that.

    Reading the whole of a reply costs more CPU than requesting it, so the ending alone is read where possible.
    """
    before = _BEFORE_THE_LAST_MARKER.match(text, max(0, len(text) - _MAX_ENDING))
    if before is None:
        return None
    rest, ending = text[: before.end()], text[before.end() :]
    is_inside_markup = "~~" in ending or ("}" in ending and rest.count("{") != rest.count("}"))
    may_be_scaled = any(map(rest.lower().__contains__, ("illion", "thousand"))) and _NAMES_A_SCALE.search(text)
    return None if is_inside_markup or may_be_scaled else ending


@lru_cache(maxsize=1 << 14)
def _from_ending(ending: str) -> tuple[bool, float | None]:
    """Return whether an ending marks a final answer, and the answer. It is cached, as a crowd's endings repeat."""
    text = plain(ending).strip()
    marker = _last(FINAL, text)
    return (True, _after_marker(text, marker, final=True)) if marker else (False, None)


def _last(markers: re.Pattern[str], text: str) -> re.Match[str] | None:
    marked = [marker for marker in markers.finditer(text) if not _TEMPLATE.match(text, marker.end())]
    return marked[-1] if marked else None


def _from_whole(text: str) -> float | None:
    if marker := _last(FINAL, text):
        return _after_marker(text, marker, final=True)
    if boxes := list(BOXED.finditer(text)):
        return _from_boxes(text, boxes)
    if marker := _last(ANSWER, text):
        # Unlike "final answer", "the answer is" may merely end one step of the working.
        return None if _MORE_WORKING.search(text, marker.end()) else _after_marker(text, marker, final=False)
    return _from_conclusion(text)


def _after_marker(text: str, marker: re.Match[str], *, final: bool) -> float | None:
    rest = text[marker.end() :]
    if SCALE_NOTE.match(marker[0].partition("(")[2]) or _JSON_SCALE.search(text):
        return None
    if is_json_key(marker):
        value = _JSON_VALUE.match(rest[:MAX_SENTENCE])
        statement = value and read_statement(next(filter(None, value.groups()), ""))
        return statement.value if statement else None

    on_a_later_line = rest.lstrip(" :").startswith("\n")
    line, _, below = re.sub(r"^[\s:#]+", "", rest).partition("\n")
    if line.rstrip().endswith(":") and not find_quantities(line[:MAX_SENTENCE]):
        on_a_later_line, (line, _, below) = True, below.lstrip().partition("\n")
    if re.match(r"1[.)] [A-Za-z]", line) and re.search(r"(?m)^ ?2[.)] ", below):
        return None
    if on_a_later_line and (re.match(r"\d{1,2}[.)] [A-Za-z]", line) or _LIST_ITEM.match(below.lstrip(" "))):
        return None
    sentence, *more = SENTENCE_END.split(line[: MAX_SENTENCE + 1], maxsplit=1)
    statement = read_statement(BOXED.sub(r" \1 ", sentence))
    later = rest[rest.find(sentence) + len(sentence) :]
    if statement is None or _is_taken_back(statement, later):
        return None
    # Prose after the marker may be the start of the working, whose first number is not the answer.
    following = (" ".join(more) + "\n" + below).strip()
    if not final and _is_one_step(statement, following):
        return None
    if not statement.direct and _has_other_number(following if statement.measure else " ".join(more), statement):
        return None
    return statement.value


def _from_boxes(text: str, boxes: list[re.Match[str]]) -> float | None:
    last = boxes[-1]
    if len(boxes) > 1 and re.fullmatch(r"[^.\n]{0,30}", text[boxes[-2].end() : last.start()]):
        return None  # boxes side by side are alternatives or the ends of a range
    scale = re.match(r" ?(?:hundred|thousand|\w{1,8}illion)\b| ?× ?10 ?\^-?\d+", text[last.end() : last.end() + 30])
    statement, later = read_statement(last[1] + (scale[0] if scale else "")), text[last.end() :]
    in_its_sentence = read_statement(last[1] + SENTENCE_END.split(later[:MAX_SENTENCE].partition("\n")[0])[0])
    if statement is None or (in_its_sentence and _is_one_step(in_its_sentence, later)):
        return None
    return None if _is_taken_back(statement, later) else statement.value


def _is_one_step(statement: Statement, later: str) -> bool:
    """Return whether a measurement is followed by other numbers, which suggests that it is a step of the working."""
    return statement.measure and _has_other_number(later, statement)


def _from_conclusion(text: str) -> float | None:
    """Read a reply with no marker. It must be just a number, or end with a sentence that plainly concludes."""
    line = text.rpartition("\n")[2]
    if len(line) > 4 * MAX_SENTENCE:
        return None
    sentence = next((part for part in reversed(SENTENCE_END.split(line)) if part.strip()), "").strip()
    statement = read_statement(sentence)
    if statement is None:
        return None
    is_everything = sentence == text.rstrip(".! ")
    if statement.direct and re.search(r"\bis (?:my|the) (?:final )?answer$", sentence, re.I):
        return statement.value
    if is_everything and statement.direct and len(sentence.split()) <= 6 and not _NOT_BARE.search(sentence):
        return statement.value
    concludes = _ANSWERS.search(sentence) and (is_everything or CONCLUDES.match(sentence))
    whole = text.endswith((".", "!")) and not statement.measure and not _PARTIAL.search(sentence)
    return statement.value if concludes and whole else None


def _is_taken_back(statement: Statement, later: str) -> bool:
    """Return whether the reply goes on to another answer without marking it as final."""
    doubt = _SECOND_THOUGHT.search(later.lstrip(".!"))
    if doubt and _has_other_number(later.lstrip(".!")[doubt.start() :], statement):
        return True
    restated = [marker.end() for marker in ANSWER.finditer(later)] + [box.start(1) for box in BOXED.finditer(later)]
    if not restated:
        return False
    start = max(restated)
    again = read_statement(SENTENCE_END.split(later[start : start + MAX_SENTENCE].partition("\n")[0])[0])
    return again is not None and again.direct and again.value != statement.value


def _has_other_number(text: str, statement: Statement) -> bool:
    return any(as_float(quantity.value) != statement.value for quantity in find_quantities(text[:MAX_SENTENCE]))
