"""Reading a text file, and the small operations on users' text that every reader shares."""

import inspect
import re
import traceback
import unicodedata
import warnings
from itertools import takewhile
from pathlib import Path

from woc_ray.errors import InputError

MAX_FILE_BYTES = 100 << 20
SURROGATE = re.compile(r"[\ud800-\udfff]")
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_CODE_FENCE = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.S)


def read_text(path: Path) -> str:
    """Read a text file in UTF-8, UTF-16, UTF-32 or Windows-1252, or raise InputError. Line ends become newlines."""
    return decode(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    """Read a file, or raise InputError if it is missing, unreadable or too large."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB. Split it.")
    return data


def decode(data: bytes, path: Path) -> str:
    """Return the text of a file's bytes. `path` is for messages."""
    from charset_normalizer import from_bytes

    # With an empty sample, the library takes the first encoding in which the whole file is valid. Its statistics
    # would misread or reject short files, such as one that asks "¼ or ¾?".
    match = from_bytes(data, cp_isolation=_ENCODINGS, steps=1, chunk_size=0, preemptive_behaviour=False).best()
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    text = normalise_spaces(str(match)).removesuffix("\x1a")  # DOS's end-of-file mark
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path} is not text: line {line} holds a null character. Remove it, or save it as UTF-8.")
    if match.encoding == "cp1252" and (first := re.search(r"[^\x00-\x7f]", text)):
        sample = quoted(text[max(0, first.start() - 15) : first.start() + 25])
        warn(f"{path} was read as cp1252, as in {sample}. If that is wrong, save it as UTF-8.")
    return text


def strip_code_fence(text: str) -> str:
    """Remove the Markdown fence around a file that was copied from a chat."""
    return fenced[1] if (fenced := _CODE_FENCE.fullmatch(text)) else text


def normalise_spaces(text: str) -> str:
    """Turn Windows and Mac line ends into newlines, and no-break spaces into spaces."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def refuse_surrogates(text: str, what: str) -> None:
    """Refuse half of a surrogate pair, which a JSON escape can spell but no run can store."""
    if SURROGATE.search(text):
        raise InputError(f"{what} holds half of a character, as a cut emoji leaves. Remove it.")


def words(text: str) -> str:
    """Return a name in a form for comparing: lower case, without punctuation, and with accents stored one way."""
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def quoted(text: str) -> str:
    """Quote the start of a user's text on one line, for a message."""
    ellipsis = "..." if len(text) > 60 else ""
    return f"'{' '.join(text[:60].split())}{ellipsis}'"


def warn(message: str) -> None:
    """Issue a warning at the line of the user's own program."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    ours = takewhile(lambda name: name.startswith("woc_ray.") or name == "contextlib", modules)
    warnings.warn(message, stacklevel=len(list(ours)) + 1)
