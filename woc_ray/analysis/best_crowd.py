"""The study file that `woc calibrate --budget` writes for the best crowd at a price."""

import os
from pathlib import Path
from typing import Any

import yaml

from woc_ray import answers
from woc_ray.analysis.contents import Contents
from woc_ray.analysis.frontier import FrontierRow
from woc_ray.analysis.known_pool import KnownPool, kind_of
from woc_ray.analysis.member_costs import Costs
from woc_ray.analysis.weighting import MIN_QUESTIONS_FOR_GAIN
from woc_ray.errors import InputError
from woc_ray.store import checksum
from woc_ray.study import Question, label_of
from woc_ray.wording import agreeing, counted, dollars

FILE_NAME = "best-crowd.yaml"
_EXAMPLES = 3  # all the pilot's questions would be paid for a second time
_LAST_LINE = "# While this file is as it was written, `woc calibrate --budget` may replace it: "


def require_prices(run: Contents, pool: KnownPool, costs: Costs) -> None:
    """Raise InputError unless the run can say what a budget in dollars buys."""
    without = "Without --budget, the frontier is given in"
    if run.manifest.imported:
        raise InputError(
            f"Imported samples have no prices or prompts, so no study can be written from them. {without} samples."
        )
    if costs.unpriced:
        lacking = agreeing(len(costs.unpriced), "[has|have] no known price")
        raise InputError(
            f"--budget is in dollars, and {', '.join(costs.unpriced)} {lacking}. Run the pilot again with --price, or "
            f"with `prices` in its study file: nothing is drawn twice. {without} {costs.unit}."
        )
    if costs.unit != "dollars":
        raise InputError(f"--budget is in dollars, and this run's models cost none. {without} {costs.unit}.")
    if len(pool.examples) < MIN_QUESTIONS_FOR_GAIN:
        raise InputError(
            f"The pilot is too small to tell what to buy: it has {counted(len(pool.examples), 'question')} with a "
            f"true answer, and needs {MIN_QUESTIONS_FOR_GAIN}. Add questions, or leave out --budget."
        )


def study_file(run: Contents, pool: KnownPool, crowd: FrontierRow) -> bytes:
    """Return a study that asks this crowd as the pilot did, with a few of the pilot's questions as examples."""
    study = run.manifest.study
    models = [model for model in study.models if label_of(model) in crowd["models"]]
    variants = [variant for variant in study.variants if variant.name in crowd["variants"]]
    member = next(
        each for each in pool.members if (each.model, each.variant) == (label_of(models[0]), variants[0].name)
    )
    asked = [
        each.question
        for each in run.results
        if (each.entry.model, each.entry.variant, each.entry.condition)
        == (member.model, member.variant, member.condition)
        and kind_of(each) == pool.kind
    ]
    settings = {
        "n": crowd["n"],
        "greedy": False,
        **study.model_dump(mode="json", include={"max_tokens", "extract", "batch"}, exclude_defaults=True),
        "models": [model.model_dump(mode="json", exclude_defaults=True) for model in models],
        "variants": [{"name": each.name} | each.model_dump(mode="json", exclude_defaults=True) for each in variants],
    }
    for model in settings["models"]:
        if "chat_template" in model:
            model["chat_template"] = os.path.abspath(model["chat_template"])
    questions = [_question(each, crowd["variants"], member.condition) for each in asked[:_EXAMPLES]]
    for key in ("type", "unit"):  # so that they outlast the examples, and the calibration fits the user's own questions
        if key in questions[0] and len({getattr(each, key) for each in asked}) == 1:
            settings[key] = questions[0][key]
    text = (
        f"# The best crowd for {dollars(crowd['budget'])} a question. At the pilot's prices and lengths, it costs "
        f"{dollars(crowd['cost'])}.\n{_as_yaml(settings)}\n"
        "# These are examples from the pilot. Put your own in their place, as in `questions: /path/to/new.csv`.\n"
        f"{_as_yaml({'questions': questions})}\n{_LAST_LINE}"
    )
    return checksum.with_checksum(text.encode() + checksum.BLANK + b"\n")


def is_as_written(content: bytes) -> bool:
    """Return whether a file is one of these studies, and nobody has changed it."""
    return _LAST_LINE.encode() + checksum.BLANK[:-8] in content and checksum.is_intact(content)


def _question(question: Question, variants: list[str], condition: str) -> dict[str, Any]:
    """Return a question's settings, with paths that hold wherever the file is."""
    row = question.model_dump(mode="json", exclude_defaults=True, exclude={"images", "prompts"})
    if question.images and condition != "verbal":
        row["images"] = [os.path.abspath(image) for image in question.images]
    if prompts := {name: prompt for name, prompt in question.prompts.items() if name in variants}:
        row["prompts"] = prompts
    if "type" in row:
        row["type"] = answers.relative_to(row["type"], Path.cwd())
    return row


def _as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
