"""A prompt as the model takes it, and the passes over prompts that are kept for the samples still to come."""

import os
import pickle
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, Generic, TypeVar

import torch

T = TypeVar("T")

_TOKENS_IN_MEMORY = 4096
_MOST_ON_DISK = 32 << 30


@dataclass(frozen=True)
class Prompt:
    tokens: tuple[int, ...]
    images: tuple[str, ...] = ()  # digests: the tokens that stand for two images of one size are the same
    # Pixels take many times the room of their file, so they are made only when they are needed.
    with_pixels: Callable[[], Mapping[str, Any]] | None = field(default=None, compare=False)

    def __len__(self) -> int:
        return len(self.tokens)

    def inputs(self, model: Any) -> dict[str, Any]:
        given = self.with_pixels() if self.with_pixels else {"input_ids": torch.tensor([self.tokens])}
        return {
            name: value.to(model.device, model.dtype if value.is_floating_point() else None)
            if isinstance(value, torch.Tensor)
            else value
            for name, value in given.items()
        }


class Prefills(Generic[T]):
    """The latest few stay in memory. Older ones with images go to disk, as all of a study's questions take turns."""

    def __init__(self, prefill: Callable[[Prompt], T]) -> None:
        self._prefill = prefill
        self._recent: OrderedDict[Prompt, T] = OrderedDict()
        self._file: IO[bytes] | None = None
        self._offsets: dict[Prompt, int] = {}
        self._room = 0

    def get(self, prompt: Prompt, *, shared: bool) -> T:
        state = self._recent.pop(prompt) if prompt in self._recent else self._read_or_compute(prompt)
        if shared:
            self._recent[prompt] = state
            while len(self._recent) > 1 and sum(map(len, self._recent)) > _TOKENS_IN_MEMORY:
                self._set_aside(*self._recent.popitem(last=False))
        return state

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _read_or_compute(self, prompt: Prompt) -> T:
        if self._file is None or prompt not in self._offsets:
            return self._prefill(prompt)
        self._file.seek(self._offsets[prompt])
        state: T = pickle.load(self._file)
        return state

    def _set_aside(self, prompt: Prompt, state: T) -> None:
        if not prompt.images or prompt in self._offsets:
            return
        try:
            if self._file is None:
                folder = _scratch_folder()
                self._room = min(_MOST_ON_DISK, shutil.disk_usage(folder).free // 4)
                # It has no name, so even a kill frees it.
                self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            if (offset := self._file.seek(0, os.SEEK_END)) < self._room:
                data = pickle.dumps(state)
                if self._file.write(data) == len(data):
                    self._offsets[prompt] = offset
        except OSError:
            self._room = 0  # what is not kept is computed again


def _scratch_folder() -> str:
    """/tmp is often held in memory, and /var/tmp is not."""
    return "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
