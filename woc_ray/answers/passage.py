"""Splitting the text after a marker such as "Final answer:" into a lead-in, the answer's sentence and the rest."""

import re
from dataclasses import dataclass
from typing import Self

from woc_ray.answers.quantities import find_quantities
from woc_ray.answers.statement import MAX_SENTENCE, Statement, read_statement
from woc_ray.answers.text import SENTENCE_END

_LIST_ITEM = re.compile(r"(?:[-•+]|\d{1,2}[.)]|Step \d{1,2}\W) ?[^\d\n]{0,40}\d|\d{1,2}[.)] [A-Za-z]", re.I)
_EXPLAINS = re.compile(
    r"\b(?:follows|below|because|since|assum\w+|based on|why|how|reason\w*|breakdown)\b\D{0,30}$|^\S+(?: \S+)?$", re.I
)
_AWAITS_A_NUMBER = re.compile(
    r"\b(?:is|are|be|about|around|approximately|roughly) ?:$|^(?:(?!, | (?:in|of|per|with|for) ).)*$"
)


@dataclass(frozen=True)
class Passage:
    text: str
    is_below: bool  # the sentence is on a later line than the marker
    lead_in: str  # as in "The 12 crates weigh about:"
    sentence: str
    same_line: str  # from the sentence's full stop on
    below: str

    @classmethod
    def after(cls, text: str) -> Self:
        sentence, same_line, below = _first_sentence(text)
        # "70, for these reasons:" and "70 marbles:" are the answer itself.
        if sentence.endswith(":") and not (_EXPLAINS.search(sentence) and find_quantities(sentence)):
            return cls(text, True, sentence, *_first_sentence(below))
        return cls(text, text.lstrip(" :").startswith("\n"), "", sentence, same_line, below)

    @property
    def later(self) -> str:
        return f"{self.same_line}\n{self.below}"

    def opens_a_list(self) -> bool:
        line = self.sentence + self.same_line
        if self.is_below:
            return bool(re.match(r"\d{1,2}[.)] [A-Za-z]", line) or _LIST_ITEM.match(self.below.lstrip(" ")))
        return bool(re.match(r"1[.)] [A-Za-z]", line) and re.search(r"(?m)^ ?2[.)] ", self.below))

    def is_ambiguous(self, statement: Statement | None) -> bool:
        """Return whether a number in the lead-in could be the answer, and the statement below it a mere detail."""
        if statement is None or not find_quantities(self.lead_in):
            return False
        return not statement.direct or bool(read_statement(self.lead_in) and not _AWAITS_A_NUMBER.search(self.lead_in))


def _first_sentence(text: str) -> tuple[str, str, str]:
    line, _, below = re.sub(r"^[\s:#]+", "", text).partition("\n")
    sentence = SENTENCE_END.split(line[: MAX_SENTENCE + 1].rstrip(), maxsplit=1)[0]
    return sentence, line[len(sentence) :], below
