"""Speed up a model's linear layers on a CPU, where they take most of the time. The precision does not change.

MKL and oneDNN rearrange ("pack") the weights for every matrix product, unless that has been done beforehand. We pack a
copy, since some models also read their weights directly.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from woc_ray.backends import machine

Product = Callable[[Tensor], Tensor]
Pack = Callable[[Tensor, Tensor | None], Product]  # from a layer's weight and bias

_USUAL_ROWS, _TEST_ROWS = 64, (1, 7, 70)
_SHARE_OF_SPARE_MEMORY = 0.4


@torch.no_grad()
def speed_up(model: Any, spare_memory: float) -> None:
    """Pack the layers' weights if a copy fits easily in `spare_memory` bytes, or else store them by column."""
    layers = [module for module in model.modules() if type(module) is torch.nn.Linear]
    has_room = sum(layer.weight.nbytes for layer in layers) <= _SHARE_OF_SPARE_MEMORY * spare_memory
    # On AMD's processors MKL has half oneDNN's speed. Choosing by a timing instead could change a seed's reply.
    pack = _for_onednn if machine.has_amd_processor() else _for_mkl
    if has_room and all(_works(pack, layer) for layer in {layer.weight.shape: layer for layer in layers}.values()):
        for layer in layers:
            layer.forward = pack(layer.weight, layer.bias)  # type: ignore[method-assign, assignment]
    else:
        for layer in layers:  # the next fastest layout for the small batches at the end of a run
            layer.weight.data = layer.weight.data.t().contiguous().t()


def _for_mkl(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight.data, _USUAL_ROWS)

    def product(inputs: Tensor) -> Any:
        # torch uses the packed weights only if told that they were packed for this number of rows.
        rows = inputs.numel() // weight.shape[1]
        return torch.ops.mkl._mkl_linear(inputs, packed, weight, bias, rows) if rows else linear(inputs, weight, bias)

    return product


def _for_onednn(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.data, _USUAL_ROWS)

    def product(inputs: Tensor) -> Any:
        if not inputs.numel():
            return linear(inputs, weight, bias)
        return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")

    return product


def _works(pack: Pack, layer: torch.nn.Linear) -> bool:
    """Test a packed layer. The operators are private to torch, and promise nothing for other numbers of rows."""
    generator = torch.Generator().manual_seed(0)
    with suppress(AttributeError, RuntimeError):
        if layer.weight.dtype == torch.float32:
            product = pack(layer.weight, layer.bias)
            inputs = torch.randn(max(_TEST_ROWS), layer.in_features, generator=generator)
            expected = linear(inputs, layer.weight, layer.bias)
            return all(
                (product(inputs[:rows]) - expected[:rows]).norm() <= 1e-5 * expected[:rows].norm()
                for rows in _TEST_ROWS
            )
    return False
