import random
import shutil
from pathlib import Path

import genai_prices
import pytest

import woc_ray
from tests.fake_api import INPUT_TOKENS, OUTPUT_TOKENS, TRANSIENT
from tests.helpers import draw, started, study_of, summary, wait_for
from woc_ray.sampling.forecast import forecast

PRICES = {"input": 10, "output": 100}
PRICED = [{"name": "openai:x", "prices": PRICES}, {"name": "anthropic:x", "prices": PRICES}]


def bill(calls):
    return sum(INPUT_TOKENS * 10 + len(call.texts) * OUTPUT_TOKENS * 100 for call in calls) / 1e6


def test_the_cost_is_the_servers_bill(api):
    usage = draw(n=30, models=PRICED).run.to_dict()["usage"]
    assert sum(row["cost"] for row in usage) == pytest.approx(bill(api.calls + api.probes))


def test_list_prices_count_cached_tokens_apart(api):
    api.usage = {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200}
    known, unknown = draw(n=1, models=["anthropic:claude-sonnet-4-5", "anthropic:x"]).run.to_dict()["usage"]
    assert known["cost"] == pytest.approx((80 * 3 + 1000 * 0.3 + 200 * 3.75 + 40 * 15) / 1e6)
    assert unknown["cost"] is None


def test_a_broken_price_list_loses_no_reply(api, monkeypatch):
    monkeypatch.delattr(genai_prices, "calc_price")
    results = draw(n=3, models=["anthropic:claude-sonnet-4-5"]).run.to_dict()
    assert (results["complete"], results["usage"][0]["cost"]) == (True, None)


def test_the_cap_holds_over_models_and_resumes_and_is_nearly_all_used(api):
    settings = {"n": 500, "models": PRICED, "max_tokens": 100}
    assert all("--max-cost" in reason for reason in draw(max_cost=0.5, **settings).reasons)
    assert 0.47 < bill(api.calls + api.probes) <= 0.5
    sent = api.count
    assert draw(**settings).reasons  # leaving the flag out lifts nothing
    assert api.count <= sent + 2
    assert bill(api.calls + api.probes) <= 0.5
    draw(max_cost=0.8, **settings)
    assert 0.77 < bill(api.calls + api.probes) <= 0.8
    assert [row["cost_at_risk"] for row in summary()["usage"]] == [0, 0]
    assert draw(max_cost=100, **settings).run.complete


@pytest.mark.parametrize(
    ("other", "delay"),
    [({"max_tokens": 2000}, 0), ({}, 0.2)],
    ids=["a reply may cost much of the cap", "the model is slow"],
)
def test_a_model_cannot_spend_anothers_share_of_the_cap(api, other, delay):
    api.delay = lambda call: delay * call.anthropic
    models, spent = [PRICED[0], PRICED[1] | other], 0
    for cap in (0.5, 0.8):
        draw(n=5000, models=models, max_tokens=100, max_cost=cap)
        assert 0.9 * cap < bill(api.calls + api.probes) <= cap
        before, spent = spent, bill(call for call in api.calls if call.anthropic)
        assert spent > before + 0.09  # half of the new money, or less by what its last request must reserve


def test_a_raised_cap_goes_to_the_model_that_is_behind(api):
    draw(n=5000, models=PRICED[:1], max_tokens=100, max_cost=0.3)
    draw(n=5000, models=PRICED, max_tokens=100, max_cost=0.5)
    assert bill(call for call in api.calls if call.anthropic) > 0.18


def test_what_one_model_does_not_need_goes_to_the_other(api):
    api.delay = lambda call: 0.05 * call.anthropic
    models = [PRICED[0], PRICED[1] | {"prices": {"input": 0.1, "output": 1}}]
    assert draw(n=100, models=models, max_tokens=100, max_cost=0.5).run.complete
    assert bill(call for call in api.calls if not call.anthropic) > 0.4


@pytest.mark.parametrize("moved", [[0], [1], [0, 1]], ids=["the first", "the last", "all"])
@pytest.mark.parametrize("question", ["How many beans?", "Another?"])
def test_moving_a_ledger_file_away_frees_no_money(api, moved, question):
    settings = {"n": 500, "models": PRICED[:1], "max_tokens": 100}
    for cap in (0.25, 0.5):
        draw(max_cost=cap, **settings)
    files = sorted(Path("run/requests").iterdir())
    for position in moved:
        shutil.move(files[position], ".")
    assert "cost cap is reached" in draw(questions=[question], **settings).reasons[0]
    assert bill(api.calls + api.probes) <= 0.5
    draw(questions=[question], max_cost=2, **settings)
    assert 0.9 < bill(api.calls + api.probes) <= 2


def test_restoring_a_ledger_file_restores_its_exact_cost(api, capsys):
    settings = {"n": 500, "prices": PRICES, "max_tokens": 100, "out": "run"}

    def ask(cap):
        with pytest.raises(woc_ray.IncompleteRun):
            woc_ray.ask("a", "openai:x", max_cost=cap, **settings)
        return capsys.readouterr().err

    ask(0.5)
    shutil.move("run/requests", "away")
    assert f"lacks the cost of {sum(len(call.texts) for call in api.calls)} stored replies" in ask(0.8)
    shutil.move("away", "run/requests")
    assert "lacks" not in ask(0.8)
    assert 0.77 < bill(api.calls + api.probes) <= 0.8


