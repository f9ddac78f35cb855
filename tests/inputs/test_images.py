import hashlib
import io
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from pillow_heif import register_heif_opener

from woc_ray.errors import InputError
from woc_ray.inputs import images
from woc_ray.inputs.images import load_image

SECRET = b"12 Example Street"


def corners(size=(64, 32)):
    picture = Image.new("RGB", (2, 2))
    picture.putdata([(250, 0, 0), (0, 250, 0), (0, 0, 250), (250, 250, 250)])
    return picture.resize(size, Image.Resampling.NEAREST)


def saved(picture, name, **options):
    if name.endswith(".heic"):
        register_heif_opener()
    picture.save(name, **options)
    return Path(name)


def sent(path):
    image = load_image(path)
    picture = Image.open(io.BytesIO(image.data))
    assert (picture.get_format_mimetype(), picture.size) == (image.media_type, (image.width, image.height))
    assert image.digest == hashlib.sha256(path.read_bytes()).hexdigest()
    return picture


def exif(orientation=1):
    tags = Image.Exif()
    tags[0x0112], tags[0x010E] = orientation, SECRET.decode()
    tags.get_ifd(0x8825)[0x1B] = SECRET  # GPS
    return tags.tobytes()


def assert_alike(found, expected):
    assert found.size == expected.size
    assert np.abs(np.asarray(found.convert("RGB"), float) - np.asarray(expected)).mean() < 12


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "tiff"])
def test_every_orientation_comes_out_upright(suffix):
    for orientation in range(1, 9):
        upright = ImageOps.exif_transpose(Image.open(saved(corners(), "reference.png", exif=exif(orientation))))
        assert_alike(sent(saved(corners(), f"a.{suffix}", exif=exif(orientation))), upright)


@pytest.mark.parametrize("size", [(64, 32), (2000, 40)])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic"])
def test_no_metadata_is_sent(suffix, size):
    text = PngImagePlugin.PngInfo()
    text.add_text("Location", SECRET.decode())
    path = saved(corners(size), f"a.{suffix}", exif=exif(), comment=SECRET, xmp=b"<x>" + SECRET + b"</x>", pnginfo=text)
    assert SECRET in path.read_bytes()
    if suffix in ("jpg", "png"):
        path.write_bytes(path.read_bytes() + b"ftypmp42" + SECRET)  # a motion photo's video
    assert SECRET not in load_image(path).data
    assert not sent(path).getexif()
    assert sent(path).width == min(size[0], 1568)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"keep_rgb": True}])
def test_a_small_jpeg_keeps_every_pixel(options):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8))
    path = saved(noise, "a.jpg", exif=exif(), comment=b"\xff\xd9\xff\xda", **options)
    assert sent(path).tobytes() == Image.open(path).tobytes()


def test_metadata_that_overruns_its_segment_is_not_sent():
    path = saved(corners(), "a.jpg", comment=b"note")
    path.write_bytes(path.read_bytes().replace(b"note", b"note" + SECRET))
    assert SECRET not in load_image(path).data
    assert_alike(sent(path), corners())


def test_a_comment_between_the_scans_of_a_jpeg_is_not_sent():
    path = saved(corners(), "a.jpg", progressive=True)
    before, scan, after = path.read_bytes().rpartition(b"\xff\xda")
    path.write_bytes(before + b"\xff\xfe" + (len(SECRET) + 2).to_bytes(2) + SECRET + scan + after)
    assert SECRET not in load_image(path).data
    assert_alike(sent(path), corners())


@pytest.mark.parametrize(
    ("mode", "level", "name", "expected"),
    [
        ("CMYK", (0, 255, 255, 0), "a.jpg", (255, 0, 0)),
        ("I;16", 0x8000, "a.png", (128, 128, 128)),
        ("I;16B", 0x8080, "a.tiff", (128, 128, 128)),
        ("I", 0x8000, "a.tiff", (128, 128, 128)),
        ("F", 0.5, "a.tiff", (128, 128, 128)),
        ("LA", (0, 0), "a.png", (255, 255, 255)),
        ("RGBA", (0, 0, 0, 128), "a.png", (127, 127, 127)),
        ("P", (0, 0, 255), "a.gif", (0, 0, 255)),
        ("1", 1, "a.bmp", (255, 255, 255)),
    ],
)
def test_other_kinds_of_pixel_keep_their_look(mode, level, name, expected):
    assert sent(saved(Image.new(mode, (16, 16), level), name)).getpixel((8, 8)) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "heic"])
def test_display_p3_becomes_srgb(suffix):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {b"r": (0.5151, 0.2412, -0.0011), b"g": (0.2920, 0.6922, 0.0419), b"b": (0.1571, 0.0666, 0.7841)}
    for name, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(name + b"XYZ") + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(part * 65536) for part in xyz))
    p3 = bytes(profile).replace("sRGB".encode("utf-16-be"), "P3  ".encode("utf-16-be"))
    path = saved(Image.new("RGB", (16, 16), (234, 51, 35)), f"a.{suffix}", icc_profile=p3, quality=100)  # sRGB's red
    assert sent(path).getpixel((8, 8)) == pytest.approx((255, 0, 0), abs=6)


def test_a_huge_picture_is_reduced_in_strips_and_looks_the_same(monkeypatch):
    picture = corners((9601, 1001)).convert("RGBA")
    picture.paste((0, 0, 0, 0), (0, 0, 2000, 1001))
    path = saved(picture, "a.png", exif=exif(6), compress_level=1)
    whole = np.asarray(sent(path), int)
    monkeypatch.setattr(images, "_MAX_FULL_SIZE_PIXELS", 5_000_000)
    reduced = np.asarray(sent(path), int)
    assert reduced.shape[:2] == (1568, 164)
    assert np.abs(reduced[:, :160] - whole[:, :160]).mean() < 2


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_a_huge_picture_takes_little_more_memory_than_its_pixels():
    saved(Image.new("LA", (9000, 9000)), "a.png", compress_level=1)  # Pillow holds it in 324 MB
    code = "import pathlib, woc_ray.inputs.images as m; m.load_image(pathlib.Path('a.png'));"
    status = subprocess.check_output(
        [sys.executable, "-c", code + "print(open('/proc/self/status').read())"], text=True
    )
    assert int(status.partition("VmHWM:")[2].split()[0]) < 700_000


def test_a_picture_whose_decoder_would_take_gigabytes_is_refused():
    header = bytearray(saved(corners(), "a.jpg", progressive=True, subsampling=0).read_bytes())
    struct.pack_into(">HH", header, header.index(b"\xff\xc2") + 5, 16_000, 16_000)
    Path("a.jpg").write_bytes(header)
    with pytest.raises(InputError, match="too many pixels"):
        load_image(Path("a.jpg"))


def test_a_jpeg_beyond_pillows_limit_is_read_at_a_fraction_of_its_size(monkeypatch):
    paths = [saved(corners((6400, 3200)).convert("L"), name) for name in ("a.jpg", "a.png")]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5_000_000)
    monkeypatch.setattr(images, "_MAX_FULL_SIZE_PIXELS", 5_000_000)
    assert sent(paths[0]).size == (1568, 784)
    with pytest.raises(InputError, match="too many pixels"):
        load_image(paths[1])


@pytest.mark.parametrize("suffix", ["jpg", "png", "heic"])
def test_half_a_file_is_refused(suffix):
    path = saved(Image.effect_noise((200, 200), 50).convert("RGB"), f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="not an image that can be read"):
        load_image(path)
