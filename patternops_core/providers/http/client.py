"""Asks an API for one page: with credentials, at the server's pace, and within its origin.

No error repeats what the library or the server says.
"""

import gzip
import io
import json
import logging
import math
import re
import ssl
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from time import sleep
from urllib.parse import quote_plus

import httpx

from patternops_core.contracts.errors import StageError, TerminalError, ThrottledError, TransientError
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.http.options import Auth, Options
from patternops_core.providers.http.urls import followed, with_query

_USUAL_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "patternops"}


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
    """Sends one request. It avoids httpx's client, which logs addresses and reads the environment."""

    def __init__(self, options: Options, ca_file: Path | None, check_deadline: Callable[[], None]) -> None:
        self._options = options
        self._check_deadline = check_deadline
        self._timeout = httpx.Timeout(parse_duration(options.timeout).total_seconds()).as_dict()
        try:
            trusted = ssl.create_default_context(cafile=ca_file) if ca_file else True
        except OSError:
            raise TerminalError("`ca_file` is not a readable file of PEM certificates; fix it") from None
        self._transport = httpx.HTTPTransport(verify=trusted)

    def close(self) -> None:
        self._transport.close()

    def send(
        self, url: httpx.URL, headers: Mapping[str, str], subject: str, form: Mapping[str, str] | None = None
    ) -> Answer:
        self._check_deadline()
        request = httpx.Request(
            "POST" if form else "GET",
            url,
            headers=_USUAL_HEADERS,
            data=form,
            extensions={"timeout": self._timeout},
        )
        request.headers.update({name.encode(): value.strip().encode() for name, value in headers.items()})
        try:
            with _headers_unlogged(), closing(self._transport.handle_request(request)) as head:
                if head.status_code == 403:
                    with suppress(TerminalError, TransientError, httpx.HTTPError):
                        return Answer(url, head, self._body(head, subject))
                return Answer(url, head, self._body(head, subject) if head.is_success else b"")
        except httpx.HTTPError as error:
            raise self._classified(error, subject) from None

    def _body(self, head: httpx.Response, subject: str) -> bytes:
        limit, body = self._options.max_page_mb << 20, io.BytesIO()
        too_large = TerminalError(
            f"{subject} is over the limit of {self._options.max_page_mb} MB for one response; "
            "ask for smaller pages, or raise `max_page_mb` in the profile"
        )
        for chunk in head.iter_raw():
            self._check_deadline()
            body.write(chunk)
            if body.tell() > limit:
                raise too_large
        coding = head.headers.get("content-encoding", "").lower()
        if coding in ("", "identity") or not body.tell():
            return body.getvalue()
        if coding != "gzip":
            raise TerminalError(f"{subject} is compressed, but not with gzip; check `headers`")
        body.seek(0)
        try:
            # httpx would unpack it whole, and take a cut stream for a complete one.
            unpacked = gzip.GzipFile(fileobj=body).read(limit + 1)
        except (EOFError, OSError, zlib.error):
            raise TransientError(f"{subject} arrived cut short or damaged") from None
        if len(unpacked) > limit:
            raise too_large
        return unpacked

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
        if isinstance(error, httpx.TimeoutException):
            return TransientError(f"{subject} did not answer within the `timeout` of {self._options.timeout}")
        if isinstance(error, httpx.ConnectError):
            why = cause.strerror if isinstance(cause, OSError) else None
            return TransientError(f"cannot connect for {subject}: {why or 'the connection failed'}")
        return TransientError(f"the connection broke before {subject} had arrived whole")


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


RATE_LIMIT = re.compile(
    r"rate.?limit(ed|.?exceeded|.?reached)|(secondary|exceeded the) rate limit|(request|query).limit"
    r"|throttled|too.many.requests",
    re.IGNORECASE,
)
_EPOCH_FROM = 1_000_000_000
"""A reset that is larger is a time, and not a number of seconds to wait."""
_LONGEST_PAUSE = timedelta(days=1)
_FIXES = {
    202: "it has only queued the request, so name the endpoint that gives the result",
    206: "it gave only a part, so remove `Range` from `headers`",
    401: "check `auth` in the profile",
    403: "check that the credentials in the profile may read it",
    404: "check `object`, and `url` in the profile",
    405: "only endpoints that answer GET can be read",
    406: "set the `Accept` that it wants under `headers` in the profile",
    410: "check `object`, and `url` in the profile",
}


def refusal(answer: Answer, subject: str, fix: str | None = None) -> StageError:
    status = answer.head.status_code
    # The phrase is the standard one. The server's own could hold anything.
    message = f"{subject} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
    if status >= 500 or status in (408, 429):
        return TransientError(message)
    is_used_up = _limit_header(answer.head, "remaining") == "0"
    if status == 403 and (is_used_up or RATE_LIMIT.search(answer.body.decode(errors="replace"))):
        return TransientError(f"{message}, and tells of a rate limit")
    return TerminalError(f"{message}; {fix or _FIXES.get(status, 'check `query` and `pagination`')}")


