"""The files that examples expect their reader to have, each made when an example first names it."""

from pathlib import Path

from tests.docs.exemptions import FILES_FROM_OTHER_PAGES
from tests.docs.pages import blocks


def create_if_missing(name):
    if Path(name).exists():
        return
    if name in FILES_FROM_OTHER_PAGES:
        Path(name).write_text(_shown(name), encoding="utf-8")
    elif name == "known.csv":
        rows = "".join(f"How many beans fill jar {number}?,{40 + 5 * number}\n" for number in range(10))
        Path(name).write_text("question,answer\n" + rows)
    elif name == "photos":
        (listing,) = (block for block in blocks("docs/images.md") if block.text.startswith("photos/"))
        for photo in listing.text.splitlines():
            _picture(Path(photo))
    elif name.endswith((".jpg", ".heic")):
        _picture(Path(name))


def _shown(name):
    return next(block.text for block in blocks(FILES_FROM_OTHER_PAGES[name]) if block.named_before[-1:] == [name])


def _picture(path):
    import pillow_heif
    from PIL import Image

    path.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.new("RGB", (64, 64), "teal")
    (pillow_heif.from_pillow(picture) if path.suffix.lower() == ".heic" else picture).save(path)
