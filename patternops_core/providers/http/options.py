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


def _may_mean_no_rows(status: int) -> int:
    if status in (401, 407, 408, 429):
        raise ValueError(f"{status} says that the request was not answered, so rows may exist; remove it")
    return status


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
    "service_account": (["key", "scope"], ["user", "token_url"]),
}
_PAGINATION_KEYS: dict[str, _Keys] = {
    "link": ([], ["query", "recheck"]),
    "url": (["next"], ["more", "query", "recheck"]),
    "cursor": (["parameter", "next|last"], ["more", "query"]),
    # A wrong guess at the start would miss a page in silence.
    "page": (["start"], ["parameter", "more", "query", "recheck"]),
    "offset": ([], ["parameter", "start", "more", "query", "recheck"]),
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
    type: Literal["bearer", "basic", "key", "oauth2", "service_account", "login"]
    """`oauth2` is the client credentials flow, `service_account` is Google's, and `login` posts to the API.
    Each renews its token once after a 401."""
    token: _Filled | None = None
    """The token for `bearer`."""
    user: _Filled | None = None
    """The user for `basic` or a `login` by basic authentication, or whom a service account acts as."""
    password: str = ""
    """The password of `user`."""
    key: _Filled | None = None
    """An API key, for a `header` or a `parameter`, or the text of a service account's JSON file."""
    header: _HeaderName | None = None
    """The header that carries the key or a login's token."""
    parameter: _Filled | None = None
    """The query parameter that carries the key or a login's token."""
    token_url: _Address | None = None
    """The whole URL that gives a token. A `login` may have it in place of `endpoint`."""
    client_id: _Filled | None = None
    """The client's id for `oauth2`."""
    client_secret: _Filled | None = None
    """The client's secret for `oauth2`."""
    scope: _Filled | None = None
    """The scopes that a token is asked for, with spaces between them."""
    audience: _Filled | None = None
    """The audience that `oauth2` asks for."""
    secret_in: Literal["header", "body"] = "header"
    """Where the token request carries the client's id and secret."""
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
    """How the next page is found. `url` needs `next`, and `cursor` needs `parameter` with `next` or `last`.

    `page` and `offset` end at an empty page. `none` takes one response, whatever it says.
    """
    parameter: _Filled | None = None
    """The query parameter, or the path in a `body`, that takes the cursor, page number or offset.

    Default: `page`, `offset`, or the variable that a GraphQL query passes as `after`.
    """
    start: Annotated[int, Field(ge=0)] | None = None
    """The first page's number, which `page` requires, or the first offset (default 0)."""
    next: _BodyPath | None = None
    """The path at which a page has the next one's URL or cursor."""
    last: _BodyPath | None = None
    """The field of a page's last record that is the cursor."""
    more: _BodyPath | None = None
    """The path of a field that is false on the last page, or true if it is named like `isLast` or `done`."""
    query: dict[str, str] = {}
    """Parameters such as the page size. A stage's own `query` overrides them."""
    recheck: bool = True
    """Reads numbered pages twice where rows could move unseen. Turn it off for rows that never move."""

    @model_validator(mode="after")
    def _has_its_keys(self) -> Self:
        _check_keys(self.type, self.model_fields_set, _PAGINATION_KEYS[self.type])
        return self


class Endpoint(Model):
    pagination: Pagination | None = None
    """Replaces the connection's."""
    ignore_fields: list[_Filled] = []
    """Adds to the connection's."""
    empty_on: list[Annotated[int, Field(ge=400, le=499), AfterValidator(_may_mean_no_rows)]] = []
    """Statuses of a first page that mean no rows, such as 404 for a deleted parent. The run warns of them."""


class Options(Model):
    url: _Address
    """The base URL, with no login and no parameters."""
    auth: Auth | None = None
    """How requests are authenticated."""
    headers: dict[_HeaderName, str] = {}
    """Headers that are sent with every request."""
    allow_plain_http: bool = False
    """Lets credentials and headers go unencrypted to another machine."""
    ca_file: _Filled | None = None
    """A PEM file of the certificates to trust, in place of the usual ones. Verification is always on."""
    timeout: Annotated[Duration, AfterValidator(_not_zero)] = "30s"
    """How long to wait for a connection, and through each silence of the server."""
    max_wait: Duration = "5m"
    """How long one attempt may wait, in all, where the server asks for pauses."""
    max_pages: Annotated[int, Field(ge=1)] = 100_000
    """The most pages that one attempt reads before it fails."""
    max_page_mb: Annotated[int, Field(ge=1, le=1024)] = 64
    """The largest response, after decompression."""
    max_file_mb: Annotated[int, Field(ge=1)] = 10_240
    """The largest file that is downloaded."""
    rate_limit: Annotated[str, AfterValidator(_rate)] | None = None
    """The most requests that all stages with one home folder send together, like `10/s` or `100/15m`."""
    concurrent_requests: Annotated[int, Field(ge=1, le=64)] = 4
    """How many parents a stage with `per` asks for at once."""
    redirects_to: list[_Address] = []
    """Other origins to which a redirect is followed, without `auth` and `headers`."""
    checkpoint_every: Duration = "1m"
    """How often a long load keeps what it has read."""
    resume_within: Duration = "1h"
    """A load goes on from its last checkpoint only if that is younger than this."""
    pagination: Pagination = Pagination()
    """How the API's lists are paged. Default: by the `Link` header."""
    ignore_fields: list[_Filled] = []
    """Keys and headers that do not tell of a failure or of more rows, whatever their names suggest."""
    endpoints: dict[str, Endpoint] = {}
    """What differs for an `object`, by its name or else the first pattern that matches."""
