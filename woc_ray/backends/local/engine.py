"""Load a transformers model and answer requests with it."""

import asyncio
import random
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from functools import lru_cache, partial
from typing import Any

import torch
import transformers

from woc_ray.backends import machine, weights
from woc_ray.backends.base import Backend, BackendInfo, ModelSpec, RequestFailed, no_image_support
from woc_ray.backends.chat import ChatTokenizer, check_fits_context, processor_template
from woc_ray.backends.local import hardware, linear
from woc_ray.backends.local.batcher import Batcher, Generation, Limits
from woc_ray.backends.local.decoders import choose_decoder
from woc_ray.backends.local.image_processor import ImageProcessor
from woc_ray.backends.local.prompts import Prompt
from woc_ray.errors import InputError
from woc_ray.types import NO_TEMPLATE, Completion, Message, Reply, Request, SamplingParams, Usage

_MAX_KEPT_BYTES = 2 << 30  # of prompts, and again of replies' prefixes
_MAX_CACHED_PROMPTS = 1024
# transformers patches its classes while it loads a model. Two loads at once would leave them patched for good.
_LOADING = threading.Lock()


class LocalEngine(Backend):
    """A model loaded in this process, whose requests are batched by a thread."""

    def __init__(self, spec: ModelSpec) -> None:
        arguments, folder = spec.model.engine_args, weights.fetch(spec)
        threads = arguments.get("threads", max(1, int(machine.cores() * spec.machine_share)))
        torch.set_num_threads(threads)  # before packing the weights, whose layout depends on it
        device = hardware.choose_device(spec)
        precision = hardware.choose_precision(spec, device)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._chat = ChatTokenizer(self._tokenizer, spec.chat_template)
        self._processor = _image_processor(spec, folder)
        self._text_prompts = lru_cache(_MAX_CACHED_PROMPTS)(self._text_prompt)
        model = _load(spec, folder, device, precision, with_vision=self._processor is not None)
        self._context = _context(model.config.get_text_config())
        stops = model.generation_config.eos_token_id
        self._stop_tokens = {*(stops if isinstance(stops, list) else [stops]), self._tokenizer.eos_token_id}

        rows = arguments.get("max_num_seqs", 256 if device == "cuda" else 64)
        free = hardware.free_memory(spec, device)
        decoder = choose_decoder(model, self._processor.test_prompt() if self._processor and spec.max_images else None)
        if decoder is None:
            raise InputError(
                f"{spec.model.name}: this engine does not reproduce the model's own probabilities"
                f"{' with images' if spec.max_images else ''}. "
                f"Use vllm:{spec.model.path}, or another model."
            )
        # The states saved of very probable replies can take as much again as the batch.
        limits = Limits(rows, threads, batch_bytes=free / 3, kept_bytes=min(free / 8, _MAX_KEPT_BYTES))
        self._batcher = Batcher(decoder, self._stop_tokens, limits)
        # Images get their own thread. In asyncio's shared pool, a queue of them would delay the writing of replies.
        self._image_thread = ThreadPoolExecutor(1, "woc-images")
        # Samples share rows, so it takes more of them to fill the batch. But a GPU must leave work for other replicas.
        concurrency = 2 * rows if device == "cuda" else 4 * rows
        self.info = BackendInfo(concurrency=concurrency, served=spec.served | {"precision": precision})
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
        stop_at = _find_stop(text, params)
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
            prompt = self._text_prompts(request.messages, request.params.thinking, request.today)
        check_fits_context(len(prompt), request, self._context)
        return prompt

    def _text_prompt(self, messages: tuple[Message, ...], thinking: bool | None, today: date | None) -> Prompt:
        return Prompt(tuple(self._chat.encode(Request(messages, SamplingParams(thinking=thinking), today=today))))

    def _decode(self, request: Request, prompt: Prompt, tokens: Sequence[int]) -> str:
        """Return a reply's text, with its special tokens if they may mark its thinking."""
        decode = partial(self._tokenizer.decode, skip_special_tokens=not self._chat.keeps_special_tokens(request))
        if not request.reply_start:
            return str(decode([*tokens]))
        # Some tokenizers drop a space at the start of a text, so decode a continuation together with its prompt.
        return str(decode([*prompt.tokens, *tokens])[len(decode(prompt.tokens)) :])

    def _has_stop_string(self, request: Request, prompt: Prompt, tokens: Sequence[int]) -> bool:
        """Return whether a reply has reached its stop. To be quick, look at its last tokens before decoding it all."""
        params = request.params
        n_last = max(len(text.encode()) for text in params.stop) + 4  # a token has a byte or more, a character up to 4
        if len(tokens) > n_last and not params.may_end_after:
            end = self._tokenizer.decode(
                [*tokens[-n_last:]], skip_special_tokens=not self._chat.keeps_special_tokens(request)
            )
            if _find_stop(end, params) is None:
                return False
        return _find_stop(self._decode(request, prompt, tokens), params) is not None


def _find_stop(text: str, params: SamplingParams) -> int | None:
    """Return where the stop string that is completed first begins, or where an earlier match of the pattern ends."""
    spans = [(text.index(each) + len(each), text.index(each)) for each in params.stop if each in text]
    if match := params.may_end_after and re.search(params.may_end_after, text):
        spans.append((match.end(), match.end()))
    return min(spans)[1] if spans else None


def _image_processor(spec: ModelSpec, folder: str) -> ImageProcessor | None:
    """Return the model's processor, or None if the language model alone will do."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    has_vision = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    if spec.max_images and not has_vision:
        raise no_image_support(spec.model)
    needed = spec.max_images or (has_vision and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    return ImageProcessor(spec, folder, config) if needed else None


def _load(spec: ModelSpec, folder: str, device: str, precision: str, *, with_vision: bool) -> Any:
    kind = transformers.AutoModelForImageTextToText if with_vision else transformers.AutoModelForCausalLM
    narrow = None
    if (device, precision) == ("cpu", "float32"):
        narrow = linear.narrow_type(weights.count_parameters(folder), hardware.free_memory(spec, device))
    with _LOADING, linear.matrices_loaded_as(narrow):
        model, loading = kind.from_pretrained(
            folder, dtype=getattr(torch, precision), output_loading_info=True, trust_remote_code=False
        )
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them with random numbers
        raise InputError(
            f"{spec.model.name} is not a whole text generator: it lacks {missing[0]}. Choose a chat model."
        )
    if device == "cpu":
        linear.speed_up(model, getattr(torch, precision), hardware.free_memory(spec, device))
    if narrow:
        linear.widen_on_use(model)
    return model.to(device).eval()


def _context(config: Any) -> int:
    """Return how many tokens a prompt and its reply may have."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Beyond this length, transformers changes the positions' encoding for the whole batch, but not in the cache.
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None) or 1 << 20
