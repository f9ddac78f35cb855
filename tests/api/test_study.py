import subprocess
import sys
from pathlib import Path

import pytest

import woc_ray
from woc_ray import InputError, Study
from woc_ray.api.compose import compose


def texts(study):
    return [question.question for question in study.questions]


@pytest.mark.parametrize("name", ["marbles", "MARBLES", Path("marbles")])
def test_the_built_in_set_loads_as_it_does_in_a_study_file(name):
    Path("s.yaml").write_text("questions: marbles")
    assert len(Study(questions=name).questions) == 15
    assert Study(questions=name).questions == compose("s.yaml").questions


@pytest.mark.parametrize("name", ["q.csv", Path("q.csv"), "~/q.csv", "my list"])
def test_a_file_loads_as_it_does_in_a_study_file(name, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(name).expanduser().write_text("question,answer\nHow many beans?,5\nHow many peas?,6\n")
    Path("s.yaml").write_text(f"questions: {name}")
    assert texts(Study(questions=name)) == ["How many beans?", "How many peas?"]
    assert Study.model_validate({"questions": name}).questions == compose("s.yaml").questions


@pytest.mark.parametrize("name", ["q.csv", "My questions.XLSX", "sets/q.jsonl", "./q", "~/no/q", Path("How many?")])
def test_a_name_of_a_file_that_is_absent_is_refused(name):
    with pytest.raises(InputError, match="There is no file"):
        Study(questions=name)


@pytest.mark.parametrize(
    "text", ["How many beans?", "Rows in q.csv?", "1/3+1/4", "marbles?", pytest.param("Beans " * 2000 + "?", id="long")]
)
def test_other_text_stays_a_question(text):
    assert texts(Study(questions=text)) == [text]


def test_text_in_a_list_is_always_a_question():
    assert texts(Study(questions=["marbles", "q.csv"])) == ["marbles", "q.csv"]


def test_a_misspelt_set_in_a_study_file_is_not_asked():
    Path("s.yaml").write_text("questions: marbels")
    with pytest.raises(InputError, match="no file 'marbels'"):
        compose("s.yaml")


@pytest.mark.usefixtures("no_ray")
def test_a_study_of_the_same_name_has_the_same_default_folder(api):
    first = woc_ray.run("marbles", "openai:x", n=1)
    paid = api.count
    assert woc_ray.run(Study(name="marbles", questions="marbles"), "openai:x", n=1).folder == first.folder
    assert api.count == paid


def test_making_a_study_imports_nothing_heavy():
    program = "import sys, woc_ray; woc_ray.Study(questions='How many?'); print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not imported & {"ray", "pandas", "yaml", "rich", "PIL", "openai"}
