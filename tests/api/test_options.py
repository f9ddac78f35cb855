import inspect
import logging
import os
import re
from pathlib import Path

import pytest

import woc_ray
from tests.fake_api import error
from woc_ray import InputError, Model, Prices
from woc_ray.api.compose import compose
from woc_ray.cli.commands import parser
from woc_ray.study import label_of

pytestmark = pytest.mark.usefixtures("no_ray")


@pytest.mark.parametrize("function", [woc_ray.run, woc_ray.ask])
def test_help_shows_and_explains_every_argument(function):
    explained = re.findall(r"^    (\w+): ", function.__doc__.partition("Raises:")[0], re.MULTILINE)
    assert explained == list(inspect.signature(function).parameters)


def test_a_study_explains_every_setting():
    assert set(re.findall(r"^    (\w+): ", inspect.getdoc(woc_ray.Study), re.MULTILINE)) == {
        *woc_ray.Study.model_fields
    }


def test_each_flag_of_run_has_a_keyword_and_each_keyword_a_flag():
    flags, keywords = vars(parser().parse_args(["run", "marbles"])), inspect.signature(woc_ray.run).parameters
    assert flags.keys() - keywords.keys() == {"main", "version", "json", "dry_run", "table"}
    assert keywords.keys() - flags.keys() == {"progress"}


@pytest.mark.parametrize("kind", [InputError, TypeError])
@pytest.mark.parametrize(
    ("function", "option", "message"),
    [
        (woc_ray.run, "max_costs", "run.. has no option 'max_costs'. Did you mean 'max_cost'"),
        (woc_ray.run, "images", "no option 'images'"),
        (woc_ray.ask, "photos", "ask.. has no option 'photos'"),
        (woc_ray.ask, "name", "no option 'name'"),
    ],
)
def test_an_unknown_option_fails_by_name_before_anything_is_sent(api, kind, function, option, message):
    with pytest.raises(kind, match=message):
        function("marbles", "openai:x", **{option: None})
    assert (api.count, os.listdir()) == (0, [])


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({"models": "gpt-4o"}, "models: 'gpt-4o' needs a prefix"),
        ({"max_tokens": 0}, "max_tokens: should be"),
        ({"rpm": -1}, "rpm: should be"),
        ({"prices": {"input": 1}}, "prices"),
    ],
)
def test_a_bad_value_is_refused_by_its_keyword(options, start):
    with pytest.raises(InputError, match=f"^{start}"):
        woc_ray.run("marbles", **{"models": "openai:x"} | options)


def test_prices_are_those_of_every_api_model(api):
    run = woc_ray.ask("How many?", "openai:x", n=2, prices=Prices(input=1e6, output=0), max_cost=1e6)
    (usage,) = run.to_dict()["usage"]
    assert usage["cost"] == pytest.approx(usage["input_tokens"])


def top(counts):
    return max(counts)


@pytest.mark.parametrize("aggregators", [top, [top], "mine.py:top", ("mine.py:top",)])
def test_aggregators_are_functions_or_names_alone_or_in_a_list(api, aggregators):
    Path("mine.py").write_text(inspect.getsource(top))
    run = woc_ray.ask("How many?", "openai:x", n=9, aggregators=aggregators)
    assert run.estimates.aggregates.item() == {"top": run.samples.query("decoding == 'sample'").value.max()}


def test_a_run_that_stops_short_has_its_aggregates_too(api):
    api.fault = lambda sent: error(402, "no credit") if sent.number > 2 else None
    with pytest.raises(woc_ray.IncompleteRun) as stopped:
        woc_ray.run(woc_ray.Study(questions="How many?"), "anthropic:x", n=9, aggregators=top)
    assert stopped.value.run.estimates.aggregates.item().keys() == {"top"}


def test_engine_arguments_are_added_to_each_engines_own():
    models = [Model(name="local:a/b", engine_args={"dtype": "float32", "threads": 1}), "openai:x"]
    study = compose("marbles", models, engine_args={"threads": 2})
    assert [model.engine_args for model in study.models] == [{"dtype": "float32", "threads": 2}, {}]


STUDY = """
questions: marbles
models:
  - {name: "openai:x", alias: near, rpm: 1}
  - {name: "openai:x", alias: far, rpm: 2}
  - {name: "openai:y", rpm: 3}
"""


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("far", {"far": 2}),
        ("openai:x", {"near": 1, "far": 2}),
        (["far", "openai:x"], {"far": 2, "near": 1}),
        (["openai:y", "near", "openai:z"], {"openai:y": 3, "near": 1, "openai:z": None}),
    ],
)
def test_a_name_or_an_alias_selects_a_studys_models_with_their_settings(names, expected):
    Path("s.yaml").write_text(STUDY)
    assert [(label_of(model), model.rpm) for model in compose("s.yaml", names).models] == list(expected.items())


def test_a_misspelt_alias_gets_a_suggestion():
    Path("s.yaml").write_text(STUDY)
    with pytest.raises(InputError, match="Did you mean 'near'"):
        compose("s.yaml", "naer")


@pytest.mark.parametrize("verbose", [True, False])
def test_only_verbose_shows_the_debug_log_and_only_during_the_run(api, capsys, verbose):
    log = logging.getLogger("woc_ray.test")
    api.reply = lambda call, seed: log.debug("sent \x1b[2J") or "Final answer: 1"
    woc_ray.ask("How many?", "openai:x", n=1, verbose=verbose, progress=False)
    log.debug("afterwards")
    out, err = capsys.readouterr()
    assert bool(re.search(r"^\d\d:\d\d:\d\d\.\d{3} sent \\x1b\[2J$", err, re.MULTILINE)) == verbose
    assert (out, "afterwards" in err, "\x1b" in err) == ("", False, False)
