"""Who acts, and what the audit log says of one act. It holds no row value."""

import os
import pwd
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.results import Counts

_CALLER: ContextVar[str | None] = ContextVar("caller", default=None)


class Identity(Data):
    user: str
    """The account that the process runs as."""
    host: str
    orchestrator: str
    """`airflow`, `dagster`, `prefect` or `local`."""
    triggered_by: str | None = None
    """The person who started the run, if the orchestrator knows one; `mcp` for an agent's call."""

    def __str__(self) -> str:
        return f"{self.triggered_by or self.user} ({self.orchestrator}, {self.user}@{self.host})"


def own_identity(orchestrator: str = "local", triggered_by: str | None = None) -> Identity:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name  # Not $USER, which anyone can set.
    except KeyError:
        user = f"uid {os.getuid()}"
    return Identity(
        user=user,
        host=socket.gethostname(),
        orchestrator=orchestrator,
        triggered_by=triggered_by or _CALLER.get(),
    )


@contextmanager
def acting_for(caller: str) -> Iterator[None]:
    """Whatever is committed, denied or erased meanwhile counts as triggered by this caller."""
    token = _CALLER.set(caller)
    try:
        yield
    finally:
        _CALLER.reset(token)


AUDIT_FORMAT = 1

Act = Literal[
    "commit",
    "rejection",
    "replay",
    "erasure",
    "remask",
    "maintenance",
    "rename",
    "restore",
    "drop",
    "denial",
    "publishing",
    "published",
    "build",
    "export",
    "call",
    "refusal",
    "answer",
]


class AuditEvent(Data):
    format: int = AUDIT_FORMAT
    action: Act
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    identity: Identity
    dataset: str
    """The one that was changed, sent or exported. For a call, `*` stands for any pipeline or stage."""
    version: int | None = None
    manifest: int | None = None
    """The commit that the act made."""
    stage: str | None = None
    run_id: str | None = None
    window: Window | None = None
    definition: str | None = None
    """The hash of the stage's definition."""
    inputs: dict[str, int] = {}
    counts: Counts | None = None
    place: str | None = None
    """Where the rows came from, or went."""
    detail: str | None = None
