"""Asks an API for one page: with credentials, at the server's pace, and within its origin."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from time import sleep
from urllib.parse import quote_plus

import httpx

from patternops_core.contracts.errors import TerminalError, ThrottledError
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.http.addresses import followed, with_query
from patternops_core.providers.http.options import Auth, Options
from patternops_core.providers.http.wire import Answer, Wire, pause_asked, refusal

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
        """A link from the server may have the key already."""
        if not (self._auth and self._auth.parameter):
            return url
        name, key = self._auth.parameter, str(self._auth.key)
        if name not in url.params:
            return with_query(url, {name: key})
        return url if url.params.get_list(name) == [key] else url.copy_set_param(name, key)

    def forget_access_token(self) -> bool:
        """Whether there was one, so that another can be asked for."""
        held, self._access_token = self._access_token, None
        return held is not None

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
        self._wire = Wire(options, ca_file, check_deadline)
        self._credentials = Credentials(options.auth, self._paced)
        self._wait_left = parse_duration(options.max_wait)

    def close(self) -> None:
        self._wire.close()

    def get(self, url: httpx.URL, subject: str) -> Answer:
        """The answer at the end of any redirects, whatever its status."""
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
        """Waiting here keeps the pages read so far, which a retry would have to ask for again."""
        while True:
            answer = self._wire.send(url, headers, subject, form)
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
