"""Continuous batching: a thread that samples the next token of every running reply, step after step."""

import queue
import random
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

import torch
from torch import Tensor
from torch.nn.functional import pad

from woc_ray.backends.base import EngineDied
from woc_ray.backends.local.decoders import Decoder
from woc_ray.backends.local.prompts import Prompt
from woc_ray.errors import one_line
from woc_ray.types import SamplingParams

# A prefill with images can take seconds, during which no reply advances. So after each, the running replies are owed
# this share of its time for decoding, and the next image waits while they are owed more than the maximum.
_DECODING_SHARE, _MAX_SECONDS_OWED = 0.25, 0.25
_GROUP_SIZE = 128  # choosing a group of tokens, and then a token in it, avoids a running sum over the whole vocabulary
_BELOW_ONE = 1 - 2**-52


@dataclass
class Generation:
    """One reply that is being generated."""

    prompt: Prompt
    params: SamplingParams
    random: random.Random  # its own, so that a reply does not depend on its neighbours in the batch
    has_stop_string: Callable[[list[int]], bool] | None = None  # asked after each new token
    tokens: list[int] = field(default_factory=list)
    done: Future[None] = field(default_factory=Future)


class Batcher:
    """Runs up to `rows` generations at once, as long as their cache fits in `memory` bytes."""

    def __init__(
        self, decoder: Decoder, stop_tokens: Collection[int], *, rows: int, memory: float, threads: int
    ) -> None:
        self._decoder, self._stop_tokens, self._rows, self._memory = decoder, stop_tokens, rows, memory
        self._inbox: queue.SimpleQueue[Generation | None] = queue.SimpleQueue()
        self._waiting: deque[Generation] = deque()
        self._running: list[Generation] = []
        self._seconds_owed = 0.0
        self.failure: EngineDied | None = None
        self._thread = threading.Thread(target=self._serve, args=[threads], name="woc-batcher", daemon=True)
        self._thread.start()

    def submit(self, generation: Generation) -> None:
        self._inbox.put(generation)

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()
        self._decoder.close()

    @torch.inference_mode()
    def _serve(self, threads: int) -> None:
        torch.set_num_threads(threads)
        while self._receive():
            try:
                if not self.failure:
                    self._step()
            except Exception as error:
                self.failure = EngineDied(f"the engine failed: {one_line(error)}")
            if self.failure:
                for generation in [*self._running, *self._waiting]:
                    with suppress(InvalidStateError):
                        generation.done.set_exception(self.failure)
                self._running, self._waiting = [], deque()

    def _receive(self) -> bool:
        """Take in new generations, waiting for one if there is no work. Return False once closed."""
        while not (self._running or self._waiting) or not self._inbox.empty():
            if (generation := self._inbox.get()) is None:
                return False
            self._waiting.append(generation)
        return True

    def _step(self) -> None:
        """Advance the running generations, admit waiting ones, sample a token for each, and remove the finished."""
        start = monotonic()
        logits = [self._decoder.step([generation.tokens[-1] for generation in self._running])] if self._running else []
        self._seconds_owed = max(0.0, self._seconds_owed - (monotonic() - start)) if self._running else 0.0
        while self._waiting and self._inbox.empty() and self._has_room_for(self._waiting[0]):
            if self._waiting[0].prompt.images and self._seconds_owed > _MAX_SECONDS_OWED:
                break
            if (generation := self._waiting.popleft()).done.cancelled():
                continue
            self._running.append(generation)
            logits.append(self._prefill(generation)[None])
        if not self._running:
            return
        params = [generation.params for generation in self._running]
        uniforms = [generation.random.random() for generation in self._running]
        tokens = sample_tokens(torch.cat(logits) if len(logits) > 1 else logits[0], params, uniforms)
        for generation, token in zip(self._running, tokens, strict=True):
            generation.tokens.append(token)
        for row, generation in reversed(list(enumerate(self._running))):
            if self._has_ended(generation):
                self._decoder.remove(row)
                self._running[row] = self._running[-1]
                self._running.pop()
                with suppress(InvalidStateError):
                    generation.done.set_result(None)

    def _has_ended(self, generation: Generation) -> bool:
        tokens = generation.tokens
        if (
            tokens[-1] in self._stop_tokens
            or len(tokens) >= generation.params.max_tokens
            or generation.done.cancelled()
        ):
            return True
        return generation.has_stop_string is not None and generation.has_stop_string(tokens)

    def _prefill(self, generation: Generation) -> Tensor:
        if not generation.prompt.images:
            # Do not cache a greedy prompt: it may be the extraction step's, which is never sent again.
            return self._decoder.add(generation.prompt, shared=generation.params.temperature > 0)
        start = monotonic()
        logits = self._decoder.add(generation.prompt, shared=True)
        self._seconds_owed += _DECODING_SHARE * (monotonic() - start)
        return logits

    def _has_room_for(self, newcomer: Generation) -> bool:
        batch = [*self._running, newcomer]
        longest = max(len(generation.prompt) + generation.params.max_tokens for generation in batch)
        fits = len(batch) <= self._rows and len(batch) * longest * self._decoder.bytes_per_token <= self._memory
        return fits or not self._running


