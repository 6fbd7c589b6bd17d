"""Sources that are read by requests: page by page, or once for each row of a parent dataset."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol, runtime_checkable

from patternops_core.contracts.connection import Part, Reading, Source
from patternops_core.definition.requests import Body, Query


@dataclass(frozen=True)
class Request:
    path: str
    query: Query
    body: Body | None
    subject: str
    """What errors call it. It holds no value of a parent."""


@dataclass(frozen=True)
class Answers:
    """What consecutive steps of a transfer gave."""

    part: Part
    first_step: int
    rows: Sequence[int] | None
    """How many rows each step gave. None for a file, which is one step's."""


class Transfer(Protocol):
    """One read of an endpoint, in steps. What has come lies in a file with no name."""

    checkpoint_every: timedelta
    resume_within: timedelta
    absent: list[int]
    """The steps, from 0 and in order, whose refusal was taken for no rows."""

    @property
    def records(self) -> int:
        """The number of the last record that has come."""

    def pages(self) -> Generator[None, None, None]:
        """Fetch the stage's own request. Each page is a step."""

    def children(self, requests: Iterable[Request]) -> Generator[None, None, None]:
        """Fetch these, several at once. Each is a step, with all its pages, and they end in order."""

    def finds(self, request: Request) -> bool:
        """Send a request, and keep nothing of its answer. False if that would count as `absent`."""

    def has_rows(self, request: Request) -> bool:
        """Send a request, and keep nothing of its answer. False if it is refused, or gives no rows."""

    def position(self, key: bytes) -> str:
        """Say where the last of `pages` was. It is stored, so credentials and values are encrypted.

        `key` comes from the project's mask key, and is empty if there is none.
        """

    def resume(self, position: str, key: bytes) -> bool:
        """Have `pages` go on after that page. False if the source has moved, and rows might be missed."""

    def answers(self, since: int = 0) -> Sequence[Answers]:
        """Give what came after that many steps."""


@runtime_checkable
class EndpointSource(Source, Protocol):
    def transfer(self, reading: Reading, records_before: int = 0) -> Transfer:
        """Prepare a read, whose records are numbered from after `records_before`."""
