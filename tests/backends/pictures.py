import io

from PIL import Image as Pillow

from woc_ray.types import Image

SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
WHOLE_IMAGES = {"mm_processor_kwargs": {"do_image_splitting": False}}


def plain_image(colour, size=(96, 64)):
    Pillow.new("RGB", size, colour).save(file := io.BytesIO(), "PNG")
    return Image("image/png", file.getvalue(), *size, f"{colour}-{size}")
