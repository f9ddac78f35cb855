"""Compute next-token logits for a batch whose rows can change at every step.

transformers' `generate` keeps finished rows until the longest ends, and copies its whole cache at every token.
`SlotDecoder` instead keeps one copy of each prompt's cache, and gives each reply a slot that is written in place.
`choose_decoder` checks that this gives the model's own logits, and otherwise falls back to `PlainDecoder`.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from woc_ray.backends.local.attention import StepAttention, visible
from woc_ray.backends.local.prompts import SHARING_STEP, Prefill, Prompt, Segment
from woc_ray.backends.local.slots import Row, Slots, slot_type

ATTENTION = "woc_slots"


class Decoded(NamedTuple):
    """What the model computed for a row."""

    logits: Tensor
    state: Any  # from which any row of any later step can go on, or None if it was not saved
    nbytes: int  # of the logits and of what the state adds to the one before


class Decoder(Protocol):
    bytes_per_token: int

    def prefill(self, prompt: Prompt, earlier: Prefill | None, n_shared: int) -> Prefill:
        """Pass over a prompt. The cache for its first `n_shared` tokens may be taken from the `earlier` prefill."""

    def step(self, rows: Sequence[Row]) -> list[Decoded]:
        """Run the model on each row's last token."""


def _attention(module: Any, *tensors: Any, woc_attend: Callable[..., Tensor], **options: Any) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise NotImplementedError("not plain attention")
    return woc_attend(module, *tensors, **options), None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, AttentionMaskInterface()["sdpa"])


class SlotDecoder:
    """Decodes all rows in one pass, through transformers' hook for custom attention."""

    def __init__(self, model: Any) -> None:
        self._model, self._rope, self._device = model, _rope_delta_owner(model), model.device
        self._slots = Slots()
        self.bytes_per_token = 0
        self.windows: set[int | None] = set()

    def prefill(self, prompt: Prompt, earlier: Prefill | None, n_shared: int) -> Prefill:
        layers: dict[int, Tensor] = {}  # keys and values, stacked: [2, 1, heads, tokens, head size]
        shared = earlier.first(n_shared) if earlier else ()
        indexes = torch.arange(n_shared, len(prompt), device=self._device)

        def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: object, **options: Any) -> Tensor:
            own = layers[module.layer_idx] = torch.stack([key, value])
            if shared:
                before = [segment.cache[module.layer_idx].narrow(3, 0, used) for segment, used in shared]
                key, value = torch.cat([*before, own], dim=3)
                mask = visible(indexes, len(prompt), options.get("sliding_window"))[None, None]
            return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)[0]  # type: ignore[no-any-return]

        if earlier:
            inputs = Prompt(prompt.tokens[n_shared:]).inputs(self._model)
            inputs["position_ids"] = indexes[None] + earlier.shift
        else:
            inputs, self._rope.rope_deltas = prompt.inputs(self._model), None
        logits = self._model(**inputs, use_cache=False, logits_to_keep=1, woc_attend=attend).logits[0, -1]
        segment = Segment(layers, sum(layer.nbytes for layer in layers.values()))
        self.bytes_per_token = sum(each.numel() * slot_type(each).itemsize for each in layers.values()) // len(indexes)
        shift = earlier.shift if earlier else int(self._rope.rope_deltas or 0)
        return Prefill(logits, (*shared, (segment, len(indexes))), shift)

    def step(self, rows: Sequence[Row]) -> list[Decoded]:
        slots = self._slots.assign(rows)
        batch = [row for _, row in sorted(zip(slots, rows, strict=True))]
        lengths = [len(row.tokens) - 1 for row in batch]
        attend = StepAttention([row.prefill for row in batch], lengths, self._slots, self._device)
        inputs = [(row.tokens[-1], len(row.prompt) + row.prefill.shift + len(row.tokens) - 1) for row in batch]
        tokens, positions = torch.tensor(inputs, device=self._device).split(1, dim=1)
        output = self._model(input_ids=tokens, position_ids=positions, use_cache=False, woc_attend=attend)
        self.windows |= attend.windows
        logits, states = output.logits[:, -1].unbind(), self._slots.save(batch)
        return [Decoded(logits[slot], states.get(slot), logits[slot].nbytes + self.bytes_per_token) for slot in slots]


