from pathlib import Path

import pytest

from woc_ray import InputError
from woc_ray._api.compose import compose

CLEAN = 'id,question,answer\n007,"Crème, or {not}?",1250.5\nb,Rice?,\n'


def read(name, content):
    Path(name).write_bytes(content)
    return [(question.id, question.question, question.answer) for question in compose(name).questions]


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace("\n", "\r\n").encode(),
        f"My questions\n\n{CLEAN.replace('id,question', ' ID , Question')},,\n".encode(),
        "id;question;answer\n007;Crème, or {not}?;1250,5\nb;Rice?;\n".encode(),
        "id\tquestion\tanswer\n007\tCrème, or {not}?\t1,250.5\nb\tRice?\tN/A\n".encode(),
    ],
)
def test_a_csv_file_however_it_was_saved(content):
    assert read("q.csv", content) == [("007", "Crème, or {not}?", 1250.5), ("b", "Rice?", None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"question;answer\na;1.250", "row 2"),
        (b'question,answer\na,"60 or 70"', "row 2"),
        (b"question,answer\na, b,5", "row 2 has more cells"),
        (b'question\n"a\nb\nc', "not a CSV file"),
        (b"question,answer,Answer\na,1,2", "twice"),
        (b"text\na", "no column named 'question'"),
        (b"question\n", "at least one question"),
    ],
)
def test_what_is_unclear_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read("q.csv", content)


@pytest.mark.parametrize(("other", "value"), [("0.5", 1250), ("1,000,000", 1250), ("0,5", 1.25)])
def test_other_rows_settle_what_a_separator_means(other, value):
    assert read("q.csv", f'question,answer\na,"1,250"\nb,"{other}"'.encode())[0][2] == value


def test_an_id_comes_from_the_text_and_not_the_row():
    assert read("a.csv", b"question\nOne?\nTwo?") == read("b.csv", b"question\nTwo?\nOne?")[::-1]


def test_a_study_file_keeps_ids_as_text_and_yields_to_flags():
    Path("s.yaml").write_text(
        "questions: [{id: 007, question: a}]\nn: 5\nmodels: [{name: 'openai:x', rpm: 9, max_tokens: 7}, 'openai:y']"
    )
    study = compose("s.yaml", ["openai:x"], n=8, max_tokens=70)
    assert (study.questions[0].id, study.n, study.max_tokens) == ("007", 8, 70)
    assert [(model.name, model.rpm, model.max_tokens) for model in study.models] == [("openai:x", 9, None)]


def test_marbles_is_the_papers():
    from tests.shared_data import ROOT, shared

    assert (ROOT / "woc_ray/experiments/marbles.csv").read_bytes() == shared("marbles.csv").read_bytes()
