from PIL import Image

from tests.fake_api import error
from tests.sampling.batches.helpers import batched


def test_a_refusal_of_images_ends_the_model_after_one_batch(api, model):
    Image.new("RGB", (9, 9)).save("jar.png")
    api.fault = lambda call: error(500, "image input is not supported")
    (reason,) = batched(model, questions=[{"question": "How many?", "images": ["jar.png"]}]).reasons
    assert "Choose a model that sees, or leave the images out" in reason
    assert len(api.batches) == 1
