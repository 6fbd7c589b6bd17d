"""The immutable description of a commit. It, not Echo's database, is the authority on what happened."""

import secrets
from datetime import datetime
from typing import Any

from patternops_core.contracts.audit import Act, AuditEvent, Identity
from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.relation import RUN_ID, SOURCE
from patternops_core.contracts.results import CheckResult, Counts, ProjectBuild, StoredColumn
from patternops_core.definition.pipeline import WriteMode

MANIFEST_FORMAT = 2
"""Format 1 lacks some keys, and each of those has a default that says "not known"."""
KEYED_STATE = ("deletions", "windows", "confirmed")
"""Deduplication state that holds the dataset's own keys, and so follows its erasures, masks and renames."""
ERASED_PEOPLE = "_erased.people"
"""The dataset that lists them. No pipeline's name starts with an underscore."""
QUARANTINE_ROW = "_row"
"""The id of a quarantined row. It stays the same until the row is released."""

_RANDOM_BITS = 31


class QuarantineBatch(Data):
    """The rows that one run quarantined."""

    attachment: str
    run_id: str
    rows: int
    held_at: datetime
    window: Window
    parameters: dict[str, str]
    masks: dict[str, str]
    """The masks that the stage put on these rows."""
    mask_key_id: str | None
    masked_rules: dict[str, str]
    """A digest of each rule on a masked column, as it was when it judged these rows."""
    conventions: dict[str, str]
    """Each column's decimal mark or date order in these rows, or `mixed` if their files differed."""
    version: int
    """Of the commit that first quarantined them."""
    breach: bool = False
    """Its batch was rejected. It lasts until the next commit."""
    current: bool = True
    """False once the rows that it came with have been replaced."""

    @property
    def replayable(self) -> bool:
        return self.current and not self.breach


class LogPosition(Data):
    """How far a database's change log has been read."""

    connection: str
    slot: str
    table: str
    selection: str
    """A digest of what decided which rows and columns were taken."""
    readmitted: int
    """The last version of the list of erased people in which someone had been let in again."""
    at: str
    """In the provider's own terms."""


class Progress(Data):
    """How far an incremental stage has come."""

    cursor: str | None = None
    floor: str | None = None
    """Rows below it are taken to have been seen. Those at or above it are remembered one by one."""
    digest_columns: tuple[str, ...] = ()
    """The columns by which they are remembered."""
    digest_key_id: str | None = None
    edits_confirmed_at: str | None = None
    """The cursor at which a person confirmed that the source still holds the same data."""
    has_replays: bool = False
    """Whether a replay has appended rows, which the cursor remembers only as they were quarantined."""
    watermark: str | None = None
    """No transaction in the source, other than those listed here, writes a cursor value below it."""
    running_transactions: dict[str, str | None] = {}
    """The lowest cursor value that each may commit, or None if it may commit any."""
    prepared_transactions: dict[str, str | None] = {}
    """The same for those that wait for a two-phase commit."""
    consumed: tuple[int, int] | None = None
    """The origin and version of the input whose changes were last taken."""
    follows_deletes: bool = False
    """Whether the rows were made with that input's deletions applied. Format 1 only ever added them."""
    windows: tuple[Window, ...] | None = None
    """The stretches of time whose partitions have been looked for."""
    position: str | None = None
    """How far a topic has been read, or a digest of the files that were there."""
    log: LogPosition | None = None
    table_columns: tuple[str, ...] = ()
    """A source table's columns in their order, if a rename there could expose a protected one."""
    memories: dict[str, str] = {}
    """Deduplication state by kind: `files`, `file_cursors`, `rows`, `recent_rows`, `messages` and so on."""


class LastBatch(Data):
    run_id: str
    version: int
    now: datetime | None = None
    """The time that its SQL saw."""
    fresher: int | None = None
    """An earlier commit that was made from newer inputs, if an old run has committed this one since."""
    used_window: bool = False
    """Whether user code looked at the window to make it, in a stage that does not say if it is per-window."""


