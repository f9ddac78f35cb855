from pathlib import Path

import pytest

import woc_ray
from tests.helpers import Notes
from woc_ray import InputError
from woc_ray.api.compose import compose
from woc_ray.api.execute import execute


def test_a_study_file_keeps_ids_as_text_and_yields_to_flags():
    Path("s.yaml").write_text(
        "questions: [{id: 007, question: a}]\nn: 5\nmodels: [{name: 'openai:x', rpm: 9, max_tokens: 7}, 'openai:y']"
    )
    study = compose("s.yaml", ["openai:x"], n=8, max_tokens=70)
    assert (study.questions[0].id, study.n, study.max_tokens) == ("007", 8, 70)
    assert [(model.name, model.rpm, model.max_tokens) for model in study.models] == [("openai:x", 9, None)]


def test_each_variant_is_sent_as_written_and_scored_apart(api):
    Path("set").mkdir()
    Path("set/q.json").write_text('[{"question": "How many in {0} and {question}?", "answer": 62}]')
    Path("set/s.yaml").write_text(
        """
        questions: q.json
        n: 3
        models: [openai:x]
        variants:
          - name: 0.50
            temperature: 0.5
            system: Be brief.
            prompt: '{question} Reply as {"answer": N}.'
          - name: hot
            temperature: 1.5
            system: ""
            prompt: "Guess. {question}"
        """
    )
    execute(compose("set/s.yaml"), "run", Notes(), use_ray=False)
    bodies = [call.body for call in api.calls]
    sent = {(body["temperature"], *(message["content"] for message in body["messages"])) for body in bodies}
    brief = ("Be brief.", 'How many in {0} and {question}? Reply as {"answer": N}.')
    hot = ("Guess. How many in {0} and {question}?",)
    assert sent == {(0.5, *brief), (0, *brief), (1.5, *hot), (0, *hot)}
    run = woc_ray.load("run")
    assert run.estimates[["variant", "n"]].to_numpy().tolist() == [["0.50", 3], ["hot", 3]]
    assert set(run.errors.variant) == {"0.50", "hot"}


def test_an_answer_with_a_leading_zero_is_not_octal():
    Path("s.yaml").write_text("questions: [{question: a, answer: 010}]")
    assert compose("s.yaml").questions[0].answer == 10


def test_a_study_copied_from_a_chat():
    Path("s.yaml").write_text("```yaml\nquestions: marbles\nn: 5\n```\n")
    assert compose("s.yaml").n == 5


def test_prompt_settings_are_text_whatever_yaml_would_make_of_them():
    Path("s.yaml").write_text(
        """
        questions: [{question: a, metadata: {country: NO, zip: 010, day: 2024-05-01, size: 1.50}}]
        models: [{name: 'openai:x', alias: 4.10, request_args: {user: 7, alias: 8}}, {name: 'openai:y', alias: null}]
        variants:
          - examples: [{user: 12:30, assistant: no}, {user: 6 x 7, assistant: 42}, {user: "?", assistant: null}]
            reply_start: 0.
            stop: [0, off]
        """
    )
    study = compose("s.yaml")
    [variant] = study.variants
    turns = [(example.user, example.assistant) for example in variant.examples]
    assert turns == [("12:30", "no"), ("6 x 7", "42"), ("?", "null")]
    assert (variant.reply_start, variant.stop) == ("0.", ("0", "off"))
    assert [model.alias for model in study.models] == ["4.10", None]
    assert study.models[0].request_args == {"user": 7, "alias": 8}
    assert study.questions[0].metadata == {"country": "NO", "zip": "010", "day": "2024-05-01", "size": "1.50"}


def test_a_parser_and_a_chat_template_are_found_from_the_study_files_folder():
    Path("set").mkdir()
    Path("set/chat.jinja").write_text("{{ messages }}")
    Path("set/mine.py").write_text("def length(reply):\n    return len(reply)\n")
    Path("set/s.yaml").write_text(
        "questions: [{question: a, type: mine.py:length}]\nmodels: [{name: 'local:x', chat_template: chat.jinja}]"
    )
    study = compose("set/s.yaml")
    assert study.models[0].chat_template.samefile("set/chat.jinja")
    assert study.questions[0].answer_type.parse("four") == 4


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("variants:\n  - prompt: {question} Be brief.", "line 3.*Put quotes around"),
        ("variants:\n\t- name: a", "spaces, not tabs"),
        ("variants:\n  brief: {temperature: 0.5}", "should be a list"),
        ("variants: [{prompt: How many}]", "must contain {question}"),
        ("variants: [{temprature: 0.5}]", "Did you mean 'temperature'"),
        ("variants: [{name: a}, {name: a}]", "'a' is there 2 times"),
        ("temperature: 0.5", "belongs under 'variants'"),
        ("n: 5\nn: 6", "twice"),
        (ALIASES, "aliases"),
        ("name: &me [*me]", "not valid YAML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_slip_is_named(settings, message):
    Path("s.yaml").write_text("questions: marbles\n" + settings)
    with pytest.raises(InputError, match=message):
        compose("s.yaml")


def test_a_prompt_that_yaml_reads_as_a_mapping_is_explained():
    Path("study.yaml").write_text("questions: marbles\nvariants:\n  - prompt: {question}")
    with pytest.raises(woc_ray.InputError, match="Put it in quotes"):
        woc_ray.run("study.yaml", "openai:x")
