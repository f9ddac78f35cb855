"""What a model's replica asks of the cluster, and whose turn it is when the GPUs do not go round."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import ray

from woc_ray.backends import vllm
from woc_ray.errors import InputError
from woc_ray.study import Model


class Placer:
    def __init__(self) -> None:
        self._total = self._free = int(ray.cluster_resources().get("GPU", 0))
        self._changed = asyncio.Condition()

    @asynccontextmanager
    async def placed(self, model: Model) -> AsyncIterator[dict[str, Any]]:
        """Waits for the model's turn, and gives its deployment's options."""
        gpus = self._gpus_for(model)
        if gpus > self._total:
            raise InputError(
                f"{model.name} needs {gpus} GPU(s), and Ray finds {self._total}. "
                f"Add GPUs, or use local:{model.path} instead."
            )
        async with self._changed:
            await self._changed.wait_for(lambda: self._free >= gpus)
            self._free -= gpus
        try:
            yield {"ray_actor_options": {"num_cpus": 0, "num_gpus": gpus}}
        finally:
            async with self._changed:
                self._free += gpus
                self._changed.notify_all()

    def _gpus_for(self, model: Model) -> int:
        if model.provider == "vllm":
            return 0 if vllm.runs_without_gpu() else vllm.gpus_needed(model)
        device = model.engine_args.get("device", "auto")
        return int(device == "cuda" or (device == "auto" and self._total > 0))
