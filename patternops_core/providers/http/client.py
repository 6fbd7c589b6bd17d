"""Asks an API: with credentials, at the right pace, and within its origin. Threads may share a client."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

import httpx

from patternops_core.contracts.errors import TerminalError, ThrottledError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.http.auth import Credentials
from patternops_core.providers.http.options import Options
from patternops_core.providers.http.pacing import Pace
from patternops_core.providers.http.refusals import is_passing, pause_asked
from patternops_core.providers.http.transport import Answer, Message, Transport
from patternops_core.providers.http.urls import followed, origin

MAX_REDIRECTS = 10


class Client:
    def __init__(
        self, options: Options, site: Site, check_deadline: Callable[[], None], *, retries: int = 0
    ) -> None:
        """`retries` is how often a request is sent again after a passing fault that names no pause."""
        self._options = options
        self._retries = retries
        self._origin = origin(httpx.URL(options.url))
        ca_file = site.folder(options.ca_file) if options.ca_file else None
        self._transport = Transport(options, ca_file, check_deadline)
        self._pace = Pace(options, site.home, check_deadline)
        self._credentials = Credentials(options, self._paced)

    def close(self) -> None:
        self._transport.close()

    def send(self, message: Message) -> Answer:
        """Follow any redirects, and return the last answer, whatever its status."""
        others = [origin(httpx.URL(each)) for each in self._options.redirects_to]
        for _ in range(MAX_REDIRECTS + 1):
            answer = self.ask(message)
            status = answer.head.status_code
            # After these, nobody knows whether the server has acted: again might be twice, and a GET never.
            if not answer.head.has_redirect_location or (status in (301, 302) and not message.repeatable):
                return answer
            said = f"{message.subject} redirects to"
            url = followed(message.url, answer.head.headers["location"], said, [self._origin, *others])
            message = replace(message, url=url)
            # After other redirects the body stays, or a filter in it would be lost.
            if status == 303 or origin(url) != self._origin:
                if status != 303 and not message.repeatable:
                    return answer
                if status in (307, 308) and message.content:
                    raise TerminalError(
                        f"{message.subject} wants the body sent to another origin ({origin(url)}), which it "
                        "never is; if the API has moved, change `url` in the profile"
                    )
                message = replace(message, method="GET", content=None, headers={}, repeatable=True)
        raise TerminalError(
            f"{message.subject} redirects more than {MAX_REDIRECTS} times; check `object` and `url`"
        )

    def ask(self, message: Message) -> Answer:
        """Send a request to one address. Only the connection's own origin gets `headers` and credentials."""
        if origin(message.url) != self._origin:
            return self._paced(replace(message, url=self._without_key(message.url)))
        message = replace(message, headers={**message.headers, **self._options.headers})
        session = self._credentials.session()
        answer = self._paced(session.sign(message))
        # A token or a cookie may run out in the middle of a long read.
        if answer.head.status_code == 401 and self._credentials.expire(session):
            session = self._credentials.session()
            answer = self._paced(session.sign(message))
        session.follow_cookies(answer)
        return answer

    def _without_key(self, url: httpx.URL) -> httpx.URL:
        """Remove a key that the server has copied from our request into its redirect."""
        for name, key in self._credentials.session().parameters.items():
            if key in url.params.get_list(name):
                url = url.copy_remove_param(name)
        return url

    def _paced(self, message: Message) -> Answer:
        """Send a request in its turn, and wait out rate limits."""
        backoff = (timedelta(seconds=2**each) for each in range(self._retries if message.repeatable else 0))

        def backs_off() -> bool:
            return (length := next(backoff, None)) is not None and self._pace.pause(length, pauses)

        while True:
            pauses = self._pace.wait_for_turn()
            try:
                answer = self._transport.send(message)
            except TransientError:
                if backs_off():
                    continue
                raise
            # A gateway may answer 503 after the server has acted. A rate limit refuses before that.
            if answer.head.status_code == 503 and not message.repeatable:
                return answer
            if (pause := pause_asked(answer.head)) is None:
                if not (is_passing(answer.head.status_code) and backs_off()):
                    return answer
            elif not self._pace.pause(pause, pauses):
                raise ThrottledError(
                    f"{message.subject} answered {answer.head.status_code} and asked for a pause of "
                    f"{pause // timedelta(seconds=1)}s, which is more than is left of `max_wait` "
                    f"({self._options.max_wait})",
                    pause,
                )
