"""A failure is never data, and raw text is kept."""

import statistics

import pytest

from tests.fake_api import error
from tests.helpers import draw, sampled, summary

KINDS = [
    "Final answer: 10",
    "Roughly a handful, twenty perhaps, then again who knows",
    {"text": "So far so good.\nFinal answer: 99", "finish": "length"},
    {"text": None, "refusal": "I will not say 77."},
    "",
    {"text": "Final answer: 88", "finish": "tool_calls"},
]


@pytest.fixture
def mixed(api):
    api.reply = lambda call, seed: "20" if call.is_extraction else KINDS[seed % len(KINDS)]
    return api


@pytest.mark.parametrize(
    ("extract", "expected", "extractions"),
    [
        ("never", {"n_read": 2, "n_extracted": 0, "n_unreadable": 6, "mean": 10}, 0),
        ("missing", {"n_read": 4, "n_extracted": 2, "n_unreadable": 4, "mean": 15}, 2),
        ("always", {"n_read": 12, "n_extracted": 12, "n_unreadable": 0, "mean": 20}, 12),
    ],
)
def test_every_kind_of_reply_is_a_counted_row(mixed, extract, expected, extractions):
    (estimate,) = draw(n=12, extract=extract).run.to_dict()["estimates"]
    assert estimate | expected | {"n": 12, "n_cut_off": 2, "n_refused": 2} == estimate
    rows = sampled()
    assert (rows.extraction_text == "20").sum() == extractions
    assert (rows.value.notna() == (rows.status == "ok")).all()


def test_the_prompts_are_the_papers(mixed):
    draw(n=6, questions=["How many {beans}?"])
    asked = (
        "How many {beans}? Think step-by-step. You have to use the following format "
        "Reasoning: [Your step-by-step reasoning] Final answer: [A number. No other text or explanation]"
    )
    system, user = {"role": "system", "content": "You must provide a final answer."}, {"role": "user", "content": asked}
    assert mixed.calls[0].body["messages"] == [system, user]
    extraction = next(call for call in mixed.calls if call.is_extraction)
    assert extraction.prompt == f"{asked} {KINDS[1]}. Therefore the final answer (arabic numerals) is"
    assert extraction.body["temperature"] == 0


def test_warnings_name_the_setting_to_change(mixed):
    warnings = "\n".join(draw(n=12, max_tokens=50).run.to_dict()["warnings"])
    assert "2 of 12 replies (17%) were cut off at 50 tokens" in warnings
    assert "--max-tokens" in warnings
    assert "4 of 12 replies (33%) gave no readable answer" in warnings


def test_one_question_that_is_mostly_cut_off_is_named(api):
    api.reply = lambda call, seed: KINDS[2 if call.prompt.startswith("long") else 0]
    questions = [{"id": "long", "question": "long"}, *map(str, range(14))]
    (warning,) = draw(questions=questions).run.to_dict()["warnings"]
    assert "10 of 10 replies to 'long' were cut off" in warning


def test_the_median_of_nothing_is_null(api):
    api.reply = lambda call, seed: "No idea."
    results = draw(questions=[{"question": "a", "answer": 5}]).run.to_dict()
    assert [results["estimates"][0][key] for key in ("median", "mode", "mean", "greedy", "low", "high")] == [None] * 6
    assert [row["error"] for row in results["errors"]] == [None] * 4


def test_raw_text_is_kept_as_it_came(api):
    text = "<think>=1+1</think>\x1b[2J\r\n\0  é🙂 \nFinal answer: 3 "
    api.reply = lambda call, seed: {"text": text + "\ud83d" * (seed % 2), "reasoning_content": "hmm, 5"}
    rows = draw(n=2).run.samples
    assert set(rows.text) == {text, text + "?"}
    assert set(rows.reasoning) == {"hmm, 5"}


def test_a_reply_outlives_its_extraction_step(api):
    api.reply = lambda call, seed: "20" if call.is_extraction else f"a handful ({seed:x})"
    api.fault = lambda call: error(401) if call.is_extraction else None
    stopped = draw(n=8).run
    assert set(stopped.samples.status) == {"pending"}
    assert stopped.to_dict()["estimates"][0]["n"] == 0

    api.fault = lambda call: None
    finished = draw(n=8).run
    assert finished.samples.value.tolist() == [20] * 9
    assert sum(len(call.texts) for call in api.calls if not call.is_extraction) == 9


def test_a_refused_extraction_leaves_the_reply_unreadable(api):
    api.reply = lambda call, seed: "a handful"
    api.fault = lambda call: error(400, "context length exceeded") if call.is_extraction else None
    assert draw(n=3).run.complete
    assert set(sampled().status) == {"unreadable"}


def test_results_agree_with_an_independent_computation(api):
    truths = {"a": 40, "b": 60, "c": -90}
    questions = [{"id": name, "question": name, "answer": answer} for name, answer in truths.items()]
    draw(n=50, questions=[*questions, "no truth", {"question": "zero", "answer": 0}])
    medians = sampled().groupby("question_id").value.apply(statistics.median_low)
    errors = [abs(medians[name] - truth) / abs(truth) for name, truth in truths.items()]
    row = summary()["errors"][0]
    assert (row["method"], row["n_questions"]) == ("median", 3)
    assert [row["error"], row["se"]] == pytest.approx([statistics.mean(errors), statistics.stdev(errors) / 3**0.5])
    assert sum(call.is_greedy for call in api.calls) == 5
