import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.shared_data import shared_lines
from woc_ray.answers import answer_type
from woc_ray.answers.numbers import read_number

FINAL_ANSWERS = {
    "1,234,567": 1234567,
    "1.250.000": 1250000,
    "1.234,5": 1234.5,
    "66,4": 66.4,
    "12\u202f500": 12500,
    "2½": 2.5,
    "10^6": 1e6,
    "10⁶": 1e6,
    "3 * 10**4": 30000,
    "1.5e+3": 1500,
    r"$4.2 \cdot 10^{-3}$": 0.0042,
    r"$\boxed{\dfrac{3}{4}}$": 0.75,
    r"\( \approx 68 \)": 68,
    r"$\boxed{1.2}$ million": 1.2e6,
    r"\(\frac{237 \times 0.6}{2.14} \approx 66\)": 66,
    "half a million": 500000,
    "one and a half million": 1.5e6,
    "two thousand, five hundred and six": 2506,
    "one hundred twenty thousand": 120000,
    "two point five": 2.5,
    "two-thirds": 2 / 3,
    "forty-two quarters": 42,
    "3 quarters": 3,
    "2 dozen": 24,
    "5 lakh": 500000,
    "3万": 30000,
    "$2.5bn": 2.5e9,
    "1.5K": 1500,
    "3 Bn": 3e9,
    "2**10": 1024,
    "− 40": -40,
    "62, with a range of 50 to 75": 62,
    "1 cup holds about 62 marbles": 62,
    "62\n\nThis could be wrong by 20%.": 62,
    "zero": 0,
    "One.": 1,
    "one marble": 1,
    "210 M&M's": 210,
    "210M&Ms": 210,
    "40 billiard balls": 40,
    "240 milliliters": 240,
    "237 cm³": 237,
    "60 km/h": 60,
    "- 60": 60,
    "-$500": -500,
    "–12 °C": -12,
    "approx. 70": 70,
    "_70_": 70,
    "*70*": 70,
    "<b>70</b>": 70,
    "(70)": 70,
    '"70"': 70,
    "70!": 70,
    "70 or so": 70,
    "70-ish": 70,
    "~~80~~ 70": 70,
    "75 +/- 10": 75,
    "N = 70": 70,
    "66.4 ≈ 66": 66,
    "(237 × 0.6) / 2.14 = 66.4 ≈ 66 marbles": 66,
    "160/15 which is approximately 10.67.": 10.67,
    "70 (range: 60-90)": 70,
    "70, assuming 16 mm marbles": 70,
    "62 marbles of 16 mm": 62,
    "70 marbles per cup": 70,
    "It takes 62 marbles to fill a 1 cup measuring cup.": 62,
    "It takes about 62 U.S. marbles to fill one cup.": 62,
    "A 237 ml cup holds 68 marbles.": 68,
    "There are 9 standard-sized marbles in a one-cup measure": 9,
    "20.4. Four dozen is two quarts.": 20.4,
    "70\n\nI hope this final answer helps with all 3 cups.": 70,
    "70\nFinal answer: [A number. No other text or explanation]": 70,
    "50 - 60": 55,
    "$50-$60": 55,
    "10%-20%": 15,
    "fifty to sixty": 55,
    "two to three million": 2.5e6,
    "500 thousand to 1.5 million": 1e6,
    "10-20k": 15000,
    "-10 to -4": -7,
    "50 marbles to 60 marbles": 55,
    "between 0 and 1/2": 0.25,
    "between 2 1/2 and 3": 2.75,
    "2 and 1/2": 2.5,
    "1/4 or 0.25": 0.25,
    r"$-\dfrac12$": -0.5,
    r"$\frac{-3}{4}$": -0.75,
    r"$-\left(\frac{1}{2}\right)$": -0.5,
    r"\boxed{- \frac{1}{2}}": -0.5,
    r"\(-\,12\)": -12,
    r"$-\mathbf{5}$": -5,
    r"-\boxed{5}": -5,
    "x = - 5": -5,
    r"\boxed{3{,}5}": 3.5,
    "12oz": 12,
    "68º": 68,
    "70 log cabins": 70,
    "9 cases, as 6 times 9 equals 54": 9,
    "I counted 70 marbles.": 70,
    "70 marbles:\n- 5 layers\n- 14 each": 70,
    "70 marbles, calculated as follows:\n237 / 3.4 = 69.7": 70,
    "The 12 crates weigh about:\n\n**540 kg**": 540,
    "\nThe sum of the first 20 odd numbers is \\(\\boxed{400}\\).": 400,
    "\nThe trip takes:\n180 minutes\nIn hours, the answer is:\n3 hours": 3,
    "\nThe cup holds about:\n70 marbles\nMy estimate is based on 16 mm marbles.": 70,
}
NO_FINAL_ANSWERS = [
    "more than 100",
    "at least 50",
    "<100",
    "100+",
    "50 or more",
    "not 70",
    "70?",
    "70 (or 80)",
    "60, 70, 80",
    "60,70",
    "70 for small marbles and 18 for large ones",
    "70 assuming small ones, or 18",
    "70 marbles, but with gaps only 50",
    "5 × 14",
    "5 x 14 =",
    "240 /",
    "50 to",
    "60-10",
    "800 to 1.2 million",
    "70 marbles = 1 cup",
    "5 feet 6 inches",
    "3:45",
    "2024-05-01",
    "1.2.3",
    "1/0",
    "3.5m",
    "1.2 trn",
    "$1.2 T",
    "8.3 (million people)",
    "4.5 (x1000)",
    "62 at most",
    "1. Find the cup's volume\n2. Divide",
    "113\nBut with packing of 55%, we get 62 marbles.",
    "50\nUpdate: 70",
    "2 Millionen",
    "5 gazillion",
    "a few hundred",
    "hundreds",
    "two fifty",
    "three quarters",
    r"\sqrt{2}",
    r"2\pi",
    "10^999999999",
    "9" * 400,
    "NaN",
    "No one can know",
    "One would need to measure it",
    "I cannot tell from 1 photograph",
    "It depends on the size of the 16 mm marbles",
    "It takes many marbles to fill a 1 cup measure",
    "\n1. Multiply the layers",
    "\n- 70 small marbles\n- 18 large marbles",
    "\nThe cup is 237 ml.\nSo 68 marbles fit.",
    "113\nWait, with gaps it is 68.",
    "113. So the answer is 68.",
    "70\nor 80",
    "70\nFinal answer: cannot be determined",
    *["4r^2", "4t", r"$6\theta$", "3 - x", "2(x+1)", "2 * sqrt(13)", "$2 e^{x}$", "101_2", r"\boxed{8!}", "8! - 1"],
    *["(3,5)", "[4,2]", "(10,100]", "[0,100]", r"\{3,5\}", "x = 2 and x = 5", "x = 2, y = 2.1", "5 by 5"],
    *["7 + sqrt(69)", "6!.", "$2J_f$", "9 large trucks and (134 - 15x)/7 = 5 small trucks"],
    "The son is 18 and the father is 55 - 18 = 37",
    "About 70 marbles, with these sizes:\n16 mm",
    "\n3,000 grams\nThe question asks for kilograms, so 3 kg.",
    "\nThe cup holds about:\n70 marbles\nIf they were larger the answer is 20.",
]
REPLIES = {
    "The final answer is 8.": 8,
    "Final answer (rounded): 8": 8,
    "Final Answer - 8": 8,
    "Final answer = 8": 8,
    "My final answer would be 8 marbles": 8,
    "The final answer is:\n\n$$\n\\boxed{8}\n$$": 8,
    "Reasoning: 2 by 4.\r\nFinal answer:\r\n8\r\n": 8,
    "<answer>8</answer>": 8,
    "2 x 4\n#### 8": 8,
    "{'final_answer': 8, 'confidence': 0.9}": 8,
    '{"finalAnswer": 8.5,"layers":2}': 8.5,
    '{"reasoning": "2 by 4", "estimate": 8}': 8,
    '{"answer": [8, 9]}': None,
    "8 is my final answer.": 8,
    "About 8 marbles.": 8,
    "It would take about 8 marbles.": 8,
    "2 layers of 4. So you would need 8 marbles.": 8,
    "Perhaps 100.</think>8": 8,
    "Final answer: 8\n<think>or\nFinal answer: 9": 8,
    r"Either \boxed{8} or \boxed{9}": None,
    "So the volume of a marble is 2.1 ml.": None,
    "The cup is wide. So there are 15 marbles in each layer.": None,
    "A cup holds 237": None,
    "1 cup is big": None,
    "1. Measure the cup": None,
    "As of 2023 I have no data.": None,
    "Error 429": None,
    "Final answer (in millions): 8.3": None,
    '{"answer": 8.3, "unit": "million"}': None,
    "My estimate is 2.1 ml per marble. That gives 113 marbles.": None,
    r"The volume is \boxed{2.1} ml per marble. That gives 113 marbles.": None,
    "So about 62 marbles fit in the cup.": 62,
    "Hence, the number of quarters required to fill the cup is 1,000.": 1000,
    "So the number of marbles in each layer is 15.": None,
    "For one layer the answer is 15. Now take 5 layers, which gives 75.": None,
    "The answer is 75. This assumes 16 mm marbles.": 75,
    "Final estimated answer: 8": 8,
    "Final answer in US dollars: 8": 8,
    "Final answer in millions: 8.3": None,
    'The final answer is:\n{"reasoning": "2 by 4", "answer": "8"}': 8,
    r'{"answer": "$-\\frac{3}{4}$"}': -0.75,
    '{"answer": "2,3"}': None,
    "The answer is 250.\n\nSo the jar holds 250 sweets.": 250,
    "The answer is 250.\n\nSo the jar holds 300 sweets.": None,
}
CLOSING_SENTENCES = {
    "The baker sold 46 loaves.": 46,
    "It is 2 m by 1 m.\nSo, the water weighs approximately 1,000 kg.": 1000,
    "There were 15 and 9 left.\nTherefore, Mrs. Hilt has 6 ducks.\n\nI hope that helps!": 6,
    "5 layers of 14.\nSo 70 marbles fit.\nNote that this assumes 16 mm marbles.": 70,
    "95 - 76 = 19": 19,
    "They made 26 + 37 = <<26+37=63>>63 pens.": 63,
    "934 x 7 = 6,538\nTherefore, 6,538 feathers are needed for 934 crowns.": 6538,
    "934 x 7 = 6,538\nTherefore, 934 crowns need 6,538 feathers.": None,
    "Each guest gets 2 rolls. There will be 3 left over.": None,
    "He picked 46 peaches.\nCheck:\n27 + 46 + 17 = 90": None,
    "So he has 77 coins, which is 48 more than before.": None,
    "So 70 marbles fit.\nNote that this is wrong.": None,
    "So she added 12 roses, of which six were red.": None,
    "For example, in a week he reads:\n7 x 8 = 56\n56 more pages.": None,
    "So each marble takes 2.1 ml.": None,
    "Therefore, we multiply it by 3.": None,
    "It takes many marbles to fill 3 cups.": None,
    "Please write it using digits 0-9.": None,
    "x^4 - 18x^3 + 1984 = 0": None,
}
RUNNING_ON = {
    "Final answer: 5\n\nQuestion: How many legs?\nFinal answer: 200": 5,
    "Final answer: 5\n\nHow many legs have 50 dogs?\nFinal answer: 200": 5,
    "Final answer: 5.Human: And the legs?\nAssistant: Final answer: 200": 5,
    "Final answer: 5<|endoftext|>Final answer: 200": 5,
    "The answer is 5\n\n**Problem:**\nCount the legs.\n**Solution:**\n\\boxed{200}": 5,
    "5\n\nQ: How many legs?\nA: 200": 5,
    "Question: How many dogs?\nFinal answer: 5\nQuestion: How many legs?\nFinal answer: 200": 5,
    "Question: How many dogs?\nAnswer: 5\nQuestion: How many legs?\nAnswer: 200": None,
    "There are 5 dogs.\n\nQuestion: How many legs?\nThe answer is 200": None,
    # These ask on the way to their answer.
    "Question: What is its volume?\nAnswer: 237\nQuestion: How many fit?\nFinal answer: 68": 68,
    "My estimate is 2.1 ml.\nHow many fit?\nFinal answer: 68": 68,
    "My estimate is 113.\nProblem: this ignores the gaps.\nFinal answer: 68": 68,
}