class InPlace(Data):
    """What a `copy: false` stage was run with, so that a reader can ask its source the same."""

    zone: str
    now: datetime
    parameters: dict[str, tuple[str, str]]
    """Each as text, with its type."""


class SourceId(Data):
    """Where an incremental stage reads, whatever its connection is called or logs in with."""

    place: str
    """For messages: `connection: object`."""
    digests: tuple[str, ...] = ()
    """Of each way to name it, such as an absolute path and one within the project. One in common will do."""
    parameters: dict[str, str] = {}
    """A digest of the value of each parameter in `query`, `body` or `where`. Older manifests have none."""
    reading: dict[str, tuple[str, ...]] = {}
    """Digests of each key that decides which rows are taken, or what they mean. One in common will do."""

    def changed_parameters(self, other: "SourceId") -> list[str]:
        return [name for name, each in self.parameters.items() if other.parameters.get(name, each) != each]


class NewestWindow(Data):
    end: datetime
    committed_at: datetime


class Purge(Data):
    """Says that the versions before a commit hold values which must not be kept."""

    version: int = 0
    """That commit's."""
    masks: dict[str, str | None] = {}
    """The columns that lacked a mask, each with the one that its copies can be given, if there is one."""
    last_clear: int = 0
    """The last version that lacked one."""


class Suppression(Data):
    """How to read the list of erased people, which holds only keyed digests."""

    keys: dict[str, str]
    """The digests' key, encrypted under each mask key by that key's id, or as it is under no id."""
    scopes: dict[str, tuple[str, ...]] = {}
    """The columns to which each group of digests applies."""


class DatasetState(Data):
    """A dataset, as a commit leaves it."""

    id: str | None = None
    """What receipts and brokers know it by. It survives renames. None stands for the dataset's name."""
    former_names: tuple[str, ...] = ()
    removed: bool = False
    """Whether it was dropped or renamed, and nothing has been committed under this name since."""
    renamed_to: str | None = None
    profile: str | None = None
    source: SourceId | None = None
    mode: WriteMode | None = None
    """How its rows were written."""
    newest_window: NewestWindow | None = None
    """Of all that a per-window stage has committed."""
    origin: int | None = None
    """The manifest that began it, or began it anew. None until a batch has been accepted."""
    total_rows: int = 0
    columns: tuple[StoredColumn, ...] = ()
    source_names: dict[str, str] = {}
    """For each column that was ever acquired, its name in the source. No other name is given that column."""
    has_source: bool = False
    mask_key_id: str | None = None
    """Tells one mask key from another, and gives neither away."""
    quarantine: tuple[QuarantineBatch, ...] = ()
    progress: Progress = Progress()
    terms: dict[str, str] = {}
    """The keys of the definition that later batches must keep to, such as `write.key`."""
    rows_taken_back: int = 0
    """The last version in which rows were removed other than by key, perhaps to come again."""
    rows_deleted: int = 0
    """The last version in which a key may have been deleted."""
    undone: tuple[tuple[int, int], ...] = ()
    """For each restore, here or upstream: the first version that it undid, and the one that did."""
    rows_erased: int = 0
    """How many rows erasures have removed."""
    batch: LastBatch | None = None
    """For a dataset that each run replaces: the commit that last did."""
    oldest_inputs: dict[str, int] = {}
    """For each dataset upstream, the oldest version that any of its rows may come from."""
    in_place: InPlace | None = None
    """If set, no rows are stored."""
    former_columns: dict[str, tuple[str, ...]] = {}
    """Each column's earlier names, even once `was` has been removed."""
    masks: dict[str, str] | None = None
    """The masks that the stage declared for its last batch. None if that was not recorded."""
    awaits_rebuild: bool = False
    """Whether its rows were derived from values that have since been erased or masked."""
    unmasked: tuple[str, ...] = ()
    """The columns that were computed from values which have since been masked."""
    purge: Purge | None = None
    suppression: Suppression | None = None

    @property
    def has_data(self) -> bool:
        return self.origin is not None

    @property
    def restored(self) -> int:
        """The last version that undid earlier ones."""
        return self.undone[-1][1] if self.undone else 0

    def has_undone(self, version: int) -> bool:
        return any(first <= version < end for first, end in self.undone)

    @property
    def attachments(self) -> list[str]:
        return [*(batch.attachment for batch in self.quarantine), *self.progress.memories.values()]


