"""Draw tokens from logits."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from woc_ray.types import SamplingParams

_GROUP_SIZE = 128  # choosing a group of tokens, and then a token in it, avoids a running sum over the whole vocabulary
_BELOW_ONE = 1 - 2**-52


class Draw(NamedTuple):
    logits: Tensor
    params: SamplingParams
    uniform: float


def sample_tokens(draws: Sequence[Draw]) -> list[tuple[int, float]]:
    """Return a token for each draw, by where its uniform number falls in the cumulative probabilities.

    Each token comes with its probability, which for a greedy draw is the one at temperature 1. Draws with the same
    tensor and settings share the work on the vocabulary.
    """
    keys = [(id(logits), params.temperature, params.top_k, params.top_p) for logits, params, _ in draws]
    distinct = dict(zip(keys, draws, strict=True))
    row_of = {key: row for row, key in enumerate(distinct)}
    groups = _weights(list(distinct.values())).unflatten(1, (-1, _GROUP_SIZE))
    rows = torch.tensor([row_of[key] for key in keys], device=groups.device)
    uniform = torch.tensor([[draw.uniform] for draw in draws], dtype=torch.float64, device=groups.device)
    sums = groups.sum(-1)[rows]
    group, uniform = _choose(sums, uniform)
    member, _ = _choose(groups[rows, group], uniform)
    tokens = group * _GROUP_SIZE + member
    if greedy := [place for place, draw in enumerate(draws) if draw.params.temperature == 0]:
        tokens[greedy] = torch.stack([draws[place].logits.argmax() for place in greedy]).to(tokens.device)
    probabilities = groups.flatten(1)[rows, tokens] / sums.sum(-1)
    return list(zip(tokens.tolist(), probabilities.tolist(), strict=True))


def _weights(draws: Sequence[Draw]) -> Tensor:
    """Return a row for each draw that is proportional to its probabilities, padded to whole groups."""
    logits = draws[0].logits.new_empty(len(draws), len(draws[0].logits), dtype=torch.float32)
    torch._foreach_copy_(logits.unbind(), [draw.logits for draw in draws])  # on a CPU, `stack` is several times slower
    if logits.is_mps:
        logits = logits.cpu()  # MPS has no float64, and float32 running sums would drop the rarest tokens
    largest = logits.amax(-1, keepdim=True)
    if not largest.isfinite().all():
        raise FloatingPointError("the model's output overflowed; try --engine-arg dtype=float32")
    temperatures = logits.new_tensor([[draw.params.temperature or 1] for draw in draws])
    weights = logits.sub_(largest).div_(temperatures.clamp(min=1e-6)).exp_()
    for row, (_, params, _) in enumerate(draws):
        if params.temperature and (params.top_k or params.top_p):
            _truncate(weights[row], params.top_k, params.top_p)
    spare = -weights.shape[1] % _GROUP_SIZE
    return pad(weights, (0, spare)) if spare else weights


def _truncate(weights: Tensor, top_k: int | None, top_p: float | None) -> None:
    """Zero the weights outside the `top_k`, then those outside the `top_p` of what is left. Ties are kept."""
    if top_k and top_k < len(weights):
        weights.masked_fill_(weights < weights.topk(top_k).values[-1], 0)
    if top_p and top_p < 1:
        total = weights.sum(dtype=torch.float64)
        # Tokens below this floor weigh less than 1 - top_p together, so they are cut without being sorted.
        floor = (1 - top_p) * total / len(weights)
        candidates = weights[weights >= floor].sort(descending=True).values
        n_kept = int((candidates.cumsum(0, dtype=torch.float64) < top_p * total).sum()) + 1
        weights.masked_fill_(weights < candidates[:n_kept][-1], 0)


def _choose(weights: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's chosen column, and how far into its weight the number fell, which is again uniform."""
    ends = weights.cumsum(-1, dtype=torch.float64)
    target = uniform.clamp(0, _BELOW_ONE) * ends[:, -1:]
    column = torch.searchsorted(ends, target, right=True)
    return column[:, 0], 1 - (ends.gather(1, column) - target) / weights.gather(1, column)
