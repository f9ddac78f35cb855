"""Load a transformers model and answer requests with it."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers

from woc_ray.backends import machine, weights
from woc_ray.backends.base import Backend, BackendInfo, ModelSpec, RequestFailed, no_image_support
from woc_ray.backends.chat import ChatTokenizer, check_fits_context, processor_template
from woc_ray.backends.local import linear
from woc_ray.backends.local.batcher import Batcher, Generation
from woc_ray.backends.local.decoders import choose_decoder
from woc_ray.backends.local.image_processor import ImageProcessor
from woc_ray.backends.local.prompts import Prompt
from woc_ray.errors import InputError
from woc_ray.types import NO_TEMPLATE, Completion, Reply, Request, Usage


class LocalEngine(Backend):
    """A model loaded in this process, whose requests are batched by a thread."""

    def __init__(self, spec: ModelSpec) -> None:
        arguments, folder = spec.model.engine_args, weights.fetch(spec)
        device = _device(spec)
        precision = weights.precision(spec.model) or _default_precision(device)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._chat = ChatTokenizer(self._tokenizer, spec.chat_template)
        self._processor = _image_processor(spec, folder)
        model = _load(spec, folder, precision, with_vision=self._processor is not None).to(device).eval()
        threads = arguments.get("threads", max(1, int(machine.cores() * spec.machine_share)))
        if device == "cpu":
            torch.set_num_threads(threads)  # before packing the weights, whose layout depends on it
            linear.speed_up(model, machine.free_memory() * spec.machine_share)
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 1 << 20
        stops = model.generation_config.eos_token_id
        self._stop_tokens = {*(stops if isinstance(stops, list) else [stops]), self._tokenizer.eos_token_id}

        rows = arguments.get("max_num_seqs", 256 if device == "cuda" else 64)
        free = torch.cuda.mem_get_info()[0] if device == "cuda" else machine.free_memory() * spec.machine_share
        decoder = choose_decoder(model, self._processor.test_prompt() if self._processor and spec.max_images else None)
        if decoder is None:
            raise InputError(
                f"{spec.model.name}: with images, this engine does not reproduce the model's own probabilities. "
                f"Use vllm:{spec.model.path}, or another model."
            )
        self._batcher = Batcher(decoder, self._stop_tokens, rows=rows, memory=free / 2, threads=threads)
        # Images get their own thread. In asyncio's shared pool, a queue of them would delay the writing of replies.
        self._image_thread = ThreadPoolExecutor(1, "woc-images")
        self.info = BackendInfo(concurrency=rows + rows // 8 + 1, served=spec.served | {"precision": precision})
        if not (self._chat.template or processor_template(folder)):
            self.info.served[NO_TEMPLATE] = True

    async def complete(self, request: Request) -> Completion:
        prompt, params = await self._prompt(request), request.params
        if len(prompt) + params.max_tokens > self._context:
            params = replace(params, max_tokens=self._context - len(prompt))
        has_stop_string = partial(self._has_stop_string, request, prompt) if params.stop else None
        generation = Generation(prompt, params, random.Random(request.seed), has_stop_string)
        self._batcher.submit(generation)
        await asyncio.wrap_future(generation.done)

        tokens = generation.tokens
        has_stop_token = tokens[-1] in self._stop_tokens
        text = self._decode(request, prompt, tokens[:-1] if has_stop_token else tokens)
        stop_at = _find_stop(text, params.stop)
        text = text[:stop_at]
        if self._chat.keeps_special_tokens(request):
            text = self._chat.tag_thinking(text, request, prompt.tokens)
        reply = (
            Reply(text, "stop", "stop") if has_stop_token or stop_at is not None else Reply(text, "cut_off", "length")
        )
        return Completion([reply], Usage(len(prompt), len(tokens)))

    def check_health(self) -> None:
        if self._batcher.failure:
            raise self._batcher.failure

    async def close(self) -> None:
        self._image_thread.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self._batcher.close)

    async def _prompt(self, request: Request) -> Prompt:
        if self._processor and (request.images or not self._chat.template):
            prompt = await asyncio.wrap_future(self._image_thread.submit(self._processor.prompt, request))
        elif request.images:
            raise RequestFailed("fatal", "the model was loaded for text only, so it cannot be given images.")
        else:
            prompt = Prompt(tuple(self._chat.encode(request)))
        check_fits_context(len(prompt), request, self._context)
        return prompt

    def _decode(self, request: Request, prompt: Prompt, tokens: list[int]) -> str:
        """Return a reply's text, with its special tokens if they may mark its thinking."""
        decode = partial(self._tokenizer.decode, skip_special_tokens=not self._chat.keeps_special_tokens(request))
        if not request.reply_start:
            return str(decode(tokens))
        # Some tokenizers drop a space at the start of a text, so decode a continuation together with its prompt.
        return str(decode([*prompt.tokens, *tokens])[len(decode(prompt.tokens)) :])

    def _has_stop_string(self, request: Request, prompt: Prompt, tokens: list[int]) -> bool:
        """Return whether a reply holds a stop string. To be quick, look at its last tokens before decoding it all."""
        stop = request.params.stop
        n_last = max(len(text.encode()) for text in stop) + 4  # a token has at least one byte, and a character up to 4
        if len(tokens) > n_last:
            end = self._tokenizer.decode(
                tokens[-n_last:], skip_special_tokens=not self._chat.keeps_special_tokens(request)
            )
            if _find_stop(end, stop) is None:
                return False
        return _find_stop(self._decode(request, prompt, tokens), stop) is not None


def _find_stop(text: str, stop: tuple[str, ...]) -> int | None:
    """Return where the stop string that is completed first begins, or None if the text has none."""
    spans = [(text.index(each) + len(each), text.index(each)) for each in stop if each in text]
    return min(spans)[1] if spans else None


def _image_processor(spec: ModelSpec, folder: str) -> ImageProcessor | None:
    """Return the model's processor, or None if the language model alone will do."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    has_vision = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    if spec.max_images and not has_vision:
        raise no_image_support(spec.model)
    needed = spec.max_images or (has_vision and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    return ImageProcessor(spec, folder, config) if needed else None


def _load(spec: ModelSpec, folder: str, precision: str, *, with_vision: bool) -> Any:
    kind = transformers.AutoModelForImageTextToText if with_vision else transformers.AutoModelForCausalLM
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
