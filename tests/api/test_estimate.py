"""`woc_ray.estimate`: a frame in, and a frame on the same index out."""

import datetime
import os
import re
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import woc_ray
from tests.cli.test_commands import call  # noqa: F401
from woc_ray import InputError, Question

TEMPLATE = "What does {product} cost in {country}?"
COLUMNS = ["estimate", "low", "high", "p05", "p25", "p75", "p95", "n_read"]


def question_in(sent):
    return sent.prompt.partition(" Think step-by-step")[0]


def price_of(question):
    return zlib.crc32(question.encode()) % 10_000 + 1


def asked(api):
    """The number of replies to each question."""
    counts = {}
    for sent in api.answered:
        counts[question_in(sent)] = counts.get(question_in(sent), 0) + len(sent.texts)
    return counts


@pytest.fixture
def shop(api):
    """A model whose answer depends on the question alone, so that a row with another row's estimate shows."""
    api.reply = lambda sent, seed: f"Reasoning: {seed}\nFinal answer: {price_of(question_in(sent))}"
    return api


def products(**changes):
    columns = {"product": ["milk", "tea", "milk", "rice"], "country": ["Peru", "Peru", "Peru", "Chad"]}
    return pd.DataFrame(columns | changes)


def expected(frame):
    return [price_of(TEMPLATE.format(**row)) for row in frame.to_dict("records")]


def estimate(frame, template=TEMPLATE, models="openai:x", n=3, **options):
    return woc_ray.estimate(frame, template, models, n=n, progress=False, **options)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(4),
        pd.Index([7, 7, 3, 3], name="store"),
        pd.Index([1.5, None, "a", (1, 2)]),
        pd.MultiIndex.from_product([["b", "a"], [2, 1]], names=["shop", None]),
        pd.date_range("2020-01-01", periods=4, tz="UTC"),
    ],
)
def test_each_row_gets_its_own_estimate_on_any_index(shop, index):
    frame = products().set_axis(index)
    before, prices = frame.copy(), estimate(frame)
    pd.testing.assert_index_equal(prices.index, index, exact=True)
    pd.testing.assert_frame_equal(frame, before)
    assert list(prices) == COLUMNS
    assert prices.estimate.tolist() == expected(frame)
    assert prices.dtypes.tolist() == [float] * 7 + [int]


def test_equal_questions_are_paid_for_once_with_no_greedy_reply(shop):
    estimate(products(id=[1, 2, 3, 4]))
    assert list(asked(shop).values()) == [3, 3, 3]
    assert not any(sent.is_greedy for sent in shop.calls)


def test_another_call_pays_only_for_what_is_new(shop):
    estimate(products())
    shop.calls.clear()
    more = pd.concat([pd.DataFrame({"product": ["salt"], "country": ["Fiji"]}), products()[::-1][:2]]).assign(note="x")
    assert estimate(more).estimate.tolist() == expected(more)
    assert estimate(products()).estimate.tolist() == expected(products())
    assert asked(shop) == {"What does salt cost in Fiji?": 3}
    assert estimate(more, n=5).n_read.tolist() == [5, 5, 5]
    assert sum(asked(shop).values()) == 3 + 3 * 2
    assert len(os.listdir("runs")) == 1


@pytest.mark.parametrize("change", [{"type": "rating"}, {"max_tokens": 50}, {"models": "openai:y"}])
def test_other_settings_get_another_folder(shop, change):
    estimate(products())
    template = Question(question=TEMPLATE, scale=(0, 10**5)) if "type" in change else TEMPLATE
    estimate(products(), template, **change)
    assert len(os.listdir("runs")) == 2


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT, "", "  "])
def test_a_missing_cell_gives_an_empty_estimate_and_a_warning(shop, missing):
    frame = products(country=pd.array(["Peru", missing, "Peru", missing], dtype=object), note=None)
    with pytest.warns(UserWarning, match="2 rows lack a cell .* position 1, which has no 'country'") as caught:
        prices = estimate(frame)
    assert caught[0].filename == __file__
    assert prices.n_read.tolist() == [3, 0, 3, 0]
    assert prices.drop(columns="n_read").iloc[[1, 3]].isna().all(axis=None)
    assert list(asked(shop)) == ["What does milk cost in Peru?"]


