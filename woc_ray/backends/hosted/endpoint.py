"""Where an API model is, and the key for it."""

import os
import sys
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError
from woc_ray.study import Model, public_url

MOST_CONNECTIONS = 1000  # the size of both SDKs' pools


@dataclass(frozen=True)
class Service:
    variable_prefix: str
    official_url: str

    def url(self, model: Model) -> str:
        variable = f"{self.variable_prefix}_BASE_URL"
        url = (model.base_url or os.environ.get(variable) or self.official_url).strip()
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        source = "base_url" if model.base_url else variable
        if valid and "@" in parts.netloc:
            raise InputError(f"{model.name}: {source} holds a user name. Leave it out; the key has its own variable.")
        if not valid:
            raise InputError(f"{model.name}: {source} is not a URL. Write it as in {self.official_url}.")
        return url.rstrip("/")

    def is_official(self, model: Model) -> bool:
        host, official = urlsplit(self.url(model)).hostname or "", urlsplit(self.official_url).hostname
        return host == official or host.endswith(f".{official}")

    def fingerprint(self, model: Model) -> dict[str, object]:
        extra = {f"request argument {key}": value for key, value in model.request_args.items()}
        return {"endpoint": public_url(self.url(model)), **extra}

    def prepare(self, model: Model) -> ModelSpec:
        """Settled here, since the worker may have another environment."""
        key, resolved = self._key(model), model.model_copy(update={"base_url": self.url(model)})
        withheld = () if self._is_the_usual_server(model) else self._account_headers()
        return ModelSpec(resolved, secret=key, withheld_headers=withheld)

    def _is_the_usual_server(self, model: Model) -> bool:
        """A study file must not send the usual credentials to a server of its own choosing."""
        return self.is_official(model) or self.url(model) == self.url(model.model_copy(update={"base_url": None}))

    def _account_headers(self) -> tuple[str, ...]:
        custom = os.environ.get(f"{self.variable_prefix}_CUSTOM_HEADERS", "").splitlines()
        return ("OpenAI-Organization", "OpenAI-Project", *(line.partition(":")[0].strip() for line in custom if line))

    def _key(self, model: Model) -> str | None:
        variable = model.api_key_env or f"{self.variable_prefix}_API_KEY"
        if not (model.api_key_env or self._is_the_usual_server(model)):
            return None
        key = os.environ.get(variable, "").strip()
        if not key and (model.api_key_env or self.is_official(model)):
            raise InputError(f"{model.name} needs a key. Set the environment variable {variable}.")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{variable} holds characters that no key has. Copy the key again.")
        return key or None


def secrets_of(spec: ModelSpec) -> list[str]:
    """What must not be quoted. Stand-in keys such as "none" are too short to be secrets, and too common to hide."""
    url = urlsplit(spec.model.base_url or "")
    found = [spec.secret, *(value for _, value in parse_qsl(url.query))]
    return [secret for secret in found if secret and len(secret) >= 6]


def allow_many_connections() -> None:
    """The usual limit on open files is below what a high rate limit needs."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 8192 if hard == resource.RLIM_INFINITY else min(8192, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
