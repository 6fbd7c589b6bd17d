"""The back end: an engine and the place where it keeps datasets.

The same calls fit engines that own their tables, and engines that write files into a store:

| Call | DuckDB or Spark, with a FileStore | A warehouse |
|---|---|---|
| `head`, `find` | the table's log, then its manifest | a row of a ledger table |
| `load` | a registered Arrow stream | a bulk load into a temporary table |
| `stage` | a private table | a temporary table |
| `commit` | write files, then one fenced log entry | DDL, then DML and a ledger row in one transaction |

Every error that leaves a back end is a StageError whose message holds no row value.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, runtime_checkable

from patternops_core.contracts.errors import StageError
from patternops_core.contracts.manifest import DatasetState, Manifest
from patternops_core.contracts.relation import Relation, Rows
from patternops_core.definition.types import Value

if TYPE_CHECKING:
    import pyarrow as pa
    from sqlglot import exp

TypedValues = Mapping[str, tuple[Value | None, str]]
"""Values by name, each with its neutral type."""


@dataclass(frozen=True)
class Snapshot:
    """A dataset at one commit. It stays the same while others commit."""

    dataset: str
    manifest: Manifest | None
    """None if nothing was ever committed."""
    handle: Any = field(default=None, repr=False, compare=False)

    @property
    def state(self) -> DatasetState:
        return self.manifest.state if self.manifest else DatasetState()


ROWS_IN_A_FILE = 983_040
"""The most that a data file should have, so that changing a few of them rewrites little."""
STORED = "stored"
"""The name by which a condition refers to a stored row."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """What a commit does. Every write mode comes down to rows that go and rows that come.

    Rows that stay take the types in the commit's manifest, which may be wider than they were.
    """

    add: exp.Query | None = None
    """The dataset's columns, `_run_id` and, if it has one, `_source`."""
    as_staged: Relation | None = None
    """Set if `add` is just this relation's rows that are not quarantined, with their values as they are."""
    remove: exp.Expr | None = None
    """A condition on a stored row."""
    replace_all: bool = False
    compact: bool = False
    """Store the same rows in a form that is quicker to read."""
    rewrite: Mapping[str, exp.Expr] | None = None
    """Each column's new value, for every stored row. The rows do not count as changed."""
    rows_of: Snapshot | None = None
    """For `rewrite`: another dataset, whose rows are to become this one's."""
    attachments: Mapping[str, exp.Query] = field(default_factory=dict)


@dataclass(frozen=True)
class Tuned:
    """A query that gives the same rows sooner."""

    query: exp.Query
    steps: tuple[str, ...] = ()
    """What was done, in words for `explain`."""


@dataclass(frozen=True)
class EnginePlan:
    """How an engine would run a query. It holds no row value and no bound value."""

    sql: str
    """In the engine's own dialect."""
    plan: str


@dataclass(frozen=True, kw_only=True)
class DirectWrite:
    """How a scan's valid rows will be stored, if nothing else commits first."""

    valid: exp.Expr
    """Holds for a row that breaks no rule."""
    columns: Mapping[str, str]
    """Those that are stored, with their types."""
    others: Mapping[str, exp.Expr]
    """The value that each of the other columns has in every valid row. If none is given, NULL."""
    run_id: str
    version: int


@runtime_checkable
class WritesDirectly(Protocol):
    """A back end that can spare a large load from being written twice, to staging and to the store."""

    def write_directly(self, query: exp.Query, direct_write: DirectWrite) -> Relation:
        """As `stage`, for a query that goes row by row over loaded rows, and reads each of them once."""


@runtime_checkable
class StacksColumns(Protocol):
    """A back end that can unpivot as it scans, without holding any rows."""

    def stacked(self, texts: exp.Select) -> exp.Select:
        """A row of `_name` and `_value` for each cell of a query of text columns."""


class Ledger(Protocol):
    """The commits of every dataset."""

    def datasets(self, *, unfinished: bool = False) -> list[str]:
        """With `unfinished`, also those of which there is only what a first load has left."""

    def head(self, dataset: str) -> Snapshot:
        """The latest commit."""

    def find(self, dataset: str, key: str) -> Snapshot | None:
        """The last commit with this among its manifest's keys, however long ago."""

    def at(self, dataset: str, manifest_id: int) -> Snapshot | None:
        """A commit that is known to have landed. None if it was pruned, or was made in another store."""

    def history(self, latest: Manifest) -> Iterator[Manifest]:
        """A commit and all before it, newest first. Pruning leaves manifests."""

    def audit_anchor(self) -> str | None:
        """What `set_audit_anchor` was last given."""

    def set_audit_anchor(self, text: str) -> None:
        """Keep the end of the audit log apart from the log itself."""

    def checkpoints(self, dataset: str) -> dict[str, str]:
        """The note of each checkpoint that was kept whole, by its name."""

    def drop_checkpoints(self, dataset: str) -> None: ...

    def is_fragmented(self, snapshot: Snapshot) -> bool:
        """Whether compacting it would help."""

    def prune(self, dataset: str, before: datetime) -> int:
        """Remove what crashes left, and versions superseded before then. Returns the bytes freed."""


