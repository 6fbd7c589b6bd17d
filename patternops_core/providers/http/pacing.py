"""Holds requests back: to the profile's rate limit, and for the pauses that the server asks for."""

import fcntl
import hashlib
import json
import threading
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from time import sleep, time

from patternops_core.contracts.errors import classify_os_error
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.http.options import Options, request_interval

_MOST_WAITING = 1000


class Pace:
    """All threads of a client share one, so that a pause that one of them is asked for stops them all."""

    def __init__(self, options: Options, home: Path, check_deadline: Callable[[], None]) -> None:
        self._check_deadline = check_deadline
        self._interval = request_interval(options.rate_limit) if options.rate_limit else 0
        name = hashlib.sha256(json.dumps([options.url, options.rate_limit]).encode()).hexdigest()[:16]
        self._turns = home / "rate_limits" / name
        self._wait_left = parse_duration(options.max_wait)
        self._pausing = threading.Lock()
        self._pauses = 0

    def wait_for_turn(self) -> int:
        """Return once a request may be sent, with the number of pauses so far."""
        while True:
            with self._pausing:
                pauses = self._pauses
            if self._interval:
                self._sleep(self._take_turn())
            with self._pausing:
                if pauses == self._pauses:
                    return pauses

    def pause(self, length: timedelta, pauses_before: int) -> bool:
        """Stop all requests, unless they have been stopped since this one was sent. False past `max_wait`."""
        with self._pausing:
            if pauses_before != self._pauses:
                return True
            if length > self._wait_left:
                return False
            self._wait_left -= length
            self._sleep(length.total_seconds())
            self._pauses += 1
            return True

    def _take_turn(self) -> float:
        """Give the seconds until this request's turn. Other stages, in any process, use the same file."""
        try:
            self._turns.parent.mkdir(parents=True, exist_ok=True)
            with self._turns.open("a+") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.seek(0)
                now, text = time(), file.read()
                wait = max(int(text) / 1e6 - now, 0) if text.isdecimal() else 0
                if wait > self._interval * _MOST_WAITING:  # The clock has been set back.
                    wait = self._interval
                file.truncate(0)
                file.write(str(int((now + wait + self._interval) * 1e6)))
        except OSError as error:
            raise classify_os_error(error, "keep the rate limit in the home folder") from None
        return wait

    def _sleep(self, seconds: float) -> None:
        while seconds > 0:
            self._check_deadline()
            sleep(min(seconds, 1))
            seconds -= 1
