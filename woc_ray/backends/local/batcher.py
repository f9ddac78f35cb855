"""Continuous batching: a thread that decodes every running sequence a token at a time."""

import queue
import random
import threading
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

import torch
from torch import Tensor

from woc_ray.backends.base import EngineDied
from woc_ray.backends.local.decoders import Decoder
from woc_ray.backends.local.drawing import draw
from woc_ray.backends.local.prompts import Prompt
from woc_ray.errors import one_line

# A pass over an image can take seconds, in which no reply moves on. Each earns the running replies this share of its
# time, and once they are owed more than a moment, the next image waits for them.
_DECODING_SHARE, _MOST_SECONDS_OWED = 0.25, 0.25


@dataclass
class Sequence:
    prompt: Prompt
    temperature: float
    max_tokens: int
    random: random.Random  # its own, so that a reply does not depend on its neighbours in the batch
    tokens: list[int] = field(default_factory=list)
    done: Future[None] = field(default_factory=Future)


class Batcher:
    def __init__(
        self, decoder: Decoder, stop_tokens: Collection[int], *, rows: int, memory: float, threads: int
    ) -> None:
        self._decoder, self._stop_tokens, self._rows, self._memory = decoder, stop_tokens, rows, memory
        self._inbox: queue.SimpleQueue[Sequence | None] = queue.SimpleQueue()
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []
        self._seconds_owed = 0.0
        self.failure: EngineDied | None = None
        self._thread = threading.Thread(target=self._serve, args=[threads], name="woc-batcher", daemon=True)
        self._thread.start()

    def submit(self, sequence: Sequence) -> None:
        self._inbox.put(sequence)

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
                for sequence in [*self._running, *self._waiting]:
                    with suppress(InvalidStateError):
                        sequence.done.set_exception(self.failure)
                self._running, self._waiting = [], deque()

    def _receive(self) -> bool:
        while not (self._running or self._waiting) or not self._inbox.empty():
            if (sequence := self._inbox.get()) is None:
                return False
            self._waiting.append(sequence)
        return True

    def _step(self) -> None:
        start = monotonic()
        logits = [self._decoder.step([sequence.tokens[-1] for sequence in self._running])] if self._running else []
        self._seconds_owed = max(0.0, self._seconds_owed - (monotonic() - start)) if self._running else 0.0
        while self._waiting and self._inbox.empty() and self._has_room_for(self._waiting[0]):
            if self._waiting[0].prompt.images and self._seconds_owed > _MOST_SECONDS_OWED:
                break
            if (sequence := self._waiting.popleft()).done.cancelled():
                continue
            self._running.append(sequence)
            logits.append(self._prefill(sequence)[None])
        if not self._running:
            return
        temperatures = [sequence.temperature for sequence in self._running]
        uniforms = [sequence.random.random() for sequence in self._running]
        tokens = draw(torch.cat(logits) if len(logits) > 1 else logits[0], temperatures, uniforms)
        for sequence, token in zip(self._running, tokens, strict=True):
            sequence.tokens.append(token)
        for row, sequence in reversed(list(enumerate(self._running))):
            ended = sequence.tokens[-1] in self._stop_tokens or len(sequence.tokens) >= sequence.max_tokens
            if ended or sequence.done.cancelled():
                self._decoder.remove(row)
                self._running[row] = self._running[-1]
                self._running.pop()
                with suppress(InvalidStateError):
                    sequence.done.set_result(None)

    def _prefill(self, sequence: Sequence) -> Tensor:
        if not sequence.prompt.images:
            # A greedy prompt may be the extraction step's, which never comes again.
            return self._decoder.add(sequence.prompt, shared=sequence.temperature > 0)
        start = monotonic()
        logits = self._decoder.add(sequence.prompt, shared=True)
        self._seconds_owed += _DECODING_SHARE * (monotonic() - start)
        return logits

    def _has_room_for(self, newcomer: Sequence) -> bool:
        batch = [*self._running, newcomer]
        longest = max(len(sequence.prompt) + sequence.max_tokens for sequence in batch)
        fits = len(batch) <= self._rows and len(batch) * longest * self._decoder.bytes_per_token <= self._memory
        return fits or not self._running