class PlainDecoder:
    """Decodes one row at a time, on a copy of the model's own kind of cache. It is slow, but suits any architecture."""

    bytes_per_token = 0

    def __init__(self, model: Any) -> None:
        self._model, self._rope = model, _rope_delta_owner(model)
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = next(name for name in ("cache", "cache_params", "past_key_values") if name in parameters)
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}

    def prefill(self, prompt: Prompt, earlier: Prefill | None, n_shared: int) -> Prefill:
        self._rope.rope_deltas = None
        logits, cache = self._forward(prompt, None)
        return Prefill(logits, ((Segment(*_copy_of(cache)), len(prompt)),), int(self._rope.rope_deltas or 0))

    def step(self, rows: Sequence[Row]) -> list[Decoded]:
        return [self._decode(row) for row in rows]

    def _decode(self, row: Row) -> Decoded:
        cache, nbytes = _copy_of(row.state if len(row.tokens) > 1 else row.prefill.parts[0][0].cache)
        self._rope.rope_deltas = torch.tensor([[row.prefill.shift]], device=self._model.device)
        logits, cache = self._forward(Prompt(row.tokens[-1:]), cache)
        return Decoded(logits, cache, logits.nbytes + nbytes)

    def _forward(self, prompt: Prompt, cache: Any) -> tuple[Tensor, Any]:
        inputs = prompt.inputs(self._model) | {self._cache_name: cache} | self._last_only
        output = self._model(**inputs, use_cache=True)
        return output.logits[0, -1].clone(), getattr(output, self._cache_name)


def _copy_of(cache: Any) -> tuple[Any, int]:
    """Return a copy of a model's own cache, and the bytes of its tensors."""
    copies: dict[int, Any] = {}
    return copy.deepcopy(cache, copies), sum(each.nbytes for each in copies.values() if isinstance(each, Tensor))


def _rope_delta_owner(model: Any) -> Any:
    """Return the module that remembers how many fewer positions than tokens the last prompt had, under M-RoPE."""
    owners = (module for module in model.modules() if hasattr(module, "rope_deltas"))
    return next(owners, SimpleNamespace(rope_deltas=None))


@dataclass(frozen=True)
class _Reference:
    """What the model itself computes for a few tokens, which a decoder has to reproduce."""

    prompt: Prompt
    continuation: tuple[int, ...]  # two tokens
    expected: Tensor  # the logits after the continuation

    def is_matched_by(self, decoder: Decoder, tolerance: float) -> bool:
        with suppress(Exception):  # an unusual architecture can fail in any way under our decoders
            prefill = decoder.prefill(self.prompt, None, 0)
            if n_shared := self.prompt.shared_with(self.prompt):
                prefill = decoder.prefill(self.prompt, prefill, n_shared)
            (first,) = decoder.step([Row(self.prompt, self.continuation[:1], prefill, (), save=True)])
            (second,) = decoder.step([Row(self.prompt, self.continuation, prefill, first.state, save=False)])
            return bool((second.logits.float() - self.expected).norm() <= tolerance * self.expected.norm())
        return False


@torch.inference_mode()
def choose_decoder(model: Any, with_image: Prompt | None = None) -> Decoder | None:
    """Return the fastest decoder that gives the model's own probabilities, or None if none does."""
    text_reference = _text_reference(model)
    image_reference = _image_reference(model, with_image) if with_image else None
    config = model.config.get_text_config()
    tolerance = 1e-4 if model.dtype == torch.float32 else 0.05
    own_attention = config._attn_implementation
    with suppress(Exception):
        _set_attention(model, ATTENTION)
        batched = SlotDecoder(model)
        if (
            text_reference.is_matched_by(batched, tolerance)
            and _holds_for_long_replies(config, batched)
            and (not image_reference or image_reference.is_matched_by(batched, tolerance))
        ):
            return batched
    _set_attention(model, own_attention)
    with suppress(StopIteration):  # the model takes no cache
        plain = PlainDecoder(model)
        # A recurrent layer rounds very differently token by token, so with text only a gross error counts.
        if text_reference.is_matched_by(plain, 0.25) and (
            not image_reference or image_reference.is_matched_by(plain, tolerance)
        ):
            return plain
    return None


def _text_reference(model: Any) -> _Reference:
    """Return the model's own output for a few tokens, which a decoder has to reproduce."""
    tokens = tuple(range(10, 14)) * (SHARING_STEP // 4 + 2)
    expected = model(**Prompt(tokens).inputs(model)).logits[0, -1].float()
    return _Reference(Prompt(tokens[:-2]), tokens[-2:], expected)


def _image_reference(model: Any, prompt: Prompt) -> _Reference:
    """Return the model's own output for a prompt with images, which a decoder has to reproduce."""
    # Only `generate` knows how each model family carries its images from one token to the next.
    three_tokens = {"min_new_tokens": 3, "max_new_tokens": 3, "do_sample": False, "num_beams": 1}
    own = model.generate(**prompt.inputs(model), **three_tokens, output_logits=True, return_dict_in_generate=True)
    return _Reference(prompt, tuple(own.sequences[0, -3:-1].tolist()), own.logits[-1][0].float())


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
