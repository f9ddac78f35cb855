import asyncio
import random
from collections import Counter

import pytest
import torch
import transformers
from scipy.stats import chisquare

from woc_ray.backends import provider
from woc_ray.backends.base import RequestFailed
from woc_ray.backends.chat import prompt_tokens
from woc_ray.backends.local import linear
from woc_ray.backends.local.batcher import Batcher, Sequence
from woc_ray.backends.local.decoders import PlainDecoder, SlotDecoder
from woc_ray.backends.local.drawing import draw
from woc_ray.backends.local.prompts import Prompt
from woc_ray.backends.local.trial import choose_decoder
from woc_ray.study import Model
from woc_ray.types import Request

pytestmark = pytest.mark.slow


def random_model(kind, **settings):
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 64, "pad_token_id": 0}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(kind, **shape, **heads, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("llama", {}, SlotDecoder),
        ("qwen2", {}, SlotDecoder),
        ("qwen3", {}, SlotDecoder),
        ("mistral", {"sliding_window": 20}, SlotDecoder),
        ("gemma2", {"sliding_window": 20}, PlainDecoder),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, PlainDecoder),
    ],
)
@torch.inference_mode()
def test_rows_that_join_and_leave_get_the_models_own_logits(kind, settings, expected):
    decoder, reference = choose_decoder(random_model(kind, **settings)), random_model(kind, **settings)
    assert type(decoder) is expected
    luck, rows = random.Random(0), []

    def check(tokens, logits):
        torch.testing.assert_close(logits, reference(torch.tensor([tokens])).logits[0, -1], atol=2e-3, rtol=1e-3)

    for step in range(45):
        if step % 5 == 0:
            rows.append(list(range(1, luck.choice([4, 30, 60]))))
            check(rows[-1], decoder.add(Prompt(tuple(rows[-1])), shared=True))
        if step % 9 == 8:
            decoder.remove(row := luck.randrange(len(rows)))
            rows[row] = rows[-1]
            rows.pop()
        for tokens in rows:
            tokens.append(luck.randrange(1, 64))
        for tokens, logits in zip(rows, decoder.step([tokens[-1] for tokens in rows]), strict=True):
            check(tokens, logits)


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_tokens_follow_the_whole_distribution(temperature):
    logits, n = torch.linspace(0, -2, 200), 20_000
    counts = Counter(draw(logits.expand(n, -1), [temperature] * n, [random.Random(seed).random() for seed in range(n)]))
    expected = (logits.double() / temperature).softmax(0) * n
    assert len(counts) == 200
    assert chisquare([counts[token] for token in range(200)], expected).pvalue > 0.001


def test_a_token_is_where_its_number_falls_among_the_cumulative_probabilities():
    logits = 4 * torch.randn(500, 1000, generator=torch.Generator().manual_seed(0))
    uniforms = torch.linspace(0.001, 0.999, 500, dtype=torch.float64)
    expected = torch.searchsorted(logits.double().softmax(-1).cumsum(-1), uniforms[:, None])[:, 0]
    assert draw(logits, [1] * 500, uniforms.tolist()) == expected.tolist()


def test_the_rarest_token_can_be_drawn_and_an_impossible_one_cannot():
    logits = torch.full((3, 300), -torch.inf)
    logits[:, 5], logits[:, 200] = 0, -25
    assert draw(logits, [1, 1, 0], [0, 1 - 2**-53, 1 - 2**-53]) == [5, 200, 5]


@pytest.mark.parametrize(("spare_memory", "is_amd"), [(0, False), (1e12, False), (1e12, True)])
@pytest.mark.parametrize("rows", [1, 3, 200])
def test_faster_linear_layers_give_the_same_logits(spare_memory, is_amd, rows, monkeypatch):
    monkeypatch.setattr(linear.machine, "has_amd_processor", lambda: is_amd)
    model, tokens = random_model("qwen2"), torch.arange(rows * 2).view(rows, 2) % 64
    for name, values in model.named_parameters():
        if name.endswith("bias"):  # which start as zeros
            values.data.normal_()
    with torch.inference_mode():
        expected = model(tokens).logits
    linear.speed_up(model, spare_memory)
    with torch.inference_mode():
        assert torch.allclose(model(tokens).logits, expected, atol=1e-5)
    library = torch.backends.mkldnn if is_amd else torch.backends.mkl
    assert ("forward" in vars(model.lm_head)) == bool(spare_memory and library.is_available())


def test_no_work_is_spent_on_finished_replies_and_neighbours_do_not_matter():
    decoder, stepped = choose_decoder(random_model("llama")), []
    step = decoder.step
    decoder.step = lambda tokens: (stepped.append(len(tokens)), step(tokens))[1]

    def generate(rows):
        batcher = Batcher(decoder, {3, 4}, rows=rows, memory=1e9, threads=1)
        sequences = [Sequence(Prompt((1, 2, 5)), 1.0, 40, random.Random(seed)) for seed in range(20)]
        for sequence in sequences:
            batcher.submit(sequence)
        for sequence in sequences:
            sequence.done.result(60)
        batcher.close()
        return [sequence.tokens for sequence in sequences]

    together = generate(rows=8)
    assert sum(stepped) == sum(len(tokens) - 1 for tokens in together)
    assert max(stepped) == 8
    assert len({len(tokens) for tokens in together}) > 5
    assert generate(rows=1) == together


def test_a_real_model_decodes_greedily_as_generate_does(small_model):
    model = Model(name=f"local:{small_model}", engine_args={"device": "cpu"})
    engine = provider(model).create(provider(model).prepare(model, here=True))
    request = Request("Be brief.", "What is 2 + 2?", temperature=0, max_tokens=16, seed=0)
    (reply,) = asyncio.run(engine.complete(request)).replies
    asyncio.run(engine.close())

    tokenizer = transformers.AutoTokenizer.from_pretrained(small_model)
    chat = [{"role": "system", "content": request.system}, {"role": "user", "content": request.prompt}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    reference = transformers.AutoModelForCausalLM.from_pretrained(small_model, dtype=torch.float32)
    expected = reference.generate(**inputs, do_sample=False, max_new_tokens=16)[0, inputs["input_ids"].shape[1] :]
    assert reply.text == tokenizer.decode(expected, skip_special_tokens=True)
    assert (reply.ending == "stop") == (expected[-1] == tokenizer.eos_token_id)


@pytest.mark.parametrize("on_system", ["{{ raise_exception('no system role') }}", ""])
def test_without_a_system_role_its_text_opens_the_users_message(small_model, on_system):
    tokenizer = transformers.AutoTokenizer.from_pretrained(small_model)
    tokenizer.chat_template = (
        "{% for m in messages %}{% if m.role == 'system' %}" + on_system + "{% else %}[{{ m.content }}]{% endif %}"
        "{% endfor %}"
    )
    request = Request("Answer.", "How many?", 1, 5, 0)
    assert tokenizer.decode(prompt_tokens(tokenizer, request, 100)) == "[Answer.\n\nHow many?]"
    with pytest.raises(RequestFailed, match="context holds 3"):
        prompt_tokens(tokenizer, request, 3)
