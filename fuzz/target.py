"""The parts that all fuzzers share. Nothing here needs atheris, so the tests can run the seeds."""

import os
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from unittest import mock

from woc_ray.api.terminal import printable
from woc_ray.errors import InputError

T = TypeVar("T")

FILE = Path("input")  # in the current folder, which is a scratch folder
_MAX_MESSAGE_LENGTH = 1_000  # characters, beside what it quotes


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], object]  # raises on a finding, and returns what was read
    seeds: Callable[[], list[bytes]]  # each is read as something
    words: Sequence[str] = ()  # libFuzzer's dictionary
    longest: int = 1024  # bytes of input


class Draws:
    """Makes choices from the fuzzer's bytes, so that a small mutation makes a small change. Zeros follow the last."""

    def __init__(self, data: bytes) -> None:
        self._left = iter(data)

    def below(self, limit: int) -> int:
        return int.from_bytes(bytes(next(self._left, 0) for _ in range((limit.bit_length() + 7) // 8))) % limit

    def one_of(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def some_of(self, pieces: Sequence[str], max_count: int) -> str:
        return "".join(self.one_of(pieces) for _ in range(self.below(max_count + 1)))

    def text(self) -> str:
        """Return the remaining bytes as text."""
        return bytes(self._left).decode(errors="ignore")


def read_or_refuse(content: bytes, read: Callable[[Path], T]) -> T | None:
    """Read the content as a file, and check that any refusal is an `InputError` that is fit to show."""
    FILE.write_bytes(content)
    with warnings.catch_warnings(record=True, action="always") as caught, mock.patch("os.path.exists", _exists_here):
        try:
            found = read(FILE)
        except InputError as error:
            found, refusal = None, str(error)
    if found is None:
        assert FILE.name in refusal, f"the file is not named: {refusal}"
        _require_showable(refusal, content)
    for warning in caught:
        assert warning.category is UserWarning, warning
        _require_showable(str(warning.message), content)
    return found


def _require_showable(message: str, content: bytes) -> None:
    assert len(message) <= _MAX_MESSAGE_LENGTH + 4 * len(content), (
        f"a message of {len(message):,} characters: {message[:200]}"
    )
    assert "Cc" not in map(unicodedata.category, printable(message).replace("\n", "")), repr(message)


def _exists_here(path: str | Path) -> bool:
    """Stand in for `os.path.exists`, so that a fuzzed image path is never looked up outside the scratch folder."""
    return os.path.abspath(path).startswith(os.getcwd() + os.sep) and os.path.lexists(path)