def test_a_frame_with_no_question_costs_nothing(shop):
    with warnings.catch_warnings(action="error"):
        assert list(estimate(products()[:0])) == COLUMNS
    with pytest.warns(UserWarning, match="Every row"):
        assert estimate(products(country=None)).n_read.tolist() == [0] * 4
    assert not shop.calls


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pd.Series([2020, None]), "2020"),
        (pd.Series([2**62 + 1, None], dtype="Int64"), str(2**62 + 1)),
        (pd.Series([2**64 - 1], dtype="uint64"), str(2**64 - 1)),
        (pd.Series([Decimal("12345678901234567890123")]), "12345678901234567890123"),
        (pd.Series([0.1], dtype="float32"), "0.1"),
        (pd.Series([0.1 + 0.2]), "0.3"),
        (pd.Series(pd.to_datetime(["2020-03-01", None])), "2020-03-01"),
        (pd.Series(pd.to_datetime(["2020-03-01 12:30"])), "2020-03-01 12:30:00"),
        (pd.Series([datetime.date(2020, 3, 1)]), "2020-03-01"),
        (pd.Series([True]), "true"),
        (pd.Series(["007"], dtype="category"), "007"),
        (pd.Series([["a", "é"]]), '["a", "é"]'),
        (pd.Series(["{x} \\1"]), "{x} \\1"),
        (pd.Series(["NA"]), "NA"),
        (pd.Series(["Total"]), "Total"),
        (pd.Series(["x"]), "x"),
    ],
)
@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table], ids=["pandas", "arrow"])
def test_how_a_cell_becomes_text(shop, column, text, convert):
    estimate(convert({"x": column}), "How big is {x} in {{m}}?", n=1)
    assert list(asked(shop)) == [f"How big is {text} in {{m}}?"]


def test_a_template_can_name_any_column_and_an_index(shop):
    frame = pd.DataFrame({0: ["a"], "Size (m.)": [2], "answer": ["none of ours"], "images": [object()]})
    estimate(frame.set_axis(pd.Index(["Peru"], name="country")), "{0}, {size (m.)} or { country }?")
    assert list(asked(shop)) == ["a, 2 or Peru?"]


def test_polars_and_arrow_share_the_samples_of_pandas(shop):
    polars = pytest.importorskip("polars")
    prices = estimate(products())
    shop.calls.clear()
    for table in (polars.DataFrame(products().to_dict("list")), pa.table(products()), pa.record_batch(products())):
        pd.testing.assert_frame_equal(estimate(table), prices)
    assert not shop.calls
    with pytest.raises(InputError, match="collect"):
        estimate(polars.LazyFrame(products().to_dict("list")))


