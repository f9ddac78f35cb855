import json
import random
from collections import Counter
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import time_machine
import torch
import transformers
from scipy.stats import chisquare

from tests import helpers
from tests.backends.families import random_model, saved_model
from tests.backends.helpers import complete, request_of, spec_of
from woc_ray.answers import visible
from woc_ray.backends import machine
from woc_ray.backends.base import ModelSpec, RequestFailed
from woc_ray.backends.local import engine, hardware, linear
from woc_ray.backends.local.decoders import SlotDecoder
from woc_ray.backends.local.prompts import Prompt
from woc_ray.backends.local.sampler import Draw, sample_tokens
from woc_ray.errors import InputError
from woc_ray.study import Model
from woc_ray.types import SamplingParams

pytestmark = pytest.mark.slow


def draw(logits, temperatures, uniforms):
    return tokens_of(logits, [SamplingParams(temperature) for temperature in temperatures], uniforms)


def tokens_of(logits, params, uniforms):
    return [token for token, _ in sample_tokens([*map(Draw, logits, params, uniforms)])]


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


@pytest.mark.parametrize(("top_k", "top_p"), [(5, None), (None, 0.6), (None, 0.999), (20, 0.8), (1, None), (999, 1.0)])
@pytest.mark.parametrize("temperature", [1.0, 0.5])
@torch.inference_mode()
def test_top_k_and_top_p_cut_the_models_own_probabilities_as_transformers_does(top_k, top_p, temperature):
    logits, n = random_model("llama")(torch.tensor([[1, 2, 5]])).logits[:, -1], 20_000
    kept = transformers.TopKLogitsWarper(top_k or 64)(None, logits.double() / temperature)
    expected = transformers.TopPLogitsWarper(top_p or 1.0)(None, kept).softmax(-1)[0]
    # Evenly spaced numbers make each token's share exact, to within 1/n.
    uniforms = [(k + 0.5) / n for k in range(n)]
    tokens = tokens_of([logits[0]] * n, [SamplingParams(temperature, 1, top_p, top_k)] * n, uniforms)
    shares = torch.bincount(torch.tensor(tokens), minlength=64).double() / n
    torch.testing.assert_close(shares, expected, atol=1.5 / n, rtol=0)
    assert not shares[expected == 0].any()


def test_a_truncated_row_leaves_its_neighbours_alone():
    logits, uniforms = [torch.linspace(0, -2, 200)] * 3, [0.9] * 3
    params = [SamplingParams(), SamplingParams(top_k=1), SamplingParams(0, top_p=0.5)]
    assert tokens_of(logits, params, uniforms) == [draw(logits, [1] * 3, uniforms)[0], 0, 0]


def test_the_rarest_token_can_be_drawn_and_an_impossible_one_cannot():
    logits = torch.full((3, 300), -torch.inf)
    logits[:, 5], logits[:, 200] = 0, -25
    assert draw(logits, [1, 1, 0], [0, 1 - 2**-53, 1 - 2**-53]) == [5, 200, 5]


@pytest.mark.parametrize(("spare_memory", "is_amd"), [(0, False), (1e12, False), (1e12, True)])
@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("rows", [1, 3, 200])
def test_faster_linear_layers_give_the_same_logits(spare_memory, is_amd, stored, rows, monkeypatch):
    monkeypatch.setattr(linear.machine, "has_amd_processor", lambda: is_amd)
    model, tokens = random_model("qwen2"), torch.arange(rows * 2).view(rows, 2) % 64
    for name, values in model.named_parameters():
        if name.endswith("bias"):  # which start as zeros
            values.data.normal_()
        values.data.copy_(values.to(stored))
    with torch.inference_mode():
        expected = model(tokens).logits
    linear.speed_up(model, torch.float32, spare_memory)
    with torch.inference_mode():
        assert torch.allclose(model(tokens).logits, expected, atol=1e-5)
    library = torch.backends.mkldnn if is_amd else torch.backends.mkl
    assert ("forward" in vars(model.lm_head)) == bool(spare_memory and library.is_available())