class QuerySession(Protocol):
    """What every engine's session does: prepare queries over committed datasets."""

    def bind(self, values: TypedValues) -> None:
        """Give values to `$name` placeholders. A Backend puts them into no SQL text."""

    def read(self, snapshot: Snapshot, since: int = 0) -> Relation:
        """The dataset's columns, then `_run_id` and, if it has one, `_source`.

        `since` leaves out the rows that have not changed after that version.
        """

    def describe(self, query: exp.Query) -> list[tuple[str, str]]:
        """The names of a query's columns, duplicates included, each with the nearest neutral type."""

    def view(self, query: exp.Query, names: Sequence[str | None]) -> Relation:
        """A query, not yet run, with its columns renamed (or left out) and brought to neutral types."""

    def optimise(self, query: exp.Query, sizes: Mapping[str, int]) -> Tuned:
        """Prepare a transform for inputs with these numbers of rows, by relation name. No row may change."""

    def explain(self, query: exp.Query) -> EnginePlan:
        """Plan a query without running it."""

    def interrupt(self) -> None:
        """Stop the running query. Called from another thread."""

    def close(self) -> None: ...


@runtime_checkable
class RemoteQueries(QuerySession, Protocol):
    """The session of an engine that is `queries_only`."""

    def compute(self, relation: Relation) -> Rows:
        """Run a view to its end, and give its rows to the worker, in any order."""


class Backend(QuerySession, Protocol):
    """One session, used by one attempt."""

    @property
    def ledger(self) -> Ledger: ...

    def define(self, function: Callable[[pa.Array], pa.Array]) -> str:
        """The name by which SQL can call a function from texts to texts. It is given a batch at a time."""

    def read_attachments(self, dataset: str, names: Sequence[str]) -> Relation:
        """The rows of all of them, with columns matched by name."""

    def load(self, rows: Rows) -> Relation:
        """Make outside rows queryable. They may be read at once, and do not outlast the session."""

    def stage(self, query: exp.Query) -> Relation:
        """Run a query once, and keep its rows where no reader can see them."""

    def checkpoint(self, dataset: str, name: str, staged: Relation, note: str) -> None:
        """Keep staged rows beyond the attempt, still where no reader can see them."""

    def read_checkpoint(self, dataset: str, name: str) -> Relation: ...

    def release(self, staged: Relation) -> None:
        """Free staged rows that are needed no more."""

    def fetch(self, query: exp.Query) -> tuple[Any, ...]:
        """The one row of a query that measures."""

    def stream(self, query: exp.Query) -> Rows:
        """The rows of a query over committed datasets."""

    def commit(self, head: Snapshot, manifest: Manifest, change: Change) -> None:
        """Make the change and its manifest visible together, or neither.

        Raises CommitConflictError unless `head` is still the dataset's head, and
        UnknownOutcomeError if it cannot tell whether the commit landed.
        """


@runtime_checkable
class ReadsOtherStores(Protocol):
    """A back end whose engine can reach another profile's files by itself."""

    def read_from(self, store: FileStore, snapshot: Snapshot) -> Relation | None:
        """As `read`. None if it cannot reach that store."""


@runtime_checkable
class ReadsSources(Protocol):
    """A back end whose executors can run PatternOps' own readers.

    Tasks and their results are pickled. The result of one that raises an error is None. Both calls raise a
    StageError if the executors can run no task.
    """

    def reaches(self, storage_options: Mapping[str, str] | None) -> bool:
        """Whether executors may be sent to a folder with these credentials. None stands for a disk."""

    def run_tasks(self, tasks: Sequence[Callable[[], object]]) -> list[Any]: ...

    def load_tasks(
        self, schema: pa.Schema, tasks: Sequence[Callable[[], Generator[pa.RecordBatch, None, object]]]
    ) -> tuple[Relation, list[Any]]:
        """As `load`, for the rows that the tasks yield. They are whole only if no result is None."""


