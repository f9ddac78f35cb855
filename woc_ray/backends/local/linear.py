"""Faster linear layers on a CPU, where their products are most of a step. The precision stays as it is."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

_USUAL_ROWS, _TRIAL_ROWS = 64, (1, 7, 70)
_SHARE_OF_SPARE_MEMORY = 0.4


@torch.no_grad()
def speed_up(model: Any, spare_memory: float) -> None:
    layers = [module for module in model.modules() if type(module) is torch.nn.Linear]
    has_room = sum(layer.weight.nbytes for layer in layers) <= _SHARE_OF_SPARE_MEMORY * spare_memory
    if has_room and all(map(_packing_works, {layer.weight.shape: layer for layer in layers}.values())):
        for layer in layers:
            layer.forward = _packed(layer)  # type: ignore[method-assign]
    else:
        for layer in layers:  # by column: the next best for the half-empty batches that end a run
            layer.weight.data = layer.weight.data.t().contiguous().t()


def _packed(layer: torch.nn.Linear) -> partial[Tensor]:
    """MKL otherwise rearranges the weights for every product. They are copied, since some models also read them."""
    packed = torch.ops.mkl._mkl_reorder_linear_weight(layer.weight.data, _USUAL_ROWS)
    return partial(_product, packed, layer.weight, layer.bias)  # not the layer, which would then refer to itself


def _product(packed: Tensor, weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    rows = inputs.numel() // weight.shape[1]
    if not rows:
        return linear(inputs, weight, bias)
    # The last argument is the number of rows that was packed for. Given any other, torch would not use the packing.
    return torch.ops.mkl._mkl_linear(inputs, packed, weight, bias, rows)  # type: ignore[no-any-return]


def _packing_works(layer: torch.nn.Linear) -> bool:
    """The operators are private to torch, need MKL and float32, and promise nothing for other numbers of rows."""
    luck = torch.Generator().manual_seed(0)
    with suppress(AttributeError, RuntimeError):
        if layer.weight.dtype == torch.float32:
            product, inputs = _packed(layer), torch.randn(max(_TRIAL_ROWS), layer.in_features, generator=luck)
            expected = linear(inputs, layer.weight, layer.bias)
            return all(
                (product(inputs[:rows]) - expected[:rows]).norm() <= 1e-5 * expected[:rows].norm()
                for rows in _TRIAL_ROWS
            )
    return False
