"""What a profile says of an API."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from patternops_core.definition.model import Model
from patternops_core.definition.scalars import Duration, parse_duration


def _address(text: str) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s\\]", text):
        raise ValueError("write a whole address, like https://api.example.com")
    if "@" in parts.netloc or "?" in text or "#" in text:
        raise ValueError("an address has no login and no parameters; put them under `auth` or `query`")
    return text


def _header_name(text: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", text, re.ASCII):
        raise ValueError("a header's name is one word, like X-Api-Key")
    return text


def _body_path(text: str) -> str:
    if not all(text.split(".")):
        raise ValueError("this path has an empty step; write it like `meta.next`")
    return text


def _not_zero(text: str) -> str:
    if not parse_duration(text):
        raise ValueError("no answer comes in no time; write a duration like 30s")
    return text


def request_interval(rate: str) -> float:
    """Give the seconds between two requests at a rate like `10/s` or `100/15m`."""
    if not (found := re.fullmatch(r"([1-9][0-9]{0,8}) ?/ ?([1-9][0-9]{0,5})?([smhd])", rate)):
        raise ValueError("write a number of requests for a stretch of time, like 10/s or 100/15m")
    return parse_duration(f"{found[2] or 1}{found[3]}").total_seconds() / int(found[1])


def _rate(text: str) -> str:
    request_interval(text)
    return text


def _endpoint(text: str) -> str:
    if re.search(r"://|[?#]", text):
        raise ValueError("this is only a path below `url`; give a whole address as `token_url`")
    return text


_Filled = Annotated[str, Field(min_length=1)]
_Address = Annotated[str, AfterValidator(_address)]
_HeaderName = Annotated[str, AfterValidator(_header_name)]
_BodyPath = Annotated[str, AfterValidator(_body_path)]

_Keys = tuple[Sequence[str], Sequence[str]]
"""The keys that a type needs (`a|b` is exactly one of the two), and those that it may have besides."""

_AUTH_KEYS: dict[str, _Keys] = {
    "bearer": (["token"], []),
    "basic": (["user"], ["password"]),
    "key": (["key", "header|parameter"], ["scheme"]),
    "login": (
        ["endpoint|token_url"],
        ["body", "form", "user", "password", "token_path", "header", "scheme", "parameter", "cookie"],
    ),
    "oauth2": (["token_url", "client_id", "client_secret"], ["scope", "audience", "secret_in"]),
}
_PAGINATION_KEYS: dict[str, _Keys] = {
    "link": ([], ["query"]),
    "url": (["next"], ["more", "query"]),
    "cursor": (["parameter", "next|last"], ["more", "query"]),
    "page": (["start"], ["parameter", "more", "query"]),  # A wrong guess would miss a page in silence.
    "offset": ([], ["parameter", "start", "more", "query"]),
    "graphql": ([], ["parameter", "query"]),
    "none": ([], ["query"]),
}


def _check_keys(type_: str, given: set[str], keys: _Keys) -> None:
    needed, optional = keys
    for choice in needed:
        if len(given.intersection(choice.split("|"))) != 1:
            wanted = f"either `{choice.replace('|', '` or `')}`" if "|" in choice else f"`{choice}`"
            raise ValueError(f"the type `{type_}` needs {wanted}")
    for key in sorted(given - {"type", *optional, *"|".join(needed).split("|")}):
        raise ValueError(f"`{key}` is not for the type `{type_}`; remove it")


class Auth(Model):
    type: Literal["bearer", "basic", "key", "oauth2", "login"]
    token: _Filled | None = None
    user: _Filled | None = None
    password: str = ""
    key: _Filled | None = None
    header: _HeaderName | None = None
    parameter: _Filled | None = None
    token_url: _Address | None = None
    client_id: _Filled | None = None
    client_secret: _Filled | None = None
    scope: _Filled | None = None
    audience: _Filled | None = None
    secret_in: Literal["header", "body"] = "header"
    endpoint: Annotated[_Filled, AfterValidator(_endpoint)] | None = None
    """The path below `url` to which a login is posted."""
    body: dict[str, Any] | None = None
    """The JSON that a login posts."""
    form: dict[str, str] | None = None
    """The form that a login posts."""
    token_path: _BodyPath | None = None
    """Where the login's answer has the token. Without it, the cookies that the login sets are sent."""
    scheme: _HeaderName | None = None
    """The word before the token in its header, such as `Token`."""
    cookie: _HeaderName | None = None
    """The cookie in which a login's token is sent."""

    @model_validator(mode="after")
    def _has_its_keys(self) -> Self:
        _check_keys(self.type, self.model_fields_set, _AUTH_KEYS[self.type])
        if self.body is not None and self.form is not None:
            raise ValueError("a login posts either `body` or `form`; remove one")
        if sum(map(bool, (self.header or self.scheme, self.parameter, self.cookie))) > 1:
            raise ValueError("a token goes in a header, a `parameter` or a `cookie`; keep one of them")
        only_for_tokens = self.model_fields_set & {"token_url", "header", "scheme", "parameter", "cookie"}
        if self.type == "login" and only_for_tokens and not self.token_path:
            raise ValueError(f"`{min(only_for_tokens)}` is for a login that gives a token; add `token_path`")
        return self


