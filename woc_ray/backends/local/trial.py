"""Choosing the fastest decoder that gives a model's own probabilities."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from woc_ray.backends.local.decoders import ATTENTION, Decoder, PlainDecoder, SlotDecoder
from woc_ray.backends.local.prompts import Prompt


@dataclass(frozen=True)
class _Trial:
    prompt: Prompt
    continuation: Sequence[int]
    expected: Tensor  # the logits after it

    def is_passed_by(self, decoder: Decoder, model: Any) -> bool:
        with suppress(Exception):  # whatever an unusual architecture makes of being driven this way
            decoder.add(self.prompt, shared=False)
            found = [decoder.step([token]) for token in self.continuation][-1][0].float()
            decoder.remove(0)
            tolerance = 1e-4 if model.dtype == torch.float32 else 0.05
            return bool((found - self.expected).norm() <= tolerance * self.expected.norm())
        return False


@torch.inference_mode()
def choose_decoder(model: Any, with_image: Prompt | None = None) -> Decoder | None:
    """None if the model is to be shown images and no decoder is right for them."""
    text_trial = _text_trial(model)
    image_trials = [_image_trial(model, with_image)] if with_image else []
    config = model.config.get_text_config()
    own_attention = config._attn_implementation
    with suppress(Exception):
        _set_attention(model, ATTENTION)
        batched = SlotDecoder(model)
        if text_trial.is_passed_by(batched, model) and _holds_for_long_replies(config, batched):  # noqa: SIM102
            if all(trial.is_passed_by(batched, model) for trial in image_trials):
                return batched
    _set_attention(model, own_attention)
    plain = PlainDecoder(model)
    return plain if all(trial.is_passed_by(plain, model) for trial in image_trials) else None


def _text_trial(model: Any) -> _Trial:
    tokens = tuple(range(10, 22))
    expected = model(**Prompt(tokens).inputs(model)).logits[0, -1].float()
    return _Trial(Prompt(tokens[:-2]), tokens[-2:], expected)


def _image_trial(model: Any, prompt: Prompt) -> _Trial:
    """By `generate`, which knows how each family carries its images from one token to the next."""
    three_tokens = {"min_new_tokens": 3, "max_new_tokens": 3, "do_sample": False, "num_beams": 1}
    own = model.generate(**prompt.inputs(model), **three_tokens, output_logits=True, return_dict_in_generate=True)
    return _Trial(prompt, own.sequences[0, -3:-1].tolist(), own.logits[-1][0].float())


def _holds_for_long_replies(config: Any, decoder: SlotDecoder) -> bool:
    """A trial is too short to show whether a limit on the attention span was kept."""
    spans_known = not getattr(config, "attention_chunk_size", None) and (
        getattr(config, "sliding_window", None) in (*decoder.windows, None, 0)
    )
    layers = getattr(config, "layer_types", None) or []
    return spans_known and all("attention" in kind and "linear" not in kind for kind in layers)


def _set_attention(model: Any, name: str) -> None:
    """Of the language model alone: an image encoder keeps its own."""
    model.set_attn_implementation({"text_config": name} if "text_config" in model.config.sub_configs else name)
