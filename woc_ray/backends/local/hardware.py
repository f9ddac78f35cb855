"""Choose the device and the precision that a model runs in, and measure the memory that is left to it."""

import time

import torch

from woc_ray.backends import machine, weights
from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError

_MIN_SPEED_UP = 1.3  # that is worth the digits which bfloat16 loses


def choose_device(spec: ModelSpec) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    asked: str = spec.model.engine_args.get("device", "auto")
    if asked != "auto" and not present[asked]:
        raise InputError(f"{spec.model.name}: torch finds no {asked} device here. Use --engine-arg device=cpu.")
    return next(name for name in present if present[name]) if asked == "auto" else asked


def choose_precision(spec: ModelSpec, device: str) -> str:
    """Return the precision that was asked for, or else that of the folder's samples, or else the fastest."""
    if fixed := weights.precision(spec.model) or spec.stored_precision:
        return fixed
    if device == "cuda":  # a T4 or a V100 only emulates bfloat16
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    if device == "mps":
        return "bfloat16"
    is_faster = machine.has_bfloat16() and _seconds(torch.float32) > _MIN_SPEED_UP * _seconds(torch.bfloat16)
    return "bfloat16" if is_faster else "float32"


def free_memory(spec: ModelSpec, device: str) -> float:
    """Return the bytes that are free, within the model's share of the machine or of its GPU."""
    if device != "cuda":
        return machine.free_memory() * spec.machine_share
    free, total = torch.cuda.mem_get_info()
    # The other models on a shared GPU may not have loaded yet, so what is free is not all ours.
    return max(0.0, min(free, total * (spec.model.gpus or 1) - torch.cuda.memory_reserved()))


def _seconds(dtype: torch.dtype) -> float:
    """Time a matrix product like a decoding step's, in one thread's CPU time, which other programs hardly affect."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    inputs, weight, times = torch.ones(64, 2048, dtype=dtype), torch.ones(2048, 2048, dtype=dtype), []
    for _ in range(10):
        start = time.thread_time()
        torch.nn.functional.linear(inputs, weight)
        times.append(time.thread_time() - start)
    torch.set_num_threads(threads)
    return min(times)
