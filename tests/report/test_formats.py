import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from woc_ray.experiments import marbles
from woc_ray.report.content import DRAWING_WIDTH, Table
from woc_ray.report.distributions import number_axis
from woc_ray.report.export import as_csv, as_latex
from woc_ray.report.privacy import public_message, public_model, public_setting

NUMBERS = st.floats(allow_nan=False, allow_infinity=False)


@given(st.dictionaries(NUMBERS, st.integers(1, 500), max_size=6), st.lists(NUMBERS, max_size=2), st.booleans())
def test_every_answer_has_a_place_on_the_axis(counts, central, is_log):
    axis = number_axis([counts], central, [], is_log=is_log)
    heights, ordered = axis.heights(counts), sorted([*counts, *central])
    in_slots = sum(count for value, count in counts.items() if axis.slot_of(value))
    assert sum(heights) == sum(counts.values()) + in_slots  # a slot's bar is two bins wide
    assert bool(axis.off_scale_note([counts])) == bool(in_slots)
    positions = [axis.position(value) for value in ordered]
    assert positions == sorted(positions)
    assert all(0 <= position <= DRAWING_WIDTH for position in positions + [at for at, _ in axis.ticks()])


def test_the_axis_is_logarithmic_and_says_what_lies_off_it():
    counts = {-5.0: 1, 0.0: 2, 10.0: 9, 100.0: 9, 1000.0: 9, 1e300: 3}
    axis = number_axis([counts], [100.0], [], is_log=True)
    assert axis.position(100) == pytest.approx((axis.position(10) + axis.position(1000)) / 2)
    assert "1 below zero (down to -5); 2 of zero; 3 above 1,000 (up to 1e300)" in axis.off_scale_note([counts])


@pytest.mark.parametrize("text", ["=cmd()", "+1", "-1+2", "@SUM(A1)", "\t=1", " =1", "\n=1", "＝1"])
def test_a_formula_stays_text_in_csv_and_numbers_stay_numbers(text):
    rows = list(csv.reader(io.StringIO(as_csv([{"a": text, "b": -1 / 3, "c": None}]).decode("utf-8-sig"))))
    assert rows[1] == ["'" + text, repr(-1 / 3), ""]


def test_latex_specials_are_escaped():
    latex = as_latex(Table("t", "5%", [{"a_b": "[1]\\input{x} $&#^~\n\n\x00"}]))
    row = r"{[}1{]}\textbackslash{}input\{x\} \$\&\#\textasciicircum{}\textasciitilde{} \textbackslash{}x00 \\"
    assert all(part in latex for part in (row, r"a\_b", r"\caption{5\%}"))


@pytest.mark.parametrize(
    ("name", "public"),
    [
        ("vllm:org/model", "vllm:org/model"),
        ("openai:accounts/acme/models/x", "openai:accounts/acme/models/x"),
        ("openai:/home/me/x.gguf", "openai:…/x.gguf"),
        ("local:~/models/x/", "local:…/x"),
        ("local:C:\\Users\\me\\x", "local:…/x"),
        ("vllm:s3://bucket/me/x", "vllm:…/x"),
    ],
)
def test_a_models_path_is_left_out(name, public):
    assert public_model(name) == public


def test_keys_addresses_and_paths_are_left_out():
    given = {"max_num_batched_tokens": 8, "hf_token": "x", "more": {"api_key": "x", "dir": "/home/my name/y"}}
    public = {"max_num_batched_tokens": 8, "hf_token": "(withheld)", "more": {"api_key": "(withheld)", "dir": "…/y"}}
    assert public_setting(given) == public
    assert public_message("org/model at http://10.0.0.1/v1 read /home/me/a") == "org/model at (withheld) read …/a"


def test_published_names_are_matched_whole():
    assert marbles.is_same_model("vllm:meta-llama/Meta-Llama-3.1-8B", "llama-3.1-8b")
    assert not marbles.is_same_model("vllm:meta-llama/Llama-3.1-8B-Instruct", "llama-3.1-8b")
