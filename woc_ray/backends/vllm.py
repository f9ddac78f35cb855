"""`vllm:` models, on vLLM's async engine."""

import dataclasses
import itertools
import os
from importlib import metadata, util
from typing import Any

from woc_ray.backends import machine, weights
from woc_ray.backends.base import Backend, BackendInfo, EngineDied, FailureKind, ModelSpec, RequestFailed
from woc_ray.backends.chat import prompt_tokens
from woc_ray.backends.vision import blind
from woc_ray.backends.vllm_images import image_limits, rendered
from woc_ray.errors import InputError, did_you_mean, one_line
from woc_ray.extras import missing_extra
from woc_ray.study import Model
from woc_ray.types import Completion, Ending, Reply, Request, Usage
from woc_ray.wording import counted

# These change speed, not the distribution, so a run may resume with others. Revision and dtype are checked apart.
_FREE_TO_CHANGE = {
    "async_scheduling", "block_size", "compilation_config", "cpu_offload_gb", "disable_custom_all_reduce",
    "disable_log_stats", "distributed_executor_backend", "download_dir", "dtype", "enable_chunked_prefill",
    "enable_expert_parallel", "enable_prefix_caching", "enforce_eager", "gpu_memory_utilization", "hf_token",
    "kv_cache_memory_bytes", "max_num_batched_tokens", "max_num_seqs", "pipeline_parallel_size", "revision", "seed",
    "tensor_parallel_size", "trust_remote_code",
}  # fmt: skip
_ENDINGS: dict[str, Ending] = {"stop": "stop", "length": "cut_off"}


INFO = BackendInfo()


def check(model: Model, request: Request) -> None:
    """TRANSITIONAL."""


def fingerprint(model: Model) -> dict[str, Any]:
    return {f"engine argument {key}": value for key, value in model.engine_args.items() if key not in _FREE_TO_CHANGE}


def gpus_needed(model: Model) -> int:
    sizes = [model.engine_args.get(f"{kind}_parallel_size", 1) for kind in ("tensor", "pipeline")]
    if not all(isinstance(size, int) and size >= 1 for size in sizes):
        raise InputError(f"{model.name}: tensor_parallel_size and pipeline_parallel_size must be whole numbers.")
    return int(sizes[0] * sizes[1])


def runs_without_gpu() -> bool:
    """Whether the vLLM here is built for another device."""
    target = os.environ.get("VLLM_TARGET_DEVICE", "")
    build = metadata.version("vllm").partition("+")[2] if util.find_spec("vllm") else ""
    return any(device in target + build for device in ("cpu", "tpu"))


def prepare(model: Model, *, here: bool) -> ModelSpec:
    gpus = machine.nvidia_memory() if here else []
    if here and not util.find_spec("vllm"):
        raise InputError(f"{missing_extra('vLLM', 'vllm')}\nWithout a GPU, use local:{model.path} instead.")
    if here and not (gpus or runs_without_gpu() or machine.has_other_accelerator()):
        raise InputError(f"{model.name} needs a GPU, and this machine has none. Use local:{model.path} instead.")
    if not util.find_spec("huggingface_hub"):  # on a cluster, the driver needs no more of the extra than this
        raise missing_extra("huggingface_hub", "vllm")
    used = gpus_needed(model)
    token = weights.hub_token(model)
    found = weights.locate(model, token)
    if here and not {"quantization", "cpu_offload_gb"} & model.engine_args.keys():
        # Stored weights may be quantised to half a byte each; vLLM makes the exact check when it loads them.
        at_least = (found.parameters or 0) / 2
        if gpus:
            machine.require_room(model.name, at_least, sum(gpus[:used]), f"memory on {counted(used, 'GPU')}")
        elif not machine.has_other_accelerator():
            machine.require_room(model.name, weights.size_in_memory(found, "bfloat16"), machine.memory(), "memory")
    if not here:
        weights.require_access(model, found, token)
    folder = weights.download(model, found, token) if here else None
    return ModelSpec(model, weights.served_before_start(model, found), folder, secret=token)