@pytest.mark.parametrize(
    ("frame", "template", "options", "message"),
    [
        (products(), "{prodcut}?", {}, "names {prodcut}, and the frame has no such column. Did you mean 'product'?"),
        (products()[:0], "{prodcut}?", {}, "names {prodcut}"),
        (products(), "{product:>5}?", {}, "takes no format"),
        (products(), 'Say {"a": 1} of {product}', {}, "write two"),
        (products(), "What does milk cost?", {}, "names no column"),
        (products(), "What does {} cost?", {}, "empty braces"),
        (products(), ["openai:x"], {}, "should be a text"),
        (products().set_axis(["a", "a"], axis=1), "{a}?", {}, "has the column 'a' twice"),
        (products()["product"], TEMPLATE, {}, "not Series"),
        (products(), TEMPLATE, {"type": "yesno"}, "type: 'yesno' is not a type of answer"),
        (products(), TEMPLATE, {"type": "choice"}, "choices"),
        (products(), TEMPLATE, {"columns": {"images": "photo"}}, "no column 'photo'"),
        (products(), TEMPLATE, {"price": 3}, "Did you mean 'prices'?"),
        (products(), Question(question=TEMPLATE, answer=3), {}, "one answer cannot be true of every row"),
    ],
)
def test_bad_input_is_refused_before_anything_is_paid_for(shop, frame, template, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        estimate(frame, template, **options)
    assert not shop.calls
    assert not os.listdir()


def test_several_models_are_pooled_and_others_in_the_folder_are_not(api):
    answers = {"x": 10, "y": 20, "z": 30}
    api.reply = lambda sent, seed: f"Reasoning: {seed}\nFinal answer: {answers[sent.body['model']]}"
    pooled = estimate(products(), models=["openai:x", "openai:y", "openai:z"], out="run")
    assert list(pooled) == COLUMNS
    assert pooled.iloc[0].tolist() == [20, 10, 30, 10, 10, 30, 30, 9]
    assert woc_ray.load("run").pooled[COLUMNS].iloc[0].tolist() == pooled.iloc[0].tolist()
    assert estimate(products(), models="openai:z", out="run").iloc[0][["estimate", "n_read"]].tolist() == [30, 3]


def test_labels_are_voted_on(api):
    api.reply = lambda sent, seed: f"Reasoning: {seed}\nFinal answer: {'cheap' if seed % 3 else 'dear'}"
    template = Question(question="Is {product} cheap or dear?", type="choice", choices=["cheap", "dear"])
    votes = estimate(products(), template)
    assert votes.estimate.tolist() == ["cheap"] * 4
    assert votes.agreement.tolist() == [2 / 3] * 4
    assert votes.p95.isna().all()


def test_a_type_is_a_name_or_a_function(api):
    api.reply = lambda sent, seed: f"Reasoning: {seed}\nFinal answer: yes"
    assert estimate(products(), "Is {product} food?", type="yes_no").estimate.tolist() == ["yes"] * 4

    def last_letter(reply):
        return reply[-1]

    assert estimate(products(), "Is {product} food?", type=last_letter).estimate.tolist() == ["s"] * 4


def test_a_calibration_adds_where_the_truth_lies(shop, call):  # noqa: F811
    known = pd.DataFrame({"product": [f"item {number}" for number in range(30)], "country": "Peru"})
    known["price"] = [2 * price for price in expected(known)]
    models = ["openai:x", "openai:y"]
    woc_ray.run(known, models, template=TEMPLATE, columns={"answer": "price"}, n=3, out="known", progress=False)
    assert call("calibrate", "known")[0] == 0
    prices = estimate(products(), calibration="known/calibration.json")
    assert list(prices) == [*COLUMNS, "calibrated", "truth_low", "truth_high"]
    assert prices.calibrated.tolist() == pytest.approx([2 * price for price in expected(products())])
    pooled = estimate(products(), models=models, calibration="known/calibration.json")
    assert pooled["truth_low (openai:x)"].tolist() == prices.truth_low.tolist()


def test_rows_that_differ_only_in_their_image_are_different_questions(shop):
    for colour in ("red", "blue"):
        Image.new("RGB", (8, 8), colour).save(f"{colour}.png")
    frame = pd.DataFrame({"item": "beans", "photo": ["red.png", "blue.png", "red.png"]})
    assert estimate(frame, "How many {item}?", columns={"images": "photo"}).n_read.tolist() == [3] * 3
    assert asked(shop) == {"How many beans?": 6}


def test_an_aggregator_adds_a_column(shop):
    def count(counts):
        return sum(counts.values())

    assert estimate(products(), aggregators=count)["count"].tolist() == [3] * 4


def test_run_takes_a_frame_and_shares_the_samples_of_estimate(shop):
    estimate(products())
    shop.calls.clear()
    run = woc_ray.run(products(), "openai:x", template=TEMPLATE, n=3, progress=False)
    assert (len(run.estimates), shop.calls) == (3, [])
    assert list(run.pooled.estimate) == []
    plain = woc_ray.run(pd.DataFrame({"question": ["How far?"], "answer": [4]}), "openai:x", progress=False)
    assert plain.estimates[["question", "answer", "n"]].to_numpy().tolist() == [["How far?", 4, 10]]


def test_each_scored_frame_has_a_folder_of_its_own(shop):
    options = {"template": "{product}?", "columns": {"answer": "price"}, "n": 1, "progress": False}
    woc_ray.run(pd.DataFrame({"product": ["tea"], "price": [3]}), "openai:x", **options)
    second = woc_ray.run(pd.DataFrame({"product": ["rice"], "price": [4]}), "openai:x", **options)
    assert second.estimates.answer.tolist() == [4]


def test_ask_takes_a_type_a_question_or_a_list(api):
    api.reply = lambda sent, seed: f"Reasoning: {seed}\nFinal answer: {'yes' if 'Is it' in sent.prompt else 7}"
    options = {"n": 2, "progress": False, "prices": {"input": 1, "output": 2}}
    assert woc_ray.ask("Is it?", "openai:x", type="yes_no", **options).estimates.estimate.item() == "yes"
    own = Question(question="How many?", type="number", answer=7)
    assert woc_ray.ask(own, "openai:x", **options).errors.error[0] == 0
    run = woc_ray.ask(["Is it?", own, "Is it?"], "openai:x", type="yes_no", **options)
    assert run.estimates.estimate.tolist() == ["yes", 7]
    assert run.to_dict()["usage"][0]["cost"] > 0
    for bad in ([], [None], 3, products()):
        with pytest.raises(InputError):
            woc_ray.ask(bad, "openai:x")


def test_a_missing_value_that_became_text_is_not_asked_about(api):
    frame = pd.DataFrame({"product": ["milk", "tea"], "country": ["Peru", "nan"]})
    with pytest.warns(UserWarning, match="lacks a cell"):
        assert woc_ray.estimate(frame, TEMPLATE, "openai:x", n=2).n_read.tolist() == [2, 0]


def test_plain_calls_from_threads_take_turns_at_their_folder(api):
    api.delay = lambda sent: 0.1
    frames = [pd.DataFrame({"product": [name], "country": ["Peru"]}) for name in ("milk", "tea")]
    with ThreadPoolExecutor() as threads:
        results = threads.map(lambda frame: woc_ray.estimate(frame, TEMPLATE, "openai:x", n=2), frames)
        assert [result.n_read.item() for result in results] == [2, 2]
