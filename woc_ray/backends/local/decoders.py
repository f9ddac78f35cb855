"""Compute next-token logits for a batch that sequences can join and leave at any step.

transformers' `generate` keeps finished rows until the longest ends, and copies its whole cache at every token.
`SlotDecoder` instead gives each sequence a row of a cache that is written in place. `choose_decoder` checks that this
gives the model's own logits, and otherwise falls back to `PlainDecoder`.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from woc_ray.backends.local.prompts import PrefillCache, Prompt

Layers = dict[int, Tensor]  # keys and values stacked, for each layer

ATTENTION = "woc_slots"
_LENGTH_STEP, _ROW_STEP = 64, 16


class Decoder(Protocol):
    bytes_per_token: int

    def add(self, prompt: Prompt, *, shared: bool) -> Tensor:
        """Start a new last row, and return the logits of its first token. A `shared` prompt will come again."""

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Append a token to every row, and return the logits of the next."""

    def remove(self, row: int) -> None:
        """Drop a row; the last row takes its place."""

    def close(self) -> None: ...


def _attention(module: Any, *tensors: Any, woc_attend: Callable[..., Tensor], **options: Any) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise NotImplementedError("not plain attention")
    return woc_attend(module, *tensors, **options), None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, AttentionMaskInterface()["sdpa"])


class SlotDecoder:
    """Decodes all rows in one pass, through transformers' hook for custom attention."""

    def __init__(self, model: Any) -> None:
        self._model, self._rope = model, _rope_delta_owner(model)
        self._cache: Layers = {}  # each [2, rows, heads, length, head size]
        self._lengths: list[int] = []
        self._shifts: list[int] = []  # add to a token's index in its row to get its position
        self._prefills = PrefillCache(self._prefill)
        self.bytes_per_token = 0
        self.windows: set[int | None] = set()

    def add(self, prompt: Prompt, *, shared: bool) -> Tensor:
        layers, logits, shift = self._prefills.get(prompt, shared=shared)
        if not self._lengths:
            self._cache = {layer: state[:, :0] for layer, state in layers.items()}  # frees the previous batch's
        self._lengths.append(len(prompt))
        self._shifts.append(shift)
        self._make_room()
        for layer, state in layers.items():
            self._cache[layer][:, len(self._lengths) - 1, :, : len(prompt)] = state[:, 0]
        return logits

    def step(self, tokens: Sequence[int]) -> Tensor:
        self._make_room()
        device, count, longest = self._model.device, len(tokens), max(self._lengths) + 1
        rows, positions = torch.arange(count, device=device), torch.tensor(self._lengths, device=device)
        distance = positions[:, None, None, None] - torch.arange(longest, device=device)
        masks: dict[int | None, Tensor] = {}

        def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, **options: Any) -> Tensor:
            window = options.get("sliding_window")
            if window not in masks:
                hidden = (distance < 0) | (distance >= (window or longest))
                masks[window] = torch.zeros_like(distance, dtype=query.dtype).masked_fill(hidden, -torch.inf)
            keys, values = self._cache[module.layer_idx]
            keys[rows, :, positions], values[rows, :, positions] = key[:, :, 0], value[:, :, 0]
            # Treat the query heads that share a key head as positions of one head, so that no key has to be copied.
            grouped = query.reshape(count, key.shape[1], -1, query.shape[-1])
            attended = scaled_dot_product_attention(
                grouped, keys[:count, :, :longest], values[:count, :, :longest], masks[window], scale=options["scaling"]
            )
            return attended.reshape(count, 1, query.shape[1], -1)

        inputs = torch.tensor(tokens, device=device)[:, None]
        shifted = positions + torch.tensor(self._shifts, device=device)
        output = self._model(input_ids=inputs, position_ids=shifted[:, None], use_cache=False, woc_attend=attend)
        self._lengths = [length + 1 for length in self._lengths]
        self.windows |= masks.keys()
        return output.logits[:, -1]  # type: ignore[no-any-return]

    def remove(self, row: int) -> None:
        length, shift = self._lengths.pop(), self._shifts.pop()
        if row < len(self._lengths):
            self._lengths[row], self._shifts[row] = length, shift
            for state in self._cache.values():
                state[:, row, :, :length] = state[:, len(self._lengths), :, :length]

    def close(self) -> None:
        self._prefills.close()

    def _prefill(self, prompt: Prompt) -> tuple[Layers, Tensor, int]:
        layers: Layers = {}

        def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: object, **options: Any) -> Tensor:
            layers[module.layer_idx] = torch.stack([key, value])
            return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)[0]  # type: ignore[no-any-return]

        inputs, self._rope.rope_deltas = prompt.inputs(self._model), None
        logits = self._model(**inputs, use_cache=False, logits_to_keep=1, woc_attend=attend).logits[0, -1]
        self.bytes_per_token = sum(state.nbytes for state in layers.values()) // len(prompt)
        return layers, logits, int(self._rope.rope_deltas or 0)

    def _make_room(self) -> None:
        rows, length = len(self._lengths), max(self._lengths) + 1
        for layer, old in self._cache.items():
            _, has_rows, heads, has_length, size = old.shape
            if has_rows >= rows and has_length >= length:
                return
            shape = (2, _round_up(rows, min(rows, _ROW_STEP)), heads, _round_up(length, _LENGTH_STEP), size)
            new = self._cache[layer] = old.new_zeros(shape)  # uninitialised memory could hold NaNs, which masks keep
            kept_rows, kept_length = min(has_rows, rows), min(has_length, length)
            new[:, :kept_rows, :, :kept_length] = old[:, :kept_rows, :, :kept_length]


