"""The order of the batcher's work, on a decoder whose clock is its own."""

import random
import threading
import weakref

import torch

from woc_ray.backends.local import batcher
from woc_ray.backends.local.prompts import PrefillCache, Prompt
from woc_ray.types import SamplingParams

SECONDS_A_PREFILL, SECONDS_A_STEP = 8, 0.05


class State:
    pass


class SlowDecoder:
    bytes_per_token = 1

    def __init__(self):
        self.now, self.prefills, self.steps, self.most_states = 0.0, 0, 0, 0
        self.may_start, self._states, self._kept = threading.Event(), weakref.WeakSet(), PrefillCache(self._prefill)

    def _prefill(self, prompt):
        self.now, self.prefills = self.now + SECONDS_A_PREFILL, self.prefills + 1
        return State()

    def add(self, prompt, *, shared):
        self.may_start.wait()
        self._states.add(self._kept.get(prompt, shared=shared))
        self.most_states = max(self.most_states, len(self._states))
        return torch.zeros(2)

    def step(self, tokens):
        self.now, self.steps = self.now + SECONDS_A_STEP, self.steps + 1
        return torch.zeros(len(tokens), 2)

    def remove(self, row):
        pass

    def close(self):
        self._kept.close()


def generate(monkeypatch, prompts, tokens):
    """The decoder, and the time at which each reply ended."""
    decoder, ends = SlowDecoder(), []
    monkeypatch.setattr(batcher, "monotonic", lambda: decoder.now)
    engine = batcher.Batcher(decoder, (), rows=64, memory=1e9, threads=torch.get_num_threads())
    generations = [
        batcher.Generation(prompt, SamplingParams(max_tokens=tokens), random.Random(0)) for prompt in prompts
    ]
    for generation in generations:
        generation.done.add_done_callback(lambda _: ends.append(decoder.now))
        engine.submit(generation)
    decoder.may_start.set()
    for generation in generations:
        generation.done.result(60)
    engine.close()
    return decoder, ends


def about_images(count):
    return [Prompt((1,) * 1000, (str(image),)) for image in range(count)]


def test_replies_end_while_images_still_wait_and_that_costs_little(monkeypatch):
    _, ends = generate(monkeypatch, about_images(20), tokens=60)
    assert ends[0] < 3 * SECONDS_A_PREFILL
    assert ends[-1] < 1.3 * 20 * SECONDS_A_PREFILL


def test_text_prompts_all_join_at_once(monkeypatch):
    decoder, _ = generate(monkeypatch, [Prompt((token,)) for token in range(60)], tokens=10)
    assert decoder.steps <= 10


def test_hundreds_of_image_questions_are_each_passed_over_once_and_few_stay_in_memory(monkeypatch):
    decoder, _ = generate(monkeypatch, about_images(839) * 2, tokens=1)
    assert decoder.prefills == 839
    assert decoder.most_states <= 5
