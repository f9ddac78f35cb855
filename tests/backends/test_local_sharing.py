"""Whatever work the local engine shares among replies, each one comes from the model's own probabilities."""

import itertools
import random
from collections import Counter
from functools import cache

import pytest
import torch
from scipy.stats import chisquare

from tests.backends.families import random_model
from woc_ray.backends.base import EngineDied
from woc_ray.backends.local.batcher import Batcher, Generation, Limits
from woc_ray.backends.local.decoders import PlainDecoder, SlotDecoder, choose_decoder
from woc_ray.backends.local.prompts import PrefillCache, Prompt
from woc_ray.backends.local.slots import Row
from woc_ray.types import SamplingParams

pytestmark = pytest.mark.slow

MIXED = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = [
    ("llama", {}, SlotDecoder),
    ("gpt2", {}, SlotDecoder),
    ("qwen2", {"use_sliding_window": True} | MIXED, SlotDecoder),
    ("qwen2_moe", {}, SlotDecoder),
    ("qwen3", {}, SlotDecoder),
    ("phi3", {"sliding_window": 50}, SlotDecoder),
    ("smollm3", {"no_rope_layers": [1, 0]}, SlotDecoder),
    ("mistral", {"sliding_window": 5}, SlotDecoder),
    ("gemma3_text", MIXED, SlotDecoder),
    ("gemma2", {"sliding_window": 20}, PlainDecoder),
    ("lfm2", {"layer_types": ["conv", "full_attention"]}, PlainDecoder),
    ("mamba", {}, PlainDecoder),
]
EXAMPLES = tuple(random.Random(0).choices(range(1, 64), k=100))
PROMPTS = [Prompt(tokens) for tokens in [EXAMPLES[:40], (5, 6, 7), EXAMPLES, (*EXAMPLES[:70], 9), EXAMPLES[:97]]]


@torch.inference_mode()
def check_changing_rows(decoder, reference, **tolerance):
    """Let rows start, end, branch, and go on from the states of earlier steps."""
    luck, prefills, rows, saved = random.Random(0), PrefillCache(decoder.prefill, 1e9), [], []

    def check(row, logits):
        own = reference(torch.tensor([row.prompt.tokens + row.tokens])).logits[0, -1]
        torch.testing.assert_close(logits.float(), own, **tolerance)

    for step in range(30):
        if step % 3 == 0:
            prompt = PROMPTS[step // 3 % len(PROMPTS)]
            rows.append(Row(prompt, (), prefills.get(prompt), (), save=True))
            check(rows[-1], rows[-1].prefill.logits)
        if step % 4 == 3:
            rows += [luck.choice(rows), luck.choice(saved)]
        luck.shuffle(rows)
        rows = rows[: 2 if step == 20 else 6]
        rows = [row._replace(tokens=(*row.tokens, luck.randrange(1, 64)), save=luck.random() < 0.85) for row in rows]
        for place, decoded in enumerate(decoder.step(rows)):
            check(rows[place], decoded.logits)
            rows[place] = rows[place]._replace(state=decoded.state)
        saved += [row for row in rows if row.state is not None]


@pytest.mark.parametrize(("kind", "settings", "expected"), FAMILIES, ids=[family[0] for family in FAMILIES])
def test_rows_that_start_branch_and_end_get_the_models_own_logits(kind, settings, expected):
    decoder = choose_decoder(random_model(kind, **settings))
    assert type(decoder) is expected
    check_changing_rows(decoder, random_model(kind, **settings), atol=5e-4, rtol=1e-3)


@pytest.mark.parametrize("is_on_a_gpu", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float16, 0.01), (torch.bfloat16, 0.05)])
def test_each_precision_and_the_attention_for_gpus_agree_with_the_model(dtype, error, is_on_a_gpu, monkeypatch):
    if is_on_a_gpu:
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    settings = {"sliding_window": 20, "initializer_range": 0.1}
    decoder = choose_decoder(random_model("mistral", **settings).to(dtype))
    assert type(decoder) is SlotDecoder
    check_changing_rows(decoder, random_model("mistral", **settings), atol=error, rtol=0)


