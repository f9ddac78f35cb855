"""Fuzzers for questions, estimates and study files. Each file must be read or refused, and what is read storable."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from fuzz import writers
from fuzz.replies import require_linear
from fuzz.target import FILE, Draws, Target, read_or_refuse
from woc_ray.analysis.people import People, read_people
from woc_ray.inputs.questions import read_questions
from woc_ray.inputs.study_file import read_study_file
from woc_ray.study import BaseStudy, Question, validated

TABLE: writers.Table = [["id", "question", "answer"], ["007", "Crème, or not?", 1250.5], ["b", "How many?", None]]
_QUESTIONS = [Question(id="cup", question="How many fit in a cup?", answer=62), Question(id="7", question="How far?")]
_TEXTS = [
    "question,type,choices,scale,answer,images\na,choice,x;y,,x,\"['a.jpg']\"\nb,rating,,0 to 10,7,\nc,yes/no,,,1,",
    'Title\n\nsep=;\nid;question;answer\na;"x\ny";1.250,5 €\nb;z;25%\nTotal;;3',
    "```\n| question | answer |\n|---|--:|\n| How many? | 5 |\n```",
    'question,scale,país,size\na,"0 to 1,000",Peru,3\nb,"0,5-1,5",,"[1]"',
    'Questions:\n# mine\nHow many, roughly?\n"How far?"',
    '// mine\n{"a": {"question": "x", "images": ["a", "b"]}, "b": {"question": "y"}}',
]
_SURVEYS = [
    "question_id,participant,estimate,condition,familiarity\ncup,p1,about 200,verbal,5\n7,p2,1.5e3,verbal,4/5",
    'question;guess\ncup;1.200\ncup;"12,5"\nHow far?;60-70?\ncup;1100',
    'StartDate,Status,Q1,Q2\nStart Date,Response Type,How many fit in a cup?,Familiarity [cup]\n"{""ImportId""}",,,\n'
    "1,Spam,3,1\n2,IP,60,Very familiar",
    "email,cup,fam_1,007,fam_2\na,5,4,6,Very (5)",
    '[{"id": "cup", "estimate": 5.5}, {"id": 7, "estimate": [1]}]',
]
_STUDIES = [
    "questions:\n- {id: 007, question: a, answer: 010, images: [a.jpg]}\n- b\nn: 5\nuntil: 10%\nseed: 1",
    "questions: [&q {question: a, type: choice, choices: [x, 1]}, {<<: *q, id: b, prompts: {v: p}}]\n"
    "variants:\n- name: v\n  temperature: 0.5\n  prompt: |\n    {question}",
    "questions: [{question: a, type: rating, scale: [0, 1]}]\n"
    "models: [{name: 'openai:x', base_url: u, prices: {input: 1, output: 2}, request_args: {a: [1]}}, 'local:y']",
]
_IN_ANY_FILE = ["question", "answer", "images", "type", "choices", "scale", "id", "rating", "choice", "colours", "\n"]
_IN_ANY_FILE += ["1e999", "9" * 40, "NaN", "-0", "~", "~a/", "\\ud800", "\\u0000", "\\u001b", "²", "٧", "İ", "\x85"]
_IN_TABLES = [*_IN_ANY_FILE, *'",;\t|#?%[]{}', '""', "sep=", "Total", "1,250", "1.250", "null", "true", "```", "//"]
_IN_TABLES += ['"questions":', '"columns":', '"data":', '"index":', '"0":', "['a', 1]", "\ufeff"]
_IN_SURVEYS = [*_IN_TABLES, "cup", "estimate", "condition", "participant", "familiar", "ResponseId", "1e308", "1e-320"]
_IN_STUDIES = [*_IN_ANY_FILE, *BaseStudy.model_fields, ": ", "- ", "? ", "&a ", "*a", "<<: ", "---", "2024-02-30"]
_IN_STUDIES += [".inf", "metadata", "examples", "assistant", "stop", "alias", "chat_template"]
_IN_STUDIES += [f"!!{tag} " for tag in ("int", "float", "bool", "binary", "timestamp", "set", "omap", "map", "str")]
_IN_XML = [' r="XFD1048576"', ' r="99999999"', ' t="s"', ' t="e"', ' t="d"', ' s="1"', "<f>1</f>", "1e999", "&#27;"]
_IN_XML += [f' table:number-{what}-repeated="999999"' for what in ("rows", "columns")] + [
    '<text:s text:c="999999999"/>'
]
_PIECES = [*"ab1 ,;\t|\"'\\\n?#-=%[]{}:<&é一😀", '" ', '",', "question", "Total", "sep=", "```", "//", "NA"]


def questions(data: bytes) -> list[Question] | None:
    found = read_or_refuse(data, read_questions)
    if found is not None:
        _require_storable(BaseStudy(questions=tuple(found)))
    return found


def study(data: bytes) -> BaseStudy | None:
    if found := read_or_refuse(data, _read_study):
        _require_storable(found)
    return found


def _read_study(path: Path) -> BaseStudy:
    """Read a study, but not a questions file that it names, since a fuzzed path could lead anywhere."""
    return validated(BaseStudy, read_study_file(path), str(path))


def _require_storable(found: BaseStudy) -> None:
    assert BaseStudy.model_validate_json(found.model_dump_json()) == found


def estimates(data: bytes) -> People | None:
    found = read_or_refuse(data, partial(read_people, _QUESTIONS))
    for counts in found.distributions if found else ():
        assert all(map(math.isfinite, counts)), counts
    return found


def _inside(parts: Mapping[str, bytes], names: Sequence[str]) -> Target:
    """Fuzz one part of a workbook, picked by the first byte. A change to the zip itself would fail its checksum."""

    def check(data: bytes) -> object:
        return questions(writers.zipped({**parts, Draws(data).one_of(names): data[1:]}))

    return Target(check, lambda: [bytes([at]) + parts[name] for at, name in enumerate(names)], _IN_XML, 4096)


def round_trip(forms: Sequence[Callable[[writers.Table], bytes]], data: bytes) -> list[Question]:
    """Check that questions saved in one of these formats are read back unchanged."""
    draws = Draws(data)
    write, count = draws.one_of(forms), 1 + draws.below(3)
    exponents = [0, -2, -9, 15]
    if write is not writers.TEXT_WRITERS["semicolons"]:  # where 1.250 is refused as unclear
        exponents.append(-3)
    rows: list[list[writers.Value]] = []
    for number in range(count):
        answer = float(f"{draws.below(1 << 15) - 999}e{draws.one_of(exponents)}")
        question = draws.some_of(_PIECES, 8).strip() or "Why?"
        rows.append([f"{draws.some_of(_PIECES, 2).strip()}{number}", question, answer or None])
    FILE.write_bytes(write([TABLE[0], *rows]))
    found = list(_read_study(FILE).questions) if write is writers.study else read_questions(FILE)
    assert [[each.id, each.question, each.answer] for each in found] == rows, (FILE.read_bytes()[:300], found)
    return found


def growth(data: bytes) -> float:
    draws = Draws(data)
    read = draws.one_of([questions, estimates, study])
    before, piece, after = [*data[1:].split(b"\0"), b"", b""][:3]
    return require_linear(lambda size: read(before + piece * (size // (len(piece) or 1)) + after))


def _floods() -> list[bytes]:
    questions = [b"question,answer\na,\01\0 x", b"a\0 \0b", b'question,type,scale\na,rating,"\0,\0"', b"[\0[\0"]
    estimates = [b"cup\n\01.\0", b"cup,fam\n1,\0(\0", b"cup,familiar \0(1\0\n1,1", b"id,estimate\n\0a \0,1"]
    studies = [b"n: \0: \0", b"n: \01:\01"]
    return [bytes([kind]) + flood for kind, floods in enumerate([questions, estimates, studies]) for flood in floods]


def _round_trip(forms: Sequence[Callable[[writers.Table], bytes]]) -> Target:
    return Target(partial(round_trip, forms), lambda: [bytes(range(at, at + 40)) for at in range(len(forms))], (), 64)


def _encoded(texts: Sequence[str]) -> list[bytes]:
    return [text.encode() for text in texts]


def _text_files() -> list[bytes]:
    windows = writers.delimited(TABLE, encoding="cp1252")
    return [*(write(TABLE) for write in writers.TEXT_WRITERS.values()), *_encoded(_TEXTS), windows]


_XLSX = writers.unzipped(writers.xlsx(TABLE))
_STRICT = _XLSX | {"xl/workbook.xml": _XLSX["xl/workbook.xml"] + b"<!-- purl.oclc.org/ooxml -->"}
_XLSX_PARTS = ["xl/worksheets/sheet1.xml", "xl/workbook.xml", "xl/styles.xml"]

TARGETS = {
    "questions": Target(questions, _text_files, _IN_TABLES, 300),
    "estimates": Target(estimates, lambda: _encoded(_SURVEYS), _IN_SURVEYS, 300),
    "study": Target(study, lambda: _encoded(_STUDIES), _IN_STUDIES, 300),
    "xlsx": _inside(_XLSX, _XLSX_PARTS),
    "strict-xlsx": _inside(_STRICT, _XLSX_PARTS[:1]),
    "ods": _inside(writers.unzipped(writers.ods(TABLE)), ["content.xml"]),
    "xls": Target(questions, lambda: [writers.xls(TABLE)], (), 6144),
    "parquet": Target(questions, lambda: [writers.parquet(TABLE, way) for way in ("none", "snappy")], (), 2048),
    "text-round-trip": _round_trip([*writers.TEXT_WRITERS.values(), writers.study]),
    "packed-round-trip": _round_trip(list(writers.PACKED_WRITERS.values())),
    "file-growth": Target(growth, _floods, [*_IN_SURVEYS, "\0", ": ", "- "], 64),
}
