"""Sends one request, directly or through a proxy. No error repeats what the library or the server says."""

import gzip
import io
import logging
import ssl
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.http.options import Options
from patternops_core.providers.http.urls import is_on_this_machine

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

JSON = {"Content-Type": "application/json"}
_USUAL_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "patternops"}
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Message:
    """A request, before it is given credentials."""

    url: httpx.URL
    subject: str
    """What errors call it."""
    repeatable: bool = field(default=True, kw_only=True)
    """Whether it may be sent again when its answer was lost."""
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes | None = None
    into: IO[bytes] | None = None
    """An empty file that takes the body of a success, which may then be as large as `max_file_mb`."""

    @classmethod
    def asking(
        cls, url: httpx.URL, subject: str, body: str | None, into: IO[bytes] | None = None
    ) -> "Message":
        """Make a GET or, with a body of JSON, a POST."""
        if body is None:
            return cls(url, subject, into=into)
        return cls(url, subject, "POST", JSON, body.encode(), into)


@dataclass(frozen=True)
class Answer:
    url: httpx.URL
    head: httpx.Response
    body: bytes
    """Decompressed. Of refusals only that of a 403 is read, which may tell of a rate limit."""

    @property
    def may_be_cut(self) -> bool:
        """Whether no length was stated, so that a broken connection looks like the body's end."""
        return not any(name in self.head.headers for name in ("content-length", "transfer-encoding"))


class Transport:
    """Serves any number of threads. It avoids httpx's client, which logs addresses and reads `.netrc`."""

    def __init__(self, options: Options, ca_file: Path | None, check_deadline: Callable[[], None]) -> None:
        self._options = options
        self._check_deadline = check_deadline
        self._timeout = httpx.Timeout(parse_duration(options.timeout).total_seconds()).as_dict()
        try:
            self._trusted = ssl.create_default_context(cafile=ca_file) if ca_file else True
        except OSError:
            raise TerminalError("`ca_file` is not a readable file of PEM certificates; fix it") from None
        self._proxies: dict[str, str] = getproxies_environment()
        self._pools: dict[httpx.URL | None, httpx.HTTPTransport] = {}
        self._opening = threading.Lock()

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def send(self, message: Message) -> Answer:
        self._check_deadline()
        url, proxy = message.url, self._proxy_for(message.url)
        request = httpx.Request(
            message.method,
            url,
            headers=_USUAL_HEADERS | ({"Accept": "*/*"} if message.into else {}),
            content=message.content,
            extensions={"timeout": self._timeout},
        )
        for name, value in message.headers.items():
            request.headers.update({name.encode(): value.strip().encode()})
        try:
            with _headers_unlogged(), closing(self._pool(proxy).handle_request(request)) as head:
                body = io.BytesIO()
                if head.is_success:
                    self._receive(head, message, message.into or body)
                elif head.status_code == 403:
                    with suppress(TerminalError, TransientError, httpx.HTTPError):
                        self._receive(head, message, body)
                return Answer(url, head, body.getvalue())
        except httpx.HTTPError as error:
            subject = f"{message.subject}, through the proxy," if proxy else message.subject
            raise self._classified(error, subject) from None

    def _proxy_for(self, url: httpx.URL) -> httpx.URL | None:
        named = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not named or proxy_bypass_environment(url.netloc.decode(), self._proxies):
            return None
        try:
            proxy = httpx.URL(named if "://" in named else f"http://{named}")
        except httpx.InvalidURL:
            proxy = httpx.URL()
        is_usable = proxy.scheme in ("http", "https") and proxy.host
        # Credentials may go unencrypted to this machine, so such a request must not leave it.
        if is_on_this_machine(url) and not (is_usable and is_on_this_machine(proxy)):
            return None
        if not is_usable:
            raise TerminalError(
                f"{url.scheme.upper()}_PROXY or ALL_PROXY is not the address of an HTTP proxy; write it like "
                "http://proxy:3128, or list the API's host in NO_PROXY"
            )
        return proxy

    def _pool(self, proxy: httpx.URL | None) -> httpx.HTTPTransport:
        with self._opening:
            if proxy not in self._pools:
                self._pools[proxy] = httpx.HTTPTransport(verify=self._trusted, proxy=proxy)
            return self._pools[proxy]

    def _receive(self, head: httpx.Response, message: Message, body: IO[bytes]) -> None:
        key, fix = (
            ("max_file_mb", "") if body is message.into else ("max_page_mb", "ask for smaller pages, or ")
        )
        limit, subject = getattr(self._options, key), message.subject

        def limited(chunks: Iterable[bytes]) -> Iterator[bytes]:
            size = 0
            for chunk in chunks:
                self._check_deadline()
                if (size := size + len(chunk)) > limit << 20:
                    raise TerminalError(
                        f"{subject} is over the limit of {limit} MB for one response; "
                        f"{fix}raise `{key}` in the profile"
                    )
                yield chunk

        body.seek(0)
        body.truncate()  # An earlier try may have been cut short.
        chunks = limited(head.iter_raw())
        coding = head.headers.get("content-encoding", "").lower()
        if coding == "gzip":
            # httpx would unpack each chunk whole, and take a cut stream for a complete one.
            unpacked = gzip.GzipFile(fileobj=io.BufferedReader(_Chunks(chunks)))
            chunks = limited(iter(partial(unpacked.read, _BLOCK_BYTES), b""))
        elif coding not in ("", "identity") and any(chunks):
            raise TerminalError(f"{subject} is compressed, but not with gzip; check `headers`")
        try:
            body.writelines(chunks)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise TransientError(f"{subject} arrived cut short or damaged") from None

    def _classified(self, error: httpx.HTTPError, subject: str) -> StageError:
        cause: BaseException | None = error
        while cause and not isinstance(cause, OSError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return TerminalError(
                f"the certificate for {subject} is not trusted ({cause.verify_message}); check `url`, or "
                "give its authority as `ca_file` in the profile"
            )
        if isinstance(cause, ssl.SSLError) and cause.reason == "WRONG_VERSION_NUMBER":
            return TerminalError(f"the server of {subject} does not speak TLS; check `url`")
        if isinstance(error, httpx.LocalProtocolError):
            return TerminalError(f"a header for {subject} cannot be sent; check `auth` and `headers`")
        if isinstance(error, httpx.ProxyError) and not str(error).startswith("5"):
            return TerminalError(f"{subject} was refused by that proxy; check HTTPS_PROXY and NO_PROXY")
        if isinstance(error, httpx.TimeoutException):
            return TransientError(f"{subject} did not answer within the `timeout` of {self._options.timeout}")
        if isinstance(error, httpx.ConnectError):
            why = cause.strerror if isinstance(cause, OSError) else None
            return TransientError(f"cannot connect for {subject}: {why or 'the connection failed'}")
        return TransientError(f"the connection broke before {subject} had arrived whole")


class _Chunks(io.RawIOBase):
    """A response's chunks as a stream."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view, data = memoryview(buffer), self._rest or memoryview(next(self._chunks, b""))
        size = min(len(view), len(data))
        view[:size], self._rest = data[:size], data[size:]
        return size


@contextmanager
def _headers_unlogged() -> Iterator[None]:
    """Keep httpcore from logging a response's headers at DEBUG, since a link in them may repeat the key."""

    def never(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("httpcore.http11")
    logger.addFilter(never)
    try:
        yield
    finally:
        logger.removeFilter(never)
