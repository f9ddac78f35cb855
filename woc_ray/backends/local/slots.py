"""The keys and values of the replies in a batch. Each row has a slot, which its continuation takes over in place."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from woc_ray.backends.local.prompts import Prefill, Prompt

Prefix = tuple[Prompt, tuple[int, ...]]  # a prompt, and a reply's first tokens

BLOCK = 64  # the slots grow by this many tokens, and a CPU attends to this many at a time
_ROW_STEP = 16  # the slots grow by this many rows


class Row(NamedTuple):
    """A prefix whose last token the model has yet to see."""

    prompt: Prompt
    tokens: tuple[int, ...]
    prefill: Prefill
    # What was saved for the token before: () at a reply's start. With None, that token has to be in the previous step.
    state: Any
    save: bool  # whether to save the state after the last token


class Slots:
    """A saved state is a tuple with a vector for each token of a reply, which holds its keys and values."""

    def __init__(self) -> None:
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}  # keys and values, each [rows, heads, tokens, head size]
        self.capacity = 0  # in tokens
        self._count = 0  # of rows
        self._previous: dict[Prefix, int] = {}

    def assign(self, rows: Sequence[Row]) -> list[int]:
        """Give each row one of the first slots, fill it with the row's earlier tokens, and return the slots."""
        sources = [self._previous.get((row.prompt, row.tokens[:-1])) for row in rows]
        heirs = {source: row for source, row in zip(sources, rows, strict=True) if source in range(len(rows))}
        free = (slot for slot in range(len(rows)) if slot not in heirs)
        self._make_room(rows, max(len(rows), *(source + 1 for source in sources if source is not None), 0))
        slots, to_restore = [], {}
        for source, row in zip(sources, rows, strict=True):
            slot = source if source is not None and heirs.get(source) is row else next(free)
            slots.append(slot)
            if slot != source and row.state is not None:
                to_restore[slot] = row.state
            elif slot != source:
                assert source is not None, "a reply whose state was not saved has missed a step"
                for cache in self._caches():
                    cache[slot, :, : len(row.tokens) - 1] = cache[source, :, : len(row.tokens) - 1]
        self._restore(to_restore)
        self._previous = {(row.prompt, row.tokens): slot for slot, row in zip(slots, rows, strict=True)}
        return slots

    def save(self, batch: Sequence[Row]) -> dict[int, tuple[Tensor, ...]]:
        """Return, by slot, the new state of each row that asks for it. `batch` is in the order of the slots."""
        wanted = {slot: row for slot, row in enumerate(batch) if row.save and row.state is not None}
        if not wanted:
            return {}
        slots, indexes = torch.tensor([(slot, len(row.tokens) - 1) for slot, row in wanted.items()]).unbind(1)
        vectors = torch.cat([cache[slots, :, indexes].flatten(1) for cache in self._caches()], dim=1)
        return {slot: (*row.state, vector.clone()) for (slot, row), vector in zip(wanted.items(), vectors, strict=True)}

    def _restore(self, states: dict[int, tuple[Tensor, ...]]) -> None:
        if not (places := [(slot, index) for slot, state in states.items() for index in range(len(state))]):
            return
        slots, indexes = torch.tensor(places).unbind(1)
        vectors = torch.stack([vector for state in states.values() for vector in state])
        shapes = [cache[0, :, 0].shape for cache in self._caches()]
        pieces = vectors.split([shape.numel() for shape in shapes], dim=1)
        for cache, shape, piece in zip(self._caches(), shapes, pieces, strict=True):
            cache[slots, :, indexes] = piece.unflatten(1, shape)

    def _caches(self) -> list[Tensor]:
        return [cache for layer in self.layers.values() for cache in layer]

    def _make_room(self, rows: Sequence[Row], count: int) -> None:
        length = max(len(row.tokens) for row in rows)
        if self._count >= count and self.capacity >= length:
            return
        kept = slice(min(self._count, count)), slice(None), slice(min(self.capacity, length))
        self._count, self.capacity = _round_up(count, _ROW_STEP), _round_up(length, BLOCK)
        for number, of_prompt in rows[0].prefill.parts[0][0].cache.items():  # which shows each layer's shape
            _, _, heads, _, size = of_prompt.shape
            # Uninitialised memory could hold NaNs, which masks keep.
            zeros = partial(of_prompt.new_zeros, dtype=slot_type(of_prompt))
            keys = zeros(self._count, heads, size, self.capacity).mT  # `_UsedBlocks` needs the tokens adjacent
            values = zeros(self._count, heads, self.capacity, size)
            if old := self.layers.get(number):
                keys[kept], values[kept] = old[0][kept], old[1][kept]
            self.layers[number] = keys, values


def slot_type(cache: Tensor) -> torch.dtype:
    """Return the type in which slots hold such keys and values.

    A CPU computes the attention's scores in this type, and some models' scores are too large for 16 bits.
    """
    return torch.float32 if cache.is_cpu else cache.dtype


def _round_up(number: int, step: int) -> int:
    """Round up to a multiple of `step`, or below that to a power of two."""
    return -(-number // step) * step if number > step else 1 << (number - 1).bit_length()
