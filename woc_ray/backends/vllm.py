"""`vllm:` models, on vLLM's async engine."""

import dataclasses
import io
import itertools
import os
from importlib import metadata, util
from typing import Any

from woc_ray.backends import machine, weights
from woc_ray.backends.base import (
    NEUTRAL_FIELDS,
    Backend,
    BackendInfo,
    EngineDied,
    FailureKind,
    ModelSpec,
    RequestFailed,
    check_no_collision,
    no_image_support,
    optional_settings,
    unsupported,
)
from woc_ray.backends.chat import (
    Chat,
    ChatTemplate,
    ChatTokenizer,
    check_fits_context,
    check_template,
    processor_template,
)
from woc_ray.errors import InputError, did_you_mean, missing_extra, one_line
from woc_ray.study import Model
from woc_ray.types import NO_TEMPLATE, Completion, Ending, Image, Reply, Request, Usage
from woc_ray.wording import counted

# These arguments do not change the distribution, so a run may resume with other values. The revision and dtype do
# change it, and are compared once they are resolved.
_FREE_TO_CHANGE = {
    "async_scheduling", "block_size", "compilation_config", "cpu_offload_gb", "disable_custom_all_reduce",
    "disable_log_stats", "distributed_executor_backend", "download_dir", "dtype", "enable_chunked_prefill",
    "enable_expert_parallel", "enable_prefix_caching", "enforce_eager", "gpu_memory_utilization", "hf_token",
    "kv_cache_memory_bytes", "max_num_batched_tokens", "max_num_seqs", "pipeline_parallel_size", "revision", "seed",
    "tensor_parallel_size", "trust_remote_code",
}  # fmt: skip
# The fields of vLLM's SamplingParams that `request_args` may set. They are listed here because the driver may not have
# vLLM. Its other fields are ours to set, or ask for output that is not stored.
_REQUEST_ARGS = (
    "allowed_token_ids", "bad_words", "extra_args", "frequency_penalty", "ignore_eos", "include_stop_str_in_output",
    "logit_bias", "min_p", "min_tokens", "presence_penalty", "repetition_penalty", "skip_special_tokens",
    "spaces_between_special_tokens", "stop", "stop_token_ids", "thinking_token_budget", "top_k", "top_p",
)  # fmt: skip
_ENDINGS: dict[str, Ending] = {"stop": "stop", "length": "cut_off"}

check_images = weights.check_images
check_prepared = check_template


def check(model: Model, request: Request) -> None:
    if unknown := sorted(request.params.request_args.keys() - _REQUEST_ARGS):
        advice = did_you_mean(unknown[0], _REQUEST_ARGS)
        raise unsupported(model, f"'{unknown[0]}' in request_args", f"it cannot be passed to vLLM. {advice}")
    fields = {setting: [setting] for setting in optional_settings(request)}
    if request.params.thinking:
        fields["thinking"] = ["skip_special_tokens", "spaces_between_special_tokens"]
    check_no_collision(model, request, fields)


def fingerprint(model: Model) -> dict[str, Any]:
    return {f"engine argument {key}": value for key, value in model.engine_args.items() if key not in _FREE_TO_CHANGE}


def gpus_needed(model: Model) -> int:
    sizes = [model.engine_args.get(f"{kind}_parallel_size", 1) for kind in ("tensor", "pipeline")]
    if not all(isinstance(size, int) and size >= 1 for size in sizes):
        raise InputError(f"{model.name}: tensor_parallel_size and pipeline_parallel_size must be whole numbers.")
    return int(sizes[0] * sizes[1])


def runs_without_gpu() -> bool:
    """Return whether the installed vLLM is built for a CPU or a TPU."""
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
    return weights.prepare(model, found, token, here=here)


def create(spec: ModelSpec) -> "VllmEngine":
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    check_installed()
    return VllmEngine(spec)


def check_installed() -> None:
    if not util.find_spec("vllm"):
        raise missing_extra("vLLM", "vllm")


