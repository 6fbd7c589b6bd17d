"""The pipeline file. Docstrings here become the hints that editors show."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from patternops_core.definition.columns import (
    Check,
    Column,
)
from patternops_core.definition.document import Place
from patternops_core.definition.model import Model
from patternops_core.definition.placeholders import names_in
from patternops_core.definition.reading import Read
from patternops_core.definition.requests import QueryValue, names_in_text, texts_in
from patternops_core.definition.scalars import (
    CodeReference,
    Cron,
    Duration,
    Labels,
    Moment,
    Name,
    Names,
    QuarantineLimit,
    RelativeName,
    Text,
    Texts,
    TypeName,
    Zone,
    parse_duration,
)

FORMAT_VERSION = 1
LOCAL_CONNECTION = "local"
TEST_SOURCE = "source"
HISTORY_COLUMNS = ("valid_from", "valid_to")
CHANGE_OPERATION = "change_op"
CHANGE_POSITION = "change_position"
CHANGE_DELETES = f"{CHANGE_OPERATION} = 'd'"
PARENT_PREFIX = "parent_"
VERBS = ("acquire", "transform", "publish", "use", "models")

OnFailure = Literal["halt", "continue", "pass_through"]
Backoff = Literal["fixed", "linear", "exponential"]
Period = Literal["hour", "day", "week", "month"]
WriteMode = Literal["replace", "append", "merge", "window", "history"]
CatchUp = Literal["none", "latest", "all"]


class Schedule(Model):
    """When the pipeline runs, and which stretch of time each run covers."""

    cron: Cron | None = None
    """Minute, hour, day, month and weekday, or `@hourly`, `@daily`, `@weekly`, `@monthly` or `@yearly`."""
    after: Texts = ()
    """Datasets of other pipelines, as `pipeline.stage`. A run starts when all have been updated."""
    on_arrival: bool = False
    """A run starts when a file or a message is there that the pipeline has not taken."""
    poll: Duration | None = None
    """How often `on_arrival` looks. Default 30s."""
    timezone: Zone = "UTC"
    """The zone of the cron expression, of windows, and of SQL."""
    window: Period | None = None
    """Each run covers the last such period before its tick; weeks start on Monday. Without it, a run covers
    the time since the previous tick or, with no `cron`, a day."""
    lookback: Duration | None = None
    """Moves the start of each window back, for late data."""
    start: Moment | None = None
    """No scheduled window starts before this."""
    catch_up: CatchUp | None = None
    """Which missed ticks are run; `all` needs `start`. Default `none`, but it must be stated if a per-window
    stage keeps its rows."""
    late_after: Duration | None = None
    """It is `late` if it has not succeeded this long after a tick or, with no `cron`, its last success."""

    @property
    def poll_seconds(self) -> float:
        return max(1.0, parse_duration(self.poll or "30s").total_seconds())


class Parameter(Model):
    """A typed value that SQL reads as `$name`."""

    shorthand = "type"

    type: TypeName
    """One of the types that a column can have."""
    default: Text | None = None
    """Without a default, every run must give a value."""
    description: Text | None = None
    """Shown in the orchestrator's form."""


class Retry(Model):
    """How transient errors are retried."""

    max: Annotated[int, Field(ge=0, le=10)] | None = None
    """Retries after the first attempt. Default 3."""
    backoff: Backoff | None = None
    """How the wait grows: not at all, by `delay` each time, or by doubling. Default `exponential`."""
    delay: Duration | None = None
    """The wait before the first retry. Default 2s."""
    max_delay: Duration | None = None
    """No wait is longer. Default 10m, or `delay` if that is longer."""


class Quarantine(Model):
    limit: QuarantineLimit | None = None
    """The count or share of quarantined rows above which the stage fails. Rows that a cursor has seen before
    do not count. Default 50%."""


class Policy(Model):
    """A stage's policy overrides the pipeline's, key by key."""

    retry: Retry = Retry()
    timeout: Duration | None = None
    """The longest that one attempt may take. An attempt that is out of time does not commit."""
    quarantine: Quarantine = Quarantine()
    """How many rows may fail before the stage does."""
    on_failure: OnFailure | None = None
    """What the run does once the stage has failed for good. Default `halt`."""


