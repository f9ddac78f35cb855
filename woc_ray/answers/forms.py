"""Reading the kind of answer that a question asks for. Each reader compiles its patterns when first needed."""

import re
from collections.abc import Callable
from functools import cache

from woc_ray.answers.text import plain, visible
from woc_ray.types import Form

_PLAIN_NUMBER = Form()
_DISPLAYED = re.compile(r"\\([\[\]])")
_END_OF_TEXT = re.compile(r"<?\|(?:endoftext|im_end|eot_id)\|>?|<end_of_(?:utterance|turn)>|</s>", re.I)
_QUOTES = str.maketrans("“”‘", '""\'')


def read_answer(text: str, form: Form) -> float | str | None:
    """A number for a number or a rating, else a label. As with numbers, doubt means None."""
    if form == _PLAIN_NUMBER:
        return _number_reader()(text)
    return _readers()["rating" if form.scale else form.type](_said(text), form)


def answers_off_scale(text: str, form: Form) -> bool:
    """Whether the reply gives a number, but outside the question's scale or on another one."""
    if form.scale is None:
        return False
    from woc_ray.answers.ratings import is_off_scale

    return is_off_scale(_said(text), form)


def read_extraction(text: str, form: Form, *, finished: bool = True) -> float | str | None:
    """The answer in a reply to "Therefore the final answer is". Of a cut-off one, only whole sentences count."""
    text = visible(text)
    if not finished:
        text = text[: max((end.end() for end in re.finditer(r"\n|[.!] ", text)), default=0)]
    return read_answer("Final answer: " + text.lstrip(" :"), form)


@cache
def _number_reader() -> Callable[[str], float | None]:
    from woc_ray.answers.numbers import read_number

    return read_number


@cache
def _readers() -> dict[str, Callable[[str, Form], float | str | None]]:
    from woc_ray.answers import choices, colours, ratings, verdicts

    return {
        "rating": ratings.read_on_scale,
        "yes_no": verdicts.read_yes_no,
        "choice": choices.read_choice,
        "colour": colours.read_colour,
        "colours": colours.read_colours,
    }


def _said(text: str) -> str:
    said = _END_OF_TEXT.split(visible(text).rpartition("\x04")[2], maxsplit=1)[0]  # Fuyu's answer starts at \x04
    return plain(_DISPLAYED.sub(r"\1", said)).translate(_QUOTES).strip()
