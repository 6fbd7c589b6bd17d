"""How a provider describes itself, in a module light enough to import while DAGs are parsed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from patternops_core.contracts.scaling import Sizing
from patternops_core.definition.document import Place
from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Acquire, Publish, Stage

if TYPE_CHECKING:
    from sqlglot import exp

Kind = Literal[
    "platform",
    "engine",
    "store",
    "connection",
    "policy",
    "project",
    "scrubber",
    "suite",
    "sink",
    "network",
    "orchestrator",
]
Ability = Literal[
    "client", "files", "query", "requests", "messages", "rewind", "one_consumer", "keys", "log", "tables"
]
"""`files`: `partition`, `ready` and `incremental: files`. `query`: that, and `incremental.parameter`.

`requests`: it is an EndpointSource, and takes `body` and `per`.
`messages`: it is a MessageSource or a TopicDestination. `rewind`: its messages can be read again.
`one_consumer`: each message goes to only one of those who read.
`client`: it is a ClientSource, which a `use` stage can name as its `connection`.
`keys`: it is a KeyedSource, whose one part is a TablePart. `log`: it is a LogSource.
`tables`: its objects are a database's tables, which a model project may read and build too.
"""
ColumnTypes = Mapping[str, str | None]
"""Neutral types by column, as far as the definitions tell. The key `*` says that there may be more."""


def deferred(reference: str) -> Callable[..., Any]:
    """Wrap the function `module:name`, so that it is imported when it is first called."""
    return lambda *arguments: resolve_name(reference)(*arguments)


class NoOptions(Model):
    """For a provider that takes none."""


@dataclass(frozen=True)
class Site:
    """Where a project lives."""

    root: Path
    home: Path
    protects_values: bool = True
    """False if an engine is opened for a pipeline in which nothing is masked, classified or erased."""

    def folder(self, path: str) -> Path:
        """Resolve a path in the profile against the project's root."""
        return (self.root / Path(path).expanduser()).resolve()


@dataclass(frozen=True, kw_only=True)
class Preset:
    """What a platform stands for, as a profile would say it."""

    engine: dict[str, Any]
    store: dict[str, Any] | None = None
    reason: str
    """Why this engine, for `explain`."""


@dataclass(frozen=True, kw_only=True)
class Provider:
    """What every kind of provider says of itself. An entry point names an instance of a subclass."""

    kind: ClassVar[Kind]
    name: str
    """The `type` by which a profile chooses it."""
    summary: str
    factory: str
    """`module:callable`, imported on first use and called with the options and the Site.

    What it returns has a method `check() -> str`, which raises a StageError if it is unhealthy.
    """
    options: type[Model] = NoOptions
    requires: tuple[str, ...] = ()
    """Top-level modules that must be installed."""
    install: str = ""
    """The command that installs them."""
    tested_on: str = ""
    """The real systems that its tests run on."""
    emulated: str = ""
    """Those for which they have only an emulator."""


@dataclass(frozen=True, kw_only=True)
class ConnectionProvider(Provider):
    """A source or a destination of rows."""

    kind = "connection"
    verbs: tuple[str, ...] = ()
    """What a connection can do: `acquire`, `publish`. What is not listed is refused."""
    review: Callable[[Acquire | Publish], Iterable[tuple[Place, str]]] = lambda use: ()
    """Says what a connection cannot do of one stage's request: the key at fault, and why."""
    can: tuple[Ability, ...] = ()
    """What a connection has besides. A stage that needs what is not listed is refused."""
    local_paths: Callable[[Mapping[str, Any]], Mapping[str, str]] = lambda options: {}
    """The files and folders that it writes on a local disk, by the option's name."""
    locator: str | None = None
    """`module:callable`, which is given the options, the Site and a name, and returns its Location."""