def test_a_turkish_i_is_an_i():
    readings = {"one point fıve": 1.5, "sıx": 6, "5 MİLLİON": 5e6}
    assert {words: read_number(f"Final answer: {words}") for words in readings} == readings


@pytest.mark.parametrize("name", ["answers.jsonl", "misread-replies.jsonl"])
def test_every_labelled_reply(name):
    rows = shared_lines(name)
    assert [(row["text"], read_number(row["text"])) for row in rows] == [(row["text"], row["value"]) for row in rows]


def test_replies_of_a_small_model_are_read_or_left_but_never_misread():
    # Model-labelled, by line; every other reply that ended normally gives no clear answer.
    stated = {
        0: 1,
        2: 10.67,
        3: 16,
        4: 8,
        6: 3.5,
        8: 100,
        10: 20.4,
        12: 1.2,
        15: 20,
        22: 10,
        26: 9,
        28: 2.77,
        29: 0.00228,
    }
    rows = shared_lines("small-model-replies.jsonl")
    read = {line: read_number(row["text"]) for line, row in enumerate(rows) if row["finish_reason"] == "stop"}
    assert read.pop(1) in (0, None)
    assert {line: value for line, value in read.items() if value is not None} == stated


@pytest.mark.parametrize(("answer", "value"), FINAL_ANSWERS.items())
def test_forms_of_a_final_answer(answer, value):
    assert read_number(f"Reasoning: 3 layers of 17.\nFinal answer: {answer}") == value


