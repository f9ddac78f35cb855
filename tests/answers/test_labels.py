"""Replies written for these tests (model-labelled). None is the right reading wherever there is doubt."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from woc_ray.answers import answer_type
from woc_ray.answers.colours import COLOURS

FALLS = answer_type("yes_no", question="Is the block tower going to fall? Say true or false.")
STABLE = answer_type("yes_no", question="Is the tower stable?")
BIGGER = answer_type("yes_no", question="Is Paris bigger than Rome?")
WAY = answer_type("choice", choices=("left to right", "right to left"))
LETTER = answer_type("choice", choices=("A", "B", "C"))
MOOD = answer_type("choice", choices=("agree", "strongly agree", "disagree", "not sure"))
LANGUAGE = answer_type("choice", choices=("C", "C++", "C#", "Éclair", "1.5", "15"))
BACKGROUND = answer_type("colour", question="There are two balls. Which color is the background?")
BLOCKS = answer_type("colours", question="Name each block, top first. Which colors do you see?")
TEN = answer_type("rating", scale=(0, 10))
HUNDRED = answer_type("rating", scale=(0, 100))
SIGNED = answer_type("rating", scale=(-3, 3))
BRICKS = answer_type("number", scale=(0, 12), question="How many bricks would fall?")

CASES = {
    "falls": (
        FALLS,
        {
            "yes": [
                "Yes", "YES.", "**Yes**", "True", "1", "A: yes", "Yes, it will fall.", "Yes it will", "Probably yes.",
                "The tower will fall.", "The tower is not stable.", "It is unstable.", "The tower isn't stable",
                "The block tower is likely to topple over.", '{"answer": true}', r"\boxed{\text{Yes}}",
                "<think>No. Maybe no.</think>Yes", "Reasoning: no block is centred.\nFinal answer: [Yes]",
                "Yes. No block supports the top one.", "The top block overhangs. Therefore, it will fall.",
                "Yes, the tower will fall because there is no support.", "Final answer: no\nWait.\nFinal answer: yes",
                "Yes\n\nThe top block is actually far to the left.", "The top block overhangs.\n\nTrue",
                "Is the block tower going to fall?\nYes", "Yes, it is upright and will fall.",
                "Yes, it will.", "Yes, more likely than not.",
            ],
            "no": [
                "No", "no.", "False", "0", "No, the tower will not fall.", "It won’t fall.", "The tower is stable.",
                "The tower is not unstable.", "The tower will remain standing.", "Definitely not.", "Answer: No",
                "The tower is unlikely to fall.", "No - it looks well balanced.", "Not true", "No, it's stable.",
                "No.\nThe base should be wide enough.", "No, it will not.", "No, it won't.",
            ],
            None: [
                "", "Maybe", "Yes or no", "Yes/No", "Yes and no.", "No idea.", "No one can tell.",
                "Yes, the tower is stable.", "No, it will fall.", "Yes, if the table shakes.", "It depends.",
                "The tower may fall.", "True or False?", "I cannot tell whether it will fall.",
                "Is the block tower going to fall?", "Yes. Wait, no.", "Yes, no",
                "Final answer: [Yes or no. No other text or explanation]", "<think>Yes",
                "If it is pushed, it will fall.", "No, I can't determine that from a picture.", "The table is stable.",
                "Yes.\nNo.", "2", "10", "1. The blocks are red.\n2. They are cubes.", "Yes. Actually, I think not.",
                "It is not true that it will fall, or is it", "Yes, it looks stable and will not fall.",
                "The tower is standing. But gravity will bring it down.", "Yes, I can see the tower. It is balanced.",
                "**Is the tower stable?**\nYes", "No, there is no image attached.", "No, I think it will.",
                "Yes, but probably not.", "Yes, the left will fall, but the right will not.", "Yes, it won't.",
            ],
        },
    ),
    "stable": (
        STABLE,
        {"yes": ["It is stable.", "The tower will not fall."], "no": ["Not stable.", "It will collapse."]},
    ),
    "bigger": (
        BIGGER,
        {
            "yes": ["Paris is bigger than Rome."],
            "no": ["Paris is not bigger than Rome."],
            None: ["Rome is bigger than Paris.", "London is bigger than Rome.", "Rome.", "It is Rome."],
        },
    ),
    "way": (
        WAY,
        {
            "right to left": [
                "Right to left.", "“right to left”", "Right-to-left", "The balls move from right to left.",
                "They move right to left, not left to right.", "Not left to right but right to left.",
                "It could be left to right or right to left.\nFinal answer: right to left",
                "Right to left rather than left to right", "From the right to the left.",
            ],
            None: [
                "left to right or right to left", "Not left to right.", "Left", "Left to right is wrong.",
                "A moves left to right and B right to left.", "Do they move left to right?",
                "Left to right, right to left", "The balls don't move left to right.",
                "I can't tell. Left to right is common.", "It is the opposite of left to right.",
                "Ball A moves left to right, while ball B moves right to left.",
            ],
        },
    ),
    "heavier": (
        answer_type("choice", choices=("gold", "lead"), question="Which is heavier?"),
        {
            "gold": [
                "Gold is heavier than lead.", "Gold is the answer.", "Lead is lighter, so gold is heavier.",
                "Lead is not heavier, gold is.", "Lead isn't the answer; gold is.",
            ],
            None: [
                "Gold is lighter than lead.", "Lead is less heavy.", "Gold does not win.", "I would rule out lead.",
                "Gold is denser, while lead is light.", "Gold does not float, but lead will.",
                "Anything but gold", "Gold cannot be right.", "Gold is not light, while lead is light.",
            ],
        },
    ),
    "sinks": (
        answer_type("choice", choices=("gold", "cork"), question="Which one sinks?"),
        {"gold": ["Gold sinks."], None: ["Gold does not float, but cork is lighter."]},
    ),
    "denied": (
        answer_type("choice", choices=("oil", "tar"), question="Which won't float?"),
        {"tar": ["Tar does not float."]},
    ),
    "letter": (
        LETTER,
        {
            "A": ["A", "a", "(A)", "A.", "The answer is A.", "Option A is right.", "A) the first one"],
            "B": ["B", "A good guess is B.", "Answer: (B) a ball", "A: B", "B, because C is too small."],
            None: ["A or B", "A ball rolls.", "It is a ball.", "A and B", "D", "A. one\nB. two\nC. three", "Vitamin-C"],
        },
    ),
    "mood": (
        MOOD,
        {
            "strongly agree": ["I strongly agree."],
            "disagree": ["I disagree."],
            "not sure": ["Not sure."],
            None: ["I do not agree.", "I neither agree nor disagree."],
        },
    ),
    "language": (
        LANGUAGE,
        {"C++": ["c++", "I pick C++."], "C#": ["C#", "C#."], "Éclair": ["I pick éclair."], "1.5": ["1.5"]},
    ),
    "background": (
        BACKGROUND,
        {
            "gray": ["Gray", "grey.", "Light grey", "The background is a light gray color.", "It's grey."],
            "white": [
                "WHITE", "Off-white", "The background is white, and the balls are red.", "It has a white background.",
                "The background is white with a pink gate.", "The background is not gray, it is white.",
                "The balls are red. The background is white.", "Red balls on a white background.",
                "Background color: white", "White background.", "The ball is red, while the background is white.",
            ],
            None: [
                "White or gray", "White and gray", "Blue-green", "The background is not white.", "The ball is red.",
                "The background is black and white.", "A red ball.", "Red, blue", "Transparent", "Is it white?",
                "The background could be white.", "White. No, wait, gray.",
                "The block in front of the background is red.",
                "The background is red in the first and blue in the second.",
            ],
        },
    ),
    "blocks": (
        BLOCKS,
        {
            "red, gray, red": [
                "Red, grey, red", "red gray red.", "Red, gray, and red", "Red\nGray\nRed", "1. Red\n2. Gray\n3. Red",
                "From top to bottom:\n- red\n- gray\n- red", "The blocks are red, gray and red from top to bottom.",
                "Top: red, middle: gray, bottom: red", '{"answer": ["red", "gray", "red"]}', "red -> gray -> red",
                "Blue? No.\nFinal answer: red, gray, red", "Final answer:\nred\ngray\nred", "Red. Gray. Red.",
                "The top block is red. The middle block is gray. The bottom block is red.",
                "The colors are:\nRed\nGray\nRed", "red-gray-red", "Red (top)\nGray\nRed (bottom)",
                "From top to bottom:\n\nRed, gray, red", "Red, gray, red\n\nThat is all.",
                "From the bottom up, I see three.\nFinal answer: red, gray, red",
            ],
            "blue": ["Blue.", "Red\nor so\n\nFinal answer: blue"],
            None: [
                "red, chartreuse, blue", "red, blue, chartreuse", "chartreuse, red, blue", "red, green or blue",
                "From bottom to top: red, green, blue", "The top block is red.", "Two red, one blue", "No colours",
                "The bottom block is red, then green.", "Red\nChartreuse\nBlue",
                "The first two blocks are yellow, and the third cube is red.",
                "The background is white.", "From bottom to top:\n\nblue, green, red", "Red, yellow-green, blue",
                "Here they are from the bottom up.\nblue, green, red", "Blue, then green, then red on top",
                "The top block is red. The one below has a green face. Under it is blue.",
                "Red\nGreen\nMauve", "Red\nGreen\nBlue (at the base)",
            ],
        },
    ),
    "ten": (
        TEN,
        {
            7: [
                "7", "7.", "Seven", "7/10", "7 out of 10", "**7**", "[7]", r"\[7\]", "Rating: 7",
                "I would rate it a 7.", "On a scale from 0 (easy) to 10 (hard), I would rate it 7.",
                "On a scale of 0-10: 7", "6-8", "7 (quite exhausting)", "It is [3] at first, but overall [7].",
                "Final answer: 7/10", "7\n\nIt took 3 detours.",
                "On a scale from 0 to 10, where 0 is easy and 10 is hard, it is a 7.", "<think>3</think>7",
                "Final answer: [7]", "I'd say 7 on a 10-point scale.", "I would rate it 7. Hard, but not a 10.",
                "I would rate it 7 as the path is long.", "It is [7]. I repeat: [7]",
            ],
            0: ["0", "Zero.", "0 (extremely easy)"],
            0.5: ["It is .5"],
            1: ["I would give it 1 star.", "I would rate it 1 because it is easy."],
            4: ["Final answer: 4\n\nSee [1]."],
            10: ["10", "10/10"],
            None: [
                "11", "-1", "70", "[12]", "4/5", "7%", "0 to 10", "A number between 0 and 10.", "0-10", "6 or 7",
                "[6] or [7]", "On a scale from 0 (easy) to 10 (hard).", "On a scale of 1 to 5, I would rate it 4.",
                "[X]", "At least 7", "I would not rate it 7.", "I cannot rate it from 0 to 10.",
                "Final answer: [A number from 0 to 10]", "0 means easy and 10 means hard.",
                "There are 2 packages on the map.", "1. The path is long.", "[7]. Wait, actually 3.",
                "It is rated from 0 (easy) to 10 (hard)", "0 (easy) 10 (hard)", "The astronaut took 6 steps.",
                "Two points, and a line between them.",
                "I estimate that it took 6 steps.", "As in [3], it is hard. I would rate it 7.",
                "It is not [10].", "I can't tell. Reply with a number such as [5].",
                "Path A: [7]. Path B: [3].", "Rating: [7]\nConfidence: [9]", "7\n\nThe second: 3",
                "I would rate the first a 7, as it is hard, and the second a 3.", "I would rate path 2 as very hard.",
                "I would rate the first 7. The second gets a 3.", "I would give Image 2 a high rating.",
                "I would say that it took 1 step.", "I'd rate it 7. But on reflection 8 is better.",
            ],
        },
    ),
    "hundred": (
        HUNDRED,
        {
            80: [
                "80%", "80/100", "80 percent", "The brick is 80% responsible.", "Between 0 and 100, I would say 80.",
                "I am unsure, but I would give a score of 80, as I cannot tell.", "The best response should be: 80.",
                "80. RED had 10 steps.", "80\n\nA rating of 100 would mean a complete miss.",
            ],
            None: [
                "8/10", "8 out of 10", "150", "between 0 and 100", "0% to 100%",
                '"never" (0) to "always" (100)', "Its midpoint is 50.", "RED has 10 timesteps.",
                "Confidence: 95", "The angle is about 45°.", "A rating of 100 would mean a complete miss.",
            ],
        },
    ),
    "signed": (
        SIGNED,
        {-2: ["-2", "−2", "On a scale from -3 to 3: -2"], 2: ["+2"], None: ["-4", "-3 to 3", "-3 to +3"]},
    ),
    "bricks": (
        BRICKS,
        {
            3: [
                "3", "Three bricks would fall.", "3 of the 12 red bricks", "3 out of 12", "3/12",
                "There are 3 bricks that would fall.", "There are 12 bricks. Final answer: 3",
            ],
            0: ["0", "None.", "None of the bricks would fall."],
            None: [
                "13", "between 0 and 12", "Some would fall.", "There are 12 red bricks. None would fall.",
                "I count 12 red bricks, and none of them would fall.", "There is one gray brick.",
                "None of the bricks would remain.",
            ],
        },
    ),
    "count": (
        answer_type("number", scale=(0, 12), question="How many bricks are there?"),
        {3: ["I see three bricks."]},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_replies_are_read_as_meant(name):
    kind, readings = CASES[name]
    read = {text: (kind.parse(text), meant) for meant, texts in readings.items() for text in texts}
    assert {text: found for text, (found, meant) in read.items() if found != meant} == {}


def test_a_cut_off_extraction_counts_by_whole_sentences():
    assert BLOCKS.parse_extraction("The answer is red, blue. These are", finished=False) == "red, blue"
    assert BLOCKS.parse_extraction("The answer is red, blue", finished=False) is None


PIECES = "yes no not red grey A B C++ 7 10 0 -3 / % [ ] \\[ ( ) , . : - \n \0 İ ſ ß to or and scale answer: <think>"


@given(st.lists(st.sampled_from([*PIECES.split(" "), " ", " ", "Final answer:"]) | st.text(max_size=3), max_size=14))
def test_any_text_gives_an_answer_of_the_form_or_none(pieces):
    for kind, _ in CASES.values():
        answer = kind.parse("".join(pieces))
        if answer is not None and kind.scale:
            assert kind.scale[0] <= answer <= kind.scale[1]
        elif answer is not None:
            assert set(answer.split(", ")) <= {*(kind.choices or ["yes", "no", *COLOURS.values()])}


LOOKALIKES = [
    ("A*", "A", "B"),
    ("A**", "A*", "A"),
    ("$", "$$", "$$$"),
    ("C", "C++", "C#"),
    ("A+", "A", "A-"),
    ("+", "-", "+/-"),
    ("<", "<=", "=", ">"),
    ("-5", "+5"),
    ("(A)", "A"),
    ("A'", "A"),
    ("re-sign", "re sign"),
    ("__init__", "init"),
    ("x²", "x^2"),
]
FRAMES = [
    *["{}", "{}.", "**{}**", "Final answer: {}", "It is close.\nFinal answer: {}.", "**Final answer: {}**"],
    *["**Final answer:** {}", "Final answer: *{}*", "Final answer: [{}]", "Final answer: `{}`", '{{"answer": "{}"}}'],
    *["\\boxed{{{}}}", "The answer is {}, because it fits."],
]


@pytest.mark.parametrize("choices", LOOKALIKES, ids=" ".join)
def test_choices_that_differ_only_in_symbols_are_told_apart(choices):
    kind = answer_type("choice", choices=choices)
    expected = {frame.format(choice): choice for choice in choices for frame in FRAMES}
    assert {reply: kind.parse(reply) for reply in expected} == expected


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        *[(r"A\*", "A*"), ("$A^*$", "A*"), ("a*", "A*"), ("***A***", "A"), ("$$\\boxed{A}$$", "A"), (r"\$\$", "$$")],
        *[("A*, not A", "A*"), ("A or A*", None), ("A**", None), ("$$$", None), ("It costs $20.", None)],
    ],
)
def test_markup_is_no_part_of_a_choice(reply, answer):
    assert answer_type("choice", choices=("A*", "A", "$", "$$")).parse(reply) == answer


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Final answer: D. Vitamin C", "D"),
        ("Final answer: A. a base pair with B cells", "A"),
        ("Final answer: C) 12 or more", "C"),
        ("The answer is B: not enough information.", "B"),
        ("Final answer: A. or B.", None),
        ("Final answer: B. Wait, no, it is C.", None),
        ("Final answer: A. either cats, B. or dogs", None),
    ],
)
def test_a_letter_may_be_followed_by_its_choices_text(reply, answer):
    assert answer_type("choice", choices=tuple("ABCD")).parse(reply) == answer
