"""--template, --column, --type and --table."""

import datetime
import json
import os
import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import woc_ray
from tests.api.test_estimate import COLUMNS, TEMPLATE, asked, price_of, shop  # noqa: F401
from tests.cli.test_commands import call  # noqa: F401
from tests.fake_api import error
from tests.helpers import draw

pytestmark = pytest.mark.usefixtures("shop")

CSV = """id,product,country,price,version,note
007,milk,Peru,1.50,1.10,=1+1
008,tea,,2.00,1.2,-5
009,milk,Peru,-3.25,1.2,#N/A
010,"rice, white",Côte d'Ivoire,4.00,1.2,12345678901234567890
"""
PRICES = [price_of("What does milk cost in Peru?"), None, price_of("What does milk cost in Peru?")]
PRICES.append(price_of("What does rice, white cost in Côte d'Ivoire?"))


@pytest.fixture
def run(call):  # noqa: F811
    Path("products.csv").write_text(CSV, encoding="utf-8")
    return lambda *flags, file="products.csv", template=TEMPLATE: call(
        "run", file, "-m", "openai:x", "-n", 2, "--no-greedy", *(["--template", template] if template else []), *flags
    )


def sheet_of(name):
    return [list(row) for row in openpyxl.load_workbook(name).active.iter_rows()]


def test_a_csv_table_keeps_every_row_and_cell(run, api):
    status, _, err = run("--table", "out/prices.csv")
    assert status == 0
    assert "1 row lacks a cell that the template names, and gets no estimate. The first is row 3" in err
    given, written = (
        pd.read_csv(name, dtype=str, keep_default_na=False) for name in ("products.csv", "out/prices.csv")
    )
    assert list(written) == [*given, *COLUMNS, "question_id"]
    pd.testing.assert_frame_equal(written[list(given)], given.replace("=1+1", "'=1+1"))
    assert written.estimate.tolist() == [str(price or "") for price in PRICES]
    assert list(asked(api).values()) == [2, 2]


def test_in_a_workbook_text_stays_text_and_numbers_are_numbers(run):
    run("--table", "out.xlsx")
    rows = sheet_of("out.xlsx")[1:]
    assert [cell.value for cell in rows[0][:7]] == ["007", "milk", "Peru", 1.5, "1.10", "=1+1", PRICES[0]]
    assert [(row[5].value, row[5].data_type) for row in rows] == [
        (text, "s") for text in ("=1+1", "-5", "#N/A", "12345678901234567890")
    ]


def test_a_label_or_a_heading_is_never_a_formula(run, api):
    Path("q.csv").write_text("question,=cmd\nWhich?,a\x07b\n")
    Path("echo.py").write_text("def parse(reply):\n    return '=HYPERLINK(1)'\n")
    for name in ("out.xlsx", "out.csv"):
        assert run("--type", "echo.py:parse", "--table", name, file="q.csv", template=None)[0] == 0
    header, row = sheet_of("out.xlsx")
    assert [(cell.value, cell.data_type) for cell in (header[1], row[2])] == [("=cmd", "s"), ("=HYPERLINK(1)", "s")]
    assert pd.read_excel("out.xlsx", engine="calamine")["=cmd"].item() == "a\x07b"
    assert pd.read_csv("out.csv").set_index("'=cmd").estimate.item() == "'=HYPERLINK(1)"


def test_a_parquet_table_keeps_its_types_and_its_empty_rows(run):
    given = pa.table(
        {
            "product": ["milk", None, " tea "],
            "country": pa.array(["Peru", None, "Chad"]).dictionary_encode(),
            "code": ["12", None, "13"],
            "long": [2**62 + 1, None, 3],
            "share": pa.array([0.1, None, float("nan")], pa.float32()),
            "seen": [datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), None, None],
            "tags": [["a"], None, []],
        }
    )
    pq.write_table(given, "in.parquet")
    for name in ("out.parquet", "out.xlsx", "out.csv"):
        assert run("--table", name, file="in.parquet")[0] == 0
    written = pq.read_table("out.parquet")
    assert written.select(given.column_names).drop("share").equals(given.drop("share"))
    assert written["n_read"].to_pylist() == [2, 0, 2]
    cells = ["12", str(2**62 + 1), 0.1, "2020-01-01 00:00:00+00:00", '["a"]']
    assert [cell.value for cell in sheet_of("out.xlsx")[1][2:7]] == cells