class Manifest(Data):
    format: int = MANIFEST_FORMAT
    dataset: str
    id: int
    parent: int | None
    action: Act
    identity: Identity
    place: str | None = None
    """The source of an acquired batch."""
    part: str | None = None
    """A digest of what chose one table within that source, such as a sheet."""
    detail: str | None = None
    mode: WriteMode | None
    """None if no batch was accepted. An amendment repeats its parent's run, window and definition."""
    run_id: str
    window: Window
    attempt_id: str
    committed_at: datetime
    definition: str
    """The stage's fingerprint."""
    inputs: dict[str, int]
    counts: Counts
    checks: tuple[CheckResult, ...]
    build: ProjectBuild | None = None
    notes: dict[str, Any]
    passed_through: bool
    continues: tuple[str, int] | None = None
    """For a rename: the dataset and the commit whose rows this one carries over."""
    renamed_columns: dict[str, str] = {}
    """For a rename: each column's new name, by its old one."""
    restores: int | None = None
    """The commit whose rows and progress it brings back. Those in between are undone."""
    deferred: dict[str, str] = {}
    """The inputs that were read from another profile's store, each with that profile."""
    reuse_key: str | None = None
    """A digest of all that decided its batch. None if the same again might give other rows."""
    reuses: str | None = None
    """The run whose result it repeats, without reading or writing a row."""
    same_rows_as: int | None = None
    """The earliest commit since which the rows and the columns have not changed, if that is another."""
    parameters: dict[str, str] = {}
    """For a per-window stage: a digest of each parameter's value."""
    repeats_window: bool = False
    """For a per-window stage: whether an earlier commit had the same window."""
    state: DatasetState

    @property
    def author(self) -> str:
        """The run whose id its batch's rows have."""
        return self.reuses or self.run_id

    @property
    def rows_id(self) -> int:
        """Two commits that agree in it have the same rows and columns."""
        return self.same_rows_as or self.id

    @property
    def version(self) -> int:
        return version_of(self.id)

    @property
    def audit_event(self) -> AuditEvent:
        by_run = self.mode is not None or self.action == "rejection"
        of_run = ("run_id", "window", "definition", "inputs", "counts") if by_run else ()
        deferred = (f"{name} from the profile `{profile}`" for name, profile in self.deferred.items())
        return AuditEvent(
            **{
                name: getattr(self, name)
                for name in ("action", "identity", "dataset", "version", "place", *of_run)
            },
            detail="; ".join(filter(None, [self.detail, *deferred])) or None,
            at=self.committed_at,
            manifest=self.id,
            stage=self.dataset if by_run else None,
        )

    @property
    def keys(self) -> tuple[str, ...]:
        """What a ledger finds it by."""
        return (self.run_id, window_key(self.window)) if self.mode else ()


def window_key(window: Window) -> str:
    """No run id has a line end in it."""
    return f"{window.start.timestamp()}\n{window.end.timestamp()}"


def next_manifest_id(parent: int | None) -> int:
    """An id that grows with each commit, differs between racing writers, and fits a 64-bit integer."""
    return (version_of(parent or 0) + 1) << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)


def version_of(manifest_id: int) -> int:
    return manifest_id >> _RANDOM_BITS


def attachment_name(manifest_id: int, purpose: str) -> str:
    """An attachment is a small immutable table that is committed together with a manifest."""
    return f"{manifest_id}-{purpose}"


def row_types(state: DatasetState) -> dict[str, str]:
    hidden = (RUN_ID, SOURCE) if state.has_source else (RUN_ID,)
    return {each.name: each.type for each in state.columns} | dict.fromkeys(hidden, "text")
