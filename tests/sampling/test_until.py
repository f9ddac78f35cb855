import json
import random
from pathlib import Path

import pytest

import woc_ray
from tests.helpers import draw, sampled, summary
from woc_ray.stopping import Margin, Stopper


def stop_of(values, margin):
    stopper = Stopper(Margin.parse(margin))
    return next(count for count, value in enumerate(values, 1) if stopper.add(value))


def recorded_stops(out="run"):
    return [crowd["stopping_index"] for crowd in json.loads(Path(out, "run.json").read_text())["crowds"].values()]


def test_a_crowd_stops_where_its_prefix_settles_whatever_arrives_first(api):
    api.honours_n = False
    api.delay = lambda call: 0.03 * (random.Random(call.body["seed"]).random() > 0.5)
    ending = draw(n=100_000, until="15%", seed=3)
    values, (estimate,) = sampled().value.tolist(), summary()["estimates"]
    assert (ending.reasons, ending.run.complete) == ([], True)
    assert recorded_stops() == [estimate["n"]] == [stop_of(values, "15%")]
    assert estimate["median"] == sorted(values[: estimate["n"]])[(estimate["n"] - 1) // 2]
    assert len(values) <= 1.3 * estimate["n"]


def test_a_tighter_margin_carries_on_and_a_looser_one_takes_nothing_back(api):
    draw(n=100_000, until="30%", seed=1)
    (loose,) = recorded_stops()
    draw(n=100_000, until="15%", seed=1)
    (tight,), sent = recorded_stops(), api.count
    assert loose < tight == stop_of(sampled().value, "15%")
    assert sum(len(call.texts) for call in api.calls) == len(sampled()) + 1

    draw(n=100_000, until="30%", seed=1)
    assert (recorded_stops(), summary()["estimates"][0]["n"], api.count) == ([tight], tight, sent)

    draw(n=5, seed=1)  # adds nothing, so the interval must still allow for the early stop
    assert summary()["estimates"][0]["until"] == "30%"

    draw(n=2 * tight, seed=1)
    assert (recorded_stops(), summary()["estimates"][0]["n"]) == ([None], 2 * tight)


def test_each_crowd_stops_by_itself_and_the_ceiling_ends_the_rest(api):
    def reply(call, seed):
        answers = {"Same": "0", "Peak": ["-10", "1000"][seed % 2], "Mute": "no idea"}
        return f"Final answer: {answers[call.prompt[:4]]}"

    api.reply = reply
    ending = draw(questions=["Same?", "Peaks?", "Mute?"], n=60, until="5", extract="never")
    assert (ending.run.complete, recorded_stops()) == (True, [13, None, None])
    assert sampled().groupby("question_id").size().to_dict() == dict(
        zip(ending.run.estimates.question_id, [13, 60, 60], strict=True)
    )


def test_counts_and_ratings_stop_early_beside_labels_that_are_drawn_to_the_ceiling(api):
    api.reply = lambda call, seed: "Yes" if call.prompt.startswith("Will") else "Final answer: 7"
    questions = [
        {"question": "How many?"},
        {"question": "Will it fall?", "type": "yes_no"},
        {"question": "How good?", "type": "rating", "scale": [0, 10]},
    ]
    ending, sent = draw(questions=questions, n=40, until="10%"), api.count
    assert (ending.reasons, ending.run.complete) == ([], True)
    assert [(row["estimate"], row["n"], row["stopping"], row["n_saved"]) for row in summary()["estimates"]] == [
        (7, 13, "settled", 27),
        ("yes", 40, None, None),
        (7, 13, "settled", 27),
    ]
    assert (draw(questions=questions, n=40, until="10%").run.complete, api.count) == (True, sent)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"until": "0%"}, "margin above zero"), ({"until": 5, "batch": True}, "Leave one of them out")],
)
def test_a_margin_that_cannot_work_is_refused(api, options, message):
    with pytest.raises(woc_ray.InputError, match=message):
        woc_ray.ask("Beans?", "openai:x", **options)
    assert api.count == 0
