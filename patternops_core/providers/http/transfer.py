"""One read of an endpoint: its pages, its file, or those of each of many parents."""

import hashlib
import json
import secrets
import shutil
import threading
from base64 import urlsafe_b64encode
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice, pairwise
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import httpx
from cryptography.fernet import Fernet, InvalidToken

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.endpoints import Answers, Request
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.definition.placeholders import as_pattern
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.http.client import Client
from patternops_core.providers.http.downloads import download, open_download
from patternops_core.providers.http.graphql import lacks_object
from patternops_core.providers.http.options import Endpoint, Options
from patternops_core.providers.http.page import Page
from patternops_core.providers.http.pagination import Pager
from patternops_core.providers.http.provider import names_a_file
from patternops_core.providers.http.transport import Answer
from patternops_core.providers.http.urls import below
from patternops_core.toolkit.formats.spool import RecordLines, opener_of, write_records

_CHILD_RETRIES = 2
"""Among thousands of requests some fail by chance, and the stage's own retries would not be enough."""
_AHEAD = 4
"""How many answers for each thread may wait for a slow one before them."""
_IN_MEMORY = 1 << 20


class _Step(NamedTuple):
    end: int
    """Where what it gave ends in the spool."""
    records: int
    """The number of its last record."""


class HttpTransfer:
    def __init__(self, options: Options, site: Site, reading: Reading, records_before: int) -> None:
        self.checkpoint_every = parse_duration(options.checkpoint_every)
        self.resume_within = parse_duration(options.resume_within)
        self._options, self._reading, self._name = options, reading, reading.acquire.object
        self._endpoint = _endpoint_of(options, self._name)
        self._is_file = names_a_file(reading.acquire)
        self._stopped = threading.Event()
        retries = _CHILD_RETRIES if reading.acquire.per else 0
        self._client = Client(options, site, self._check_deadline, retries=retries)
        reading.on_close(self._client.close)
        self._spool = reading.unnamed_file()
        self._steps = [_Step(0, records_before)]
        self._request = Request(self._name, reading.query, reading.body, f"`{self._name}`")
        self._pager: Pager | None = None
        self.absent: list[int] = []

    @property
    def records(self) -> int:
        return self._steps[-1].records

    def pages(self) -> Generator[None, None, None]:
        if self._is_file:
            self._end_step(self._fetch_whole(self._request, self._spool))
            yield
            return
        self._pager = self._pager or self._pager_for(self._request)
        for page in self._pager.pages():
            records = write_records(self._spool, page.records, self._check_deadline)
            self._end_step(None if self._is_absent(page.answer) and not self.records else records)
            yield

    def children(self, requests: Iterable[Request]) -> Generator[None, None, None]:
        def fetch(request: Request) -> tuple[IO[bytes], int | None]:
            file = self._buffer()
            try:
                return file, self._fetch_whole(request, file)
            except BaseException:
                file.close()
                raise

        threads, waiting = self._options.concurrent_requests, iter(requests)
        running: deque[Future[tuple[IO[bytes], int | None]]] = deque()
        pool = ThreadPoolExecutor(threads, "patternops-http")
        try:
            while True:
                running.extend(
                    pool.submit(fetch, each) for each in islice(waiting, threads * _AHEAD - len(running))
                )
                if not running:
                    return
                file, records = running.popleft().result()
                with file:
                    file.seek(0)
                    shutil.copyfileobj(file, self._spool)
                self._end_step(records)
                yield
        finally:
            self._stopped.set()
            pool.shutdown(cancel_futures=True)
            for left in (each for each in running if not (each.cancelled() or each.exception())):
                left.result()[0].close()
            self._stopped.clear()

    def finds(self, request: Request) -> bool:
        if not self._is_file:
            return not self._lacks_parent(request, next(self._pager_for(request).pages()))
        with self._buffer() as file:
            return self._fetch_whole(request, file) is not None

    def has_rows(self, request: Request) -> bool:
        with suppress(TerminalError):  # The parent may have gone since its children were stored.
            if not self._is_file:
                return any(page.records for page in self._pager_for(request).pages())
            with self._buffer() as file:
                return bool(self._fetch_whole(request, file) and file.tell())
        return False

    def position(self, key: bytes) -> str:
        """An address from the server may hold a token, and a cursor a masked value, so it is encrypted."""
        if not self._pager:
            return ""
        salt = secrets.token_hex(16)
        return f"{salt}.{self._cipher(key, salt).encrypt(json.dumps(self._pager.last).encode()).decode()}"

    def resume(self, position: str, key: bytes) -> bool:
        (salt, _, stored), pager = position.partition("."), self._pager_for(self._request)
        try:
            last = json.loads(self._cipher(key, salt).decrypt(stored))
        except InvalidToken:  # The key or the credentials have changed.
            return False
        self._pager = pager if pager.resume(last) else None
        return self._pager is not None

    def answers(self, since: int = 0) -> Sequence[Answers]:
        self._spool.flush()
        steps, reading = self._steps[since:], self._reading
        spans = list(pairwise(steps))
        if self._is_file:
            return [
                Answers(open_download(opener_of(self._spool, before.end, step.end), reading), number, None)
                for number, (before, step) in enumerate(spans, since)
                if step.records > before.records
            ]
        lines = RecordLines(
            reading, opener_of(self._spool, steps[0].end, steps[-1].end), steps[0].records + 1
        )
        return [Answers(lines, since, [step.records - before.records for before, step in spans])]

    def _buffer(self) -> IO[bytes]:
        return SpooledTemporaryFile(_IN_MEMORY, dir=str(self._reading.scratch))

    def _fetch_whole(self, request: Request, file: IO[bytes]) -> int | None:
        """Write all that a request gives to an empty file.

        Count its records, and a download as one. None if the answer is that there is no such thing.
        """
        if self._is_file:
            answer = download(self._client, self._url_of(request), request, self._endpoint, file)
            return None if self._is_absent(answer) else int(answer.head.status_code != 204)
        records = 0
        for number, page in enumerate(self._pager_for(request).pages()):
            if not number and self._lacks_parent(request, page):  # A later refusal only ends the pages.
                return None
            records += write_records(file, page.records, self._check_deadline)
        return records

    def _lacks_parent(self, request: Request, page: Page) -> bool:
        return self._is_absent(page.answer) or lacks_object(request.body, page)

    def _is_absent(self, answer: Answer) -> bool:
        return answer.head.status_code in self._endpoint.empty_on

    def _pager_for(self, request: Request) -> Pager:
        url = self._url_of(request)
        return Pager(self._client, url, request, self._endpoint, self._reading, self._options.max_pages)

    def _url_of(self, request: Request) -> httpx.URL:
        try:
            return below(httpx.URL(self._options.url), request.path)
        except httpx.InvalidURL:
            raise TerminalError(f"{request.subject} is too long for an address; check `object`") from None

    def _end_step(self, records: int | None) -> None:
        if records is None:
            self.absent.append(len(self._steps) - 1)
        self._steps.append(_Step(self._spool.tell(), self.records + (records or 0)))

    def _check_deadline(self) -> None:
        if self._stopped.is_set():
            raise CancelledError
        self._reading.check_deadline()

    def _cipher(self, key: bytes, salt: str) -> Fernet:
        """Make the cipher, from the credentials too, since a project that masks nothing may have no key."""
        secret = key + self._options.model_dump_json(include={"url", "auth", "headers"}).encode()
        derived = hashlib.scrypt(secret, salt=salt.encode(), n=1 << 14, r=8, p=1, dklen=32)
        return Fernet(urlsafe_b64encode(derived))


def _endpoint_of(options: Options, name: str) -> Endpoint:
    """Give an object's settings, with the connection's where it has none of its own."""
    patterns = ((as_pattern(key.lstrip("/")), each) for key, each in options.endpoints.items())
    matching = (each for pattern, each in patterns if fnmatchcase(name, pattern))
    own = options.endpoints.get(name) or next(matching, Endpoint())
    return own.model_copy(
        update={
            "pagination": own.pagination or options.pagination,
            "ignore_fields": [*options.ignore_fields, *own.ignore_fields],
        }
    )
