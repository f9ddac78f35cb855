"""A questions file's metadata, scales and parsers."""

import datetime
import json
from pathlib import Path

import pandas as pd
import pytest

from fuzz import writers
from woc_ray import InputError, Question
from woc_ray.inputs.questions import read_questions

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WRITERS = writers.TEXT_WRITERS | writers.PACKED_WRITERS


def read(content, name="q"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_questions(Path(name))


@pytest.mark.parametrize("form", WRITERS)
def test_other_columns_become_metadata_as_text(form):
    table = [["question", "Answer", "Pack size", "país"], ["a", 5, 3, "{question}"], ["b", 6, 2.5, None]]
    table += [["c", 7, None, "007"]]
    assert [question.metadata for question in read(WRITERS[form](table))] == [
        {"Pack size": "3", "país": "{question}"},
        {"Pack size": "2.5", "país": ""},
        {"Pack size": "", "país": "007"},
    ]


def test_a_workbooks_metadata_is_what_the_cell_shows():
    day, noon = datetime.date(2024, 5, 1), datetime.datetime(2024, 5, 1, 12)
    [question] = read(writers.xlsx([["question", "id", *"abcde"], ["x", day, 3.0, 1.1 * 1.1, day, noon, True]]))
    assert list(question.metadata.values()) == ["3", "1.21", "2024-05-01", "2024-05-01 12:00:00", "TRUE"]
    assert question.id == "2024-05-01 00:00:00"  # as stored runs have it


def test_metadata_that_is_not_plain_text_can_be_stored():
    record = {"question": "a", "tags": ["x", {"é": 1}], "ok": True, "cut": "a\ud83c", "long": "x" * 200_000}
    first, second = read(json.dumps([record, {"question": "b", "OK": None}]))
    assert first.metadata == {"tags": '["x", {"é": 1}]', "ok": "true", "cut": "a\ufffd", "long": "x" * 200_000}
    assert second.metadata == dict.fromkeys(first.metadata, "")
    assert Question.model_validate_json(first.model_dump_json()) == first


def test_binary_data_and_pandas_index_are_not_metadata():
    columns = {"question": ["a"], "blob": [b"\x89PNG"], "file": [{"bytes": b"\xff\xd8", "path": "a.jpg"}]}
    frame = pd.DataFrame(columns, index=["first"])
    assert read(frame.to_parquet())[0].metadata == {"blob": "", "file": '{"bytes": "", "path": "a.jpg"}'}
    assert read("Unnamed: 0,,question\n0,0,a")[0].metadata == {}


def test_a_doubtful_metadata_column_is_pointed_out():
    with pytest.warns(UserWarning, match="'note' is there twice"):
        assert read("question,note,note\na,x,y")[0].metadata == {"note": "x"}
    parts = writers.unzipped(writers.xlsx([["question", "size"], ["a", 2]]))
    sheet = "xl/worksheets/sheet1.xml"
    with pytest.warns(UserWarning, match="'size' has a formula with no value"):
        read(writers.zipped(parts | {sheet: parts[sheet].replace(b"<v>2</v>", b"<f>1+1</f>")}))


def test_type_choices_and_scale_are_metadata_only_where_they_mean_something_else():
    with pytest.warns(UserWarning, match="row 2: the scale 'large' is not used"):
        [question] = read("question,Type,choices,scale\na,volume,few,large")
    assert question == Question(question="a", metadata={"Type": "volume", "choices": "few", "scale": "large"})
    assert read("question,type,choices\na,number,few")[0].metadata == {"choices": "few"}
    used = read("question,type,choices,scale\na,choice,x; y,\nb,rating,,1-5")
    assert [question.metadata for question in used] == [{}, {}]


@pytest.mark.parametrize(
    ("cell", "scale"),
    [
        ("0 to 1,000", (0, 1000)),
        ("1,000-2,500,000.5", (1000, 2_500_000.5)),
        ("0 TO 1 000", (0, 1000)),
        ("0–1'000", (0, 1000)),
        ("[0, 1,000]", (0, 1000)),
        ("$0 to $1,000", (0, 1000)),
        ("0% - 100%", (0, 100)),
        ("0,5 to 1,5", (0.5, 1.5)),
        ("0,5 to 1.000", (0.5, 1000)),
        ("0 to 1.000.000", (0, 1_000_000)),
        ("0 to 1.125", (0, 1.125)),
        ("-3--1", (-3, -1)),
        ("−1..1e6", (-1, 1e6)),
    ],
)
def test_a_scale_is_read_however_its_numbers_are_written(cell, scale):
    assert read(f'question,type,scale\na,number,"{cell}"')[0].scale == scale


@pytest.mark.parametrize("cell", ["0,10", "0 10", "0:10", "(0; 10)", "0 , 10"])
def test_a_typed_question_may_separate_its_ends_loosely(cell):
    assert read(f'question,type,scale\na,rating,"{cell}"')[0].scale == (0, 10)


def test_stored_ends_are_exact():
    rows = [{"question": "a", "type": "number", "scale": [0, 1.125], "answer": "0,5"}]
    assert read(json.dumps(rows))[0].scale == (0, 1.125)


def test_in_a_semicolon_file_the_answers_settle_a_scales_decimal_mark():
    assert read("question;type;scale;answer\na;number;0 to 1.000;2,5")[0].scale == (0, 1000)
    with pytest.raises(InputError, match=r"row 2: the scale's end '1.000' could be 1.000 or 1000"):
        read("question;type;scale;answer\na;number;0 to 1.000;")


@pytest.mark.parametrize(
    "content",
    [
        "question,type,scale\na,number,up to a thousand",
        "question,type,scale\na,volume,0 to 10",
        "question,scale\na,1:50000",
        'question,scale\na,"1,500"',
        "question,scale\na,0 to 10",
    ],
)
def test_a_scale_that_is_not_used_gets_a_warning_and_changes_nothing(content):
    with pytest.warns(UserWarning, match="the scale .* is not used"):
        question = read(content)[0]
    assert question.answer_type == Question(question="a").answer_type
    assert question.metadata["scale"]


def test_a_rating_whose_scale_cannot_be_read_is_refused():
    with pytest.raises(InputError, match=r"row 2: scale: a rating needs its lowest and highest"):
        read("question,type,scale\na,rating,low to high")


def test_a_parser_is_found_from_the_tables_folder():
    Path("set").mkdir()
    Path("set/My_color.py").write_text("def First(reply):\n    return reply[0]\n")
    first, second = read("question,type,answer\na,My_color.py:First,x\nb,,5", "set/q.csv")
    assert (first.answer_type.parse("xyz"), first.answer, second.answer) == ("x", "x", 5)


def test_topics_with_colons_are_not_taken_for_parsers():
    with pytest.warns(UserWarning, match="the column 'type' is not used"):
        (question,) = read("question,type\na,math:algebra")
    assert (question.type, question.metadata) == ("number", {"type": "math:algebra"})


@pytest.mark.parametrize("name", ["planted:parse", "../planted.py:parse", "{here}/planted.py:parse", "planted.py"])
def test_a_table_cannot_name_code_outside_its_folder(name, monkeypatch):
    Path("set").mkdir()
    Path("planted.py").write_text("open('ran', 'w').close()\nparse = len\n")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(InputError, match=r"row 2.*Write FILE.py:NAME.*or name the parser in a study file"):
        read(f"question,type\na,{name.format(here=Path.cwd())}\nb,yes_no", "set/q.csv")
    assert not Path("ran").exists()