@pytest.mark.parametrize(("weight", "others"), [(1 + 2**-20, 0.5), (2.0**17, 0.5), (2**-20 + 2**-26, 2**-20)])
def test_one_weight_that_float16_cannot_hold_is_not_rounded(weight, others):
    layers = torch.nn.ModuleList(torch.nn.Linear(8, 8, bias=False).requires_grad_(False) for _ in range(2))
    for layer in layers:
        layer.weight.fill_(others)
    layers[0].weight[0, 0] = weight
    linear.speed_up(layers, torch.float32, 1e12)
    assert layers[0](torch.eye(8))[0, 0].item() == weight


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "gpt2", "qwen2_moe"])
@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("room_to_pack", [0, 1000])
def test_a_model_too_large_for_float32_is_held_as_saved_and_replies_alike(
    kind, stored, room_to_pack, tmp_path, monkeypatch
):
    pretend_processor(monkeypatch, has_bfloat16=False)
    model = saved_model(kind, tmp_path, stored)
    requests = [request_of(seed=seed, max_tokens=12) for seed in range(8)]
    roomy = complete(spec_of(model), *requests)
    loaded, choose = [], engine.choose_decoder
    monkeypatch.setattr(engine, "choose_decoder", lambda *given: (loaded.append(given[0]), choose(*given))[1])
    monkeypatch.setattr(machine, "free_memory", lambda: 50_000)
    monkeypatch.setattr(linear, "_WIDENED_AT_ONCE", 500)
    monkeypatch.setattr(linear, "_SHARE_OF_SPARE_MEMORY", room_to_pack)
    assert complete(spec_of(model), *requests) == roomy

    whole, tokens = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), (5, 9, 7)
    with torch.inference_mode():
        found = SlotDecoder(loaded[0]).prefill(Prompt(tokens), None, 0).logits
        torch.testing.assert_close(found, whole(torch.tensor([tokens])).logits[0, -1], atol=2e-5, rtol=1e-5)
    n_in_float32 = sum(each.numel() for each in loaded[0].parameters())
    assert (n_in_float32 < whole.num_parameters()) == (stored != torch.float32)


def test_weights_that_fit_in_16_bits_only_are_accepted_if_saved_so(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 3 * random_model("llama", vocab_size=272).num_parameters())
    spec_of(saved_model("llama", tmp_path / "narrow", torch.bfloat16))
    with pytest.raises(InputError, match="too large for this machine"):
        spec_of(saved_model("llama", tmp_path / "wide"))


@pytest.mark.parametrize(
    ("has_it", "speed_up", "expected"), [(True, 3, "bfloat16"), (True, 1.1, "float32"), (False, 3, "float32")]
)
def test_a_processor_uses_bfloat16_if_it_has_it_and_is_faster(has_it, speed_up, expected, monkeypatch):
    pretend_processor(monkeypatch, has_it, speed_up)
    assert hardware.choose_precision(ModelSpec(Model(name="local:a")), "cpu") == expected