def create(spec: ModelSpec) -> "VllmEngine":
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    if not util.find_spec("vllm"):
        raise missing_extra("vLLM", "vllm")
    return VllmEngine(spec)


class VllmEngine(Backend):
    def __init__(self, spec: ModelSpec) -> None:
        from vllm import AsyncEngineArgs
        from vllm.v1.engine.async_llm import AsyncLLM

        known = {field.name for field in dataclasses.fields(AsyncEngineArgs)} - {"model"}
        for key in spec.model.engine_args.keys() - known:
            raise InputError(f"{spec.model.name}: vLLM has no engine argument '{key}'. {did_you_mean(key, known)}")
        arguments = {"enable_prefix_caching": True, "disable_log_stats": True, **spec.model.engine_args}
        arguments |= image_limits(spec) | {"model": weights.fetch(spec), "revision": None, "hf_token": None}
        arguments["dtype"] = weights.precision(spec.model) or "auto"
        self._engine = AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments))
        self._tokenizer = self._engine.get_tokenizer()
        self._ids = itertools.count()
        config = self._engine.vllm_config
        if spec.max_images and not config.model_config.is_multimodal_model:
            self._engine.shutdown()
            raise blind(spec.model)
        # Some models that see keep their chat template with the processor alone.
        self._always_render = not getattr(self._tokenizer, "chat_template", None) and os.path.exists(
            os.path.join(arguments["model"], "chat_template.json")
        )
        self._context = config.model_config.max_model_len
        served = spec.served | {"precision": str(config.model_config.dtype).removeprefix("torch.")}
        # A few wait in vLLM's own queue, so that a freed place is filled in the very next step.
        self.info = BackendInfo(concurrency=config.scheduler_config.max_num_seqs * 5 // 4 + 1, served=served)

    async def complete(self, request: Request) -> Completion:
        from vllm.exceptions import VLLMClientError

        try:
            prompt = await self._prompt(request)
            tokens = prompt["prompt_token_ids"]
            parameters = sampling_parameters(request, max(1, min(request.max_tokens, self._context - len(tokens))))
            results = [result async for result in self._engine.generate(prompt, parameters, str(next(self._ids)))]
        except RequestFailed:
            raise
        except Exception as error:
            self.check_health()
            kind: FailureKind = "rejected" if isinstance(error, ValueError | VLLMClientError) else "transient"
            raise RequestFailed(kind, f"vLLM says: {one_line(error.__cause__ or error)}") from None
        output = results[-1].outputs[0]
        if output.finish_reason in ("abort", "error"):
            raise RequestFailed("transient", f"vLLM ended the request with '{output.finish_reason}'")
        reply = Reply(output.text, _ENDINGS.get(output.finish_reason, "other"), output.finish_reason)
        return Completion([reply], Usage(len(tokens), len(output.token_ids), results[-1].num_cached_tokens or 0))

    def check_health(self) -> None:
        if self._engine.errored:
            raise EngineDied("vLLM's engine process died")

    async def close(self) -> None:
        self._engine.shutdown()

    async def _prompt(self, request: Request) -> Any:
        if request.images or self._always_render:
            return await rendered(self._engine.renderer, request)
        return {"type": "token", "prompt_token_ids": prompt_tokens(self._tokenizer, request, self._context)}


def sampling_parameters(request: Request, max_tokens: int) -> Any:
    """Every field is given, so that no default of vLLM's or the model's truncates the distribution."""
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    return SamplingParams(
        temperature=request.temperature,
        top_p=1.0,
        top_k=0,
        min_p=0.0,
        presence_penalty=0.0,
        frequency_penalty=0.0,
        repetition_penalty=1.0,
        seed=request.seed,
        max_tokens=max_tokens,
        output_kind=RequestOutputKind.FINAL_ONLY,
    )