@dataclass(frozen=True, kw_only=True)
class _DatasetProvider(Provider):
    """What stores and engines both say, since an engine may keep the datasets itself."""

    is_shared: Callable[[Mapping[str, Any]], bool] = lambda options: False
    """Whether its tables, by these options with references unresolved, are the same from every machine."""
    local_paths: Callable[[Mapping[str, Any]], Mapping[str, str]] = lambda options: {}
    """The files and folders that it writes on a local disk, by the option's name."""
    side_by_side: bool = False
    """Whether it can serve several stages at once, in one process. Such an engine is a WarmEngine."""
    locator: str | None = None
    """`module:callable`, which is given the options, the Site and a name, and returns its Location."""


@dataclass(frozen=True, kw_only=True)
class StoreProvider(_DatasetProvider):
    """Where datasets are kept."""

    kind = "store"


@dataclass(frozen=True, kw_only=True)
class EngineProvider(_DatasetProvider):
    """What runs the SQL."""

    kind = "engine"
    keeps_datasets: bool = False
    """Whether it is a Warehouse, which keeps datasets in its own tables."""
    queries_only: bool = False
    """Whether it is a RemoteEngine, which only computes the SQL of transforms over committed datasets.

    The embedded engine does all else on the worker, so no source row and no key reaches this one.
    """
    is_a_service: bool = False
    """Whether an engine reaches only a shared store. `patternops test` then uses the embedded one."""
    any_object_storage: bool = False
    """Whether an engine can use a store in GCS or Azure, besides one in S3."""
    sizing: Callable[[Mapping[str, Any]], Sizing | None] = lambda options: None
    """How an engine with these options follows `scaling`. If it does not, bounds are refused."""
    runs_scrub: bool = True
    """Whether an engine searches samples by the SQL of `sql.scrub`. If not, the embedded one does."""
    runs_dataframes: bool = False
    """Whether an engine's back end is a RunsDataFrames."""
    on_one_machine: Callable[[dict[str, Any]], dict[str, Any] | None] = lambda options: options
    """An engine's options for `patternops test`, whose store is a temporary folder; None for DuckDB."""
    review_sql: Callable[[exp.Expr, Mapping[str, ColumnTypes], ColumnTypes], Iterable[tuple[int, str]]] = (
        lambda tree, tables, parameters: ()
    )
    """Says what an engine cannot run with the same meaning: an offset into the SQL, and why.

    A query is given its datasets as `tables`, and a predicate its row under the empty name.
    """
    review_stage: Callable[[Stage], Iterable[tuple[Place, str]]] = lambda stage: ()
    """Says what else of a stage an engine cannot do: the key at fault, and why."""


@dataclass(frozen=True, kw_only=True)
class ProjectProvider(Provider):
    """An outside project of models, such as dbt's."""

    kind = "project"
    engines: tuple[str, ...] = ()
    """The engines beside which a transform can build one of its models."""


@dataclass(frozen=True, kw_only=True)
class ScrubberProvider(Provider):
    """What finds personal data in free text, for `mask: scrub`."""

    kind = "scrubber"
    engines: tuple[str, ...] = ()
    """The engines beside which it runs. With another, its stages are refused."""


@dataclass(frozen=True, kw_only=True)
class SinkProvider(Provider):
    """A receiver of telemetry and notices."""

    kind = "sink"
    switched_on: Callable[[], bool] = lambda: False
    """Whether a sink's own standard settings ask for it, so that no profile has to."""


@dataclass(frozen=True, kw_only=True)
class PlatformProvider(Provider):
    """A few keys that stand for an engine and a store.

    Its factory is called at validation with only the options, as they are written. It returns a Preset, or
    raises a ValueError that says what to fix.
    """

    kind = "platform"


@dataclass(frozen=True, kw_only=True)
class PolicyProvider(Provider):
    """An outside policy engine, which may deny a write or a publication."""

    kind = "policy"


@dataclass(frozen=True, kw_only=True)
class SuiteProvider(Provider):
    """An outside suite of expectations, which become checks."""

    kind = "suite"


@dataclass(frozen=True, kw_only=True)
class NetworkProvider(Provider):
    """What carries the agents' messages."""

    kind = "network"


@dataclass(frozen=True, kw_only=True)
class OrchestratorProvider(Provider):
    """An orchestrator that `patternops up` can start."""

    kind = "orchestrator"
