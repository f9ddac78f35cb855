"""Posting a request through an official SDK, and turning whatever goes wrong into a RequestFailed."""

import importlib
import json
import re
import ssl
from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from woc_ray.backends.base import Backend, BackendInfo, FailureKind, ModelSpec, RequestFailed
from woc_ray.backends.hosted import headers
from woc_ray.backends.hosted.endpoint import MOST_CONNECTIONS, allow_many_connections, secrets_of
from woc_ray.backends.hosted.faults import Fault
from woc_ray.errors import one_line
from woc_ray.study import public_url
from woc_ray.types import Completion, Request

if TYPE_CHECKING:
    from woc_ray.backends.hosted.batches import BatchApi

Body = dict[str, Any]
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)  # what reading a body of another shape raises

# About images as such. "Unsupported image" or "does not support images over 5 MB" is about one question's.
_IMAGES = (
    r"(?:images?(?:_url)?|vision|multi-?modal(?:ity)?)['\"`]?(?: (?:inputs?|content|data|messages?|parts?|modality))*"
)
_AS_SUCH = r"(?=\s*(?:$|[^\w\s/]|(?:for|by|on|with|in) (?:this|the|that|model|your)\b|yet\b|at this time))"
_CANNOT_SEE = re.compile(
    rf"(?<!this )(?<!the )(?<!of )(?<!ed )\b{_IMAGES} (?:is |are )?(?:currently )?"
    r"(?:not (?:currently |yet )?(?:supported|enabled)|unsupported)|"
    rf"(?:not|n't|cannot|no endpoints found that) (?:currently )?(?:support|accept)s? ['\"`]?{_IMAGES}{_AS_SUCH}|"
    r"not an? (?:multi-?modal|vision|VLM)\b|text-only model|model only supports text|"
    r"image_url is only supported by certain models|unknown variant .image_url|at most 0 image|"
    r"missing data required for image input",
    re.I,
)


class ApiBackend(Backend):
    path: str

    def __init__(self, spec: ModelSpec, info: BackendInfo, sdk_name: str, client_name: str) -> None:
        import httpx2

        with ThreadPoolExecutor(1) as beside:
            certificates = beside.submit(_load_certificates)
            sdk = importlib.import_module(sdk_name)
        allow_many_connections()
        self.info = replace(info, concurrency=spec.model.concurrency or MOST_CONNECTIONS)
        self._model, self.sdk, self._secrets = spec.model, sdk, secrets_of(spec)
        self.response_class = httpx2.Response
        self._has_answered = False
        self._shows_images = bool(spec.max_images)  # a batch's requests are judged without theirs
        url = urlsplit(spec.model.base_url or "")
        pool = httpx2.Limits(max_connections=self.info.concurrency, max_keepalive_connections=self.info.concurrency)
        # The requester retries and times out, so that every try draws on the budget and is in the ledger.
        self.client = getattr(sdk, client_name)(
            api_key=spec.secret or "none",
            base_url=url._replace(query="", fragment="").geturl(),
            default_query=dict(parse_qsl(url.query)),
            default_headers=dict.fromkeys(spec.withheld_headers, sdk.Omit()),
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=15),
            http_client=sdk.DefaultAioHttpClient(limits=pool, verify=certificates.result()),
        )
        self._url = str(self.client.base_url).rstrip("/") + self.path  # or the SDK would join them for each request

    @abstractmethod
    def body(self, request: Request) -> Body: ...

    @abstractmethod
    def parse(self, reply: Body, request: Request, sent: Body) -> Completion:
        """May raise any of PARSE_ERRORS."""

    @abstractmethod
    def batches(self) -> "BatchApi": ...

    def capabilities(self) -> Body:
        """What it has learnt about how to ask, for a batch to carry from one run to the next."""
        return {}

    def restore(self, ways: Body) -> None:
        """Ask as when `ways` gave these."""

    def adapt(self, fault: Fault, request: Request, sent: Body) -> tuple[FailureKind, str] | None:
        """Change how requests are made, if that is what the fault calls for, and say what was done."""
        return None

    async def complete(self, request: Request) -> Completion:
        sent = self.body(request)
        try:
            # `post` is the SDK's way round its typed layer, which costs more CPU than the rest of a request.
            response = await self.client.post(self._url, content=json.dumps(sent).encode(), cast_to=self.response_class)
        except self.sdk.APIStatusError as error:
            raise self.failure(_fault(error.response), request, sent) from None
        except Exception as error:  # the SDKs let some of aiohttp's errors through
            raise self.connection_failure(error) from None
        try:
            completion = self.completion(json.loads(response.content), request, sent)
        except PARSE_ERRORS:
            raise self.failure(_fault(response), request, sent) from None
        return replace(completion, limits=headers.limits(response.headers))

    def completion(self, reply: Body, request: Request, sent: Body) -> Completion:
        completion = self.parse(reply, request, sent)
        self._has_answered = True
        return completion

    async def close(self) -> None:
        await self.client.close()

    def failure(self, fault: Fault, request: Request, sent: Body) -> RequestFailed:
        kind, said = fault.kind(has_answered=self._has_answered), self.said(fault)
        if self._shows_images and _refuses_images(fault, request):
            kind, said = "fatal", f"{said}. Choose a model that sees, or leave the images out."
        elif kind != "fatal" and (adapted := self.adapt(fault, request, sent)):
            kind, said = adapted[0], f"{adapted[1]} ({said})"
        elif kind == "fatal" or fault.is_too_large_for_the_limit:
            said = f"{said}. {fault.advice()}"
        elif fault.status == 200:
            said = f"the server's answer was not a completion: {said}"
        if kind == "unavailable":
            self.info.no_greedy = said
        return RequestFailed(
            kind,
            said,
            retry_after=fault.retry_after,
            maybe_billed=fault.status in (200, 504, 524),
            limits=headers.limits(fault.headers),
        )

    def connection_failure(self, error: BaseException) -> RequestFailed:
        import aiohttp

        causes = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        # Only aiohttp's own errors tell: OpenAI's SDK calls a connection that broke midway a time-out on connecting.
        unsent = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
        never_sent = any(isinstance(cause, unsent) for cause in causes)
        what = "could not connect to" if never_sent else "lost the connection to"
        detail = next((str(cause) for cause in causes[1:] if str(cause)), type(causes[-1]).__name__)
        message = f"{what} {public_url(self._model.base_url or '')} ({self.quoted(detail)})"
        return RequestFailed("transient", message, maybe_billed=not never_sent)

    def said(self, fault: Fault) -> str:
        return f'HTTP {fault.status}, "{self.quoted(fault.message)}"'

    def quoted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return one_line(text).encode(errors="replace").decode()


def _load_certificates() -> ssl.SSLContext:
    """OpenSSL needs no GIL for this, so it can overlap the SDK's import. aiohttp loads its own as it is imported."""
    import aiohttp  # noqa: F401
    import httpx2

    return httpx2.create_ssl_context()


def _refuses_images(fault: Fault, request: Request) -> bool:
    """Servers say so under many statuses, 500 among them. The question's own words, if echoed, are no complaint."""
    complaint = fault.message.replace(request.prompt, " ")
    return fault.status not in (401, 429) and bool(_CANNOT_SEE.search(complaint[:4000]))


def _fault(response: Any) -> Fault:
    return Fault.of(response.status_code, response.content, response.headers)


def count(value: object) -> int:
    """A token count, which servers also give as null."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else 0
