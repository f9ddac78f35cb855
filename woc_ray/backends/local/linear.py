"""Speed up a model's linear layers on a CPU, where they take most of the time. Results change only by rounding.

The libraries rearrange ("pack") the weights for every matrix product, unless that has been done beforehand. We pack a
copy, since some models also read their weights directly. Most models were saved in 16 bits. FBGEMM packs those in
float16 and computes in float32, so a small batch, whose time goes on reading the weights, takes half as long.

Where memory is short, matrices that were saved in 16 bits are also loaded so, and widened to float32 as they are used.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Module, Parameter
from torch.nn.functional import linear

from woc_ray.backends import machine

Product = Callable[[Tensor], Tensor]
Pack = Callable[[Tensor, Tensor | None], Product]  # from a layer's weight and bias

_USUAL_ROWS, _TEST_ROWS = 64, (1, 7, 70)
_SHARE_OF_SPARE_MEMORY = 0.4
_MAX_SHARE_IN_FLOAT32 = 0.5  # of the free memory
_FLOAT16_STEP = 2**-24  # the smallest gap between float16 values. bfloat16 weights below 8e-6 are rounded to it
_WIDENED_AT_ONCE, _CHECKED_AT_ONCE = 1 << 20, 1 << 16  # numbers, few enough to stay in the processor's cache


@torch.no_grad()
def speed_up(model: Module, precision: torch.dtype, spare_memory: float) -> None:
    """Pack the layers' weights if a copy fits easily in `spare_memory` bytes, or else store them by column."""
    layers = [module for module in model.modules() if type(module) is Linear]
    one_of_each_shape = {layer.weight.shape: layer for layer in layers}.values()
    for pack in _ways_to_pack(layers, precision, _SHARE_OF_SPARE_MEMORY * spare_memory):
        if all(_works(pack, layer, precision) for layer in one_of_each_shape):
            # FBGEMM packs on one core. Each thread here may start a whole team, so there are only a few.
            with ThreadPoolExecutor(min(4, torch.get_num_threads()), initializer=torch.init_num_threads) as threads:
                products = threads.map(pack, [layer.weight for layer in layers], [layer.bias for layer in layers])
            for layer, product in zip(layers, products, strict=True):
                layer.forward = product  # type: ignore[method-assign, assignment]
            return
    for layer in layers:
        if layer.weight.dtype == precision:  # the next fastest layout for the small batches at the end of a run
            layer.weight.data = layer.weight.data.t().contiguous().t()


def _ways_to_pack(layers: list[Linear], precision: torch.dtype, room: float) -> Iterator[Pack]:
    """Yield the libraries that suit the layers and whose copy fits in `room` bytes, the fastest first."""
    n_weights = sum(layer.weight.numel() for layer in layers)
    has_fbgemm = precision == torch.float32 and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if has_fbgemm and n_weights * torch.float16.itemsize <= room and all(_fits_float16(each.weight) for each in layers):
        yield _for_fbgemm
    if n_weights * precision.itemsize <= room and all(layer.weight.dtype == precision for layer in layers):
        # On AMD's processors MKL has half oneDNN's speed. Choosing by a timing instead could change a seed's reply.
        prefers_mkl = precision == torch.float32 and not machine.has_amd_processor()
        yield _for_mkl if prefers_mkl else _for_onednn


def _fits_float16(weight: Tensor) -> bool:
    """Return whether float16 holds a matrix exactly, apart from weights that are tiny beside its largest."""
    smallest, largest = weight.aminmax()
    tolerance = min(_FLOAT16_STEP, 1e-6 * max(-smallest.item(), largest.item()))
    pieces = weight.flatten().split(_CHECKED_AT_ONCE)
    return all((piece.half().to(piece.dtype) - piece).abs_().max() <= tolerance for piece in pieces)


def _for_fbgemm(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.quantized.linear_prepack_fp16(weight.data.float(), bias)
    return lambda inputs: torch.ops.quantized.linear_dynamic_fp16(inputs, packed)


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


def _works(pack: Pack, layer: Linear, precision: torch.dtype) -> bool:
    """Test a packed layer. The operators are private to torch, and promise nothing for other numbers of rows."""
    generator = torch.Generator().manual_seed(0)
    with suppress(AttributeError, RuntimeError):
        product = pack(layer.weight, layer.bias)
        inputs = torch.randn(max(_TEST_ROWS), layer.in_features, generator=generator).to(precision)
        expected = linear(inputs, layer.weight.to(precision), layer.bias).float()
        tolerance = 1e-5 if precision == torch.float32 else 1e-2
        return all(
            (product(inputs[:rows]) - expected[:rows]).norm() <= tolerance * expected[:rows].norm()
            for rows in _TEST_ROWS
        )
    return False


def narrow_type(counts: Mapping[str, int], free_memory: float) -> torch.dtype | None:
    """Return the 16-bit type in which to hold a model's matrices, or None if float32 fits easily or is needed."""
    if len(counts) != 1 or 4 * sum(counts.values()) <= _MAX_SHARE_IN_FLOAT32 * free_memory:
        return None
    return {"BF16": torch.bfloat16, "F16": torch.float16}.get(min(counts))


@contextmanager
def matrices_loaded_as(dtype: torch.dtype | None) -> Iterator[None]:
    """Change the type of the matrices that this thread loads. transformers fills an empty model, in its own types."""
    thread = threading.get_ident()

    def narrow(module: Module, _: str, empty: Parameter) -> Parameter | None:
        is_matrix = empty.ndim in (2, 3) and empty.is_floating_point() and not isinstance(module, Embedding)
        if dtype and is_matrix and empty.is_meta and threading.get_ident() == thread:
            return Parameter(empty.to(dtype))
        return None

    with torch.nn.modules.module.register_module_parameter_registration_hook(narrow):  # type: ignore[arg-type]
        yield


def widen_on_use(model: Module) -> None:
    """Make a model whose matrices are in 16 bits compute, and look to its own code, as if they were in float32."""
    for module in model.modules():
        narrow = {name: each.data for name, each in module.named_parameters(recurse=False) if each.itemsize == 2}
        if type(module) is Linear and narrow and "forward" not in vars(module):  # it was not packed
            module.forward = partial(_widening_product, narrow["weight"], module.bias)  # type: ignore[method-assign]
        for name, values in narrow.items():
            delattr(module, name)
            widened = property(lambda _, values=values: values.float())  # type: ignore[misc]
            module.__class__ = type(type(module).__name__, (type(module),), {name: widened})


def _widening_product(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    pieces = weight.split(max(1, _WIDENED_AT_ONCE // weight.shape[1]))
    widened = inputs.new_empty(pieces[0].shape)
    outputs = torch.cat([linear(inputs, widened[: len(piece)].copy_(piece)) for piece in pieces], dim=-1)
    return outputs if bias is None else outputs + bias
