"""A study file: the fields of `Study`, in YAML."""

import re
from pathlib import Path
from typing import Any

import yaml

from woc_ray.errors import InputError
from woc_ray.questions.text import decode, read_bytes

LARGEST_STUDY_FILE = 10 << 20
_MOST_VALUES = 2_000_000
_TEXT_KEYS = ("id", "name", "question", "revision")
_TEXT, _WHOLE_NUMBER = "tag:yaml.org,2002:str", "tag:yaml.org,2002:int"
_HINTS = [
    (re.compile(r"^ *\t"), " Indent with spaces, not tabs."),
    (re.compile(r": +\{question\}|: .*: "), " Put quotes around text that opens with { or holds ': '."),
]


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:  # YAML would keep the last and say nothing
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is there twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value in _TEXT_KEYS and isinstance(value, yaml.ScalarNode) and value.value:
                value.tag = _TEXT  # the id 007 is not the number 7
            if key.value == "answer" and value.tag == _WHOLE_NUMBER and re.match(r"0\d|.*:", value.value):
                value.tag = _TEXT  # YAML would read 010 as 8, and 1:30 as 90
        return super().construct_mapping(node, deep)


def read_study_file(path: Path) -> dict[str, Any]:
    """The settings, not yet validated. Images are found from the file's own folder."""
    if len(data := read_bytes(path)) > LARGEST_STUDY_FILE:
        raise InputError(
            f"{path} is larger than {LARGEST_STUDY_FILE >> 20} MB. Move its questions to a file of their own."
        )
    text = decode(data, path)
    try:
        settings = yaml.load(text, _Loader)
        too_large = _size(settings, {}) > _MOST_VALUES
    except yaml.MarkedYAMLError as error:
        index = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.split("\n")[index : index + 1])
        hint = next((hint for sign, hint in _HINTS if sign.search(line)), "")
        raise InputError(f"{path}, line {index + 1} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if too_large:
        raise InputError(f"{path} holds more than {_MOST_VALUES:,} values, once its aliases are filled in.")
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold settings, such as 'questions: marbles' and 'n: 100', a line each.")
    if isinstance(settings.get("variants"), dict):
        raise InputError(f"{path}: variants should be a list, each of whose items opens as in '- name: brief'.")
    questions = settings.get("questions")
    for question in questions if isinstance(questions, list) else ():
        if isinstance(question, dict) and isinstance(images := question.get("images"), str | list):
            names = [images] if isinstance(images, str) else images
            question["images"] = [path.parent / Path(str(name)).expanduser() for name in names]
    return settings


def _size(value: object, known: dict[int, int]) -> int:
    """Aliases of aliases make a vast value of a few lines, so each is counted once and remembered."""
    if isinstance(value, dict | list) and id(value) not in known:
        known[id(value)] = sum(_size(part, known) for part in (value.values() if isinstance(value, dict) else value))
    return 1 + known.get(id(value), 0)