def test_a_workbook_keeps_its_dates_and_its_total(run, api):
    book = openpyxl.Workbook()
    for row in (["Prices"], ["Product", "Day", "Units"], ["milk", datetime.date(2020, 3, 1), 5], ["Total", None, 5]):
        book.active.append(row)
    book.save("in.xlsx")
    run("--table", "out.xlsx", file="in.xlsx", template="{units} of {product} on {day}?")
    assert list(asked(api)) == ["5 of milk on 2020-03-01?"]
    rows = [[cell.value for cell in row[:3]] for row in sheet_of("out.xlsx")]
    assert rows == [["Product", "Day", "Units"], ["milk", datetime.datetime(2020, 3, 1), 5], ["Total", None, 5]]


def test_how_a_csv_file_spells_a_gap_and_a_year(run, api):
    Path("in.csv").write_text("year\n2020.0\nNaN\n#N/A\nNA\n2.50\n")
    _, _, err = run(file="in.csv", template="In {year}?")
    assert sorted(asked(api)) == ["In 2.50?", "In 2020?", "In NA?"]
    assert "2 rows lack" in err
    assert "row 5: 'NA' is asked about as it stands" in err


def test_changed_and_reordered_rows_pay_only_for_what_is_new(run, api):
    run()
    api.calls.clear()
    Path("products.csv").write_text("id,country,product\n007,Peru,salt\n1,Peru,milk\n")
    run("--table", "out.csv")
    assert asked(api) == {"What does salt cost in Peru?": 2}
    assert pd.read_csv("out.csv").estimate.tolist() == [price_of("What does salt cost in Peru?"), PRICES[0]]


def test_show_writes_the_same_table_from_the_folder_alone(run, call):  # noqa: F811
    run("--out", "run", "--table", "first.csv")
    os.remove("products.csv")
    assert call("show", "run", "--table", "second.csv")[0] == 0
    assert Path("second.csv").read_bytes() == Path("first.csv").read_bytes()


def test_a_run_without_a_table_has_a_row_for_each_question(call):  # noqa: F811
    draw(questions=[{"question": "How far?", "answer": 3, "metadata": {"low": "x"}}], models=["openai:x", "openai:y"])
    _, _, err = call("show", "run", "--table", "out.parquet")
    [row] = pq.read_table("out.parquet").to_pylist()
    assert (row["question"], row["answer"], row["low"], row["n_read"]) == ("How far?", 3, "x", 20)
    assert row["low_2"] == row["estimate (openai:y)"] == price_of("How far?")
    assert "'low_2'" in err


def test_a_repeated_question_is_asked_once_and_written_twice(run, api):
    Path("q.csv").write_text("question,order\nHow far?,1\nHow long?,2\nHow far?,3\n")
    run("--table", "out.csv", file="q.csv", template=None)
    assert asked(api) == {"How far?": 2, "How long?": 2}
    assert pd.read_csv("out.csv").estimate.tolist() == list(map(price_of, ["How far?", "How long?", "How far?"]))


@pytest.mark.parametrize(
    "name", ["out.txt", "out", "", "folder.csv", "products.csv", "./link.csv", "products.csv/out.csv", "s3://b/out.csv"]
)
def test_a_bad_table_is_refused_before_anything_is_paid_for(run, api, name):
    os.mkdir("folder.csv")
    os.symlink("products.csv", "link.csv")
    status, _, err = run("--table", name)
    assert (status, api.calls) == (2, [])
    assert "Error: --table: " in err
    assert Path("products.csv").read_text(encoding="utf-8") == CSV


def test_a_cell_too_long_for_a_workbook_is_refused_at_once(run, api):
    Path("in.csv").write_text("product,country,text\nmilk,Peru," + "x" * 40_000)
    status, _, err = run("--table", "out.xlsx", file="in.csv")
    assert (status, api.calls) == (2, [])
    assert "the column 'text'" in err


def test_show_replaces_neither_the_input_nor_a_runs_own_files(run, call):  # noqa: F811
    run("--out", "run")
    for name in ("products.csv", "run/input.parquet", "run/samples/out.parquet"):
        assert call("show", "run", "--table", name)[0] == 2
    os.mkdir("moved")
    shutil.move("products.csv", "moved")
    assert call("show", "run", "--table", "moved/products.csv")[0] == 2
    assert Path("moved/products.csv").read_text(encoding="utf-8") == CSV


def test_a_table_may_have_the_name_of_a_study_that_had_no_file(run):
    for name in ("marbles.csv", "marbles.xlsx") * 2:
        assert run("--table", name, file="marbles", template=None)[0] == 0


def test_a_run_that_stops_short_writes_what_it_has(run, api):
    api.fault = lambda sent: error(400) if "rice" in sent.prompt else None
    status, _, err = run("--table", "out.csv")
    assert status == 1
    assert pd.read_csv("out.csv").n_read.tolist() == [2, 0, 2, 0]
    assert "unfinished" in err