class Write(Model):
    shorthand = "mode"

    mode: WriteMode = "replace"
    """Default `replace`, or `append` for an incremental stage."""
    allow_empty: bool = False
    """Let an empty file or batch, or a parent that is not found, remove or close stored rows."""
    key: Names = ()
    """For `merge` and `history`: the columns that identify a row. Default: a source table's primary key or,
    in `publish`, the dataset's key."""
    order_by: Name | None = None
    """For `merge` and `history`: a key's row with the highest value is the newest. Default: the
    `partition` column, or the cursor unless the key is a table's primary key."""
    delete_when: Text | None = None
    """For `merge`: a predicate that marks a row as the deletion of its key."""
    missing: Literal["keep", "delete"] | None = None
    """For `merge`: what becomes of a stored key that the source no longer has. Default `keep`, but a
    `publish` or an incremental transform follows its input's deletes."""
    column: Name | None = None
    """For `window`: the timestamp or date that places a row in a window. A date counts as its midnight."""


class Incremental(Model):
    """Take only what is new: `files`, `log`, or a mapping with a `cursor`. `messages` goes without saying."""

    shorthand = "by"

    by: Literal["files", "log", "messages"] | None = None
    """`files` takes each file once. `log` takes a snapshot of a table, and then its database's change log."""
    cursor: Name | None = None
    """The watermark: a column that grows. Rows from its last value on are taken, each once."""
    lookback: Duration | None = None
    """How far behind the cursor a row may still arrive."""
    start: Text | None = None
    """Rows before this value are taken only by a backfill."""
    parameter: Text | None = None
    """The endpoint's parameter, or the path in its `body`, that is sent the cursor."""
    changes: str | None = None
    """The dataset of `per`. Only its new and changed rows are asked for, and lost rows' children go."""


class Partition(Model):
    """Read only the dated folders or files of the run's window."""

    column: Name
    """The column that gets the date."""
    format: Text = "%Y-%m-%d"
    """Its format in paths, with %Y, %m, %d and %H."""


class Changes(Model):
    changes: str
    """An input. The SQL is given its new and changed rows, and what it has lost is removed here too."""


class Acquire(Model):
    """Read rows from a connection."""

    from_: Name = Field(default=LOCAL_CONNECTION, alias="from")
    """A connection in the profile. `local` is the pipeline file's folder."""
    object: RelativeName
    """A path or a glob, a table, a topic, or an endpoint. `{name}` is a parameter or a window edge."""
    query: dict[str, QueryValue] = {}
    """Parameters for an endpoint. `$window_start` stands for the run's parameter. A list repeats the key."""
    body: dict[str, Any] | None = None
    """JSON to POST to an endpoint, with `$name` values as in `query`."""
    per: str | None = None
    """A dataset. Each of its rows makes a request, by `{column}` in `object` or `$column` elsewhere."""
    read: Read = Read()
    incremental: Incremental | None = None
    where: Text | None = None
    """A predicate on source values. Rows that do not meet it count as not read, and rows that it cannot judge
    are quarantined. A database is sent its simple comparisons."""
    partition: Partition | None = None
    """Read only the dated folders or files of the run's window. Under `incremental: files`, late files of
    earlier windows are taken too."""
    ready: RelativeName | None = None
    """A marker file, such as `_SUCCESS`. Without it the attempt is retried or, under `incremental: files`
    with no `partition`, the folder is left for a later run."""
    copy_: bool = Field(default=True, alias="copy")
    """If false, no rows are stored. Each reader reads and checks the source again, and fails on a bad row."""

    @property
    def texts(self) -> list[tuple[Place, str]]:
        """Each text in `query` and `body`, with its place."""
        return list(texts_in({"query": self.query, "body": self.body}))

    @property
    def names(self) -> list[str]:
        """The parameters, window edges and columns of a parent that its request takes."""
        others = (name for _, text in self.texts for name in names_in_text(text))
        return list(dict.fromkeys([*names_in(self.object), *others]))


class Transform(Model):
    """Derive rows from other stages with one SELECT, or with a model of an outside project."""

    shorthand = "sql"

    sql: Text | None = None
    """One SELECT in DuckDB's dialect, over stages by name."""
    sql_file: RelativeName | None = None
    """A file beside or below the pipeline file."""
    dataframe: CodeReference | None = None
    """`module:function` that gives the same rows as the SQL. It is used where the engine runs DataFrames."""
    incremental: Changes | None = None
    """Take only what has changed in one input."""
    project: Name | None = None
    """A model project in the profile. The stage's `inputs` feed it."""
    select: Text | None = None
    """The project's model whose rows become the dataset."""


