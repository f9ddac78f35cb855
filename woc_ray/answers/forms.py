"""Reading the kind of answer that a question asks for."""

import re

from woc_ray.answers.choices import read_choice
from woc_ray.answers.colours import read_colour, read_colours
from woc_ray.answers.numbers import read_number
from woc_ray.answers.ratings import is_off_scale, read_on_scale
from woc_ray.answers.text import plain, visible
from woc_ray.answers.verdicts import read_yes_no
from woc_ray.records import Form

_PLAIN_NUMBER = Form()
_LABEL_READERS = {"yes_no": read_yes_no, "choice": read_choice, "colour": read_colour, "colours": read_colours}
_DISPLAYED = re.compile(r"\\([\[\]])")
_END_OF_TEXT = re.compile(r"<?\|(?:endoftext|im_end|eot_id)\|>?|<end_of_(?:utterance|turn)>|</s>", re.I)
_QUOTES = str.maketrans("“”‘", '""\'')


def read_answer(text: str, form: Form) -> float | str | None:
    """A number for a number or a rating, else a label. As with numbers, doubt means None."""
    if form == _PLAIN_NUMBER:
        return read_number(text)
    said = _said(text)
    return read_on_scale(said, form) if form.scale else _LABEL_READERS[form.type](said, form)


def answers_off_scale(text: str, form: Form) -> bool:
    """Whether the reply gives a number, but outside the question's scale or on another one."""
    return form.scale is not None and is_off_scale(_said(text), form)


def read_extraction(text: str, form: Form, *, finished: bool = True) -> float | str | None:
    """The answer in a reply to "Therefore the final answer is". Of a cut-off one, only whole sentences count."""
    text = visible(text)
    if not finished:
        text = text[: max((end.end() for end in re.finditer(r"\n|[.!] ", text)), default=0)]
    return read_answer("Final answer: " + text.lstrip(" :"), form)


def _said(text: str) -> str:
    said = _END_OF_TEXT.split(visible(text).rpartition("\x04")[2], maxsplit=1)[0]  # Fuyu's answer starts at \x04
    return plain(_DISPLAYED.sub(r"\1", said)).translate(_QUOTES).strip()
