"""A tokenised prompt, and a cache of prefills (the model's pass over a prompt) that its samples share."""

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

MAX_TOKENS_IN_MEMORY = 4096
MAX_BYTES_ON_DISK = 32 << 30


@dataclass(frozen=True)
class Prompt:
    tokens: tuple[int, ...]
    images: tuple[str, ...] = ()  # their digests, since two images of one size have the same tokens
    # Builds the model's inputs on demand, because pixel tensors are many times the size of the image files.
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


class PrefillCache(Generic[T]):
    """Keeps the latest prefills in memory, and older ones with images on disk.

    A study's questions take turns, so without the disk each image would be encoded again and again.
    """

    def __init__(self, prefill: Callable[[Prompt], T]) -> None:
        self._prefill = prefill
        self._recent: OrderedDict[Prompt, T] = OrderedDict()
        self._file: IO[bytes] | None = None
        self._offsets: dict[Prompt, int] = {}
        self._max_bytes = 0

    def get(self, prompt: Prompt, *, shared: bool) -> T:
        """Return the prompt's prefill, and keep it if the prompt is `shared` with later samples."""
        state = self._recent.pop(prompt) if prompt in self._recent else self._read_or_compute(prompt)
        if shared:
            self._recent[prompt] = state
            while len(self._recent) > 1 and sum(map(len, self._recent)) > MAX_TOKENS_IN_MEMORY:
                self._write_to_disk(*self._recent.popitem(last=False))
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

    def _write_to_disk(self, prompt: Prompt, state: T) -> None:
        if not prompt.images or prompt in self._offsets:
            return
        try:
            if self._file is None:
                folder = _scratch_folder()
                self._max_bytes = min(MAX_BYTES_ON_DISK, shutil.disk_usage(folder).free // 4)
                # The file has no name, so its space is freed even if the process is killed.
                self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            if (offset := self._file.seek(0, os.SEEK_END)) < self._max_bytes:
                data = pickle.dumps(state)
                if self._file.write(data) == len(data):
                    self._offsets[prompt] = offset
        except OSError:
            self._max_bytes = 0  # what is not kept is computed again


def _scratch_folder() -> str:
    """Prefer /var/tmp, because /tmp is often held in memory."""
    return "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
