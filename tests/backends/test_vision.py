import base64
import json
import pickle
from dataclasses import replace
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.fake_api import error
from tests.helpers import draw, stored, study_of
from woc_ray.api.compose import compose
from woc_ray.backends import provider, weights
from woc_ray.backends.base import ModelSpec
from woc_ray.backends.vllm import image_limits
from woc_ray.errors import InputError
from woc_ray.inputs.images import load_image
from woc_ray.sampling.worker import Worker
from woc_ray.study import Model


@pytest.fixture
def question(tmp_path):
    paths = [tmp_path / f"{colour}.png" for colour in ("red", "green", "blue")]
    for path in paths:
        Image.new("RGB", (9, 9), path.stem).save(path)
    return {"question": "How many?", "images": paths}


@pytest.fixture
def on_the_hub(monkeypatch, tmp_path):
    """Sets the config.json of any model id, and gives the names of the files that were fetched."""
    fetched, config = [], tmp_path / "config.json"
    files = [SimpleNamespace(rfilename=name) for name in ("config.json", "model.safetensors")]
    info = SimpleNamespace(sha="a" * 40, siblings=files, safetensors=None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda *_, **__: SimpleNamespace(commit_hash=info.sha))
    monkeypatch.setattr("huggingface_hub.HfApi.model_info", lambda *_, **__: info)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name, **__: (fetched.append(name), config)[1])
    monkeypatch.setattr(weights, "download", lambda *_: fetched.append("weights"))
    return lambda content: (config.write_text(json.dumps(content)), fetched)[1]


@pytest.mark.parametrize("engine", ["local", "vllm"])
def test_a_text_only_model_is_refused_before_anything_is_fetched_or_sent(engine, question, on_the_hub, api, tmp_path):
    fetched = on_the_hub({"model_type": "llama", "vision_config": None, "_revision": "x", "activity": 1})
    with pytest.raises(InputError, match=f"{engine}:some/model cannot be given images"):
        draw(questions=["Why?", question], models=["openai:x", f"{engine}:some/model"])
    assert (fetched, api.calls, (tmp_path / "run").exists()) == (["config.json"], [], False)
    compose(study_of(models=[f"{engine}:some/model"]))
    assert fetched == ["config.json"]


@pytest.mark.parametrize(
    "config",
    [{"vision_config": {}}, {"img_processor": {}}, {"visual": {}}, {"thinker_config": {"image_token_index": 0}}],
)
def test_the_config_of_each_family_of_vision_models_is_recognised(config, on_the_hub):
    fetched = on_the_hub(config)
    model = Model(name="vllm:some/model")
    provider(model).check_images(model)
    assert fetched == ["config.json"]


def test_vllms_limit_on_images_comes_from_the_study():
    def limits(most, **arguments):
        return image_limits(ModelSpec(Model(name="vllm:x", engine_args=arguments), max_images=most))

    assert limits(0) == {}
    assert limits(4) == {"limit_mm_per_prompt": {"image": 4, "video": 0, "audio": 0}}
    assert limits(4, limit_mm_per_prompt={"image": 5})["limit_mm_per_prompt"]["image"] == 5
    with pytest.raises(InputError, match="a question has 4"):
        limits(4, limit_mm_per_prompt={"image": {"count": 1}})


def test_every_image_reaches_both_providers_in_order_and_no_crowd_carries_one(question, api, monkeypatch):
    blocks, own_draw = [], Worker.draw
    monkeypatch.setattr(Worker, "draw", lambda self, block: (blocks.append(block), own_draw(self, block))[1])
    assert draw(questions=[question], models=["openai:x", "anthropic:x"], n=20).reasons == []
    images = [load_image(path) for path in question["images"]]
    assert {call.anthropic for call in api.calls} == {True, False}
    for call in api.calls:
        parts = call.body["messages"][-1]["content"][:-1]
        sent = [part["source"]["data"] if call.anthropic else part["image_url"]["url"].split(",")[1] for part in parts]
        assert [base64.b64decode(data) for data in sent] == [image.data for image in images]
    assert len(blocks) > 2
    for block in (pickle.dumps(replace(block, run=None)) for block in blocks):
        assert all(image.digest.encode() in block for image in images)
        assert not any(image.data in block or image.base64.encode() in block for image in images)


@pytest.mark.parametrize(
    ("model", "status", "message"),
    [
        ("openai:x", 400, "Invalid content type. image_url is only supported by certain models."),
        ("anthropic:x", 400, "'x' does not support image input."),
        ("openai:x", 404, "No endpoints found that support image input"),
        ("openai:x", 500, "image input is not supported - hint: you may need to provide the mmproj"),
        ("openai:x", 400, "some/model is not a multimodal model"),
        ("openai:x", 400, "Model does not support images. Please use a model that does."),
        ("openai:x", 422, "unknown variant `image_url`, expected `text`"),
        ("anthropic:x", 500, "Image inputs are not supported for this model"),
    ],
)
def test_a_providers_refusal_ends_the_run_and_the_images_are_never_dropped(
    model, status, message, question, api, impatient
):
    api.fault = lambda call: error(status, message) if isinstance(call.body["messages"][-1]["content"], list) else None
    (reason,) = draw(questions=[question, question | {"question": "And now?"}], models=[model], n=50).reasons
    assert message in reason
    assert "Choose a model that sees, or leave the images out" in reason
    assert (len(api.calls), api.answered, stored()) == (1, [], 0)


@pytest.mark.parametrize(
    "message",
    [
        "You uploaded an unsupported image. Please make sure your image is valid.",
        "This model does not support images larger than 8000 pixels",
        "This model does not support image/png",
        "The format of the provided image is not supported",
        "At most 1 image(s) may be provided in one prompt.",
    ],
)
def test_a_refusal_of_one_questions_images_leaves_the_others_running(message, question, api):
    api.fault = lambda call: error(400, message) if isinstance(call.body["messages"][-1]["content"], list) else None
    (reason,) = draw(questions=[question, "Why?"], models=["openai:x"], n=5).reasons
    assert (message in reason, "Choose a model that sees" in reason, stored()) == (True, False, 6)
