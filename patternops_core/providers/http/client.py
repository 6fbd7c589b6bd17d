"""Asks an API for one page: with credentials, at the server's pace, and within its origin."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from time import sleep

import httpx

from patternops_core.contracts.errors import TerminalError, ThrottledError
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.http.addresses import followed
from patternops_core.providers.http.credentials import Credentials
from patternops_core.providers.http.options import Options
from patternops_core.providers.http.statuses import pause_asked
from patternops_core.providers.http.wire import Answer, Wire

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