@pytest.mark.parametrize("answer", NO_FINAL_ANSWERS)
def test_what_is_not_one_number_is_no_answer(answer):
    assert read_number(f"Reasoning: 3 layers of 17.\nFinal answer: {answer}") is None


@pytest.mark.parametrize(("reply", "value"), (REPLIES | CLOSING_SENTENCES | RUNNING_ON).items())
def test_where_the_answer_stands(reply, value):
    assert read_number(reply) == value


def test_a_closing_measurement_does_not_answer_a_question_that_asks_for_a_count():
    reply = "It is 16 mm across. So the marble takes up 2.1 ml."
    questions = {"How many marbles fit?": None, "How many millilitres is a marble?": 2.1, "What is its volume?": 2.1}
    assert {question: answer_type("number", question=question).parse(reply) for question in questions} == questions


@pytest.mark.parametrize(
    "form",
    [
        "Final answer: {right}\n\nQuestion: And the next one?\nFinal answer: {wrong}",
        "<|channel|>analysis<|message|>Final answer: {wrong}<|end|><|channel|>final<|message|>{right}<|return|>",
        "analysisFinal answer: {wrong}.assistantfinal{right}",
    ],
)
def test_no_type_reads_thinking_or_the_answer_to_another_question(form):
    assert answer_type("number").parse(form.format(right=7, wrong=2)) == 7
    assert answer_type("rating", scale=(0, 10)).parse(form.format(right=7, wrong=2)) == 7
    assert answer_type("yes_no").parse(form.format(right="Yes", wrong="No")) == "yes"


