"""`--direct`, which asks for the number alone."""

import os

import pytest

import woc_ray
from tests.helpers import SMALL_MODEL, draw, sampled
from woc_ray import InputError, Model, Question, Study, Variant

SYSTEM = {"role": "system", "content": "Give your best estimate, as one number."}
QUESTION = {"role": "user", "content": "How many beans?"}


def test_a_hosted_model_is_only_asked_for_one_number(api):
    api.reply = lambda call, seed: "120"
    assert draw(direct=True, n=2).reasons == []
    assert all(call.body["messages"] == [SYSTEM, QUESTION] for call in api.calls)
    assert not any(call.body.keys() & {"stop", "chat_template_kwargs"} for call in api.calls)
    assert set(zip(sampled().variant, sampled().value, strict=True)) == {("direct", 120)}


def test_a_self_hosted_model_continues_a_reply_to_the_end_of_its_sentence(api):
    api.reply = lambda call, seed: "3.5 million beans in a 2-litre jar"
    draw(direct=True, n=2, models=[Model(name="openai:x", self_hosted=True)])
    for body in (call.body for call in api.calls):
        assert body["messages"] == [SYSTEM, QUESTION, {"role": "assistant", "content": "My best estimate is "}]
        assert (body["stop"], body["chat_template_kwargs"]) == (["\n", ". "], {"enable_thinking": False})
    assert set(sampled().value) == {3_500_000}


@pytest.mark.parametrize(
    ("self_hosted", "settings", "cap"),
    [(True, {}, 64), (True, {"max_tokens": 500}, 500), (True, {"max_tokens": 9}, 9), (False, {}, 1024)],
)
def test_a_begun_reply_has_a_short_token_cap_unless_one_is_given(api, self_hosted, settings, cap):
    run = draw(direct=True, n=1, models=[Model(name="openai:x", self_hosted=self_hosted)], **settings).run
    assert {call.body.get("max_tokens") or call.body["max_completion_tokens"] for call in api.calls} == {cap}
    assert run.estimates.max_tokens.item() == cap


WHOLE = [
    "2 and a half million people.",
    "between 300 miles and 400 miles.",
    "50 marbles to 70 marbles.",
    "50 marbles to about 70.",
    "12 rows x 10 = 120 marbles.",
    "3 quarters of a million.",
    "10 marbles per layer, so 60 in total.",
    "10 marbles in each layer, so 60.",
    "40 degrees below zero.",
    "1 in every 1000 people.",
    "100 through 200 beans.",
    "100 marbles or more.",
    "that a 1-cup measure holds 150 marbles.",
    "300 square miles.",
    "12 rows, so 120 marbles.",
    "2, or perhaps 3 million.",
    "15 - 3 = 12 marbles.",
    "2 cups, which is 150 marbles.",
    "10 per layer, as there are 6 layers.",
]


@pytest.mark.parametrize(
    ("sentence", "question", "kept"),
    [
        ("72 marbles would fit, if packed well.", {}, "72 marbles"),
        ("10 M&Ms to fill it.", {}, "10 M&Ms"),
        ("20-30 standard-sized ones.", {}, "20-30 standard"),
        ("3 hundred thousand people live there.", {}, "3 hundred thousand people"),
        ("61 M&Ms, as the box is small.", {}, "61 M&Ms"),
        ("1,500, but I may be wrong.", {}, "1,500"),
        ("2.5 million (assuming none is lost).", {}, "2.5 million"),
        ("3 - 4 dozen - I think.", {}, "3 - 4 dozen"),
        ("148 US quarters to fill it.", {}, "148 US"),
        ("somewhere near 12. That is all.", {}, "somewhere near 12"),
        *((sentence, {}, sentence) for sentence in WHOLE),
        ("7,000 dollars within a month.", {"unit": "USD"}, "7,000 dollars within a month."),
        ("4 stars from 5.", {"type": "rating", "scale": (0, 10)}, "4 stars from 5."),
        ("1 chance among 10.", {"type": "probability"}, "1 chance among 10."),
    ],
)
@pytest.mark.slow
def test_a_local_reply_ends_with_its_number_and_noun(tiny_model, monkeypatch, sentence, question, kept):
    from transformers import AutoTokenizer

    from woc_ray.backends.local import batcher

    tokenizer = AutoTokenizer.from_pretrained(tiny_model.removeprefix("local:"))
    script = iter([*tokenizer.encode(sentence), tokenizer.eos_token_id])
    monkeypatch.setattr(batcher, "sample_tokens", lambda draws: [(next(script), 1.0) for _ in draws])
    settings = {"direct": True, "n": 1, "greedy": False, "extract": "never"}
    run = draw(questions=[{"question": "How many?", **question}], models=[tiny_model], **settings).run
    assert (run.samples.text.item(), run.samples.ending.item()) == (f"My best estimate is {kept}", "stop")
    assert run.requests.output_tokens.sum() <= len(tokenizer.encode(kept)) + 2


def test_a_direct_variant_keeps_its_own_settings_and_names_the_scale(api):
    variants = [Variant(name="paper"), Variant(name="short", direct=True, system="Guess.")]
    draw(questions=[Question(question="How ripe?", scale=(1, 5))], variants=variants, n=1, greedy=False)
    short = [call.body["messages"] for call in api.calls if "step-by-step" not in call.prompt]
    assert [message["content"] for message in short[0]] == ["Guess.", "How ripe? (A number from 1 to 5.)"]
    assert set(sampled().variant) == {"paper", "short"}


def test_direct_samples_join_a_folder_as_a_variant_and_are_paid_for_once(api):
    draw(n=2)
    draw(n=2, direct=True)
    before = len(api.calls)
    draw(n=2, direct=True)
    assert len(api.calls) == before
    assert sorted(woc_ray.load("run").estimates.variant) == ["default", "direct"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "yes_no"}, "asks for a number, and 'is-it-.*' has the type yes_no"),
        ({"variants": [{"name": "cool", "temperature": 0.5}]}, "Give one of them `direct: true`"),
    ],
)
def test_what_cannot_be_direct_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        woc_ray.run(Study(questions="Is it?", models="openai:x", **settings), direct=True)
    assert not os.listdir()


def test_the_token_cap_can_be_given_with_it():
    assert woc_ray.plan("marbles", "openai:x", direct=True, max_tokens=4).models.tokens_per_reply[0] == 4


def test_the_plan_expects_short_replies():
    usual, direct = (woc_ray.plan("marbles", "openai:x", direct=each).models.output_tokens[0] for each in (None, True))
    assert direct < usual / 20


@pytest.mark.slow
def test_a_real_model_gives_numbers_in_a_few_tokens():
    run = woc_ray.ask("How many eggs are in a carton?", f"local:{SMALL_MODEL}", n=12, seed=1, direct=True)
    assert run.samples.text.str.startswith("My best estimate is ").all()
    assert run.estimates.n_read[0] >= 10
    assert run.requests.query("purpose == 'sample'").output_tokens.median() <= 15
