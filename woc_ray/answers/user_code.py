"""Loading a user's own parser or aggregator, and finding out what code it consists of."""

import hashlib
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from decimal import Decimal
from functools import cached_property, lru_cache
from numbers import Real
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from woc_ray.answers.base import Answer, as_number
from woc_ray.errors import InputError, one_line

_LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes)


def load(spec: str) -> Any:
    """Return the object that "FILE.py:NAME" or "module:NAME" names, or raise InputError.

    A file runs once, and again only if its contents have changed.
    """
    place, _, name = spec.rpartition(":")
    if not place or not name:
        raise InputError(f"'{spec}' names no code. Write FILE.py:NAME or module:NAME.")
    if place.endswith(".py"):
        path = os.path.abspath(os.path.expanduser(place))
        try:
            source = Path(path).read_bytes()
        except (OSError, ValueError):
            raise InputError(f"There is no file {place} that can be read. Check the path in '{spec}'.") from None
        module = _run_file(path, source)
    elif place in sys.modules:
        module = sys.modules[place]
    else:
        with _importing(place, os.getcwd()):
            module = importlib.import_module(place)
    if not hasattr(module, name):
        raise InputError(f"{place} defines no '{name}'. Check the name after the colon.")
    return getattr(module, name)


@lru_cache(maxsize=256)
def _run_file(path: str, source: bytes) -> ModuleType:
    module = ModuleType(f"_woc_user_{Path(path).stem}")
    module.__file__ = path
    # A dataclass needs its module in sys.modules while it is defined. The module is removed afterwards, which makes
    # cloudpickle send its code by value.
    sys.modules[module.__name__] = module
    try:
        with _importing(path, os.path.dirname(path)):
            exec(compile(source, path, "exec"), vars(module))
    finally:
        del sys.modules[module.__name__]
    return module


@contextmanager
def _importing(place: str, folder: str) -> Iterator[None]:
    """Let the user's code import from `folder`, and turn whatever it raises into InputError."""
    sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        with redirect_stdout(sys.stderr):  # a print would spoil --json
            yield
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {place}: {describe(error)}") from error
    finally:
        sys.path.remove(folder)


def describe(error: BaseException) -> str:
    """Return an error from the user's code as one line, with its class."""
    return one_line(f"{type(error).__name__}: {error}".removesuffix(": "), 200)


def name_of(code: Any) -> str:
    """Return the name of a function, a `functools.partial`, a class or an instance's class."""
    named = getattr(code, "func", code)
    return getattr(named, "__name__", type(named).__name__)


def check_function(function: Any, name: str, argument: str) -> None:
    """Raise InputError unless `function` can be called with one argument, which the message calls `argument`."""
    refusal = InputError(f"'{name}' must be an ordinary function that takes one argument, {argument}.")
    if not callable(function) or inspect.isclass(function) or inspect.iscoroutinefunction(function):
        raise refusal
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise refusal from None
    except ValueError:
        pass  # some functions written in C have no signature


def as_answer(value: Any) -> Answer | None:
    """Return what the user's code returned as a finite float, a label or None. Raise TypeError for other types."""
    if getattr(value, "shape", None) == ():  # a NumPy scalar
        value = value.item()
    if value is None:
        return None
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value.encode(errors="replace").decode().strip() or None  # Arrow cannot store half a surrogate pair
    if isinstance(value, Real | Decimal):
        return as_number(value)
    raise TypeError(f"it returned a {type(value).__name__}, and must return a number, a string or None")


class Inspection(NamedTuple):
    digest: str  # the same in every process, wherever the code lies and whatever its comments and layout
    modules: list[ModuleType]  # the user's own importable modules that the code comes from


def inspect_code(code: Any) -> Inspection:
    """Digest a function or an object with all that it refers to: helpers, classes, constants and closures.

    Library code counts by its name alone, except in the package that `code` itself comes from.
    """
    package = (getattr(code, "__module__", None) or "").partition(".")[0]
    digest, modules, stack = hashlib.sha256(), {}, [code]
    seen: dict[int, object] = {}  # holds each object, so that its id is not used again
    while stack:
        item = stack.pop()
        if type(item) in _LITERALS:
            digest.update(ascii(item).encode() + b",")
            continue
        if id(item) in seen and not isinstance(item, tuple | frozenset | CodeType):
            continue
        seen[id(item)] = item
        if isinstance(item, FunctionType | type | ModuleType):
            home = item.__name__ if isinstance(item, ModuleType) else item.__module__ or ""
            if _is_library(home) and home.partition(".")[0] != package:
                stack += [home, item.__name__]
                continue
            if not _is_library(home) and home in sys.modules and home != "__main__":
                modules[home] = sys.modules[home]
        parts = _parts(item)
        stack += [*parts, len(parts)]
    return Inspection(digest.hexdigest()[:16], list(modules.values()))


def _is_library(name: str) -> bool:
    """Return whether every worker can be expected to have this module installed."""
    package, file = name.partition(".")[0], Path(getattr(sys.modules.get(name), "__file__", None) or "")
    if name == "__main__":
        return False
    is_installed = "site-packages" in file.parts or "dist-packages" in file.parts or file.suffix in (".so", ".pyd")
    return is_installed or package == "woc_ray" or package in sys.stdlib_module_names


def _parts(item: Any) -> list[Any]:
    """Return the objects that decide how `item` behaves."""
    if isinstance(item, FunctionType):
        used = {name: item.__globals__[name] for name in _names(item.__code__) if name in item.__globals__}
        cells = [_cell_contents(cell) for cell in item.__closure__ or ()]
        return [item.__code__, item.__defaults__, item.__kwdefaults__, cells, _without_dunders(used)]
    if isinstance(item, CodeType):
        return [item.co_code, item.co_consts, item.co_names, item.co_exceptiontable]
    if isinstance(item, type | ModuleType):
        return [getattr(item, "__bases__", ()), _without_dunders(dict(vars(item)))]
    if type(item) is dict:
        return [part for pair in item.items() for part in pair]
    if type(item) in (list, tuple):
        return list(item)
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)  # the order of a set differs between processes
    if isinstance(item, re.Pattern):
        return [item.pattern, item.flags]
    if isinstance(item, property | cached_property):
        return [item.fget if isinstance(item, property) else item.func]
    if inspect.ismethod(item):
        return [item.__self__, item.__func__]
    try:
        if hasattr(item, "__wrapped__"):  # as with staticmethod and functools.cache
            return [item.__wrapped__]
        recipe = item.__reduce_ex__(4)  # what pickle would store
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]
    except Exception:  # a lock or an open file has no contents that could change a reading
        return [type(item)]


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]


def _cell_contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _without_dunders(namespace: dict[str, Any]) -> dict[str, Any]:
    """Leave out Python's own records, such as `__file__`, but keep methods such as `__call__`."""
    return {name: value for name, value in namespace.items() if name[:2] != "__" or isinstance(value, FunctionType)}