class Pagination(Model):
    shorthand = "type"

    type: Literal["link", "url", "cursor", "page", "offset", "graphql", "none"] = "link"
    parameter: _Filled | None = None
    """The query parameter, or the path in a `body`, that takes the cursor, page number or offset."""
    start: Annotated[int, Field(ge=0)] | None = None
    """The first page's number (default 1) or offset (default 0)."""
    next: _BodyPath | None = None
    """Where a page names the next one."""
    last: _BodyPath | None = None
    """The field of a page's last record that is the cursor."""
    more: _BodyPath | None = None
    """Where a page says whether there is another."""
    query: dict[str, str] = {}
    """Parameters such as the page size. A stage's own `query` overrides them."""

    @model_validator(mode="after")
    def _has_its_keys(self) -> Self:
        _check_keys(self.type, self.model_fields_set, _PAGINATION_KEYS[self.type])
        return self


class Endpoint(Model):
    pagination: Pagination | None = None
    ignore_fields: list[_Filled] = []
    empty_on: list[Annotated[int, Field(ge=400, le=499)]] = []
    """Statuses that mean no rows, such as 404 for the children of a parent that has just been deleted."""


class Options(Model):
    url: _Address
    auth: Auth | None = None
    headers: dict[_HeaderName, str] = {}
    allow_plain_http: bool = False
    """Lets credentials and headers go unencrypted to another machine."""
    ca_file: _Filled | None = None
    """The certificates to trust, in place of the usual ones."""
    timeout: Annotated[Duration, AfterValidator(_not_zero)] = "30s"
    """For connecting, and for each silence of the server."""
    max_wait: Duration = "5m"
    """How long one attempt may wait, in all, where the server asks for pauses."""
    max_pages: Annotated[int, Field(ge=1)] = 100_000
    max_page_mb: Annotated[int, Field(ge=1, le=1024)] = 64
    """For one response, after decompression."""
    max_file_mb: Annotated[int, Field(ge=1)] = 10_240
    """For one downloaded file."""
    rate_limit: Annotated[str, AfterValidator(_rate)] | None = None
    """The most requests that all stages together send, like `10/s`."""
    concurrent_requests: Annotated[int, Field(ge=1, le=64)] = 4
    """How many parents a stage with `per` asks for at once."""
    redirects_to: list[_Address] = []
    """Other origins to which a redirect is followed, without `auth` and `headers`."""
    checkpoint_every: Duration = "1m"
    """How often a long load keeps what it has read."""
    resume_within: Duration = "1h"
    """A load goes on from its last checkpoint only if that is younger than this."""
    pagination: Pagination = Pagination()
    ignore_fields: list[_Filled] = []
    """Keys and headers that do not tell of a failure or of more rows, whatever their names suggest."""
    endpoints: dict[str, Endpoint] = {}
    """What differs for an `object`, by its name or a pattern."""