class Models(Model):
    """Build the models of an outside project in its own warehouse, each as a stage of its own."""

    shorthand = "project"

    project: Name
    """A model project in the profile."""
    select: Texts = ()
    """The models to build, in the project's own syntax. Default: all."""
    exclude: Texts = ()
    """The models and tests to leave out, in the same syntax."""
    selector: Text | None = None
    """A selection that the project defines, in place of `select` and `exclude`."""


class Publish(Model):
    """Send a dataset to a connection."""

    dataset: str
    """`stage`, or `pipeline.stage`."""
    to: Name = LOCAL_CONNECTION
    """A connection in the profile. `local` is the pipeline file's folder."""
    object: RelativeName
    """A file, a table or a topic. In a file's path, `{name}` is a parameter or an edge of the window."""
    split_by: Names = ()
    """For files: the columns whose values choose each row's file. `object` has each in braces."""
    write: Write = Write()
    """For a table: how the rows join those that it has."""
    key: Names = ()
    """For a topic: the columns that make each message's key."""
    changes: bool = False
    """For a topic: send inserts, updates and deletions as change events."""


class StageTest(Model):
    """Rows to give a stage, and the rows that it must make of them, in any order."""

    given: dict[str, tuple[dict[str, Text | None], ...]] = {}
    """Flat rows for each dataset that the stage reads, or under `source` for what it acquires. Declared
    columns that they lack are NULL."""
    expect: tuple[dict[str, Text | None], ...] | None = None
    """The rows that it must write, in any order. Only the columns that they name are compared."""
    quarantine: tuple[dict[str, Any], ...] = ()
    """The rows that it must quarantine, with `_reasons` if wanted. Default: none."""
    parameters: dict[Name, Text] = {}
    """Values for the pipeline's parameters."""
    window: Moment | None = None
    """A date or a time in the window that the test is for."""


