"""One attempt at one stage: what its parts work with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.context import Window
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.relation import Relation
from patternops_core.contracts.results import Decision, StoredColumn


@dataclass(frozen=True)
class Run:
    """What the first stage to start fixed for all others."""

    pipeline: str
    id: str
    window: Window
    now: datetime
    parameters: Mapping[str, str]


@dataclass(frozen=True)
class Input:
    """A dataset, at the version that this attempt reads."""

    relation: Relation
    columns: tuple[StoredColumn, ...]
    version: int
    mask_key_id: str | None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    id: str
    number: int
    stage: StagePlan
    run: Run
    zone: str
    parameters: Mapping[str, Any]
    backend: Backend
    head: Snapshot
    """The stage's own dataset, as it was when the attempt began."""
    inputs: Mapping[str, Input]
    bind_mask_key: Callable[[], str]
    """Makes the key available to `hash` expressions, and returns its id."""
    warn: Callable[[str], None]
    record: Callable[[Decision], None]
    progress: Callable[[int], None]
    """Takes the number of rows read so far."""
    check_deadline: Callable[[], None]
    """Raises once the attempt is out of time."""
