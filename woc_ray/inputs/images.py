"""Image files, as every model takes them: upright, in sRGB, no larger than needed, and without metadata."""

import hashlib
import io
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from woc_ray.errors import InputError
from woc_ray.inputs.cells import quoted, require_whole
from woc_ray.types import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

LONGEST_SIDE = 1568  # pixels; both providers scale larger pictures down themselves
_LARGEST_FILE = 200 << 20
_LARGEST_AS_IS = 3 << 20  # Anthropic takes 5 MB an image, in base64
_MOST_PIXELS, _MOST_DECODED_WHOLE = 300_000_000, 80_000_000  # of a JPEG; phones take up to 200 million
_MOST_IN_A_ROW = 1_000_000  # pixels; only a damaged header says more
_ORIENTATION = 0x0112
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # from EXIF's numbers to Pillow's
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE} - {0xEE}  # Adobe's segment says how the colours are coded


def image_path(name: str, folder: Path, place: str) -> Path:
    """As it is written, or else as a path from Windows or from the home folder."""
    require_whole(name, f"{place}: an image's name")
    if "\0" in name:
        raise InputError(f"{place}: the image {quoted(name)} has a null character in its name. Remove it.")
    if os.path.exists(folder / name):
        return folder / name
    return folder / os.path.expanduser(name.replace("\\", "/"))


def load_image(path: Path) -> Image:
    """The digest is of the file, so it outlasts a change of encoder."""
    from PIL.Image import DecompressionBombError

    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"The image {path} is larger than {_LARGEST_FILE >> 20} MB. Save a smaller copy.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the image {path}: {error.strerror}.") from None
    if data[4:8] == b"ftyp" and b"avif" not in data[8:32]:
        _allow_heic()
    try:
        with warnings.catch_warnings(action="ignore"):  # about large pictures and damaged metadata
            kind, content, size = _prepared(data)
    except DecompressionBombError:
        raise InputError(f"The image {path} has too many pixels. Save a smaller copy.") from None
    except Exception:  # each format's decoder has errors of its own
        raise InputError(f"{path} is not an image that can be read. Save it as JPEG or PNG.") from None
    return Image(f"image/{kind.lower()}", content, *size, hashlib.sha256(data).hexdigest())


def _allow_heic() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


def _prepared(data: bytes) -> tuple[str, bytes, tuple[int, int]]:
    from PIL.Image import Resampling, Transpose

    picture = _decoded(data)
    kind = "JPEG" if picture.format in ("JPEG", "HEIF") else "PNG"
    turn, profile = _turn(picture), _unusual_profile(picture)
    plain = picture.format == "JPEG" and picture.mode in ("RGB", "L") and turn is None and not profile
    if plain and max(picture.size) <= LONGEST_SIDE and len(data) <= _LARGEST_AS_IS:
        return kind, _without_metadata(data), picture.size  # encoding it again would lose detail
    picture = _opaque(_in_eight_bits(picture if turn is None else picture.transpose(Transpose(turn))))
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Resampling.LANCZOS)
    picture = _in_srgb(picture, profile)
    picture.info.clear()
    for kind in dict.fromkeys([kind, "JPEG"]):  # noqa: B020
        picture.save(encoded := io.BytesIO(), kind, quality=92)
        if encoded.tell() <= _LARGEST_AS_IS:
            break
    return kind, encoded.getvalue(), picture.size


def _decoded(data: bytes) -> "Picture":
    from PIL import Image as Pillow
    from PIL.JpegImagePlugin import JpegImageFile

    # `open` refuses the largest phone photographs, though a JPEG can be decoded at a fraction of its size.
    picture = (JpegImageFile if data.startswith(b"\xff\xd8") else Pillow.open)(io.BytesIO(data))
    if picture.format == "EPS":
        raise ValueError("PostScript is a program, which Pillow would have Ghostscript run")
    if picture.width * picture.height > _MOST_PIXELS or max(picture.size) > _MOST_IN_A_ROW:
        raise Pillow.DecompressionBombError
    if picture.width * picture.height > _MOST_DECODED_WHOLE:
        picture.draft(None, (LONGEST_SIDE + 1, LONGEST_SIDE + 1))
    picture.load()
    return picture


def _turn(picture: "Picture") -> int | None:
    with suppress(Exception):  # a viewer, too, shows a picture with damaged metadata as it is
        return _TURNS.get(picture.getexif().get(_ORIENTATION, 1))
    return None


def _unusual_profile(picture: "Picture") -> bytes | None:
    """A colour profile other than sRGB, such as a phone's Display P3. Models ignore profiles."""
    from PIL import ImageCms

    if profile := picture.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError):
            return None if ImageCms.getProfileDescription(io.BytesIO(profile)).startswith("sRGB") else profile
    return None


def _in_eight_bits(picture: "Picture") -> "Picture":
    """Pillow would clip deep greys to white."""
    import numpy as np
    from PIL.Image import fromarray

    if not picture.mode.startswith(("I", "F")):
        return picture
    levels = np.nan_to_num(np.asarray(picture))
    top = levels.max()
    scale = 1 / 256 if picture.mode.startswith("I;16") or top > 255 else 255 if picture.mode == "F" and top <= 1 else 1
    return fromarray((levels * np.float32(scale)).clip(0, 255).astype(np.uint8))


def _opaque(picture: "Picture") -> "Picture":
    from PIL.Image import alpha_composite, new

    if picture.has_transparency_data:
        picture = alpha_composite(new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode in ("RGB", "L", "CMYK") else picture.convert("RGB")


def _in_srgb(picture: "Picture", profile: bytes | None) -> "Picture":
    from PIL import ImageCms

    if profile:
        with suppress(ImageCms.PyCMSError):  # a profile that does not suit the picture
            srgb = ImageCms.createProfile("sRGB")
            picture = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB") or picture
    return picture.convert("RGB")


def _without_metadata(jpeg: bytes) -> bytes:
    """The same pixels. What follows the picture, such as a motion photo's video, goes too."""
    kept, place = [b"\xff\xd8"], 2
    while (marker := _JPEG_MARKER.search(jpeg, place)) and (kind := marker[0][1]) != 0xD9:
        place = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        if kind == 0xDA:  # the coded picture follows, up to the next marker
            place = following.start() if (following := _JPEG_MARKER.search(jpeg, place)) else len(jpeg)
        if kind not in _JPEG_METADATA:
            kept.append(jpeg[marker.start() : place])
        elif jpeg[marker.end() + 2 : marker.end() + 7] == b"JFIF\0":
            kept.append(b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0")  # without its thumbnail
    return b"".join([*kept, b"\xff\xd9"])
