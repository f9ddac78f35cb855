"""Next-token logits for a batch that sequences join and leave at any step.

`generate` keeps finished rows until the longest ends, and copies its whole cache at every token. `SlotDecoder` gives
each sequence a row of a cache that is written in place, through transformers' hook for custom attention.
"""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

Prompt = tuple[int, ...]
Layers = dict[int, Tensor]  # keys and values stacked, for each layer

_ATTENTION = "woc_slots"
_CACHED_PROMPT_TOKENS = 4096
_LENGTH_STEP, _ROW_STEP = 64, 16


class Decoder(Protocol):
    bytes_per_token: int

    def add(self, prompt: Prompt, *, shared: bool) -> Tensor:
        """Start a new last row, and give the logits of its first token. A `shared` prompt will come again."""

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Append a token to every row."""

    def remove(self, row: int) -> None:
        """Drop a row; the last row takes its place."""


def _attention(module: Any, *tensors: Any, woc_attend: Callable[..., Tensor], **options: Any) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise NotImplementedError("not plain attention")
    return woc_attend(module, *tensors, **options), None


AttentionInterface.register(_ATTENTION, _attention)
AttentionMaskInterface.register(_ATTENTION, AttentionMaskInterface()["sdpa"])


class SlotDecoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Layers = {}  # each [2, rows, heads, length, head size]
        self._lengths: list[int] = []
        self._prefilled: OrderedDict[Prompt, tuple[Layers, Tensor]] = OrderedDict()
        self.bytes_per_token = 0
        self.windows: set[int | None] = set()

    def add(self, prompt: Prompt, *, shared: bool) -> Tensor:
        layers, logits = self._prefilled.pop(prompt) if prompt in self._prefilled else self._prefill(prompt)
        if shared:
            self._prefilled[prompt] = layers, logits
            while len(self._prefilled) > 1 and sum(map(len, self._prefilled)) > _CACHED_PROMPT_TOKENS:
                self._prefilled.popitem(last=False)
        if not self._lengths:
            self._cache = {layer: state[:, :0] for layer, state in layers.items()}  # lets go of the last batch's
        self._lengths.append(len(prompt))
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
            # Query heads that share a key head pose as its positions, so no key is repeated in memory.
            grouped = query.reshape(count, key.shape[1], -1, query.shape[-1])
            attended = scaled_dot_product_attention(
                grouped, keys[:count, :, :longest], values[:count, :, :longest], masks[window], scale=options["scaling"]
            )
            return attended.reshape(count, 1, query.shape[1], -1)

        inputs = torch.tensor(tokens, device=device)[:, None]
        output = self._model(input_ids=inputs, position_ids=positions[:, None], use_cache=False, woc_attend=attend)
        self._lengths = [length + 1 for length in self._lengths]
        self.windows |= masks.keys()
        return output.logits[:, -1]  # type: ignore[no-any-return]

    def remove(self, row: int) -> None:
        length = self._lengths.pop()
        if row < len(self._lengths):
            self._lengths[row] = length
            for state in self._cache.values():
                state[:, row, :, :length] = state[:, len(self._lengths), :, :length]

    def _prefill(self, prompt: Prompt) -> tuple[Layers, Tensor]:
        layers: Layers = {}

        def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: object, **options: Any) -> Tensor:
            layers[module.layer_idx] = torch.stack([key, value])
            return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)[0]  # type: ignore[no-any-return]

        inputs = torch.tensor([prompt], device=self._model.device)
        logits = self._model(input_ids=inputs, use_cache=False, logits_to_keep=1, woc_attend=attend).logits[0, -1]
        self.bytes_per_token = sum(state.nbytes for state in layers.values()) // len(prompt)
        return layers, logits

    def _make_room(self) -> None:
        rows, length = len(self._lengths), max(self._lengths) + 1
        for layer, old in self._cache.items():
            _, has_rows, heads, has_length, size = old.shape
            if has_rows >= rows and has_length >= length:
                return
            shape = (2, _round_up(rows, min(rows, _ROW_STEP)), heads, _round_up(length, _LENGTH_STEP), size)
            new = self._cache[layer] = old.new_zeros(shape)  # not empty: a masked NaN is still a NaN
            kept_rows, kept_length = min(has_rows, rows), min(has_length, length)
            new[:, :kept_rows, :, :kept_length] = old[:, :kept_rows, :, :kept_length]


class PlainDecoder:
    """A cache of the model's own for each sequence: unbatched, but right for any architecture."""

    bytes_per_token = 0

    def __init__(self, model: Any) -> None:
        self._model = model
        self._caches: list[Any] = []
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = next(name for name in ("cache", "cache_params", "past_key_values") if name in parameters)

    def add(self, prompt: Prompt, *, shared: bool) -> Tensor:
        self._caches.append(None)
        return self._forward(len(self._caches) - 1, prompt)

    def step(self, tokens: Sequence[int]) -> Tensor:
        return torch.stack([self._forward(row, (token,)) for row, token in enumerate(tokens)])

    def remove(self, row: int) -> None:
        self._caches[row] = self._caches[-1]
        self._caches.pop()

    def _forward(self, row: int, tokens: Prompt) -> Tensor:
        inputs = torch.tensor([tokens], device=self._model.device)
        output = self._model(input_ids=inputs, use_cache=True, **{self._cache_name: self._caches[row]})
        self._caches[row] = getattr(output, self._cache_name)
        return output.logits[0, -1].clone()  # type: ignore[no-any-return]


@torch.inference_mode()
def choose_decoder(model: Any) -> Decoder:
    """The batched decoder, if it gives this model's own probabilities on a trial."""
    trial, config = tuple(range(10, 22)), model.config.get_text_config()
    expected = model(input_ids=torch.tensor([trial], device=model.device)).logits[0, -1].float()
    own_attention = model.config._attn_implementation
    try:
        model.set_attn_implementation(_ATTENTION)
        decoder = SlotDecoder(model)
        decoder.add(trial[:-2], shared=False)
        decoder.step(trial[-2:-1])
        found = decoder.step(trial[-1:])[0].float()
        decoder.remove(0)
        close = (found - expected).norm() <= (1e-4 if model.dtype == torch.float32 else 0.05) * expected.norm()
        # The trial is too short to show whether a limit on the attention span was kept.
        spans_known = not getattr(config, "attention_chunk_size", None) and (
            getattr(config, "sliding_window", None) in (*decoder.windows, None, 0)
        )
        every_layer_attends = all("attention" in kind and "linear" not in kind for kind in _layer_types(config))
        if close and spans_known and every_layer_attends:
            return decoder
    except Exception:  # whatever an unusual architecture makes of the hook
        pass
    model.set_attn_implementation(own_attention)
    return PlainDecoder(model)


def _layer_types(config: Any) -> list[str]:
    return getattr(config, "layer_types", None) or []


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step