@runtime_checkable
class RunsDataFrames(Protocol):
    """A back end that gives a `dataframe` function its inputs, and takes its result. No row moves."""

    def as_frame(self, query: exp.Query) -> Any: ...

    def from_frame(self, frame: object) -> tuple[Relation, list[str]]:
        """Its rows under names of the back end's, and the names that it gave them. It may raise any error."""

    def own_error(self, error: BaseException, *, quoting: bool) -> StageError | None:
        """The error as one of ours, if it is the engine's. With `quoting`, it may quote the query."""


class StagingArea(Protocol):
    """Where an engine on many machines exchanges files with a store. No reader looks there."""

    def storage_options(self) -> dict[str, str] | None:
        """How to reach a remote store, in the terms of the `object_store` crate. They hold credentials."""

    def folder(self) -> AbstractContextManager[str]:
        """The place for a private folder. It is removed on exit or, after a kill, by a later `prune`."""

    def creating(self, file: str) -> AbstractContextManager[BinaryIO]: ...

    def parquet_files(self, folder: str) -> list[str]:
        """Those that an engine wrote straight into a folder, in order."""

    def adopt(self, folder: str, file: str) -> int:
        """Move them to where `file` was to be written, and count their rows.

        Only a commit's rows may lie in more than one.
        """

    def is_empty(self) -> bool: ...

    def clear(self) -> None:
        """Whoever still uses a folder gets a TransientError, and never a part of its files."""


class FileStore(Ledger, Protocol):
    """Keeps datasets as Parquet files, which an engine reads and writes itself."""

    @property
    def location(self) -> str:
        """A path or a URL, with which those of all its files start."""

    @property
    def is_local(self) -> bool:
        """If not, an engine may reach its files through `open_file` and `creating_file`."""

    @property
    def staging_area(self) -> StagingArea: ...

    def open_file(self, file: str) -> BinaryIO:
        """A stream that can seek."""

    def creating_file(self, file: str) -> AbstractContextManager[BinaryIO]:
        """The file appears only if the block ends without an error."""

    def stored_type(self, type_: str) -> str:
        """The neutral type in which files hold values of this one."""

    def data_files(self, snapshot: Snapshot) -> list[str]: ...

    def small_files(self, snapshot: Snapshot) -> list[str]:
        """Data files that are worth joining, and that fit into one."""

    def attachment_file(self, dataset: str, name: str) -> str: ...

    def verify(self, files: Sequence[str], *, pages: bool = False) -> None:
        """Raise an error that names the first damaged Parquet file. Without `pages`, read only footers."""

    def checkpoint_file(self, dataset: str, name: str) -> str:
        """Where a checkpoint's rows lie, or are to be written."""

    def finish_checkpoint(self, dataset: str, name: str, note: str) -> None:
        """Its rows have been written, so it counts from now on."""

    def reserve(self, manifest: Manifest) -> str:
        """Make room for a commit's files, and say where to write its rows. No reader looks there yet.

        More of them can follow in files whose names have `-1`, `-2` and so on before the suffix.
        """

    def commit(self, manifest: Manifest, removed: Sequence[str] | None) -> None:
        """As Backend.commit, for the files that were written. `removed` are data files; None means all."""

    def discard(self, manifest: Manifest) -> None:
        """Remove what was written for a commit that certainly did not land."""

    def check(self) -> str: ...


@runtime_checkable
class FindsDamage(Protocol):
    """A ledger that can check what it has stored, without reading the rows."""

    def damage(self, dataset: str) -> list[str]:
        """Give a message for each missing or damaged file, with its fix."""


class Engine(Protocol):
    def open(self, store: FileStore, scratch: Path, zone: str) -> Backend:
        """Start a session in a time zone. `scratch` is private, and removed afterwards."""

    def check(self) -> str: ...


class RemoteEngine(Protocol):
    """An engine whose provider is `queries_only`."""

    def open(self, store: FileStore, zone: str) -> RemoteQueries:
        """Start a session in a time zone."""

    def check(self) -> str: ...


class WarmEngine(Engine, Protocol):
    """An engine whose provider is `side_by_side`."""

    def kept_warm(self) -> AbstractContextManager[None]:
        """Within the block, sessions may share what is slow to start. They are opened from many threads."""


class Warehouse(Protocol):
    """An engine that keeps the datasets in its own tables, and so takes no store."""

    @property
    def ledger(self) -> Ledger: ...

    def open(self, zone: str) -> Backend:
        """Start a session in a time zone."""

    def check(self) -> str: ...
