"""Loading a transformers model and answering requests with it."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import transformers

from woc_ray.backends import machine, weights
from woc_ray.backends.base import Backend, BackendInfo, ModelSpec
from woc_ray.backends.chat import prompt_tokens, require_context
from woc_ray.backends.local import linear
from woc_ray.backends.local.batcher import Batcher, Sequence
from woc_ray.backends.local.eyes import Eyes
from woc_ray.backends.local.prompts import Prompt
from woc_ray.backends.local.trial import choose_decoder
from woc_ray.backends.vision import blind
from woc_ray.errors import InputError
from woc_ray.types import Completion, Reply, Request, Usage


class LocalEngine(Backend):
    def __init__(self, spec: ModelSpec) -> None:
        arguments, folder = spec.model.engine_args, weights.fetch(spec)
        device = _device(spec)
        precision = weights.precision(spec.model) or _default_precision(device)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._eyes = _eyes(spec, folder)
        model = _load(spec, folder, precision, sees=self._eyes is not None).to(device).eval()
        threads = arguments.get("threads", max(1, int(machine.cores() * spec.machine_share)))
        if device == "cpu":
            torch.set_num_threads(threads)  # the weights are laid out for them
            linear.speed_up(model, machine.free_memory() * spec.machine_share)
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 1 << 20
        stops = model.generation_config.eos_token_id
        self._stop_tokens = {*(stops if isinstance(stops, list) else [stops]), self._tokenizer.eos_token_id}

        rows = arguments.get("max_num_seqs", 256 if device == "cuda" else 64)
        free = torch.cuda.mem_get_info()[0] if device == "cuda" else machine.free_memory() * spec.machine_share
        decoder = choose_decoder(model, self._eyes.trial() if self._eyes and spec.max_images else None)
        if decoder is None:
            raise InputError(
                f"{spec.model.name}: with images, this engine does not reproduce the model's own probabilities. "
                f"Use vllm:{spec.model.path}, or another model."
            )
        self._batcher = Batcher(decoder, self._stop_tokens, rows=rows, memory=free / 2, threads=threads)
        # Not the shared pool, where a queue of images would hold up the writing of replies.
        self._preparer = ThreadPoolExecutor(1, "woc-images")
        self.info = BackendInfo(concurrency=rows + rows // 8 + 1, served=spec.served | {"precision": precision})

    async def complete(self, request: Request) -> Completion:
        prompt = await self._prompt(request)
        max_tokens = min(request.max_tokens, self._context - len(prompt))
        sequence = Sequence(prompt, request.temperature, max_tokens, random.Random(request.seed))
        self._batcher.submit(sequence)
        await asyncio.wrap_future(sequence.done)
        stopped = sequence.tokens[-1] in self._stop_tokens
        text = self._tokenizer.decode(sequence.tokens[:-1] if stopped else sequence.tokens, skip_special_tokens=True)
        reply = Reply(text, "stop", "stop") if stopped else Reply(text, "cut_off", "length")
        return Completion([reply], Usage(len(prompt), len(sequence.tokens)))

    def check_health(self) -> None:
        if self._batcher.failure:
            raise self._batcher.failure

    async def close(self) -> None:
        self._preparer.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self._batcher.close)

    async def _prompt(self, request: Request) -> Prompt:
        if not request.images and (self._tokenizer.chat_template or not self._eyes):
            return Prompt(tuple(prompt_tokens(self._tokenizer, request, self._context)))
        assert self._eyes, "a study's images come with its spec"
        prompt = await asyncio.wrap_future(self._preparer.submit(self._eyes.prompt, request))
        require_context(len(prompt), request, self._context)
        return prompt


def _eyes(spec: ModelSpec, folder: str) -> Eyes | None:
    """None where the language model alone will do."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    sees = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    if spec.max_images and not sees:
        raise blind(spec.model)
    needed = spec.max_images or (sees and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    return Eyes(spec.model, folder, config) if needed else None


def _load(spec: ModelSpec, folder: str, precision: str, *, sees: bool) -> Any:
    kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model, loading = kind.from_pretrained(
        folder, dtype=getattr(torch, precision), output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them with random numbers
        raise InputError(
            f"{spec.model.name} is not a whole text generator: it lacks {missing[0]}. Choose a chat model."
        )
    return model


def _device(spec: ModelSpec) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    asked: str = spec.model.engine_args.get("device", "auto")
    if asked != "auto" and not present[asked]:
        raise InputError(f"{spec.model.name}: torch finds no {asked} device here. Use --engine-arg device=cpu.")
    return next(name for name in present if present[name]) if asked == "auto" else asked


def _default_precision(device: str) -> str:
    if device == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported() else "float16"
    return "bfloat16" if device == "mps" else "float32"  # most CPUs emulate half precision, slowly