def pause_asked(head: httpx.Response) -> timedelta | None:
    """Read how long to wait: at least a second, so that a server that always says 0 uses `max_wait` up."""
    if head.status_code not in (403, 429, 503):
        return None
    asked = head.headers.get("retry-after", "").strip()
    # GitHub names the reset in every answer, also where it refuses for want of a permission.
    if not asked and head.status_code != 503 and _limit_header(head, "remaining") in ("", "0"):
        asked = _limit_header(head, "reset")
    # By the server's clock, which may not agree with ours.
    now = _parse_time(head.headers.get("date", "")) or datetime.now(UTC)
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        seconds = float(asked)
        if seconds > _EPOCH_FROM:
            seconds = (seconds / 1000 if seconds > _EPOCH_FROM * 1000 else seconds) - now.timestamp()
    elif until := _parse_time(asked):
        seconds = (until - now).total_seconds()
    else:
        return None
    return timedelta(seconds=math.ceil(min(max(seconds, 1), _LONGEST_PAUSE.total_seconds())))


def _limit_header(head: httpx.Response, ending: str) -> str:
    names = (f"{start}-{ending}" for start in ("x-ratelimit", "x-rate-limit", "ratelimit"))
    return next((head.headers[name].strip() for name in names if name in head.headers), "")


def _parse_time(text: str) -> datetime | None:
    try:
        instant = datetime.fromisoformat(text) if text[:4].isdigit() else parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)


Send = Callable[[httpx.URL, Mapping[str, str], str, Mapping[str, str]], Answer]


class Credentials:
    def __init__(self, auth: Auth | None, send: Send) -> None:
        self._auth = auth
        self._send = send
        self._access_token: str | None = None

    def headers(self) -> dict[str, str]:
        auth = self._auth
        if auth is None:
            return {}
        if auth.type == "key":
            return {auth.header: str(auth.key)} if auth.header else {}
        if auth.type == "basic":
            return _basic(str(auth.user), auth.password)
        if auth.type == "oauth2" and not self._access_token:
            self._access_token = self._new_access_token(auth)
        return {"Authorization": f"Bearer {auth.token or self._access_token}"}

    def sign(self, url: httpx.URL) -> httpx.URL:
        """Put the API key into an address, unless a link from the server has it already."""
        if not (self._auth and self._auth.parameter):
            return url
        name, key = self._auth.parameter, str(self._auth.key)
        if name not in url.params:
            return with_query(url, {name: key})
        return url if url.params.get_list(name) == [key] else url.copy_set_param(name, key)

    def forget_access_token(self) -> bool:
        """Whether there was one, so that another can be asked for."""
        had, self._access_token = self._access_token, None
        return had is not None

    def _new_access_token(self, auth: Auth) -> str:
        name, secret = str(auth.client_id), str(auth.client_secret)
        asked = {"grant_type": "client_credentials", "scope": auth.scope, "audience": auth.audience}
        form = {key: value for key, value in asked.items() if value}
        if auth.secret_in == "body":
            headers, form = {}, form | {"client_id": name, "client_secret": secret}
        else:
            headers = _basic(quote_plus(name), quote_plus(secret))
        answer = self._send(httpx.URL(str(auth.token_url)), headers, "`token_url`", form)
        if not answer.head.is_success:
            raise refusal(answer, "`token_url`", "check `auth` in the profile")
        try:
            token = json.loads(answer.body)["access_token"]
        except (ValueError, LookupError, TypeError):
            token = None
        if not (token and isinstance(token, str)):
            raise TerminalError("`token_url` gave no `access_token`; check `auth` in the profile")
        return str(token)


def _basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}


MAX_REDIRECTS = 10


class Client:
    def __init__(self, options: Options, ca_file: Path | None, check_deadline: Callable[[], None]) -> None:
        self._options = options
        self._check_deadline = check_deadline
        self._transport = Transport(options, ca_file, check_deadline)
        self._credentials = Credentials(options.auth, self._paced)
        self._wait_left = parse_duration(options.max_wait)

    def close(self) -> None:
        self._transport.close()

    def get(self, url: httpx.URL, subject: str) -> Answer:
        """Follow any redirects, and return the last answer, whatever its status."""
        for _ in range(MAX_REDIRECTS + 1):
            answer = self.ask(url, subject)
            # An access token may run out in the middle of a long read.
            if answer.head.status_code == 401 and self._credentials.forget_access_token():
                answer = self.ask(url, subject)
            if not answer.head.has_redirect_location:
                return answer
            url = followed(url, answer.head.headers["location"], f"{subject} redirects to")
        raise TerminalError(f"{subject} redirects more than {MAX_REDIRECTS} times; check `object` and `url`")

    def ask(self, url: httpx.URL, subject: str) -> Answer:
        headers = {**self._options.headers, **self._credentials.headers()}
        return self._paced(self._credentials.sign(url), headers, subject)

    def _paced(
        self, url: httpx.URL, headers: Mapping[str, str], subject: str, form: Mapping[str, str] | None = None
    ) -> Answer:
        """Send a request, and wait out rate limits. A retry would have to read the earlier pages again."""
        while True:
            answer = self._transport.send(url, headers, subject, form)
            if (pause := pause_asked(answer.head)) is None:
                return answer
            seconds = pause // timedelta(seconds=1)
            if pause > self._wait_left:
                raise ThrottledError(
                    f"{subject} answered {answer.head.status_code} and asked for a pause of {seconds}s, "
                    f"which is more than is left of `max_wait` ({self._options.max_wait})",
                    pause,
                )
            self._wait_left -= pause
            for _ in range(seconds):
                self._check_deadline()
                sleep(1)
