"""Image files, as every model takes them."""

import hashlib
import io
from pathlib import Path

from woc_ray.errors import InputError
from woc_ray.records import Image

LONGEST_SIDE = 1568  # pixels; both providers scale larger pictures down themselves
_LARGEST_FILE = 200 << 20
_LARGEST_AS_IS = 3 << 20  # Anthropic takes 5 MB an image, in base64
_ORIENTATION = 0x0112


def load_image(path: Path) -> Image:
    """Upright, and scaled once if it is large. The digest is of the file, so it outlasts a change of encoder."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"The image {path} is larger than {_LARGEST_FILE >> 20} MB. Save a smaller copy.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the image {path}: {error.strerror}.") from None
    digest = hashlib.sha256(data).hexdigest()
    try:
        picture: Pillow.Image = Pillow.open(io.BytesIO(data))
        picture.load()
        kind = "JPEG" if picture.format in ("JPEG", "MPO") else "PNG"
        plain = picture.format == kind and picture.mode in ("RGB", "L") and "transparency" not in picture.info
        small = max(picture.size) <= LONGEST_SIDE and len(data) <= _LARGEST_AS_IS
        if not (plain and small and picture.getexif().get(_ORIENTATION, 1) == 1):
            picture = ImageOps.exif_transpose(picture)
            if picture.mode.startswith("I;16"):
                picture = picture.point(lambda level: level / 256)
            white = Pillow.new("RGBA", picture.size, "white")
            picture = Pillow.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
            picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Pillow.Resampling.LANCZOS)
            for kind in dict.fromkeys([kind, "JPEG"]):  # noqa: B020
                picture.save(encoded := io.BytesIO(), kind, quality=92)
                if len(data := encoded.getvalue()) <= _LARGEST_AS_IS:
                    break
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError):
        raise InputError(f"{path} is not an image that can be read. Save it as JPEG or PNG.") from None
    return Image(f"image/{kind.lower()}", data, picture.width, picture.height, digest)
