"""A fuzzer for image files. What is sent to a model must be a whole JPEG or PNG of the stated size."""

import io

from PIL import Image as Pillow
from pillow_heif import register_heif_opener

from fuzz.target import Target, read_or_refuse
from woc_ray.inputs.images import MAX_SIDE, load_image
from woc_ray.types import Image

_KINDS = [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGBA"), ("PNG", "I;16"), ("GIF", "P"), ("BMP", "RGB")]
_KINDS += [("TIFF", "F"), ("WEBP", "RGB"), ("AVIF", "RGB"), ("HEIF", "RGB")]


def image(data: bytes) -> Image | None:
    if found := read_or_refuse(data, load_image):
        sent = Pillow.open(io.BytesIO(found.data), formats=["JPEG", "PNG"])
        sent.load()
        assert (sent.get_format_mimetype(), sent.size) == (found.media_type, (found.width, found.height))
        assert max(sent.size) <= MAX_SIDE
    return found


def _pictures() -> list[bytes]:
    register_heif_opener()
    picture, saved = Pillow.linear_gradient("L").resize((8, 6)), []
    for turn, (kind, mode) in enumerate(_KINDS, 1):
        exif = Pillow.Exif()
        exif[0x0112] = turn
        picture.convert(mode).save(file := io.BytesIO(), kind, exif=exif.tobytes())
        saved.append(file.getvalue())
    return saved


TARGETS = {"image": Target(image, _pictures)}