class Stage(Model):
    """One step, with exactly one of `acquire`, `transform`, `publish`, `use` and `models`."""

    was: Texts = ()
    """Its earlier names, as `stage` or `pipeline.stage`. What they have stored carries over."""
    description: Text | None = None
    """What the stage does."""
    tags: Labels = ()
    """Labels for orchestrators, alerts and a profile's `leave_out` and `scaling`."""
    acquire: Acquire | None = None
    transform: Transform | None = None
    publish: Publish | None = None
    use: Name | None = None
    """The name of a registered stage."""
    models: Models | None = None
    inputs: Texts = ()
    """The datasets that a `use` stage, or a transform's `project`, reads."""
    with_: dict[str, Any] = Field(default={}, alias="with")
    """The options of a `use` stage."""
    connection: Name | None = None
    """The profile's connection that a `use` stage is given. It must be cleared for the stage's inputs."""
    per_window: bool | None = None
    """Whether a `use`, `project` or `models` stage depends on the window. Default: if one is stated."""
    after: Names = ()
    """Stages that must have ended first, though this one does not read them."""
    columns: dict[Name, Column] = {}
    """Types, constraints, classes and masks, by column."""
    other_columns: Literal["keep", "drop", "fail"] = "keep"
    """What becomes of undeclared columns."""
    checks: dict[Name, Check] = {}
    """Rules for rows or for the whole batch, by name."""
    write: Write = Write()
    """How the batch joins the rows that are stored."""
    policy: Policy = Policy()
    tests: dict[Name, StageTest] = {}
    """For `patternops test`."""

    @property
    def verbs(self) -> list[str]:
        return [verb for verb in VERBS if getattr(self, verb) is not None]

    @property
    def incremental(self) -> bool:
        return any(verb and verb.incremental for verb in (self.acquire, self.transform))

    @property
    def project(self) -> str | None:
        return self.transform.project if self.transform else None

    @property
    def dataframe(self) -> str | None:
        return self.transform.dataframe if self.transform else None

    @property
    def runs_outside_code(self) -> bool:
        """If so, nothing is known of how its columns come from its inputs."""
        return bool(self.use or self.project)

    @property
    def has_dataset(self) -> bool:
        return not (self.publish or self.models)

    @property
    def in_place(self) -> bool:
        return self.acquire is not None and not self.acquire.copy_

    @property
    def placeholders(self) -> list[str]:
        """The parameters and window edges in braces in its `object`."""
        use = self.acquire or self.publish
        columns = self.publish.split_by if self.publish else ()
        return [name for name in names_in(use.object) if name not in columns] if use else []

    def parent_columns(self, sent: Sequence[str]) -> list[str]:
        """The columns of a parent that come along if it has them: those sent, and those that it names."""
        declared = [name for name, each in self.columns.items() if not (each.source or each.path)]
        named = [*declared, *(name for name in self.named_columns if name not in self.columns)]
        others = (name.removeprefix(PARENT_PREFIX) for name in named if name.startswith(PARENT_PREFIX))
        return list(dict.fromkeys([*sent, *others])) if sent else []

    @property
    def cursor(self) -> str | None:
        return self.acquire.incremental.cursor if self.acquire and self.acquire.incremental else None

    @property
    def ordering(self) -> set[str]:
        """The columns by which its rows are told to be newer or older."""
        return set(filter(None, (self.cursor, self.write.order_by)))

    @property
    def changes(self) -> str | None:
        """The input whose changes a transform takes."""
        return self.transform.incremental.changes if self.transform and self.transform.incremental else None

    @property
    def applies_changes(self) -> bool:
        return self.write.delete_when == CHANGE_DELETES and self.write.order_by == CHANGE_POSITION

    @property
    def write_mode(self) -> WriteMode:
        return "append" if self.incremental and "mode" not in self.write.model_fields_set else self.write.mode

    @property
    def takes_messages(self) -> bool:
        incremental = self.acquire and self.acquire.incremental
        return bool(incremental and incremental.by == "messages")

    @property
    def reads_log(self) -> bool:
        incremental = self.acquire and self.acquire.incremental
        return bool(incremental and incremental.by == "log")

    @property
    def mirrors_table(self) -> bool:
        """Whether it follows a table's rows, and their deletion, one increment at a time."""
        return self.reads_log or bool(self.cursor and self.write.missing == "delete")

    @property
    def named_columns(self) -> list[str]:
        """Those that its write, cursor and checks name outside of predicates."""
        write, checks = self.write, self.checks.values()
        names = [
            *write.key,
            write.order_by,
            write.column,
            self.cursor,
            *(name for each in checks for name in each.unique),
        ]
        names += [part.column for each in checks for part in (each.references, each.freshness) if part]
        return list(filter(None, names))

    @property
    def output_mode(self) -> WriteMode:
        """How it writes its dataset or, for `publish`, its destination."""
        return self.publish.write.mode if self.publish else self.write_mode

    @property
    def predicates(self) -> dict[tuple[str, ...], str]:
        """Every condition on a row, by its place in the stage."""
        found: dict[tuple[str, ...], str | None] = {
            ("acquire", "where"): self.acquire.where if self.acquire else None,
            ("write", "delete_when"): self.write.delete_when,
            ("publish", "write", "delete_when"): self.publish.write.delete_when if self.publish else None,
            **{
                ("checks", name, key): text
                for name, check in self.checks.items()
                for key, text in check.row_sql.items()
            },
        }
        return {place: text for place, text in found.items() if text is not None}

    @property
    def protects_values(self) -> bool:
        return any(column.is_protected for column in self.columns.values())


class Pipeline(Model):
    """A PatternOps pipeline."""

    version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION
    """The version of this file format."""
    pipeline: Name
    """The name: Airflow's DAG id, and the first part of each Dagster asset key."""
    was: Names = ()
    """Its earlier names. What they have stored carries over."""
    description: Text | None = None
    """What it is for. Pages and orchestrators show it."""
    owner: Text | None = None
    """The person or team that answers for it. Alerts can be routed by it."""
    tags: Labels = ()
    """Labels for orchestrators, alerts and a profile's `leave_out`."""
    schedule: Schedule = Schedule()
    parameters: dict[Name, Parameter] = {}
    """Typed values that a run may give. With a schedule, each needs a default."""
    policy: Policy = Policy()
    """Retries, timeouts and limits, for all stages."""
    stages: Annotated[dict[Name, Stage], Field(min_length=1)]
    """The steps, by name. Their order comes from what each reads."""