@pytest.mark.parametrize("is_on_a_gpu", [False, True])
@pytest.mark.parametrize("window", [None, 70])
@torch.inference_mode()
def test_long_and_short_replies_in_one_batch_get_the_models_own_logits(window, is_on_a_gpu, monkeypatch):
    if is_on_a_gpu:
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    settings = {"sliding_window": window, "initializer_range": 0.1}
    decoder, reference = choose_decoder(random_model("mistral", **settings)), random_model("mistral", **settings)
    prompt, luck, rows = PROMPTS[1], random.Random(0), []
    prefill = decoder.prefill(prompt, None, 0)
    for step in range(150):
        if step % 45 == 0:
            rows.append(Row(prompt, (), prefill, (), save=False))
        if step == 140:  # the longest ends, and leaves room that the others do not fill
            del rows[0]
        rows = [row._replace(tokens=(*row.tokens, luck.randrange(1, 64))) for row in rows]
        for row, decoded in zip(rows, decoder.step(rows), strict=True):
            own = reference(torch.tensor([prompt.tokens + row.tokens])).logits[0, -1]
            torch.testing.assert_close(decoded.logits, own, atol=1e-5, rtol=0)
        rows = [row._replace(state=None) for row in rows]


class Engine:
    """A batcher on a tiny model with few tokens, which notes all that the model is given."""

    def __init__(self, kind="llama", stop=(), rows=8, kept_bytes=1e9, **settings):
        settings |= {"vocab_size": 16}
        model, self._reference = random_model(kind, **settings), random_model(kind, **settings)
        decoder, self.stop, self.batches, self.n_tokens = choose_decoder(model), stop, [], 0
        model.register_forward_pre_hook(self._count, with_kwargs=True)
        self.before_step, step = lambda: None, decoder.step

        def noted_step(rows):
            self.before_step()
            self.batches.append([(row.prompt, row.tokens) for row in rows])
            return step(rows)

        decoder.step, self.logits = noted_step, cache(self._logits)
        self.batcher = Batcher(decoder, stop, Limits(rows, 1, 1e9, kept_bytes))

    def _count(self, model, _, inputs):
        self.n_tokens += inputs["input_ids"].numel()

    @torch.inference_mode()
    def _logits(self, tokens):
        return self._reference(torch.tensor([tokens])).logits[0, -1].double()

    def start(self, prompt, seeds, **params):
        generations = [Generation(prompt, SamplingParams(**params), random.Random(seed)) for seed in seeds]
        for generation in generations:
            self.batcher.submit(generation)
        return generations

    def replies(self, prompt, seeds, **params):
        return [finished(generation) for generation in self.start(prompt, seeds, **params)]

    def alone(self, prompt, seed, max_tokens, temperature=1, top_k=16):
        """The reply that the seed gives with the model's plain forward pass."""
        luck, tokens = random.Random(seed), ()
        while len(tokens) < max_tokens and not (tokens and tokens[-1] in self.stop):
            logits = self.logits(prompt.tokens + tokens)
            kept = logits.masked_fill(logits < logits.topk(top_k if temperature else 1).values[-1], -torch.inf)
            tokens += (int(torch.searchsorted((kept / (temperature or 1)).softmax(0).cumsum(0), luck.random())),)
        return tokens


def finished(generation):
    generation.done.result(60)
    return generation.tokens


@pytest.fixture
def open_engine():
    engines = []
    yield lambda *given, **settings: (engines.append(Engine(*given, **settings)), engines[-1])[1]
    for engine in engines:
        engine.batcher.close()


QUESTION = Prompt((1, 2, 5))