def test_a_request_whose_answer_was_lost_counts_against_the_cap(api, impatient):
    luck = random.Random(1)
    api.fault = lambda call: TRANSIENT[luck.choice(["drop", "half json"])]() if luck.random() < 0.3 else None
    draw(n=500, models=PRICED[1:], max_tokens=OUTPUT_TOKENS, max_cost=0.3)
    assert api.count * (INPUT_TOKENS * 10 + OUTPUT_TOKENS * 100) / 1e6 <= 0.3
    assert summary()["usage"][0]["cost_at_risk"] > 0


def test_the_cap_counts_what_was_in_flight_at_a_kill(api):
    command = ["ask", "a", "-m", "anthropic:x", "-n", 500, "--price", "10,100", "--max-tokens", OUTPUT_TOKENS]
    command += ["--max-cost", 0.2, "--out", "run"]
    api.fault = lambda call: "hang" if call.number else None
    with started(*command):
        wait_for(lambda: api.count > 15)
    api.fault = lambda call: None
    with started(*command) as again:
        assert again.wait() == 1
    assert 20 < api.count <= 0.2 / ((INPUT_TOKENS * 10 + OUTPUT_TOKENS * 100) / 1e6)


def test_what_was_spent_before_the_price_was_known_counts(api):
    draw(n=50, models=["anthropic:x"], max_tokens=100)
    draw(n=500, models=PRICED[1:], max_tokens=100, max_cost=0.3)
    assert 0.27 < bill(api.calls + api.probes) <= 0.3


def test_a_cap_with_an_unknown_price_is_refused(api):
    with pytest.raises(woc_ray.InputError, match="price of openai:x is not known"):
        draw(max_cost=1)
    assert api.count == 0


def test_a_forecast_counts_only_what_is_missing_and_learns_the_length(api, tmp_path):
    models = [{"name": "anthropic:x", "prices": PRICES, "rpm": 6000}]
    (fresh,) = forecast(study_of(n=100, models=models), "run")["models"]
    assert (fresh["requests"], fresh["measured"], api.count, list(tmp_path.iterdir())) == (100, False, 0, [])

    draw(n=20, models=models)
    (rest,) = forecast(study_of(n=100, models=models), "run")["models"]
    draw(n=100, models=models)
    assert (rest["requests"], rest["output_tokens"]) == (80, 80 * OUTPUT_TOKENS)
    assert rest["cost"] == pytest.approx(bill(api.calls[20:]), rel=0.05)
    assert rest["seconds"] == pytest.approx(0.8, rel=0.05)


@pytest.mark.parametrize("usage", [{"completion_tokens": 1000}, {"total_tokens": INPUT_TOKENS + 1000}])
def test_the_cap_holds_on_a_server_that_bills_past_the_token_cap(api, usage):
    api.honours_n, api.usage, api.delay = False, usage, lambda call: 0.05
    draw(n=100, models=PRICED[:1], max_tokens=50, max_cost=1)
    assert 0.5 < api.count * (INPUT_TOKENS * 10 + 1000 * 100) / 1e6 <= 1


def test_a_forecast_counts_extractions_that_are_certain():
    (model,) = forecast(study_of(n=100, models=["anthropic:x"], extract="always"), "run")["models"]
    assert (model["replies"], model["requests"]) == (100, 200)


@pytest.mark.parametrize("model", PRICED, ids=["several choices a request", "one"])
@pytest.mark.parametrize("max_tokens", [400, OUTPUT_TOKENS], ids=["most money comes back", "none does"])
def test_the_last_of_the_money_buys_samples_that_count(api, model, max_tokens):
    """A sample counts only once all those before it are in, and the cap may never be raised."""
    luck = random.Random(1)
    api.rpm, api.delay = 10**7, lambda call: luck.uniform(0, 0.02)
    estimates = draw(n=2000, models=[model], max_tokens=max_tokens, max_cost=2).run.estimates
    assert estimates.n.item() > 380
    assert estimates.n_ahead.item() < 10


@pytest.mark.parametrize("rpm", [6000, 10**7], ids=["waiting for the pace", "waiting for money"])
def test_a_question_that_recovers_from_faults_gets_its_share_of_the_cap(api, rpm):
    faults = iter([TRANSIENT["500"]] * 6)
    api.delay = lambda call: 0.05
    api.fault = lambda call: next(faults, lambda: None)() if call.number > 7 and "flaky" in call.prompt else None
    models = [PRICED[1] | {"rpm": rpm}]
    estimates = draw(questions=["flaky", "b"], n=2000, models=models, max_tokens=400, max_cost=1).run.estimates
    assert estimates.n.min() > 80


def test_a_slow_model_under_a_cap_pays_for_no_sample_beyond_a_gap(api):
    api.delay = lambda call: 0.1
    draw(n=5000, models=PRICED[1:], max_tokens=100, max_cost=0.25)
    (row,) = summary()["estimates"]
    assert (row["n"], row["n_ahead"]) == (api.count, 0)


def test_prices_of_zero_do_not_lift_the_cap_where_the_server_reports_a_cost(api):
    api.honours_n, api.usage = False, {"cost": 0.01}
    draw(n=200, models=[{"name": "openai:x", "prices": {"input": 0, "output": 0}}], max_cost=0.1)
    assert 0.05 < summary()["usage"][0]["cost"] <= 0.1
