"""Other wordings of the trials: the variants of the prompting analysis, and those from `--prompts FILE`."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from woc_ray.errors import InputError, did_you_mean
from woc_ray.experiments.cognition import astronaut, michotte
from woc_ray.experiments.cognition.trial import NUMBER_ONLY, PARTS, PERCENT, UP_TO_TEN, Trial
from woc_ray.inputs.text import read_bytes, read_text
from woc_ray.study import validated

DEFAULT = "default"
# These variants ask for the costs and rewards of astronaut 1a. Each has a context and a way of answering.
CONDITIONS = {
    f"{context}_{response}": (context, response)
    for response in ("single_number", "step_by_step")
    for context in ("standard", "simplified")
}
# These ask the Michotte counterfactual. `QUOTING` are the study's; ours differ from "quoted" by one character.
QUOTING = ("quoted", "unquoted", "unquoted_no_article")
ONE_CHARACTER: dict[str, Callable[[str], str]] = {
    "last_character_dropped": lambda prompt: prompt[:-1],
    "space_added": lambda prompt: prompt + " ",
}
CHARACTERS = (*QUOTING, *ONE_CHARACTER)
VARIANTS = (DEFAULT, *CONDITIONS, *CHARACTERS)
GROUPS = {"prompting": tuple(CONDITIONS), "characters": CHARACTERS, "all": VARIANTS}

_CONTEXTS = {
    "standard": astronaut.PARTS["a"].context,
    "simplified": (
        "This is a board of squares, and crossing a square takes one step. An astronaut, the small figure in the "
        "middle of the right edge, has walked there along the black line from the middle of the left edge. A square's "
        "color tells its terrain, and some terrains tire this astronaut more than others. A black square may hold a "
        "package: an orange cylinder or a white cube. The astronaut needs neither, and collects one only if it is "
        "worth the effort. The astronaut knew the whole board before setting out. "
    ),
}
_RESPONSES = {
    "single_number": NUMBER_ONLY,
    "step_by_step": "Reason it out one step at a time, and end your reply with one number in square brackets.",
}


def is_asked(trial: Trial, variant: str) -> bool:
    if variant in CONDITIONS:
        return trial.part == "astronaut_1a" and trial.pool is not None
    return variant == DEFAULT or (trial.part, trial.question) == ("michotte", "counterfactual")


def built_in_prompt(trial: Trial, variant: str) -> str:
    """Return our wording of a trial. `variant` is `DEFAULT`, one of `CONDITIONS` or one of `QUOTING`."""
    if variant in CONDITIONS:
        context, response = CONDITIONS[variant]
        return f"{_CONTEXTS[context]}{astronaut.rating_question(trial.question)} {_RESPONSES[response]}"
    unquoted = michotte.COUNTERFACTUAL.replace('"', "")  # the context keeps its quotation marks
    changed = {"unquoted": unquoted, "unquoted_no_article": unquoted.replace("the following", "following")}
    return michotte.CONTEXT + changed[variant] if variant in changed else trial.prompt


# The rest of this module reads a prompts file, whose form docs/cognition.md gives.

_LIMIT = "{num_blocks}"
_WORDED_BY_IMAGE = ("outcome", "counterfactual")  # pools in which an image gets one of the questions
_PREFERRED_MODEL = "gpt4"  # where a condition's wording differs between the study's models

Text = Annotated[str, Field(pattern=r"\S")]


class _Asked(BaseModel):
    id: str
    images: Annotated[list[int] | None, BeforeValidator(lambda given: None if given == "all" else given)] = None
    pool: str | None = None
    answer: dict[str, Any] = {}

    def covers(self, trial: Trial) -> bool:
        return self.images is None or trial.image in self.images


class _DefaultQuestion(_Asked):
    text: Text
    num_blocks: dict[float, int] = {}


class _WordedPart(BaseModel):
    context: str = ""
    prefix: str = ""
    questions: list[_DefaultQuestion]


class _ResponseFormat(BaseModel):
    prefix: str = ""
    suffix: str = ""


class _Condition(BaseModel):
    context: str
    response: str
    wording: dict[str, str] = Field(min_length=1)


class _WordedQuestion(_Asked):
    text: dict[str, Text]


class _Analysis(BaseModel):
    contexts: dict[str, str]
    responses: dict[str, _ResponseFormat]
    conditions: list[_Condition]
    questions: list[_WordedQuestion]


class _Change(BaseModel):
    id: str
    text: Text


class _Characters(BaseModel):
    context: str = ""
    variants: list[_Change]


class _PromptsJson(BaseModel):
    experiments: dict[str, _WordedPart]
    prompt_analysis: _Analysis | None = None
    character_variants: _Characters | None = None


class PromptsFile:
    """Exact wording, read from a JSON file."""

    def __init__(self, path: Path) -> None:
        try:
            given = json.loads(read_text(path))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from None
        if not isinstance(given, dict) or "experiments" not in given:
            raise InputError(f"{path} has no 'experiments'. docs/cognition.md gives the form of a prompts file.")
        self._path, self._contents = path, validated(_PromptsJson, given, str(path))
        self.wording = f"{path.name}, SHA-256 {hashlib.sha256(read_bytes(path)).hexdigest()[:12]}"
        if unknown := sorted(self._contents.experiments.keys() - set(PARTS)):
            raise InputError(f"{path}: '{unknown[0]}' is not an experiment. {did_you_mean(unknown[0], PARTS)}")

    def require_known_questions(self, trials: list[Trial]) -> None:
        """Refuse a misspelt question id, which would otherwise leave that question out."""
        for part, experiment in self._contents.experiments.items():
            known = {trial.question for trial in trials if trial.part == part}
            for question in experiment.questions if known else ():
                if question.id not in known:
                    advice = did_you_mean(question.id, known)
                    raise InputError(f"{self._path}: {part} has no question '{question.id}'. {advice}")

    def prompt(self, trial: Trial, variant: str) -> str | None:
        """Return the file's wording of a trial, or None if it has none. Pieces are joined without spaces."""
        if variant == DEFAULT:
            return self._default_prompt(trial)
        if variant in CONDITIONS:
            return self._condition_prompt(trial, *CONDITIONS[variant])
        changes = self._contents.character_variants
        if changes is None:
            return None
        return next((changes.context + each.text for each in changes.variants if each.id == variant), None)

    def _default_prompt(self, trial: Trial) -> str | None:
        experiment = self._contents.experiments.get(trial.part)
        if experiment is None:
            return None
        for question in experiment.questions:
            stands_in = trial.pool in _WORDED_BY_IMAGE and question.pool == trial.pool
            if (question.id == trial.question or stands_in) and question.covers(trial):
                self._require_the_scale(question, trial)
                return experiment.context + experiment.prefix + self._fill_in_limit(question, trial)
        return None

    def _fill_in_limit(self, question: _DefaultQuestion, trial: Trial) -> str:
        if _LIMIT not in question.text:
            return question.text
        if trial.image not in question.num_blocks:
            raise InputError(f"{self._path}: '{question.id}' has {_LIMIT}, but no num_blocks for image {trial.image}.")
        return question.text.replace(_LIMIT, str(question.num_blocks[trial.image]))

    def _condition_prompt(self, trial: Trial, context: str, response: str) -> str | None:
        analysis = self._contents.prompt_analysis
        if analysis is None:
            return None
        condition = next((c for c in analysis.conditions if (c.context, c.response) == (context, response)), None)
        question = next((q for q in analysis.questions if q.id == trial.question and q.covers(trial)), None)
        if condition is None or question is None:
            return None
        self._require_the_scale(question, trial)
        wording = condition.wording.get(_PREFERRED_MODEL) or next(iter(condition.wording.values()))
        try:
            around = analysis.responses[response]
            return analysis.contexts[context] + around.prefix + question.text[wording] + around.suffix
        except KeyError as error:
            raise InputError(f"{self._path}: prompt_analysis names {error}, but gives no text for it.") from None

    def _require_the_scale(self, question: _Asked, trial: Trial) -> None:
        """Refuse a rating on another scale, because replies are read and scored on the study's scales."""
        low, high = trial.answer_type.scale or (0, 0)
        stated = question.answer.get("min", low), question.answer.get("max", high)
        if trial.answer_type in (PERCENT, UP_TO_TEN) and stated != (low, high):
            raise InputError(
                f"{self._path}: '{question.id}' of {trial.part} is scored from {low} to {high}. "
                "Keep that scale, or ask your own questions with `woc run`."
            )
