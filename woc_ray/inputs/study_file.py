"""Reading a study file, which holds the fields of `Study` in YAML."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from woc_ray import answers
from woc_ray.errors import InputError, one_line
from woc_ray.inputs.images import image_path
from woc_ray.inputs.sheets import MAX_CELL_LENGTH, QUESTIONS
from woc_ray.inputs.text import decode, quoted, read_bytes, strip_code_fence

_MAX_FILE_BYTES = 10 << 20
_MAX_VALUES = 2_000_000
_CHARACTERS_PER_VALUE = 250  # a longer text counts as several
_MAX_SCANNED_DEPTH = 100  # libyaml takes quadratic time over deep nesting
_MAX_INTEGER_LENGTH = 300  # characters
_TEXT_KEYS = ("id", "name", "question", "revision")
# These are text too, but only in these places: request_args may have keys of the same names. * is any item or key.
_TEXT_PATHS = ["variants.*.examples.*.*", "variants.*.stop.*", "questions.*.metadata.*"]
_TEXT_OR_NULL_PATHS = ["variants.*.stop", "variants.*.reply_start", "models.*.alias"]
_TEXT, _INTEGER, _NULL = (f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "null"))
_HINTS = [
    (re.compile(r"^ *\t"), " Indent with spaces, not tabs."),
    (re.compile(r": +\{question\}|^template: +\{|: .*: "), " Put quotes around text that opens with { or holds ': '."),
]


def read_study_file(path: Path) -> dict[str, Any]:
    """Return a study's settings, not yet validated. The files that they name are relative to the study file."""
    if len(data := read_bytes(path)) > _MAX_FILE_BYTES:
        raise InputError(
            f"{path} is larger than {_MAX_FILE_BYTES >> 20} MB. Move its questions to a file of their own."
        )
    text = strip_code_fence(decode(data, path))
    _check_questions(_scan_questions(text), path)  # loading megabytes of YAML takes half a minute
    settings = _load(text, path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold settings, such as 'questions: marbles' and 'n: 100', a line each.")
    if isinstance(settings.get("variants"), dict):
        raise InputError(f"{path}: variants should be a list, each of whose items opens as in '- name: brief'.")
    if isinstance(listed := settings.get("questions"), list):  # again, since the scan does not follow aliases
        _check_questions((each.get("question") if isinstance(each, dict) else each for each in listed), path)
    for question in [*_mappings_in(settings.get("questions")), *_mappings_in([settings.get("template")])]:
        if isinstance(images := question.get("images"), str | list):
            names = [images] if isinstance(images, str) else images
            question["images"] = [image_path(str(name), path.parent, str(path)) for name in names]
        if isinstance(question.get("type"), str):
            question["type"] = answers.relative_to(question["type"], path.parent)
    if isinstance(settings.get("type"), str):
        settings["type"] = answers.relative_to(settings["type"], path.parent)
    for model in _mappings_in(settings.get("models")):
        if isinstance(template := model.get("chat_template"), str):
            model["chat_template"] = path.parent / os.path.expanduser(template)
    return settings


def _check_questions(texts: Iterable[object], path: Path) -> None:
    """Refuse too many questions, or one that is too long."""
    for number, text in enumerate(texts, 1):
        QUESTIONS.check(path, number)
        if isinstance(text, str) and len(text) > MAX_CELL_LENGTH:
            raise InputError(f"{path}: question #{number} is longer than {MAX_CELL_LENGTH:,} characters. Shorten it.")


def _scan_questions(text: str) -> Iterator[str]:
    """Yield the text of each item under `questions`, with libyaml's quick parser. Errors are left to the loader."""
    if not yaml.__with_libyaml__:
        return
    question = ""
    # For each collection that is open: its last key (None in a list), and whether a key comes next.
    keys: list[str | None] = []
    at_key: list[bool] = []
    with suppress(yaml.YAMLError, UnicodeError):
        for event in yaml.parse(text, yaml.CSafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                is_mapping = isinstance(event, yaml.MappingStartEvent)
                keys.append("" if is_mapping else None)
                at_key.append(is_mapping)
                if len(keys) > _MAX_SCANNED_DEPTH:
                    return
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                del keys[-1], at_key[-1]
            if not keys:
                continue
            value = getattr(event, "value", "")
            if at_key[-1]:
                keys[-1] = value
            elif keys == ["questions", None, "question"]:
                question = value
            elif keys == ["questions", None]:
                yield value or question
                question = ""
            at_key[-1] = keys[-1] is not None and not at_key[-1]


def _mappings_in(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _load(text: str, path: Path) -> object:
    try:
        root = yaml.compose(text, _Loader)
        if root is None:
            return None
        if _count_values(root, {}) <= _MAX_VALUES:
            for keys in _TEXT_PATHS + _TEXT_OR_NULL_PATHS:
                for node in _scalars_at(root, keys.split(".")):
                    if node.tag != _NULL or keys in _TEXT_PATHS:
                        node.tag = _TEXT
            return _Loader("").construct_document(root)
    except yaml.MarkedYAMLError as error:
        index = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.split("\n")[index : index + 1])
        hint = next((hint for sign, hint in _HINTS if sign.search(line)), "")
        raise InputError(f"{path}, line {index + 1} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {one_line(error)}") from None
    raise InputError(f"{path} holds more than {_MAX_VALUES:,} values, once its aliases are filled in.")


def _count_values(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """Count values without expanding aliases, since a few lines of nested aliases can stand for billions."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value) // _CHARACTERS_PER_VALUE
    if node not in known:
        parts = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        known[node] = sum(_count_values(part, known) for part in parts)
    return 1 + known[node]


def _scalars_at(node: yaml.Node, keys: list[str]) -> list[yaml.Node]:
    """Return the single values that a path of keys leads to."""
    if isinstance(node, yaml.ScalarNode) or not keys:
        return [node] if isinstance(node, yaml.ScalarNode) and not keys else []
    if isinstance(node, yaml.MappingNode):
        children = [value for key, value in node.value if keys[0] in ("*", key.value)]
    else:
        children = node.value if keys[0] == "*" else []
    return [scalar for child in children for scalar in _scalars_at(child, keys[1:])]


class _Loader(yaml.SafeLoader):
    """A loader that refuses repeated keys, keeps ids as text, and gives the line of a value that it cannot build."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:  # PyYAML would silently keep the last
                raise _error_at(key, f"the key {quoted(key.value)} is there twice")
            seen.add(key.value)
            if isinstance(value, yaml.ScalarNode) and _is_text(key.value, value):
                value.tag = _TEXT
        return node

    def construct_scalar(self, node: Any) -> Any:
        """Join the two escapes in which JSON writes an emoji."""
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag == _INTEGER and len(node.value) > _MAX_INTEGER_LENGTH:
            raise _error_at(node, "the number is too long")
        try:
            return super().construct_object(node, deep)
        except UnicodeError:
            raise _error_at(node, "the text holds half of a character, as a cut emoji leaves") from None
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError):  # each tag fails in its own way
            kind = node.tag.rpartition(":")[2]
            raise _error_at(node, f"the value is not a valid {kind}. If it is text, put quotes around it") from None


def _is_text(key: str, value: yaml.ScalarNode) -> bool:
    """Return whether to keep a value as text. YAML would read the id 007 as 7, the answer 010 as 8, and 1:30 as 90."""
    if key == "answer":
        return value.tag == _INTEGER and bool(re.match(r"0\d|.*:", value.value))
    return key in _TEXT_KEYS and bool(value.value)


def _error_at(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
