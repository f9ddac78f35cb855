"""From logits to tokens: each from its row's whole distribution, by inverting the cumulative probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

_GROUP = 128  # tokens; choosing a group and then a token in it spares a running sum over the whole vocabulary
_BELOW_ONE = 1 - 2**-52


def draw(logits: Tensor, temperatures: Sequence[float], uniforms: Sequence[float]) -> list[int]:
    if logits.device.type == "mps":
        logits = logits.cpu()  # it has no float64, and float32 running sums would drop the rarest tokens
    largest = logits.amax(-1, keepdim=True)
    if not largest.isfinite().all():
        raise FloatingPointError("the model's output overflowed; try --engine-arg dtype=float32")
    temperature, uniform = torch.tensor([temperatures, uniforms], dtype=torch.float64, device=logits.device)[..., None]
    weights = (logits.float() - largest).div_(temperature.float().clamp(min=1e-6)).exp_()
    if spare := -weights.shape[1] % _GROUP:
        weights = pad(weights, (0, spare))
    groups = weights.view(len(weights), -1, _GROUP)
    group, uniform = _choose(groups.sum(-1), uniform)
    member, _ = _choose(groups[torch.arange(len(groups), device=groups.device), group[:, 0]], uniform)
    tokens = (group * _GROUP + member)[:, 0]
    if greedy := [row for row, each in enumerate(temperatures) if each == 0]:
        tokens[greedy] = logits[greedy].argmax(-1)
    return tokens.tolist()


def _choose(weights: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's column, and how far into that column's share the number fell, which is uniform again."""
    ends = weights.cumsum(-1, dtype=torch.float64)
    target = uniform.clamp(0, _BELOW_ONE) * ends[:, -1:]
    column = torch.searchsorted(ends, target, right=True)
    return column, 1 - (ends.gather(1, column) - target) / weights.gather(1, column)
