import json
from pathlib import Path

from tests.cli.test_commands import call  # noqa: F401

ROWS = "question_id,estimate,familiarity\nmms-cup,about 200,5\nmms-cup,1.2k,4\nmms-cup,lots,4\nmms-cup,9,1\n"


def test_the_json_has_the_promised_keys(call):  # noqa: F811
    Path("e.csv").write_text(ROWS)
    status, out, err = call("crowd", "marbles", "e.csv", "--json")
    results = json.loads(out)
    crowd = {"model": "human", "variant": "default", "condition": "verbal"}
    expected = crowd | {"question_id": "mms-cup", "n": 3, "n_read": 2, "median": 200, "mean": 700, "answer": 210}
    assert results["estimates"][0].items() >= (expected | dict.fromkeys(["greedy", "low", "high"])).items()
    assert [row["method"] for row in results["errors"]] == ["median", "mode", "mean", "individual"]
    assert all(row.items() >= crowd.items() for row in results["errors"])
    assert "'marbles-starbucks' and 9 more.\n" in err
    assert (status, err.count("Warning: ")) == (0, len(results["warnings"]))


def test_the_table_reports_the_filter_which_can_be_turned_off(call):  # noqa: F811
    Path("e.csv").write_text(ROWS)
    out = call("crowd", "marbles", "e.csv", "--name", "class\x1b[2J")[1]
    assert "4 estimates: 2 read, 1 unreadable, 1 left out for a familiarity below 4." in out
    assert all(part in out for part in ("class\\x1b[2J", "one person", "0.048"))
    assert "4 estimates: 3 read, 1 unreadable." in call("crowd", "marbles", "e.csv", "--min-familiarity", 0)[1]


def test_bad_input_is_one_line_and_status_2(call):  # noqa: F811
    Path("e.csv").write_text(ROWS)
    for files in [("marbles", "none.csv"), ("none.csv", "e.csv"), ("e.csv", "marbles"), ("marbles", ".")]:
        status, out, err = call("crowd", *files)
        assert (status, out, err.count("\n")) == (2, "", 1)


def test_one_of_a_thing_is_not_a_plural(call):  # noqa: F811
    Path("q.csv").write_text("id,question\na,How many?\nb,How much?\n")
    Path("e.csv").write_text("question_id,estimate\na,lots\n")
    _, out, err = call("crowd", "q.csv", "e.csv")
    assert "1 estimate: 0 read, 1 unreadable." in out
    assert "1 of 1 estimate cannot be read as a number, and is left out of the results. It is 'lots'" in err
    assert "1 question has no estimates in e.csv: 'b'." in err


def test_crowd_and_report_refuse_a_negative_familiarity_alike(call):  # noqa: F811
    for command in (["crowd", "marbles", "e.csv"], ["report", "run", "--crowd", "e.csv"]):
        status, _, err = call(*command, "--min-familiarity=-1")
        assert (status, "or 0 for no filter" in err) == (2, True)
