"""A text file's contents, in whichever encoding it was saved."""

import codecs
import re
import warnings
from pathlib import Path

from woc_ray.errors import InputError

LARGEST_FILE = 100 << 20
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
# What other code pages look like as Windows-1252: undefined bytes, whole words of accents, or signs inside words.
_NOT_WESTERN = re.compile(r"\ufffd|[À-ÿ¡-¿]{4}|[a-z][ŽŸŠ]|[A-Za-z][‡ˆ‰‹†ƒ˜][a-z]")
_FENCED = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.S)
_CODE_PAGES = ["mac_roman", "cp1251", "cp1253", "cp932", "gb18030", "cp950", "cp949"]


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > LARGEST_FILE:
        raise InputError(f"{path} is larger than {LARGEST_FILE >> 20} MB. Split it.")
    return data


def decode(data: bytes, path: Path) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text: str | None = data.decode(encoding)
    except UnicodeDecodeError:
        text = None if encoding != "utf-8-sig" or b"\0" in data else _from_code_page(data, path)
    if text is None:
        raise InputError(f"{path} is not text in an encoding that can be recognised. Save it as UTF-8.")
    text = plain_spaces(text).removesuffix("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path} is not text: line {line} holds a null character. Remove it, or save it as UTF-8.")
    return text


def unfenced(text: str) -> str:
    """Without the Markdown fence of a copy from a chat."""
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def plain_spaces(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def _from_code_page(data: bytes, path: Path) -> str | None:
    """No code page names itself, so the user is shown how the guess reads."""
    encoding, text = "cp1252", data.decode("cp1252", "replace")
    if _NOT_WESTERN.search(text):
        from charset_normalizer import from_bytes

        if (guess := from_bytes(data, cp_isolation=_CODE_PAGES).best()) is None:
            return None
        encoding, text = guess.encoding, str(guess)
    first = re.search(r"[^\x00-\x7f]", text)
    start = max(0, first.start() - 15) if first else 0
    sample = " ".join(text[start : start + 40].split())
    warnings.warn(f"{path} was read as {encoding}, as in '{sample}'. If that is wrong, save it as UTF-8.", stacklevel=1)
    return text


def read_text(path: Path) -> str:
    """Read a text file, whichever common encoding and line ends it was saved with."""
    return decode(read_bytes(path), path)
