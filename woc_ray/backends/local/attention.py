"""Attention for a batch in which many rows continue the same prompt.

Each row attends to its own reply. All the rows of a prompt attend to the one copy of its cache in one matrix product.
The parts are then merged, each weighted by its share of the softmax's denominator, which is exact. The method is
Hydragen's (Juravsky et al. 2024, arXiv 2402.05099).
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from woc_ray.backends.local.prompts import Prefill, Segment
from woc_ray.backends.local.slots import BLOCK, Slots

Attended = tuple[Tensor, Tensor]  # the attention's output, and the logarithm of its softmax's denominator

_HIDDEN = -1e30  # with infinity, a part that lies wholly outside a row's window would give NaN


class StepAttention:
    """The attention of one decoding step. Row i continues `prefills[i]`, and has `lengths[i]` tokens in slot i."""

    def __init__(self, prefills: Sequence[Prefill], lengths: Sequence[int], slots: Slots, device: Any) -> None:
        self._slots, self._width = slots, min(slots.capacity, (max(lengths) // BLOCK + 1) * BLOCK)
        self._rows, self._lengths = torch.arange(len(lengths), device=device), torch.tensor(lengths, device=device)
        # For each part of a prompt: the rows that see it, its place among their parts, and how far back it starts.
        readers: dict[tuple[Segment, int], list[tuple[int, int, int]]] = defaultdict(list)
        for row, (prefill, length) in enumerate(zip(prefills, lengths, strict=True)):
            for place, (segment, used) in enumerate(reversed(prefill.parts), start=1):
                length += used
                readers[segment, used].append((row, place, length))
        self._readers, self._n_places = readers, 1 + max(len(prefill.parts) for prefill in prefills)
        rows, places, _ = torch.tensor([each for group in readers.values() for each in group], device=device).T
        self._reader_rows, self._reader_targets = rows.contiguous(), places * len(lengths) + rows
        self._masks: dict[tuple[int | None, int], list[Tensor | None]] = {}
        self._blocks: dict[torch.Size, _UsedBlocks] = {}

    @property
    def windows(self) -> set[int | None]:
        """The sliding windows that the model's layers have asked for."""
        return {window for window, _ in self._masks}

    def __call__(self, module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, **options: Any) -> Tensor:
        (count, heads, _, size), layer, scale = key.shape, module.layer_idx, options["scaling"]
        # Treat the query heads that share a key head as positions of one head, so that no key has to be copied.
        query = query.reshape(count, heads, -1, size)
        window, group = kind = options.get("sliding_window"), query.shape[2]
        if kind not in self._masks:
            self._masks[kind] = self._make_masks(window, group)
        reply_mask, *prompt_masks = self._masks[kind]

        keys, values = self._slots.layers[layer]
        keys[self._rows, :, self._lengths] = key[:, :, 0].to(keys.dtype)
        values[self._rows, :, self._lengths] = value[:, :, 0].to(values.dtype)
        own_output, own_log_sum = self._attend_to_replies(query, keys, values, reply_mask, scale)

        together = query.index_select(0, self._reader_rows).transpose(0, 1).reshape(1, heads, -1, size)
        by_part = together.split([group * len(each) for each in self._readers.values()], dim=2)
        outputs, log_sums = zip(
            *(
                _attend(queries, segment.cache[layer].narrow(3, 0, used), mask, scale)
                for queries, (segment, used), mask in zip(by_part, self._readers, prompt_masks, strict=True)
            ),
            strict=True,
        )
        shares = self._by_place(own_log_sum, log_sums, -torch.inf).softmax(0)
        attended = (self._by_place(own_output, outputs, 0) * shares[..., None]).sum(0)
        return attended.to(query.dtype).view(count, 1, heads * group, size)

    def _attend_to_replies(self, query: Tensor, keys: Tensor, values: Tensor, mask: Any, scale: float) -> Attended:
        if not query.is_cpu:
            used = slice(len(query)), slice(None), slice(self._width)
            return _attend_unfused(query, keys[used], values[used], mask, scale)
        if query.shape not in self._blocks:
            self._blocks[query.shape] = _UsedBlocks(query.shape, self._lengths, self._width, self._slots.capacity)
        return self._blocks[query.shape].attend(query, keys, values, mask, scale)

    def _by_place(self, of_replies: Tensor, of_prompts: Sequence[Tensor], missing: float) -> Tensor:
        """Arrange results as [place, row, ...]: first a row's reply, then the parts of its prompt, last to first."""
        arranged = of_replies.new_full((self._n_places, *of_replies.shape), missing)
        arranged[0] = of_replies
        by_reader = torch.cat([*of_prompts], dim=2)[0].unflatten(1, (-1, of_replies.shape[2])).transpose(0, 1)
        arranged.flatten(0, 1).index_copy_(0, self._reader_targets, by_reader.to(arranged.dtype))
        return arranged

    def _make_masks(self, window: int | None, group: int) -> list[Tensor | None]:
        """Return the mask for the replies, and then one for each part of a prompt."""
        masks: list[Tensor | None] = [_additive(visible(self._lengths, self._width, window))[:, None, None]]
        for (_, used), readers in self._readers.items():
            distances = [distance for _, _, distance in readers]
            if window and max(distances) >= window:
                positions = self._lengths.new_tensor(distances).repeat_interleave(group)
                masks.append(_additive(visible(positions, used, window)))
            else:
                masks.append(None)
        return masks


