"""Reading one of a question's choices."""

import re
from functools import lru_cache

from woc_ray.answers.base import AnswerType
from woc_ray.answers.labels import NEGATION, REJECTS, before_the_reason, is_open, question_in, read_label, unwrapped
from woc_ray.answers.text import plain, plain_reply

_CLAUSE = re.compile(r"[,;(—]|\b(?:but|while|whereas)\b", re.I)
_RULES_OUT = re.compile(r"\b(?:(?:all|any|every)(?:thing)? but|rule out|eliminate|exclude) (?:\w+ )?\W?\0", re.I)
_COMPARATIVE = r"(?:(?:less|more) \w+|(?!(?:eith|neith|oth|rath|nev|ov|und|aft)er)\w{2,20}er)"
_ASKS_TO_COMPARE = re.compile(rf"\b(?:is|are) ({_COMPARATIVE})\b", re.I)
_COMPARES = re.compile(rf" (?:is|are) (?:much |far |slightly )?({_COMPARATIVE})(?: than\b|\W*$)", re.I)
_IS_NOT = re.compile(r" (?:is|are) ?(?:not|n't) (?:(?:an?|the|very|as|so) )?(\w+)", re.I)
_VERDICTS = {"right", "correct", "true", "it", "answer", "one", "likely", "possible"}
_DOES_NOT = re.compile(r" (?:does|do|did|will|wo) ?(?:not|n't)\b", re.I)


class Choice(AnswerType):
    """One of the question's choices."""

    takes_choices = True

    def check_choices(self) -> None:
        choices = self.choices
        if len(choices) < 2 or not all(choices) or len(set(map(str.casefold, choices))) < len(choices):
            raise ValueError("a question of type 'choice' needs two or more, each different and none blank")

    def parse(self, reply: str) -> str | None:
        text = plain_reply(reply)
        spellings, mention = _choices(self.choices)
        asked = question_in(self.question)

        def bare(sentence: str) -> str | None:
            return spellings.get(_spelling(sentence)) or spellings.get(_spelling(unwrapped(sentence)))

        def numbered(found: re.Match[str]) -> str:
            choice = spellings.get(_spelling(found[0]))
            return f"\0{self.choices.index(choice)}\0" if choice else found[0]

        def stated(sentence: str) -> str | None:
            sentence = mention.sub(numbered, sentence)  # a choice's own "or" or "not" is then no hedge
            if is_open(sentence) or _RULES_OUT.search(sentence):
                return None
            affirmed, as_asked, in_doubt = set(), set(), False
            for clause in _CLAUSE.split(before_the_reason(sentence)):
                for found in re.finditer(r"\0(\d+)\0", clause):
                    choice, after = self.choices[int(found[1])], clause[found.end() :]
                    if NEGATION.search(clause, 0, found.start()):
                        continue
                    if _says_something_else(after, asked):
                        in_doubt = True
                    elif not REJECTS.match(after):
                        affirmed.add(choice)
                        if _COMPARES.match(after) and _ASKS_TO_COMPARE.search(asked):
                            as_asked.add(choice)
            if in_doubt and affirmed != as_asked:  # "lead is denser, while wood is light" chooses no wood
                return None
            return affirmed.pop() if len(affirmed) == 1 else None

        return read_label(text.replace("\0", ""), bare, stated)


def _says_something_else(after: str, asked: str) -> bool:
    """Asked which is heavier, "lead is lighter", "lead is not light" and "lead does not sink" decide nothing."""
    if denied := _IS_NOT.match(after):
        return denied[1].lower() not in {*_VERDICTS, *re.findall(r"\w+", asked.lower())}
    said, wanted = _COMPARES.match(after), _ASKS_TO_COMPARE.search(asked)
    compares_otherwise = said and wanted and said[1].lower() != wanted[1].lower()
    return bool(compares_otherwise or (_DOES_NOT.match(after) and not NEGATION.search(asked)))


@lru_cache(maxsize=256)
def _choices(choices: tuple[str, ...]) -> tuple[dict[str, str], re.Pattern[str]]:
    """Each choice by its spelling, and the pattern of a mention. The longest wins, as one may hold another."""
    spellings = {_spelling(plain(choice)): choice for choice in choices}
    patterns = []
    for spelling in sorted(filter(None, spellings), key=len, reverse=True):
        if spelling in ("a", "i"):  # words too, unless they are capitals and no sentence goes on from them
            patterns.append(rf"(?-i:{spelling.upper()}(?!'| (?!(?:is|or|and|because|since)\b)[a-z]))")
        else:
            patterns.append(
                "[ -]".join(map(re.escape, spelling.split(" "))).replace("[ -]to[ -]", "[ -]to[ -](?:the )?")
            )
    return spellings, re.compile(rf"(?a:(?<![\w'-])(?<!\d\.))(?:{'|'.join(patterns)})(?a:(?![\w+#-]|\.\d))", re.I)


def _spelling(text: str) -> str:
    return re.sub(r"(?<=[^\W\d])-(?=[^\W\d])", " ", " ".join(text.lower().split())).replace(" to the ", " to ")
