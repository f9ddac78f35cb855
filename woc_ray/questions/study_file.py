"""A study file: the fields of `Study`, in YAML."""

from pathlib import Path
from typing import Any

import yaml

from woc_ray.errors import InputError
from woc_ray.questions.text import decode, read_bytes

_TEXT_KEYS = ("id", "name", "question", "revision")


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
                value.tag = "tag:yaml.org,2002:str"  # the id 007 is not the number 7
        return super().construct_mapping(node, deep)


def read_study_file(path: Path) -> dict[str, Any]:
    """The settings, not yet validated. Images are found from the file's own folder."""
    try:
        settings = yaml.load(decode(read_bytes(path), path), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold settings, such as 'questions: marbles' and 'n: 100', a line each.")
    questions = settings.get("questions")
    for question in questions if isinstance(questions, list) else ():
        if isinstance(question, dict) and isinstance(images := question.get("images"), str | list):
            names = [images] if isinstance(images, str) else images
            question["images"] = [path.parent / Path(str(name)).expanduser() for name in names]
    return settings