class VllmEngine(Backend):
    """A model loaded in vLLM, which runs in a process of its own and batches our requests."""

    def __init__(self, spec: ModelSpec) -> None:
        from vllm import AsyncEngineArgs
        from vllm.v1.engine.async_llm import AsyncLLM

        known = {field.name for field in dataclasses.fields(AsyncEngineArgs)} - {"model"}
        if unknown := spec.model.engine_args.keys() - known:
            key = min(unknown)
            raise InputError(f"{spec.model.name}: vLLM has no engine argument '{key}'. {did_you_mean(key, known)}")
        arguments = {"enable_prefix_caching": True, "disable_log_stats": True, **spec.model.engine_args}
        arguments |= image_limits(spec) | {"model": weights.fetch(spec), "revision": None, "hf_token": None}
        arguments["dtype"] = weights.precision(spec.model) or "auto"
        self._engine = AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments))
        self._custom_template = spec.chat_template
        self._chat = ChatTokenizer(self._engine.get_tokenizer(), spec.chat_template)
        self._ids = itertools.count()
        config = self._engine.vllm_config
        if spec.max_images and not config.model_config.is_multimodal_model:
            self._engine.shutdown()
            raise no_image_support(spec.model)
        of_the_processor = processor_template(arguments["model"])
        self._needs_renderer = not self._chat.template and bool(of_the_processor)
        self._image_template = self._custom_template or of_the_processor or getattr(self._chat.template, "source", "")
        self._context = config.model_config.max_model_len
        served = spec.served | {"precision": str(config.model_config.dtype).removeprefix("torch.")}
        if not (self._chat.template or self._needs_renderer):
            served[NO_TEMPLATE] = True
        # Keep a few requests waiting in vLLM's own queue, so that it can fill a free slot in the very next step.
        self.info = BackendInfo(concurrency=config.scheduler_config.max_num_seqs * 5 // 4 + 1, served=served)

    async def complete(self, request: Request) -> Completion:
        from vllm.exceptions import VLLMClientError

        with_markup = self._chat.keeps_special_tokens(request)
        try:
            prompt = await self._prompt(request)
            tokens = prompt["prompt_token_ids"]
            max_tokens = max(1, min(request.params.max_tokens, self._context - len(tokens)))
            parameters = _sampling_params(request, max_tokens, keep_special_tokens=with_markup)
            results = [result async for result in self._engine.generate(prompt, parameters, str(next(self._ids)))]
        except RequestFailed:
            raise
        except Exception as error:
            self.check_health()
            kind: FailureKind = "rejected" if isinstance(error, ValueError | VLLMClientError) else "transient"
            reason = one_line(error.__cause__ or error)
            if kind == "rejected" and any(field in reason for field in request.params.request_args):
                raise _bad_settings(request, reason) from None
            raise RequestFailed(kind, f"vLLM says: {reason}") from None
        output = results[-1].outputs[0]
        if output.finish_reason in ("abort", "error"):
            raise RequestFailed("transient", f"vLLM ended the request with '{output.finish_reason}'")
        text = self._chat.tag_thinking(output.text, request, tokens) if with_markup else output.text
        reply = Reply(text, _ENDINGS.get(output.finish_reason, "other"), output.finish_reason)
        return Completion([reply], Usage(len(tokens), len(output.token_ids), results[-1].num_cached_tokens or 0))

    def check_health(self) -> None:
        if self._engine.errored:
            raise EngineDied("vLLM's engine process died")

    async def close(self) -> None:
        self._engine.shutdown()

    async def _prompt(self, request: Request) -> Any:
        if request.images or self._needs_renderer:
            return await self._render_with_images(request)
        tokens = self._chat.encode(request)
        check_fits_context(len(tokens), request, self._context)
        return {"type": "token", "prompt_token_ids": tokens}

    async def _render_with_images(self, request: Request) -> Any:
        """Build a prompt with the renderer of vLLM's own chat server, which knows each model's image placeholders.

        The prompt is built anew for every sample, because the engine's image cache has to mirror the renderer's.
        """
        from vllm.renderers import ChatParams

        renderer, images = self._engine.renderer, [_image_part(image) for image in request.images]
        prompt: dict[str, Any] = {}

        def apply(chat: Chat, chat_template: str | None = self._custom_template, **options: object) -> str:
            nonlocal prompt
            if request.reply_start:
                options["tokenize"] = False  # the start will be added to the text
            settings = ChatParams(chat_template=chat_template, chat_template_kwargs=options)
            _, prompt = renderer.render_messages(_with_images(chat, images), settings)
            return str(prompt.get("prompt") or self._chat.tokenizer.decode(prompt["prompt_token_ids"]))

        template = ChatTemplate(self._image_template, apply, is_custom=self._custom_template is not None, in_parts=True)
        text = template.render(request)
        if request.reply_start:
            prompt["prompt"] = text
        plain = renderer.default_chat_tok_params.with_kwargs(add_special_tokens=False)
        return (await renderer.render_cmpl_async([prompt], plain))[0]


def _sampling_params(request: Request, max_tokens: int, *, keep_special_tokens: bool) -> Any:
    """Give every field explicitly, so that no default of vLLM's or the model's truncates the distribution."""
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    params = request.params
    fields: dict[str, Any] = {
        **NEUTRAL_FIELDS,
        "temperature": params.temperature,
        "top_p": params.top_p or 1.0,
        "top_k": params.top_k or 0,
        "stop": list(params.stop),
        **params.request_args,
    }
    if keep_special_tokens:
        fields |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
    try:
        if fields.get("logit_bias"):  # JSON has turned its keys into text
            fields["logit_bias"] = {int(token): float(bias) for token, bias in fields["logit_bias"].items()}
        return SamplingParams(
            **fields, seed=request.seed, max_tokens=max_tokens, output_kind=RequestOutputKind.FINAL_ONLY
        )
    except Exception as error:
        raise _bad_settings(request, one_line(error)) from None


def _bad_settings(request: Request, reason: str) -> RequestFailed:
    named = "request_args" if request.params.request_args else "the sampling settings"
    return RequestFailed("fatal", f'vLLM refused {named} ("{reason}"). Correct them.')


def image_limits(spec: ModelSpec) -> dict[str, Any]:
    """Return the engine argument that limits a prompt's images, videos and sounds. vLLM reserves memory for each."""
    if not spec.max_images:
        return {}
    given = spec.model.engine_args.get("limit_mm_per_prompt") or {}
    if not isinstance(given, dict):
        raise InputError(f"{spec.model.name}: limit_mm_per_prompt must be a mapping. Leave it out: the study sets it.")
    limits = {"image": spec.max_images, "video": 0, "audio": 0} | given
    count = limits["image"].get("count") if isinstance(limits["image"], dict) else limits["image"]
    if isinstance(count, int) and count < spec.max_images:
        raise InputError(
            f"{spec.model.name}: limit_mm_per_prompt allows {counted(count, 'image')}, and a question has "
            f"{spec.max_images}. Leave it out: the study sets it."
        )
    return {"limit_mm_per_prompt": limits}


def _image_part(image: Image) -> dict[str, Any]:
    """Pass the digest too. vLLM then finds the image in its caches, and Pillow never has to decode the pixels."""
    from PIL import Image as Pillow

    picture = Pillow.open(io.BytesIO(image.data))
    return {
        "type": "image_pil",
        "image_pil": picture if picture.mode == "RGB" else picture.convert("RGB"),
        "uuid": image.digest,
    }


def _with_images(chat: Chat, images: list[dict[str, Any]]) -> Chat:
    """Return the chat as vLLM's server would receive it: only the user's messages have parts, and they hold images."""
    remaining, messages = iter(images), []
    for message in chat:
        content = message["content"]
        if message["role"] == "user":
            content = [next(remaining) if part["type"] == "image" else part for part in content]
        elif isinstance(content, list):
            content = content[-1]["text"]
        messages.append({"role": message["role"], "content": content})
    return messages