class PlainDecoder:
    """Decodes one row at a time, each with the model's own kind of cache. It is slow, but suits any architecture."""

    bytes_per_token = 0

    def __init__(self, model: Any) -> None:
        self._model, self._rope = model, _rope_delta_owner(model)
        self._rows: list[tuple[Any, Tensor | None]] = []  # each one's cache and shift
        self._prefills = PrefillCache(lambda prompt: self._forward(prompt, None, None))
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = next(name for name in ("cache", "cache_params", "past_key_values") if name in parameters)
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}

    def add(self, prompt: Prompt, *, shared: bool) -> Tensor:
        logits, cache, shift = self._prefills.get(prompt, shared=shared)
        self._rows.append((copy.deepcopy(cache) if shared else cache, shift))
        return logits

    def step(self, tokens: Sequence[int]) -> Tensor:
        stepped = [self._forward(Prompt((token,)), *row) for token, row in zip(tokens, self._rows, strict=True)]
        self._rows = [(cache, shift) for _, cache, shift in stepped]
        return torch.stack([logits for logits, _, _ in stepped])

    def remove(self, row: int) -> None:
        self._rows[row] = self._rows[-1]
        self._rows.pop()

    def close(self) -> None:
        self._prefills.close()

    def _forward(self, prompt: Prompt, cache: Any, shift: Tensor | None) -> tuple[Tensor, Any, Tensor | None]:
        self._rope.rope_deltas = shift
        output = self._model(
            **prompt.inputs(self._model), use_cache=True, **{self._cache_name: cache}, **self._last_only
        )
        return output.logits[0, -1].clone(), getattr(output, self._cache_name), self._rope.rope_deltas


def _rope_delta_owner(model: Any) -> Any:
    """Return the module that remembers how many fewer positions than tokens the last prompt had, under M-RoPE."""
    owners = (module for module in model.modules() if hasattr(module, "rope_deltas"))
    return next(owners, SimpleNamespace(rope_deltas=None))


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step


@dataclass(frozen=True)
class _Reference:
    """What the model itself computes for a few tokens, which a decoder has to reproduce."""

    prompt: Prompt
    continuation: Sequence[int]
    expected: Tensor  # the logits after the continuation

    def is_matched_by(self, decoder: Decoder, model: Any) -> bool:
        with suppress(Exception):  # an unusual architecture can fail in any way under our decoders
            decoder.add(self.prompt, shared=False)
            found = [decoder.step([token]) for token in self.continuation][-1][0].float()
            decoder.remove(0)
            tolerance = 1e-4 if model.dtype == torch.float32 else 0.05
            return bool((found - self.expected).norm() <= tolerance * self.expected.norm())
        return False


@torch.inference_mode()
def choose_decoder(model: Any, with_image: Prompt | None = None) -> Decoder | None:
    """Return the fastest decoder that gives the model's own probabilities, or None if none does so with an image."""
    text_reference = _text_reference(model)
    image_reference = _image_reference(model, with_image) if with_image else None
    config = model.config.get_text_config()
    own_attention = config._attn_implementation
    with suppress(Exception):
        _set_attention(model, ATTENTION)
        batched = SlotDecoder(model)
        if (
            text_reference.is_matched_by(batched, model)
            and _holds_for_long_replies(config, batched)
            and (not image_reference or image_reference.is_matched_by(batched, model))
        ):
            return batched
    _set_attention(model, own_attention)
    plain = PlainDecoder(model)
    return plain if not image_reference or image_reference.is_matched_by(plain, model) else None


def _text_reference(model: Any) -> _Reference:
    """Return the model's own output for a few tokens, which a decoder has to reproduce."""
    tokens = tuple(range(10, 22))
    expected = model(**Prompt(tokens).inputs(model)).logits[0, -1].float()
    return _Reference(Prompt(tokens[:-2]), tokens[-2:], expected)


def _image_reference(model: Any, prompt: Prompt) -> _Reference:
    """Return the model's own output for a prompt with images, which a decoder has to reproduce."""
    # Only `generate` knows how each model family carries its images from one token to the next.
    three_tokens = {"min_new_tokens": 3, "max_new_tokens": 3, "do_sample": False, "num_beams": 1}
    own = model.generate(**prompt.inputs(model), **three_tokens, output_logits=True, return_dict_in_generate=True)
    return _Reference(prompt, own.sequences[0, -3:-1].tolist(), own.logits[-1][0].float())


def _holds_for_long_replies(config: Any, decoder: SlotDecoder) -> bool:
    """Check from the config that every limit on the attention span is kept, since a reference is too short to tell."""
    spans_known = not getattr(config, "attention_chunk_size", None) and (
        getattr(config, "sliding_window", None) in (*decoder.windows, None, 0)
    )
    layers = getattr(config, "layer_types", None) or []
    return spans_known and all("attention" in kind and "linear" not in kind for kind in layers)


def _set_attention(model: Any, name: str) -> None:
    """Set the attention of the language model only. An image encoder keeps its own."""
    model.set_attn_implementation({"text_config": name} if "text_config" in model.config.sub_configs else name)
