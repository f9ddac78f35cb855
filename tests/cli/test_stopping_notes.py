import re
from collections import Counter

import pytest

from tests.cli.test_commands import call  # noqa: F401
from tests.helpers import draw, sampled
from woc_ray.cli.runner import print_run
from woc_ray.cli.tables import stopping_notes
from woc_ray.stats import sequence_interval
from woc_ray.stopping import Margin
from woc_ray.store.tally import Outcome, Tally

PRICED = {"name": "openai:x", "prices": {"input": 1, "output": 10}}


def test_results_say_what_settled_and_what_was_saved(api, capsys):
    def reply(request, seed):
        answers = {"same": 7, "wide": seed % 100 * 10, "zero": seed % 3 - 1, "mute": "no idea"}
        return f"Final answer: {answers[request.prompt.split()[0]]}"

    api.reply = reply
    run = draw(
        questions=["same", "wide", "zero", "mute"], models=[PRICED], n=30, until="5%", extract="never", seed=1
    ).run
    found = run.to_dict()
    same, wide, *others = found["estimates"]
    assert (same["stopping"], same["stopping_index"], same["n_saved"]) == ("settled", 13, 17 - same["n_ahead"])
    assert {(row["stopping"], row["stopping_index"], row["n_saved"]) for row in (wide, *others)} == {
        ("ceiling", None, 0)
    }
    answers = sampled().query("question_id == @wide['question_id']").value
    assert (wide["low"], wide["high"]) == sequence_interval(Counter(answers))
    usage = found["usage"][0]
    assert usage["cost_saved"] == pytest.approx(usage["cost"] / len(run.samples) * same["n_saved"], rel=1e-4)
    print_run(run, as_json=False)
    out = capsys.readouterr().out
    told = ("1 settled, 3 hit the ceiling", f"saved {same['n_saved']} of 120", "saved about $", "confidence sequence")
    assert all(part in out for part in (*told, "gives no answer", "without the % sign", "A larger -n")), out


def test_without_a_margin_nothing_is_said_of_stopping(api, capsys):
    run = draw(models=[PRICED], n=20).run
    found = run.to_dict()
    assert {found["estimates"][0][key] for key in ("until", "stopping", "stopping_index", "n_saved")} == {None}
    assert found["usage"][0]["cost_saved"] is None
    print_run(run, as_json=False)
    assert "sequence" not in capsys.readouterr().out


def test_the_saving_is_out_of_the_ceiling_whatever_is_missing():
    tally = Tally(Margin.parse("10%"))
    tally.give_up(3)
    for index in {*range(14)} - {3}:
        tally.add(index, Outcome(7.0, None, "ok", "stop", "reply"))
    row = {"until": "10%", "stopping": "settled", "n": tally.n, "n_ahead": 0, "n_given_up": 1, "greedy_status": None}
    row |= {"n_missing": tally.n_missing(100), "n_saved": 100 - tally.stopping_index}
    assert "saved 86 of 100 samples" in next(stopping_notes([row]))


def test_a_dry_run_says_that_it_prices_the_ceiling(api, call):  # noqa: F811
    ask = ("ask", "How many?", "-m", "openai:x", "-n", 9000, "--price", "1,10", "--max-cost", 1, "--dry-run")
    fixed, early = call(*ask)[1], call(*ask, "--until", "10%")[1]
    assert ("ceiling" in fixed, "expect the run to stop" in fixed) == (False, True)
    assert ("ceiling" in early, "expect the run to stop" in early) == (True, False)


def test_progress_does_not_count_saved_replies_as_drawn(api, call):  # noqa: F811
    api.reply = lambda request, seed: "Final answer: 7"
    err = call("ask", "How many?", "-m", "openai:x", "-n", 500, "--until", "10%")[2]
    drawn = sum(len(request.texts) for request in api.calls)
    done, total = map(int, re.findall(r"(\d+)/(\d+) replies", err)[-1])
    assert 13 <= done == total <= drawn < 500
