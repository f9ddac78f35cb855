"""What each replica of a model asks of the cluster."""

from dataclasses import dataclass, replace
from typing import Any

from woc_ray.backends import vllm
from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError
from woc_ray.runtime import capacity
from woc_ray.study import Model

_VLLM_MEMORY = 0.9  # of its share of a GPU
_A_TRACE = 0.001  # of a resource that only marks the right nodes


@dataclass(frozen=True)
class Placement:
    model: Model
    gpus: float

    @property
    def needs(self) -> dict[str, float]:
        """Of one node."""
        return ({"GPU": self.gpus} if self.gpus else {}) | self._marks

    @property
    def grows(self) -> bool:
        """Engines on a CPU, or on part of a GPU, would only crowd their own copies."""
        return self.gpus >= 1

    def options(self) -> dict[str, Any]:
        """The deployment's. No CPUs are reserved, since a laptop would run out of them."""
        actor = {"num_cpus": 0, "num_gpus": self.gpus, "resources": self._marks}
        if self.gpus <= 1:
            return {"ray_actor_options": actor}
        # Parallel workers exchange data at every layer, so all of them go on one node.
        bundles = [self.needs]
        if self.model.engine_args.get("distributed_executor_backend") == "ray":  # vLLM starts an actor per bundle
            bundles, actor = [{"GPU": 1.0} | self._marks] * int(self.gpus), {"num_cpus": 0}
        return {
            "ray_actor_options": actor,
            "placement_group_bundles": bundles,
            "placement_group_strategy": "STRICT_PACK",
        }

    def applied_to(self, spec: ModelSpec) -> ModelSpec:
        """With the engine told to keep to its place."""
        if not self.gpus:
            return replace(spec, machine_share=spec.machine_share / (self.model.replicas or 1))
        defaults: dict[str, Any] = {}
        if self.model.provider == "vllm" and self.gpus < 1:
            defaults["gpu_memory_utilization"] = round(_VLLM_MEMORY * self.gpus, 4)
        if self.gpus > 1:
            defaults["distributed_executor_backend"] = "mp"  # or, in a placement group, vLLM would choose Ray's
        return replace(spec, model=spec.model.model_copy(update={"engine_args": defaults | spec.model.engine_args}))

    def impossible(self, why_no_more: str) -> InputError:
        wanted = capacity.gpus(self.gpus, self.model.accelerator) + " on one node" * (self.gpus > 1)
        remedy = "lower tensor_parallel_size" if self.gpus > 1 else f"use local:{self.model.path} with device=cpu"
        return InputError(
            f"{self.model.name} needs {wanted}, and the cluster has {capacity.described()}{why_no_more}. "
            f"Add such a node, or {'change accelerator' if self.model.accelerator else remedy}."
        )

    @property
    def _marks(self) -> dict[str, float]:
        return {capacity.ACCELERATOR + self.model.accelerator: _A_TRACE} if self.model.accelerator else {}


def placement_of(model: Model, *, can_grow: bool) -> Placement:
    """May wait for the autoscaler's word."""
    if model.provider == "vllm":
        together = vllm.gpus_needed(model)
        if together > 1 and model.gpus:
            raise InputError(f"{model.name}: a model spread over several GPUs takes them whole. Leave out `gpus`.")
        return Placement(model, 0 if vllm.runs_without_gpu() else model.gpus or together)
    device = model.engine_args.get("device", "auto")
    on_gpu = device == "cuda" or (device == "auto" and bool(model.gpus or model.accelerator or _finds_gpu(can_grow)))
    return Placement(model, (model.gpus or 1) if on_gpu else 0)


def _finds_gpu(can_grow: bool) -> bool:
    return capacity.has_or_can_add_a_gpu() if can_grow else capacity.has_node_for({"GPU": 1})
