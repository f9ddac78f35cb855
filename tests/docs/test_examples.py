import re

import pytest

from tests.docs.exemptions import EXEMPTIONS
from tests.docs.pages import PAGES, Block, blocks, commands
from tests.fake_api import FakeApi, error
from woc_ray import InputError


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_of_a_page_work(page, runner):
    runner.follow(blocks(page))
    if runner.lacked_data:
        pytest.skip("its visual cognition examples were only parsed, for want of their data; set WOC_TEST_DATA")


def test_every_exemption_is_needed():
    scripts = [block.text for page in PAGES for block in blocks(page) if block.language == "sh"]
    typed = [" ".join(words).removeprefix(".venv/bin/") for script in scripts for words in commands(script)]
    assert [each for each in EXEMPTIONS if not any(re.search(each.pattern, command) for command in typed)] == []


def test_a_script_is_split_as_a_shell_would():
    script = """a 'b #c' && d "e;f" \\\n  g#h |  # i\n j &\n"""
    assert commands(script) == [["a", "b #c"], ["d", "e;f", "g#h"], ["j"]]


def example(language, text):
    return Block("page:1", language, text, [f"mine.{language}"])


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ([("sh", "woc run marbles --samples 5")], "unrecognized arguments"),
        ([("sh", "woc show runs/never-made")], "There is no run"),
        ([("sh", "woc ask 'How many?")], "unexpected EOF"),
        ([("sh", "woc run marbles -m local:x --engine-arg thread=1")], "no engine argument"),
        ([("sh", "woc ask 'How many?'")], "is self-hosted"),
        ([("sh", "ray job submit -- python jobs/sweep.py --samples 5")], "unrecognized arguments"),
        ([("sh", "python cluster/local.py --nodes 2")], "no such flag"),
        ([("sh", "python -m benchmarks.nothing")], "no such module"),
        ([("sh", "pip install '.[nothing]'")], "no such extra"),
        ([("sh", "kubectl apply -f cluster/nothing.yaml")], "there is no"),
        ([("sh", "make all")], "cannot run this"),
        ([("bash", "woc show")], "cannot follow"),
        ([("", "$ woc show")], "mark the block"),
        ([("yaml", "questions: marbles")], "no command reads"),
        ([("yaml", "question: marbles"), ("sh", "woc run mine.yaml -m openai:NAME")], "Did you mean"),
        ([("python", "import woc_ray\nwoc_ray.read_number('12')  # 13")], "is 12.0"),
    ],
)
def test_a_broken_example_fails(runner, page, complaint):
    with pytest.raises((AssertionError, InputError), match=complaint):
        runner.follow([example(*block) for block in page])


def test_an_example_that_gives_no_estimate_fails(runner, api):
    api.reply = lambda call, seed: "Who knows?"
    with pytest.raises(AssertionError, match="no estimate"):
        runner.follow([example("sh", "woc ask 'How many?' -m openai:NAME -n 2")])


def test_an_example_reaches_no_server_but_the_fake_api(runner, impatient):
    with FakeApi() as other:
        other.fault = lambda call: error(401)
        with pytest.raises(AssertionError, match="Stopped short"):
            runner.follow([example("sh", f"OPENAI_BASE_URL={other.url}/v1 woc ask 'How many?' -m openai:NAME")])
        assert other.count == 0