@pytest.mark.parametrize("reply", ["analysisFinal answer: 40", "<|channel|>analysis<|message|>Final answer: 40"])
def test_thinking_that_never_ends_is_no_answer(reply):
    assert read_number(reply) is None


@pytest.mark.parametrize(
    ("reply", "finished", "value"),
    [
        (" 62.", True, 62),
        ("The final answer is 62.", True, 62),
        ("Therefore, the final answer (arabic numerals) is **1,200,000**. This is because 3", False, 1_200_000),
        ("The final answer is:\n\n**62**\n\nA cup holds 237 ml, and", False, 62),
        ("\\[\n\\boxed{62}\n\\]\nA cup holds", False, 62),
        ("1\n\nOnly a single one fits.\nThis is", False, 1),
        ("1. Find the volume.\n\nFinal answer: 62\n\nStep 2: Check", False, 62),
        ("1. Find the volume of the cup. Then divide it by the", False, None),
        ("1. To get the answer, find the volume of the cup. Then", False, None),
        ("**1.** Find the volume.\n**2.** Divide", False, None),
        ("Reasoning: 1. Find the volume of the cup.\n2. Divide", False, None),
        ("Each layer holds 12 marbles. There are 5 layers, so the", False, None),
        ("The answer is 62", False, None),
        ("62.", False, None),
        ("I do not know.", True, None),
        ("To find out, you need to multiply 10,000 by a number. Here are the", False, None),
    ],
)
def test_replies_to_the_extraction_step(reply, finished, value):
    assert answer_type("number").parse_extraction(reply, finished=finished) == value


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{}", "{:,}", "**{:,}**", r"$\boxed{{{}}}$", "[{}] marbles."]))
def test_integers_come_back(number, kind):
    assert read_number("Final answer: " + kind.format(number)) == number


