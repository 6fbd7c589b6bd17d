"""Gives requests their credentials, and gets those that come from a token endpoint or a login."""

import json
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote_plus, urlencode

import httpx
import jwt

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.http.options import Auth, Options
from patternops_core.providers.http.page import value_at
from patternops_core.providers.http.refusals import refusal
from patternops_core.providers.http.transport import JSON, Answer, Message
from patternops_core.providers.http.urls import below, with_query

_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_FIX = "check `auth` in the profile"
_GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"


@dataclass(frozen=True, eq=False)
class Session:
    """What each request to the connection's own origin is given."""

    headers: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)
    cookies: dict[str, str] = field(default_factory=dict)

    def sign(self, message: Message) -> Message:
        url = message.url
        for name, key in self.parameters.items():
            # A link from the server may have the key already.
            if name not in url.params:
                url = with_query(url, {name: key})
            elif url.params.get_list(name) != [key]:
                url = url.copy_set_param(name, key)
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies.copy().items())
        headers = {**message.headers, **self.headers, **({"Cookie": cookies} if cookies else {})}
        return replace(message, url=url, headers=headers)

    def follow_cookies(self, answer: Answer) -> None:
        """Take the cookies that the server sets later on, if the session is made of cookies."""
        if self.cookies:
            self.cookies.update(_cookies_set_by(answer))


class Credentials:
    """Logs in when it is first asked, and once for all threads."""

    def __init__(self, options: Options, send: Callable[[Message], Answer]) -> None:
        self._options = options
        self._send = send
        self._session: Session | None = None
        self._refusal: TerminalError | None = None
        self._opening = threading.Lock()

    def session(self) -> Session:
        with self._opening:
            if self._refusal:  # Each thread would try the wrong password, and the account might be locked.
                raise self._refusal
            try:
                self._session = self._session or self._open(self._options.auth)
            except TerminalError as error:
                self._refusal = error
                raise
            return self._session

    def expire(self, session: Session) -> bool:
        """Forget a session that was refused. Say whether another can be had."""
        with self._opening:
            if self._session is session:
                self._session = None
        return self._options.auth is not None and self._options.auth.type not in ("bearer", "basic", "key")

    def _open(self, auth: Auth | None) -> Session:
        if auth is None:
            return Session()
        if auth.type == "basic":
            return Session(_basic(str(auth.user), auth.password))
        if auth.type == "login":
            return self._log_in(auth)
        if auth.type == "service_account":
            url = auth.token_url or _GOOGLE_TOKEN_URL
            form = {
                "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
                "assertion": _assertion(auth, url),
            }
            return _with_token(auth, self._granted_token(auth, url, form, {}))
        return _with_token(auth, auth.token or auth.key or self._access_token(auth))

    def _access_token(self, auth: Auth) -> str:
        name, secret = str(auth.client_id), str(auth.client_secret)
        asked = {"grant_type": "client_credentials", "scope": auth.scope, "audience": auth.audience}
        form = {key: value for key, value in asked.items() if value}
        if auth.secret_in == "body":
            headers, form = {}, form | {"client_id": name, "client_secret": secret}
        else:
            headers = _basic(quote_plus(name), quote_plus(secret))
        return self._granted_token(auth, str(auth.token_url), form, headers)

    def _granted_token(self, auth: Auth, url: str, form: dict[str, str], headers: dict[str, str]) -> str:
        message = Message(httpx.URL(url), "`token_url`", "POST", _FORM | headers, urlencode(form).encode())
        return _token_in(self._send(message), auth)

    def _log_in(self, auth: Auth) -> Session:
        if auth.endpoint:
            url, headers = below(httpx.URL(self._options.url), auth.endpoint), dict(self._options.headers)
        else:
            url, headers = httpx.URL(str(auth.token_url)), {}
        headers |= _basic(auth.user, auth.password) if auth.user else {}
        content = None
        if auth.body is not None:
            headers, content = JSON | headers, json.dumps(auth.body).encode()
        elif auth.form is not None:
            headers, content = headers | _FORM, urlencode(auth.form).encode()
        answer = self._send(Message(url, "the login", "POST", headers, content))
        if auth.token_path:
            return _with_token(auth, _token_in(answer, auth))
        # A form answers with a redirect, which is not followed: the password goes to one address only.
        if answer.head.is_error:
            raise refusal(answer, "the login", _FIX)
        if not (cookies := _cookies_set_by(answer)):
            raise TerminalError(f"the login set no cookie; {_FIX}, and if it gives a token, add `token_path`")
        return Session(cookies=cookies)


def _assertion(auth: Auth, token_url: str) -> str:
    """Sign a service account's request for a token, as in RFC 7523. The private key is never sent."""
    now = int(time.time())
    claims = {"aud": token_url, "scope": auth.scope, "iat": now, "exp": now + 3600}
    claims |= {"sub": auth.user} if auth.user else {}
    try:
        key = json.loads(str(auth.key))
        claims["iss"] = key["client_email"]
        return jwt.encode(claims, key["private_key"], "RS256", {"kid": key["private_key_id"]})
    except (ValueError, TypeError, KeyError, jwt.PyJWTError):
        raise TerminalError(
            "`auth.key` is not a service account's key; give the text of its JSON file, as with "
            "`${file:key.json}`"
        ) from None


def _token_in(answer: Answer, auth: Auth) -> str:
    subject, path = "the login" if auth.type == "login" else "`token_url`", auth.token_path or "access_token"
    if not answer.head.is_success:
        raise refusal(answer, subject, _FIX)
    try:
        token: Any = value_at(json.loads(answer.body, parse_int=str), path)
    except (ValueError, RecursionError):
        token = None
    if not (token and isinstance(token, str)):
        raise TerminalError(f"{subject} gave no `{path}`; {_FIX}")
    return str(token)


def _with_token(auth: Auth, token: str) -> Session:
    if auth.parameter:
        return Session(parameters={auth.parameter: token})
    if auth.cookie:
        return Session(cookies={auth.cookie: token})
    scheme = auth.scheme or (None if auth.header else "Bearer")
    return Session({auth.header or "Authorization": f"{scheme} {token}" if scheme else token})


def _cookies_set_by(answer: Answer) -> dict[str, str]:
    """Their attributes are not read, since they go back to the one origin, and last for one attempt."""
    pairs = (each.partition(";")[0].partition("=") for each in answer.head.headers.get_list("set-cookie"))
    return {name.strip(): value.strip() for name, _, value in pairs if name.strip() and value.strip()}


def _basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}