def test_columns_are_given_their_roles(run):
    Path("in.csv").write_text("ID,Body,Question,Resolution,answer\nq1,It is far.,How far?,12,about twelve\n")
    flags = ["--column", "answer=Resolution", "--column", "id=ID", "--json"]
    [row] = json.loads(run(*flags, file="in.csv", template="{Body} {Question}")[1])["estimates"]
    assert (row["question_id"], row["question"], row["answer"]) == ("q1", "It is far. How far?", 12)
    flags = ["--column", "question=Body", "--column", "answer=", "--json"]
    [row] = json.loads(run(*flags, file="in.csv", template=None)[1])["estimates"]
    assert (row["question"], row["answer"]) == ("It is far.", None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--template", "{prodct}?"], "Did you mean 'product'?"),
        (["--template", "{product} in {land}?"], "names {land}"),
        (["--column", "price=answer"], "The role comes first"),
        (["--column", "answer=cost"], "no column 'cost'"),
        (["--column", "answer"], "must be ROLE=NAME"),
        (["--column", "question=note"], "not both"),
        (["--type", "yesno"], "--type: 'yesno' is not a type"),
    ],
)
def test_bad_flags_are_refused_by_name(run, api, flags, message):
    status, _, err = run(*flags)
    assert (status, api.calls) == (2, [])
    assert message in err


def test_a_study_has_the_same_keys(run, api):
    Path("in.csv").write_text("product,tone,truth\nmilk,calm,yes\nmilk,rude,yes\nmilk,calm,yes\n")
    Path("study.yaml").write_text(
        "questions: in.csv\ntemplate: Is {product} food?\ntype: yes_no\ncolumns: {answer: truth}\n"
        "variants: [{system: 'Be {tone}.'}]\n"
    )
    run("--out", "run", "--extract", "never", file="study.yaml", template=None)
    assert {sent.body["messages"][0]["content"] for sent in api.calls} == {"Be calm.", "Be rude."}
    keys = {"template": "Is {product} food?", "type": "yes_no", "columns": {"answer": "truth"}}
    study = woc_ray.Study(questions="in.csv", variants=[{"system": "Be {tone}."}], **keys)
    assert [(each.type, each.answer) for each in study.questions] == [("yes_no", "yes")] * 2
    assert [each.id for each in study.questions] == woc_ray.load("run").estimates.question_id.tolist()
    assert woc_ray.Study.model_validate(study.model_dump()).questions == study.questions


def test_texts_whose_short_ids_collide_are_both_asked():
    texts = [f"How many beans are there in the jar numbered {number}?" for number in (62378, 75346)]
    assert len({woc_ray.Question(question=text).id for text in texts}) == 1
    Path("q.txt").write_text("\n".join(texts))
    for questions in (texts, "q.txt"):
        assert len({each.id for each in woc_ray.Study(questions=questions).questions}) == 2


@pytest.mark.parametrize(("width", "is_shown"), [(80, False), (120, True)])
def test_the_spread_is_shown_where_it_fits(run, api, monkeypatch, width, is_shown):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", str(width))
    api.reply = lambda sent, seed: f"Reasoning: {seed}\nFinal answer: {seed % 20 + 1}"
    _, out, _ = run("-n", 20, "--out", "run")
    assert ("1 to 19" in out) == ("how far the samples spread" in out) == is_shown
    quantiles = woc_ray.load("run").estimates[["p05", "p25", "median", "p75", "p95"]]
    assert quantiles.to_numpy().tolist() == [[1, 5, 10, 15, 19]] * 2


def test_of_very_many_questions_the_first_are_printed_with_a_summary(run):
    Path("in.csv").write_text("jar\n" + "\n".join(map(str, range(201))))
    _, out, _ = run("-n", 1, "-m", "openai:y", file="in.csv", template="How full is jar {jar}?")
    prices = [price_of(f"How full is jar {jar}?") for jar in range(201)]
    assert out.count("These are the first 10 of 201 questions. --table FILE and --json give them all.") == 3
    assert out.count(f"Estimates: from {min(prices):,} to {max(prices):,}") == 3
    assert len(out.splitlines()) < 70


def test_a_commands_table_leaves_out_the_folders_other_models(call):  # noqa: F811
    Path("p.csv").write_text("product,country\nmilk,Peru")
    for model in ("openai:a", "openai:b"):
        flags = ["--template", TEMPLATE, "-m", model, "-n", "3", "--out", "run", "--table", "one.csv"]
        assert call("run", "p.csv", *flags)[0] == 0
    assert call("show", "run", "--table", "both.csv")[0] == 0
    assert [pd.read_csv(name).n_read.item() for name in ("one.csv", "both.csv")] == [3, 6]
