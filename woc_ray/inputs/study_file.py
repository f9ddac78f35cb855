"""A study file: the fields of `Study`, in YAML."""

import re
from pathlib import Path
from typing import Any

import yaml

from woc_ray.errors import InputError, one_line
from woc_ray.inputs.cells import quoted
from woc_ray.inputs.images import image_path
from woc_ray.inputs.text import decode, read_bytes, unfenced

LARGEST_STUDY_FILE = 10 << 20
_MOST_VALUES = 2_000_000
_CHARACTERS_A_VALUE = 250  # a longer text counts as several
_LONGEST_WHOLE_NUMBER = 300  # characters
_TEXT_KEYS = ("id", "name", "question", "revision")
_TEXT, _WHOLE_NUMBER = "tag:yaml.org,2002:str", "tag:yaml.org,2002:int"
_HINTS = [
    (re.compile(r"^ *\t"), " Indent with spaces, not tabs."),
    (re.compile(r": +\{question\}|: .*: "), " Put quotes around text that opens with { or holds ': '."),
]


def read_study_file(path: Path) -> dict[str, Any]:
    """The settings, not yet validated. Images are found from the file's own folder."""
    if len(data := read_bytes(path)) > LARGEST_STUDY_FILE:
        raise InputError(
            f"{path} is larger than {LARGEST_STUDY_FILE >> 20} MB. Move its questions to a file of their own."
        )
    settings = _load(unfenced(decode(data, path)), path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold settings, such as 'questions: marbles' and 'n: 100', a line each.")
    if isinstance(settings.get("variants"), dict):
        raise InputError(f"{path}: variants should be a list, each of whose items opens as in '- name: brief'.")
    questions = settings.get("questions")
    for question in questions if isinstance(questions, list) else ():
        if isinstance(question, dict) and isinstance(images := question.get("images"), str | list):
            names = [images] if isinstance(images, str) else images
            question["images"] = [image_path(str(name), path.parent, str(path)) for name in names]
    return settings


def _load(text: str, path: Path) -> object:
    try:
        root = yaml.compose(text, _Loader)
        if root is None or _size(root, {}) <= _MOST_VALUES:
            return root and _Loader("").construct_document(root)
    except yaml.MarkedYAMLError as error:
        index = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.split("\n")[index : index + 1])
        hint = next((hint for sign, hint in _HINTS if sign.search(line)), "")
        raise InputError(f"{path}, line {index + 1} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {one_line(error)}") from None
    raise InputError(f"{path} holds more than {_MOST_VALUES:,} values, once its aliases are filled in.")


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """Aliases of aliases make a vast value of a few lines, so each is counted once, before any is filled in."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value) // _CHARACTERS_A_VALUE
    if node not in known:
        parts = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        known[node] = sum(_size(part, known) for part in parts)
    return 1 + known[node]


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:  # YAML would keep the last and say nothing
                raise _fault(key, f"the key {quoted(key.value)} is there twice")
            seen.add(key.value)
            if isinstance(value, yaml.ScalarNode) and _is_text(key.value, value):
                value.tag = _TEXT
        return node

    def construct_scalar(self, node: Any) -> Any:
        """An emoji may be escaped in two halves, as in JSON."""
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag == _WHOLE_NUMBER and len(node.value) > _LONGEST_WHOLE_NUMBER:
            raise _fault(node, "the number is too long")
        try:
            return super().construct_object(node, deep)
        except UnicodeError:
            raise _fault(node, "the text holds half of a character, as a cut emoji leaves") from None
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError):  # each tag fails in its own way
            kind = node.tag.rpartition(":")[2]
            raise _fault(node, f"the value is not a valid {kind}. If it is text, put quotes around it") from None


def _is_text(key: str, value: yaml.ScalarNode) -> bool:
    """The id 007 is not the number 7. And YAML would read the answer 010 as 8, and 1:30 as 90."""
    if key == "answer":
        return value.tag == _WHOLE_NUMBER and bool(re.match(r"0\d|.*:", value.value))
    return key in _TEXT_KEYS and bool(value.value)


def _fault(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