def pretend_processor(monkeypatch, has_bfloat16, speed_up=3):
    monkeypatch.setattr(machine, "has_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(hardware, "_seconds", lambda dtype: speed_up if dtype == torch.float32 else 1)


@pytest.mark.parametrize("first", ["float32", "bfloat16"])
def test_a_folder_resumes_in_its_own_precision(first, tmp_path, monkeypatch):
    settings = {"models": [saved_model("llama", tmp_path / "model").name], "max_tokens": 2, "extract": "never"}
    for n, has_bfloat16 in [(1, first == "bfloat16"), (2, first != "bfloat16")]:
        pretend_processor(monkeypatch, has_bfloat16)
        assert helpers.draw(n=n, **settings).reasons == []
    helpers.assert_every_index_once("run", 2)
    crowds = json.loads(Path("run/run.json").read_text())["crowds"].values()
    assert {crowd["served"]["precision"] for crowd in crowds} == {first}


@pytest.mark.parametrize(("major", "expected"), [(7, "float16"), (8, "bfloat16")])
def test_a_gpu_that_only_emulates_bfloat16_gets_float16(major, expected, monkeypatch):
    """torch's own test runs, on a pretended card."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=major))
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda _: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert hardware.choose_precision(ModelSpec(Model(name="local:a")), "cuda") == expected


@pytest.mark.parametrize(("gpus", "free", "expected"), [(None, 70, 70), (0.25, 70, 10), (0.5, 20, 20), (0.1, 70, 0)])
def test_a_share_of_a_gpu_limits_the_memory(gpus, free, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 80))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 10)
    assert hardware.free_memory(ModelSpec(Model(name="local:a", gpus=gpus)), "cuda") == expected


def test_a_model_whose_state_is_not_in_its_cache_is_refused(tmp_path):
    model = saved_model("recurrent_gemma", tmp_path, num_hidden_layers=3, lru_width=32)
    with pytest.raises(InputError, match="does not reproduce the model's own probabilities"):
        complete(spec_of(model))


def test_longrope_is_kept_to_the_length_up_to_which_a_cache_is_valid(tmp_path):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_theta": 100.0}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 64} | factors
    model = saved_model("phi3", tmp_path, rope_parameters=rope, original_max_position_embeddings=64, eos_token_id=None)
    short, long = complete(spec_of(model), request_of("a", max_tokens=200), request_of("a" * 100))
    assert short.usage.input_tokens + short.usage.output_tokens <= 64
    assert "context holds 64" in str(long)


def test_a_real_model_decodes_greedily_as_generate_does(small_model):
    model = Model(name=f"local:{small_model}", engine_args={"device": "cpu"})
    request = request_of("What is 2 + 2?", temperature=0, max_tokens=16)
    (reply,) = complete(spec_of(model), request)[0].replies

    tokenizer = transformers.AutoTokenizer.from_pretrained(small_model)
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": request.prompt}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    reference = transformers.AutoModelForCausalLM.from_pretrained(small_model, dtype=torch.float32)
    expected = reference.generate(**inputs, do_sample=False, max_new_tokens=16)[0, inputs["input_ids"].shape[1] :]
    assert reply.text == tokenizer.decode(expected, skip_special_tokens=True)
    assert (reply.ending == "stop") == (expected[-1] == tokenizer.eos_token_id)


def greedy(prompt, **settings):
    return request_of(prompt, **{"temperature": 0, "max_tokens": 24} | settings)


def test_a_real_model_follows_examples_continues_a_start_and_stops(small_model):
    examples = [("France", "PARIS!"), ("Spain", "MADRID!"), ("Germany", "BERLIN!")]
    counting = {"prompt": "Count from 1 to 20.", "reply_start": "1, 2, 3,"}
    plain, taught, started, whole, stopped, last, too_long = complete(
        spec_of(Model(name=f"local:{small_model}", engine_args={"device": "cpu"})),
        greedy("Italy"),
        greedy("Italy", examples=examples),
        greedy("What is the capital of France?", reply_start="The capital of France is"),
        greedy(**counting),
        greedy(**counting, stop=("8", "5, 6", "2")),  # the start's own "2" does not count
        greedy(**counting, stop=("4",), max_tokens=2),
        greedy("a " * 9000),
    )
    assert taught.replies[0].text.isupper()
    assert not plain.replies[0].text.isupper()
    assert started.replies[0].text.startswith(" Paris")
    assert (whole.replies[0].text[:12], whole.replies[0].ending) == (" 4, 5, 6, 7,", "cut_off")
    assert (stopped.replies[0].text, stopped.replies[0].ending, stopped.usage.output_tokens) == (" 4, ", "stop", 8)
    assert (last.replies[0].text, last.replies[0].ending) == (" ", "stop")
    assert isinstance(too_long, RequestFailed)
    assert (too_long.kind, "context holds 8,192" in str(too_long)) == ("rejected", True)


def test_a_real_model_gets_its_prompt_from_a_custom_template(small_model):
    spec = spec_of(Model(name=f"local:{small_model}"), chat_template="{{ messages[-1].content }}, 2, 3, 4,")
    completion, failure = complete(spec, greedy("1", system=""), greedy("1", thinking=True))
    assert (completion.usage.input_tokens, completion.replies[0].text[:5]) == (11, " 5, 6")
    assert (failure.kind, "cannot use thinking" in str(failure)) == ("fatal", True)


@pytest.fixture
def scripted_model(tmp_path):
    """A model that replies "<think> hmm</think> word word ...", with special tags and SentencePiece spaces."""
    vocabulary = ["<unk>", "<s>", "</s>", "<think>", "▁hmm", "</think>", "▁word", "▁", *"?0123456789xyzw"]
    tokenizer = transformers.LlamaTokenizer(vocab={token: k for k, token in enumerate(vocabulary)}, merges=[])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<think>", "</think>"]})
    tokenizer.save_pretrained(tmp_path)
    shape = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(vocabulary), **shape))
    successors = {"?": "<think>", "<think>": "▁hmm", "▁hmm": "</think>"}
    with torch.no_grad():
        for weights in [*model.model.layers.parameters(), model.lm_head.weight]:
            weights.zero_()
        model.model.embed_tokens.weight.copy_(torch.eye(len(vocabulary), 32))
        for k, token in enumerate(vocabulary):
            model.lm_head.weight[vocabulary.index(successors.get(token, "▁word")), k] = 1
    model.save_pretrained(tmp_path)
    return Model(name=f"local:{tmp_path}")


def test_a_continuation_keeps_its_leading_space(scripted_model):
    fresh, continued = complete(
        spec_of(scripted_model), greedy("a", max_tokens=2), greedy("a", reply_start="b", max_tokens=2)
    )
    assert (fresh.replies[0].text, continued.replies[0].text) == ("word word", " word word")


def test_thinking_that_nobody_asked_for_is_marked_too(scripted_model):
    (completion,) = complete(
        spec_of(scripted_model, chat_template="{{ messages[-1].content }}?"), greedy("a", max_tokens=4)
    )
    assert completion.replies[0].text == "<think> hmm</think> word"


def test_a_model_with_no_chat_template_gets_a_warning(scripted_model):
    Path("own.jinja").write_text("{{ messages[-1].content }}")
    models = [
        {"name": scripted_model.name},
        {"name": scripted_model.name, "alias": "own", "chat_template": "own.jinja"},
    ]
    warnings = helpers.draw(models=models, n=1, max_tokens=1).run.to_dict()["warnings"]
    assert [each.partition(" ")[0] for each in warnings if "chat_template" in each] == [scripted_model.name]


@pytest.mark.parametrize("is_from_the_last_release", [False, True])
def test_a_resumed_run_keeps_the_date_in_its_chat_template(scripted_model, monkeypatch, is_from_the_last_release):
    """The template prints a word on the first day only, which shows in the number of prompt tokens."""
    first_day = f"strftime_now('%d %b %Y') == '{date.today():%d %b %Y}'"
    Path("dated.jinja").write_text("{% if " + first_day + " %}xyz{% endif %}{{ messages[-1].content }}")
    settings = {"models": [{"name": scripted_model.name, "chat_template": "dated.jinja"}], "max_tokens": 1}
    helpers.draw(n=1, **settings)
    if is_from_the_last_release:
        stored = json.loads(Path("run/run.json").read_text())
        del stored["started"], stored["checksum"]
        Path("run/run.json").write_text(json.dumps(stored))
    with time_machine.travel(timedelta(days=3)):
        ledger = helpers.draw(n=2, **settings).run.requests
        fresh = helpers.draw("fresh", n=1, **settings).run.requests
    assert (len(ledger), ledger.input_tokens.nunique()) == (3, 1)
    assert fresh.input_tokens.max() < ledger.input_tokens.min()


@pytest.mark.parametrize("opening", ["?", "<think>"])
def test_thinking_can_be_told_from_the_answer(scripted_model, opening):
    template = "{{ messages[-1].content }}{% if enable_thinking %}" + opening + "{% endif %}"
    finished, unfinished, off = complete(
        spec_of(scripted_model, chat_template=template),
        greedy("a", thinking=True, max_tokens=4),
        greedy("a", thinking=True, stop=("</think>",)),
        greedy("a", thinking=False, max_tokens=1),
    )
    assert "hmm" in finished.replies[0].text
    assert set(visible(finished.replies[0].text).split()) == {"word"}
    assert ("hmm" in unfinished.replies[0].text, visible(unfinished.replies[0].text)) == (True, "")
    assert off.replies[0].text == "word"


def test_models_that_load_at_the_same_time_are_whole(tiny_model, tmp_path):
    """Tied weights are saved once, and transformers turns tying off in every thread while it loads a model."""
    folder = tiny_model.removeprefix("local:")
    config = transformers.AutoConfig.from_pretrained(folder, tie_word_embeddings=True, num_hidden_layers=8)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path)
    models = [Model(name=f"local:{tmp_path}", alias=str(number)) for number in range(4)]
    assert helpers.draw(models=models, n=1, max_tokens=2, extract="never").reasons == []
