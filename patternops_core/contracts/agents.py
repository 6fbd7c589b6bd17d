"""An agent's context, the one message that it is given and sends, and the feeds and brokers that carry it.

It is a public format, described in docs/reference/agents.md. Keys may be added to it; any other change
needs a new `format`.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Protocol

from pydantic import AwareDatetime, Field, JsonValue, ValidationError

from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import ErrorKind, TerminalError
from patternops_core.contracts.profiles import ProfiledBatch
from patternops_core.contracts.results import Action, Counts, StageResult, Status
from patternops_core.definition.profile import EventKind


@dataclass(frozen=True, kw_only=True)
class AgentContext:
    name: str
    """The agent's, in the profile."""
    profiles: Callable[[str, str, int], list[ProfiledBatch]] = field(default=lambda *_: [], repr=False)
    """Given a dataset, a run id and a number: that run's batch, last, and so many accepted ones before it.

    It is empty if the run kept no profile of that dataset.
    """

    @property
    def log(self) -> logging.Logger:
        return logging.getLogger(f"patternops.agent.{self.name}")


MESSAGE_FORMAT = 1
MAX_MESSAGE_BYTES = 900_000  # Under a broker's usual limit of 1 MB.
PLATFORM = "patternops"
"""The sender of all that no agent sent."""
RELAY = "relay"
"""The reader that carries messages to and from a broker."""
MAX_HOPS = 8
"""A finding that has come this far is kept but given to no agent, so that no exchange goes on for ever."""


class Outcome(Data):
    """How an attempt ended."""

    status: Status
    """`retrying` if another attempt is to follow."""
    cause: ErrorKind | None = None
    rows: Counts = Counts()
    version: int | None = None
    """The version of the dataset that holds its rows."""
    failed_checks: dict[str, int | None] = {}
    """With the rows that failed each. None for a check of the whole batch."""


class Event(Data):
    """Something that Echo recorded. It holds no row value."""

    type: Literal["event"] = "event"
    kind: EventKind
    attempt: int = 1
    text: str
    """The error, the warning, the reason for a decision, or the tally of rows."""
    action: Action | None = None
    """What the policy engine decided, in a `decision` or about a `failed` attempt."""
    outcome: Outcome | None = None
    """For `completed` and `failed`."""


class Records(Data):
    """Some of a dataset's rows that are new or changed since one version, as they stand in a later one."""

    type: Literal["records"] = "records"
    since: int
    version: int
    offset: int = 0
    """How many of those rows came in earlier messages."""
    last: bool = True
    columns: dict[str, str]
    """With their types."""
    classes: dict[str, tuple[str, ...]] = {}
    """Of the columns that have any."""
    withheld: tuple[str, ...] = ()
    """Columns that the receiver is not cleared for."""
    too_large: tuple[str, ...] = ()
    """Columns that are null here, since the one row of this message would not fit with them."""
    rows: list[dict[str, Any]] = Field(repr=False)
    """JSON values: decimals are strings, and times are in ISO 8601."""

    @property
    def all_classes(self) -> tuple[str, ...]:
        return tuple(sorted({name for each in self.classes.values() for name in each}))


class Finding(Data):
    """What an agent has to say."""

    type: Literal["finding"] = "finding"
    text: Annotated[str, Field(min_length=1, max_length=2000)]
    severity: Literal["info", "warning", "error"] = "warning"
    details: dict[str, JsonValue] = {}


_Label = Annotated[str, Field(min_length=1, max_length=512, pattern=r"^[^\x00]*$")]
_Moment = Annotated[
    AwareDatetime, Field(ge=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))
]


class AgentMessage(Data):
    format: Literal[1] = 1
    id: _Label
    """The same each time that the message is delivered."""
    at: _Moment = Field(default_factory=lambda: datetime.now(UTC))
    sender: _Label = PLATFORM
    pipeline: _Label
    stage: _Label
    run_id: _Label | None = None
    body: Annotated[Event | Records | Finding, Field(discriminator="type")]
    in_reply_to: _Label | None = None
    hops: Annotated[int, Field(ge=0)] = 0
    """How many agents it has passed through."""
    classes: tuple[str, ...] = ()
    """Those of the values that it may hold. It goes only where all of them are cleared."""

    @property
    def dataset(self) -> str:
        return f"{self.pipeline}.{self.stage}"


def message_id(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def outcome_of(result: StageResult) -> Outcome:
    return Outcome(
        status=result.status,
        cause=result.error_kind,
        rows=result.counts,
        version=result.version,
        failed_checks={check.name: check.failed_rows for check in result.checks if not check.passed},
    )


def read_message(text: str | bytes) -> AgentMessage:
    """The reverse of `model_dump_json`. Its errors quote nothing of the text, which may hold rows."""
    if len(text) > MAX_MESSAGE_BYTES:
        raise TerminalError(f"an agent message has at most {MAX_MESSAGE_BYTES:,} bytes")
    try:
        return AgentMessage.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
    if first["loc"] == ("format",) and type(found := json.loads(text)["format"]) is int and found > 1:
        raise TerminalError(
            f"the agent message has format {found}, newer than {MESSAGE_FORMAT}; upgrade PatternOps"
        )
    place = f" at `{first['loc'][0]}`" if first["loc"] else ""
    raise TerminalError(f"this is not an agent message ({first['type'].replace('_', ' ')}{place})")


Position = dict[str, Any]
"""How far a feed has been read, as JSON. An empty one is its beginning."""
Steps = Generator[tuple[AgentMessage | None, Position], None, None]
"""Each message with the position after it. A step with no message only moves the position."""


class Feed(Protocol):
    """A durable sequence of messages. Its readers keep their own positions."""

    @property
    def name(self) -> str:
        """What positions are kept under."""

    def read(self, position: Position) -> Steps:
        """What there is now. It does not wait for more."""

    def end(self) -> Position:
        """The position after all that there is now."""


class AgentNetwork(Feed, Protocol):
    """What a provider of the kind `network` makes. It is used by one thread."""

    def send(self, message: AgentMessage) -> None:
        """The broker has it when this returns. One dataset's messages keep their order."""

    def close(self) -> None: ...

    def check(self) -> str: ...
