"""A report is sent round, so it leaves out keys, private addresses and the paths of its author's machine."""

import re
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import urlsplit

from woc_ray.study import public_url

WITHHELD = "(withheld)"
_PUBLIC_HOSTS = ("api.openai.com", "api.anthropic.com")
_URL = r"\b[a-z][a-z0-9+]*://[^\s'\"]+"
_PATH = r"(?<![\w:/…])(?:~|\.\.?|[A-Za-z]:)?(?:[/\\][^\s/\\'\",]+){2,}"
_NO_HUB_ID = re.compile(r"[/\\~.]|[A-Za-z]:[/\\]|.*[/\\].*[/\\]")
_SECRET_KEY = re.compile("key|token(?!izer)|secret|passw|auth|credential|header|cookie|user|identifier|metadata", re.I)


def last_name(path: str) -> str:
    return PureWindowsPath(path).name  # which knows both kinds of separator


def without_path(name: str) -> str:
    """A Hub id as it is, and of a path only the last name."""
    return f"…/{last_name(name)}" if _NO_HUB_ID.match(name) else name


def public_model(name: str) -> str:
    provider, _, rest = name.partition(":")
    is_hosted_name = provider not in ("local", "vllm") and rest[:1].isalnum()  # as in accounts/acme/models/x
    return name if is_hosted_name and rest[1:2] != ":" else f"{provider}:{without_path(rest)}"


def public_message(message: str) -> str:
    message = re.sub(_URL, lambda found: _if_public(found[0]), message)
    return re.sub(_PATH, lambda found: f"…/{last_name(found[0])}", message)


def public_setting(value: Any, key: str = "") -> Any:
    if _SECRET_KEY.search(key) and not isinstance(value, int | float | None):
        return WITHHELD
    if isinstance(value, dict):
        return {name: public_setting(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [public_setting(each) for each in value]
    if isinstance(value, str):
        is_path = re.match(r"(~|\.\.?|[A-Za-z]:)?[/\\]", value)
        return without_path(value) if is_path else public_message(value)
    return value


def _if_public(url: str) -> str:
    try:
        host = urlsplit(url).hostname
    except ValueError:
        return WITHHELD
    return public_url(url) if host in _PUBLIC_HOSTS else WITHHELD