class _UsedBlocks:
    """The blocks of tokens that the rows' replies have reached, for attention on a CPU.

    A CPU is slow at a batch of tiny matrix products. But each is a weighted sum of vectors, which `embedding_bag`
    computes as fast as memory allows. It also reads only the blocks that it is told to, so short replies stay cheap.
    """

    def __init__(self, query_shape: torch.Size, lengths: Tensor, width: int, capacity: int) -> None:
        _, heads, group, size = query_shape
        self._block = block = min(BLOCK, capacity)
        is_used = torch.arange(0, width, block) <= lengths.repeat_interleave(heads * group)[:, None]
        self._queries, blocks = is_used.nonzero(as_tuple=True)  # each query, once for each of its row's blocks
        self._places = self._queries * is_used.shape[1] + blocks  # in the scores, viewed as blocks
        # The keys are viewed as a vector of tokens for each row, head, dimension and block. The values are viewed as a
        # vector of dimensions for each row, head and token. These are the numbers of the vectors to add up.
        head_numbers, block_numbers = (self._queries // group)[:, None], blocks[:, None]
        self._key_vectors = (head_numbers * size + torch.arange(size)) * (capacity // block) + block_numbers
        self._value_vectors = (head_numbers * capacity + block_numbers * block + torch.arange(block)).flatten()
        self._query_starts = (blocks == 0).nonzero()[:, 0] * block

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Attended:
        add_up, size = partial(embedding_bag, mode="sum"), query.shape[-1]
        queries = (query.float() * scale).reshape(-1, size).index_select(0, self._queries)
        products = add_up(self._key_vectors, keys.mT.view(-1, self._block), per_sample_weights=queries)
        scores = mask.expand(*query.shape[:-1], -1).clone(memory_format=torch.contiguous_format)
        scores.view(-1, self._block).index_add_(0, self._places, products)
        shares = scores.softmax(-1)
        used = shares.view(-1, self._block).index_select(0, self._places).flatten()
        output = add_up(self._value_vectors, values.view(-1, size), self._query_starts, per_sample_weights=used)
        log_total = scores.amax(-1) - shares.amax(-1).log()  # equals logsumexp(scores), without a second exp
        return output.view(query.shape), log_total


def visible(positions: Tensor, n_keys: int, window: int | None) -> Tensor:
    """Return which of the keys at 0, 1, 2 and so on a query at each position may see."""
    distance = positions[:, None] - torch.arange(n_keys, device=positions.device)
    return (distance >= 0) & (distance < window) if window else distance >= 0


def _additive(is_visible: Tensor) -> Tensor:
    return torch.where(is_visible, 0.0, _HIDDEN).float()


def _attend(query: Tensor, keys_and_values: Tensor, mask: Tensor | None, scale: float) -> Attended:
    keys, values = keys_and_values.unbind()
    if query.is_cpu:  # the kernel behind torch's public function, which drops the denominator
        fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
        return fused(query, keys, values, attn_mask=mask, scale=scale)  # type: ignore[no-any-return]
    return _attend_unfused(query, keys, values, mask, scale)


def _attend_unfused(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> Attended:
    scores = (query.float() * scale) @ keys.float().mT  # some models' scores are too large for 16 bits
    if mask is not None:
        scores += mask
    return scores.softmax(-1).to(values.dtype) @ values, scores.logsumexp(-1)
