"""The public `Study`, and reading one from what a user names: the built-in set, a questions file or a study file.

The readers are imported on first use, so that `woc_ray.Study` is quick to import.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import field_validator

from woc_ray.api.options import FilePath
from woc_ray.errors import InputError
from woc_ray.study import BaseStudy, Question, slug, validated

StudySource = BaseStudy | FilePath

ASK_N = 32
_BUILT_IN = "marbles"
_STUDY_FILE_SUFFIXES = (".yaml", ".yml")
_DATA_SUFFIXES = "csv|tsv|txt|md|jsonl?|ndjson|xls[xmb]?|ods|parquet|ya?ml|gz|zip"
# One line with no question mark that ends in such a suffix, or one word that starts like a path.
_FILE_NAME = re.compile(rf"[^?\n]+\.({_DATA_SUFFIXES})|(~|\.\.?)?/\S+", re.IGNORECASE)


class Study(BaseStudy):
    """What to sample: every question, from every model, in every variant, `n` times.

    Args:
        questions: "marbles", the path of a questions file, one question, or a list of texts and `Question` objects.
            A text in a list is always a question, even if it looks like a file's name.
        models: A name such as "openai:gpt-4o-mini", or a list of names and `Model` objects.
        variants: A list of `Variant` objects, each a prompt with its sampling settings.
        name: The start of the default folder's name.
        n: The number of samples for each question, model and variant.
        until: Stop each crowd once its median is known to within this margin, such as "10%" or 5. `n` is the ceiling.
        seed: The run's seed. By default one is drawn and recorded.
        max_tokens: The longest reply, unless a model or a variant sets its own.
        extract: When to ask the model for the answer in its own reply: "missing", "always" or "never".
        max_cost: A cap in US dollars on the folder's whole cost.
        batch: Whether to use the providers' Batch APIs.
        both_conditions: Whether a question with images is also asked without them.

    Example:
        study = Study(questions="marbles", models=["openai:gpt-4o-mini"], n=50)
    """

    @field_validator("questions", mode="before")
    @classmethod
    def _load_named_questions(cls, given: object) -> object:
        if isinstance(given, os.PathLike):
            return _load_questions(os.fspath(given))
        if isinstance(given, str) and _names_questions(given):
            return _load_questions(given, advice="To ask this text as a question, put it in a list.")
        return given


def read_study(source: StudySource) -> BaseStudy:
    """Return the study that `source` is or names. A study from a file takes the file's name."""
    if isinstance(source, BaseStudy):
        return source
    name, path, advice = os.fspath(source), Path(source), "For a single question, use `woc ask`."
    if path.suffix.lower() not in _STUDY_FILE_SUFFIXES:
        return validated(BaseStudy, {"name": path.stem, "questions": _load_questions(name, advice=advice)}, name)
    from woc_ray.inputs.study_file import read_study_file

    settings = {"name": path.stem} | read_study_file(path)
    # In a file, a lone text always names a set, so that a misspelt name is never asked as a question.
    if isinstance(questions := settings.get("questions"), str):
        settings["questions"] = _load_questions(questions, path.parent, advice=advice)
    return validated(BaseStudy, settings, name)


def one_question(question: str, images: FilePath | Sequence[FilePath]) -> BaseStudy:
    """Return the study that `ask` samples."""
    paths = [images] if isinstance(images, str | os.PathLike) else images
    asked = validated(Question, {"question": question, "images": paths})
    return BaseStudy(name=f"ask-{slug(question, 30)}", questions=(asked,), n=ASK_N)


def _names_questions(text: str) -> bool:
    """Return whether a text names a set of questions, and so is not a question itself."""
    name = text.strip()
    return name.lower() == _BUILT_IN or os.path.isfile(os.path.expanduser(text)) or bool(_FILE_NAME.fullmatch(name))


def _load_questions(name: str, folder: Path = Path(), *, advice: str = "") -> list[Question]:
    """Load the built-in set, or a questions file whose path is relative to `folder`."""
    if name.strip().lower() == _BUILT_IN:
        from woc_ray.experiments import marbles

        return marbles.questions()
    path = folder / os.path.expanduser(name)
    if not os.path.exists(path):
        raise InputError(f"There is no file '{path}'. Name 'marbles' or a file that exists. {advice}".strip())
    from woc_ray.inputs.questions import read_questions

    return read_questions(path)
