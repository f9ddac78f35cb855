"""A simulation of vLLM on a GPU: the calls that we make, answered at the fixed speed in the model's file `seconds`.

Each reply opens with a line of JSON that says where and how it was made. POISON in a greedy prompt kills the engine.
"""

import asyncio
import dataclasses
import json
import os
import random
import sys
import time
from pathlib import Path
from types import SimpleNamespace as Fields


@dataclasses.dataclass
class AsyncEngineArgs:
    model: str
    revision: None = None
    hf_token: None = None
    dtype: str = "auto"
    enable_prefix_caching: bool = False
    disable_log_stats: bool = False
    max_num_seqs: int = 16
    max_model_len: int = 4096
    tensor_parallel_size: int = 1
    gpu_memory_utilization: float = 0.9
    distributed_executor_backend: str | None = None
    limit_mm_per_prompt: dict | None = None


class AsyncLLM:
    errored = False

    def __init__(self, arguments):
        self._seconds = Path(arguments.model, "seconds")
        self._places = asyncio.Semaphore(arguments.max_num_seqs)
        model = Fields(max_model_len=arguments.max_model_len, dtype="bfloat16", is_multimodal_model=False)
        self.vllm_config = Fields(model_config=model, scheduler_config=arguments)
        ray = sys.modules.get("ray")
        on_ray = bool(ray and ray.is_initialized())  # or else the next calls would start it
        group = ray.util.get_current_placement_group() if on_ray else None
        self._origin = {
            "pid": os.getpid(),
            "node": ray.get_runtime_context().get_node_id() if on_ray else None,
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "bundles": group and group.bundle_specs,
            "memory": arguments.gpu_memory_utilization,
            "executor": arguments.distributed_executor_backend,
        }

    @classmethod
    def from_engine_args(cls, arguments):
        return cls(arguments)

    def get_tokenizer(self):
        return Fields(encode=lambda text, **_: list(text.encode()), all_special_tokens=[])

    async def generate(self, prompt, parameters, request_id):
        self.errored |= b"POISON" in bytes(prompt["prompt_token_ids"]) and parameters.temperature == 0
        async with self._places:
            await asyncio.sleep(float(self._seconds.read_text()))
        if self.errored:
            raise RuntimeError("the engine is dead")
        answer = round(random.Random(parameters.seed).lognormvariate(4, 0.5))
        text = f"{json.dumps(self._origin | {'at': time.time()})}\nFinal answer: {answer}"
        yield Fields(outputs=[Fields(text=text, finish_reason="stop", token_ids=range(100))], num_cached_tokens=0)

    def shutdown(self):
        pass


class VLLMClientError(Exception):
    pass


SamplingParams, RequestOutputKind = Fields, Fields(FINAL_ONLY=None)
for _name in ("exceptions", "sampling_params", "v1", "v1.engine", "v1.engine.async_llm"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