def sample_tokens(logits: Tensor, params: Sequence[SamplingParams], uniforms: Sequence[float]) -> list[int]:
    """Sample a token for each row, by finding where its uniform number falls in the cumulative probabilities."""
    temperatures = [each.temperature for each in params]
    if logits.device.type == "mps":
        logits = logits.cpu()  # MPS has no float64, and float32 running sums would drop the rarest tokens
    largest = logits.amax(-1, keepdim=True)
    if not largest.isfinite().all():
        raise FloatingPointError("the model's output overflowed; try --engine-arg dtype=float32")
    temperature, uniform = torch.tensor([temperatures, uniforms], dtype=torch.float64, device=logits.device)[..., None]
    weights = (logits.float() - largest).div_(temperature.float().clamp(min=1e-6)).exp_()
    for row, each in enumerate(params):
        if each.temperature and (each.top_k or each.top_p):
            _truncate(weights[row], each.top_k, each.top_p)
    if spare := -weights.shape[1] % _GROUP_SIZE:
        weights = pad(weights, (0, spare))
    groups = weights.view(len(weights), -1, _GROUP_SIZE)
    group, uniform = _choose(groups.sum(-1), uniform)
    member, _ = _choose(groups[torch.arange(len(groups), device=groups.device), group[:, 0]], uniform)
    tokens = (group * _GROUP_SIZE + member)[:, 0]
    if greedy := [row for row, each in enumerate(temperatures) if each == 0]:
        tokens[greedy] = logits[greedy].argmax(-1)
    return tokens.tolist()


def _truncate(weights: Tensor, top_k: int | None, top_p: float | None) -> None:
    """Zero the weights outside the `top_k`, then those outside the `top_p` of what is left. Ties are kept."""
    if top_k and top_k < len(weights):
        weights.masked_fill_(weights < weights.topk(top_k).values[-1], 0)
    if top_p and top_p < 1:
        total = weights.sum(dtype=torch.float64)
        # Tokens below this floor weigh less than 1 - top_p together, so they are cut without being sorted.
        floor = (1 - top_p) * total / len(weights)
        candidates = weights[weights >= floor].sort(descending=True).values
        n_kept = int((candidates.cumsum(0, dtype=torch.float64) < top_p * total).sum()) + 1
        weights.masked_fill_(weights < candidates[:n_kept][-1], 0)


def _choose(weights: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's chosen column, and how far into its weight the number fell, which is again uniform."""
    ends = weights.cumsum(-1, dtype=torch.float64)
    target = uniform.clamp(0, _BELOW_ONE) * ends[:, -1:]
    column = torch.searchsorted(ends, target, right=True)
    return column, 1 - (ends.gather(1, column) - target) / weights.gather(1, column)
