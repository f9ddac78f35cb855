"""A model and how to reach it."""

import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit, urlunsplit

from pydantic import Field, field_validator, model_validator

from woc_ray.errors import did_you_mean
from woc_ray.study.settings import Arguments, Count, Positive, Price, RequestArguments, Settings

DEFAULT_MODEL = "local:Qwen/Qwen2.5-1.5B-Instruct"
# The prefixes of models' names. Each is also the name of its module in backends/.
ENGINES = ("vllm", "local")  # models that we load, and run as Serve replicas
APIS = ("openai", "anthropic")  # models behind an HTTP API, with rate limits and prices

_ENGINE_SETTINGS = ("engine_args", "chat_template", "start_timeout", "replicas", "gpus", "accelerator")


class Prices(Settings):
    """US dollars per million tokens."""

    input: Price
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None


class Model(Settings):
    """A model and how to reach it. docs/studies.md explains each setting."""

    _listed_under = "models"

    name: str
    alias: str | None = None  # its name in results, so that one model can be in a study twice
    max_tokens: Count | None = None
    engine_args: Arguments = Field(default_factory=dict, repr=False)
    chat_template: Path | None = None
    start_timeout: Positive = 1200
    replicas: Count | None = None
    gpus: Annotated[Positive, Field(le=1)] | None = None
    accelerator: str | None = None
    base_url: str | None = Field(default=None, repr=False)
    api_key_env: str | None = None
    self_hosted: bool | None = None
    rpm: Positive | None = None
    tpm: Positive | None = None
    concurrency: Count | None = None
    timeout: Positive | None = None
    prices: Prices | None = None
    request_args: RequestArguments = Field(default_factory=dict)

    @field_validator("name")
    @classmethod
    def _has_a_known_prefix(cls, name: str) -> str:
        prefix, colon, rest = name.strip().partition(":")
        known = [f"{provider}:" for provider in ENGINES + APIS]
        if not colon:
            raise ValueError(f"'{name}' needs a prefix that says where it runs. Choose from: {', '.join(known)}")
        if prefix + colon not in known:
            raise ValueError(f"'{name}' has an unknown prefix. {did_you_mean(prefix + colon, known)}")
        if not rest.strip():
            raise ValueError(f"'{name}' needs a model's name after the colon")
        return f"{prefix}:{rest.strip()}"

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name_and_no_key(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", name):
            raise ValueError("must be the name of an environment variable, in capitals, and not the key itself")
        return name

    @field_validator("alias")
    @classmethod
    def _is_not_blank(cls, alias: str | None) -> str | None:
        if alias is not None and not alias.strip():
            raise ValueError("is empty. Give the name that the model should have in results, or leave it out.")
        return alias and alias.strip()

    @model_validator(mode="after")
    def _settings_suit_the_provider(self) -> Self:
        defaults = Model.model_construct(name=self.name, alias=self.alias, max_tokens=self.max_tokens)
        for setting, value in self:
            is_for_engines = setting in _ENGINE_SETTINGS
            if value != getattr(defaults, setting) and is_for_engines != (self.provider in ENGINES):
                kinds = " and ".join(f"{provider}:" for provider in (ENGINES if is_for_engines else APIS))
                raise ValueError(f"{setting} is for {kinds} models, not for {self.name}. Leave it out.")
        return self

    @property
    def provider(self) -> str:
        """The name's prefix: vllm, local, openai or anthropic."""
        return self.name.partition(":")[0]

    @property
    def path(self) -> str:
        """The name without its prefix."""
        return self.name.partition(":")[2]


def label_of(model: Model) -> str:
    """Return the name that a model has in results: its alias, if it has one."""
    return model.alias or model.name


def public_url(url: str) -> str:
    """Return the URL without the parts that can hold a key."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2].lower(), parts.path.rstrip("/"), "", ""))