@pytest.mark.parametrize(
    ("kind", "settings", "rows", "kept_bytes"),
    [
        ("llama", {}, 1, 1e9),
        ("llama", {}, 64, 1e9),
        ("llama", {}, 5, 0),
        ("mistral", {"sliding_window": 4}, 5, 3000),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, 5, 30_000),
    ],
)
def test_a_seed_gives_the_reply_that_it_would_alone(open_engine, kind, settings, rows, kept_bytes):
    engine = open_engine(kind, stop={3}, rows=rows, kept_bytes=kept_bytes, **settings)
    prompts = [QUESTION, Prompt((1, 2) * 20), Prompt((1, 2) * 19 + (7,))]
    settings = [{}, {"temperature": 0.3}, {"temperature": 0}, {"top_k": 2}, {"max_tokens": 2}]
    started = [
        (generation, prompt, seed, params)
        for seed, prompt, params in itertools.product(
            range(5), prompts, ({"max_tokens": 14} | each for each in settings)
        )
        for generation in engine.start(prompt, [seed], **params)
    ]
    for generation, prompt, seed, params in started:
        assert finished(generation) == engine.alone(prompt, seed, **params)
    assert max(map(len, engine.batches)) <= rows


def test_whole_replies_follow_the_models_own_probabilities(open_engine):
    engine, n = open_engine(rows=16), 10_000
    blocks = [engine.replies(QUESTION, range(start, start + 500), max_tokens=3) for start in range(0, n, 500)]
    counts, expected = Counter(itertools.chain(*blocks)), {(): float(n)}
    for _ in range(3):
        expected = {
            (*start, token): count * probability
            for start, count in expected.items()
            for token, probability in enumerate(engine.logits(QUESTION.tokens + start).softmax(0).tolist())
        }
    common = [reply for reply, count in expected.items() if count >= 5]
    observed, wanted = ([each[reply] for reply in common] for each in (counts, expected))
    assert len(common) > 100
    assert chisquare([*observed, n - sum(observed)], [*wanted, n - sum(wanted)]).pvalue > 0.001


@pytest.mark.parametrize("block", [1, 40, 400])
def test_each_distinct_prefix_is_decoded_once_whenever_its_samples_arrive(open_engine, block):
    engine = open_engine(stop={3})
    blocks = [engine.replies(QUESTION, range(start, start + block), max_tokens=4) for start in range(0, 400, block)]
    needed = [reply[:length] for reply in itertools.chain(*blocks) for length in range(1, len(reply))]
    assert sorted(tokens for _, tokens in itertools.chain(*engine.batches)) == sorted(set(needed))
    assert engine.n_tokens == len(QUESTION) + len(set(needed)) < len(needed) / 2


def test_what_does_not_fit_in_memory_is_decoded_again(open_engine):
    engine = open_engine(kept_bytes=2000)
    first, n_tokens = engine.replies(QUESTION, range(100), max_tokens=4), engine.n_tokens
    assert engine.replies(QUESTION, range(100), max_tokens=4) == first
    assert engine.n_tokens > 1.5 * n_tokens


def test_questions_share_the_pass_over_their_examples(open_engine):
    engine, examples = open_engine(), tuple(token % 16 for token in EXAMPLES[:96])
    for prompt in (Prompt((*examples, question, 2, 2)) for question in range(10)):
        assert engine.replies(prompt, [0], max_tokens=1) == [engine.alone(prompt, 0, 1)]
    assert engine.n_tokens == len(examples) + 10 * 3


def test_cancelling_frees_a_row_only_once_no_reply_needs_it(open_engine):
    engine = open_engine()
    twins = [Generation(QUESTION, SamplingParams(max_tokens=30), random.Random(0)) for _ in range(2)]
    other = Generation(QUESTION, SamplingParams(max_tokens=10_000), random.Random(1))
    engine.before_step = lambda: len(twins[0].tokens) == 10 and twins[0].done.cancel() and other.done.cancel()
    for generation in [*twins, other]:
        engine.batcher.submit(generation)
    assert finished(twins[1]) == engine.alone(QUESTION, 0, 30)
    assert len(twins[0].tokens) == 11
    assert len(engine.batches[-1]) == 1


def test_a_failure_reaches_every_reply(open_engine):
    engine = open_engine(rows=2)
    engine.before_step = lambda: 1 / 0
    for generation in engine.start(QUESTION, range(30), max_tokens=5):
        with pytest.raises(EngineDied, match="division by zero"):
            finished(generation)