PIECES = [*"0129.,-/^e (){}[]\n\"'=$*", "Final answer:", "answer", "\\boxed{", "million", "one ", " to ", "½", "²", "٧"]


@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_a_finite_number_or_none(text):
    for value in (read_number(text), answer_type("number").parse_extraction(text)):
        assert value is None or math.isfinite(value)


@pytest.mark.timeout(120)
@pytest.mark.parametrize("piece", [*PIECES, "1,", "1 ", "<think>", "\\text{", "Final answer: 1\n", "\u0301", "a "])
def test_long_repetitive_text_ends(piece):
    """Quadratic time would take hours here. benchmarks/reader.py measures the growth."""
    flood = piece * (100_000 // len(piece))
    assert read_number(f"Final answer: {flood}</think>{flood}\n\n**Final answer:** 7 marbles") in (7, None)
    assert read_number(f"Final answer: {flood} or 8 or 9") is None


@pytest.mark.parametrize(
    "reply",
    [
        "I'm sorry, I can't see the image. Please upload 1 photo.",
        "I can't count them. The jar has 3 colours of marbles.",
        "I cannot say without the jar's size. A typical bag holds 50 marbles.",
        "I need more information. Please give me 2 measurements.",
        "I don't know the size. Some jars hold 2 litres.",
    ],
)
def test_a_number_in_a_refusal_is_no_answer(reply):
    assert read_number(reply) is None


def test_a_turn_that_the_model_makes_up_is_not_read():
    assert read_number("Final answer: 300\n<|im_start|>user\nAnd in a barrel?\nFinal answer: 9000") == 300


@pytest.mark.parametrize(("counted", "number"), [("kilometres", 7), ("kilos", 7), ("pilots", 7), ("milioni", None)])
def test_an_ordinary_word_is_not_taken_for_a_foreign_scale_word(counted, number):
    assert read_number(f"Final answer: 7 {counted}") == number
