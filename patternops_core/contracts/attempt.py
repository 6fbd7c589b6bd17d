"""One attempt at one stage: what its parts work with."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from sqlglot import exp

from patternops_core.contracts.audit import Identity, own_identity
from patternops_core.contracts.backend import Backend, RemoteQueries, Snapshot, TypedValues
from patternops_core.contracts.connection import Part
from patternops_core.contracts.context import Window
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.governance import Governance
from patternops_core.contracts.manifest import SourceId
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.relation import Inheritance, Relation
from patternops_core.contracts.results import Decision, StoredColumn
from patternops_core.contracts.transactions import Horizon
from patternops_core.definition.placeholders import fill, in_file_name, in_url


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

    snapshot: Snapshot
    relation: Relation
    version: int
    profile: str | None = None
    """Set if it lies in that profile's store, of which the attempt's own back end knows nothing."""

    @property
    def columns(self) -> tuple[StoredColumn, ...]:
        return self.snapshot.state.columns

    @property
    def dataset_id(self) -> str:
        return self.snapshot.state.id or self.snapshot.dataset

    @property
    def mask_key_id(self) -> str | None:
        return self.snapshot.state.mask_key_id


@dataclass(frozen=True)
class LoadedFile:
    """The stored rows of one file."""

    name: str
    loaded_as: str
    """The name in its rows' `_source`."""
    run_id: str | None = None
    """Set if another file was loaded under that name too, before one of them was moved."""
    other_runs: tuple[str, ...] = ()
    """Those that loaded such files, if its own run is not known."""


@dataclass(frozen=True)
class Consent:
    """What a person has said about a change that is otherwise refused."""

    keep_progress: bool = False
    yes: bool = False


class Definitions(Protocol):
    """The project's pipelines, as they are defined now. Asking compiles them all."""

    def has_stage(self, dataset: str) -> bool: ...

    def rivals_of(self, stage: StagePlan) -> Sequence[StagePlan]:
        """The other stages that publish to the same place."""


@dataclass(frozen=True)
class Increment:
    """What taking this batch adds to the stage's progress."""

    progress: Mapping[str, Any] = field(default_factory=dict)
    memories: Mapping[str, exp.Query] = field(default_factory=dict)
    replaced_files: Sequence[LoadedFile] = ()
    """Files that were taken before, and whose earlier rows give way to this batch's."""
    other_files: Sequence[Part] = ()
    """Those that were taken before, and are still there as they were."""
    changed_files: Sequence[str] = ()
    """Under a cursor: the files that have come, or been written to, since the last run."""
    horizon: Horizon | None = None
    """Under a cursor: which rows the source may still commit behind it, if the source can tell."""
    retracted: exp.Expr | None = None
    """A condition on the stored rows that were made from rows which the input has lost or changed."""
    outdated: Callable[[Relation], exp.Expr | None] | None = None
    """Gives that condition for quarantined rows too, if this batch takes their place."""
    source_keys: Relation | None = None
    """Under a cursor with `missing: delete`: every key that the source has, as it would be stored."""
    is_current: Callable[[], bool] | None = None
    """Under a cursor with no `order_by`: asks whether the source has one row for each key."""
    emptied_at: Sequence[datetime] = ()
    """From a change log: times at which the table had only the batch's rows of that very time."""
    rebuilds: bool = False
    """Whether the batch was made from the whole input, and so is all that the dataset should have."""
    after_commit: Callable[[], None] = lambda: None
    """Called if this very attempt has committed the batch."""
    irreplaceable: bool = False
    """Whether the source forgets what is committed, so that a full refresh must overwrite no other run."""
    used_window: bool = False
    """Whether user code looked at the window, in a stage that does not say if it is per-window."""


@dataclass(frozen=True)
class Scrubbing:
    """The profile's scrubber, which is loaded when it is first applied to a text."""

    binding: Binding
    patterns: Mapping[str, str]
    apply: Callable[[exp.Expr], exp.Expr]
    searcher: Callable[[], AbstractContextManager[Backend]] | None = None
    """Opens a session that can search a sample for personal data, if the attempt's own cannot."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    id: str
    number: int = 1
    identity: Identity = field(default_factory=own_identity)
    governance: Governance
    stage: StagePlan
    run: Run
    zone: str
    typed_parameters: TypedValues
    backend: Backend
    open_remote: Callable[[], RemoteQueries] | None = None
    """Opens the profile's engine until the attempt ends, if that only computes queries."""
    head: Snapshot
    """The stage's own dataset, as it was when the attempt began. Empty under a full refresh."""
    full_refresh: bool = False
    force: bool = False
    """Whether a person has asked that nothing be taken for unchanged."""
    consent: Consent = Consent()
    dataset_id: str
    """What a broker knows the stage by."""
    source: SourceId | None = None
    inherited: Callable[[str], Inheritance] | None = None
    """If it acquires a model's table: what each column takes over, by its name there."""
    definitions: Definitions
    backfill: bool = False
    confines_rows: bool = False
    inputs: Mapping[str, Input]
    bind_mask_key: Callable[[], str]
    """Makes the key available to `hash` expressions, and returns its id."""
    mask_keys: Callable[[], Sequence[bytes]] = tuple
    """Gives the mask key that the profile or the environment sets, and then a former one."""
    position_key: Callable[[], bytes]
    """Gives the key that encrypts where a load has stopped."""
    scrubbing: Scrubbing
    warn: Callable[[str], None] = lambda message: None
    record: Callable[[Decision], None] = lambda decision: None
    progress: Callable[[int], None] = lambda rows: None
    """Takes the number of rows read so far."""
    check_deadline: Callable[[], None]
    """Raises once the attempt is out of time."""
    scratch: Path
    on_close: Callable[[Callable[[], None]], object]
    """Takes a function to call when the attempt ends."""

    @property
    def handles_protected_values(self) -> bool:
        sees_classes = any(column.classes for each in self.inputs.values() for column in each.columns)
        sees_classes |= bool(self.inherited and self.inherited("*").classes)
        return sees_classes or self.stage.definition.protects_values

    @property
    def may_quote_values(self) -> bool:
        """Whether a message that nobody has cleaned may be shown."""
        return not (self.confines_rows or self.handles_protected_values)

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: value for name, (value, _) in self.typed_parameters.items()}

    def named_values(self, window: Window | None = None) -> dict[str, Any]:
        """Give the parameters and the edges of the window, which is the run's unless another is given."""
        window = window or self.run.window
        return {**self.parameters, "window_start": window.start, "window_end": window.end}

    def object_name(self, values: Mapping[str, Any] | None = None) -> str:
        """Give the stage's `object`, with its placeholders filled from the run or from these values."""
        use = self.stage.definition.acquire or self.stage.definition.publish
        assert use
        escape = in_url if self.stage.sends_requests else in_file_name
        try:
            return fill(use.object, self.named_values() if values is None else values, self.zone, escape)
        except ValueError as error:
            raise TerminalError(f"in `{use.object}`, {error}; give another value") from None
