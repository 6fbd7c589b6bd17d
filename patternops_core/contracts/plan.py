"""The Plan: all that a runner needs, as plain data. It holds references to secrets, never their values."""

import hashlib
import json
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from patternops_core.contracts.data import Data
from patternops_core.contracts.environment import Binding, Environment, Placement, Pool
from patternops_core.contracts.stage_metadata import NEED
from patternops_core.definition.columns import NO_CLASS
from patternops_core.definition.pipeline import Backoff, OnFailure, Pipeline, Schedule, Stage
from patternops_core.definition.scalars import Labels
from patternops_core.definition.scaling import Bounds

Verb = Literal["acquire", "transform", "publish", "use", "models"]


class StagePolicy(Data):
    max_retries: int = 3
    backoff: Backoff = "exponential"
    delay: timedelta = timedelta(seconds=2)
    max_delay: timedelta = timedelta(minutes=10)
    timeout: timedelta | None = None
    quarantine_limit: str = "50%"
    on_failure: OnFailure = "halt"


class PlannedColumn(Data):
    """An output column, as far as the definitions tell."""

    name: str
    type: str | None = None
    classes: tuple[str, ...] = ()
    field_classes: tuple[tuple[str, str], ...] = ()
    mask: str | None = None
    description: str | None = None


class PlannedCheck(Data):
    name: str
    """A check's own name, or `column.constraint`."""
    description: str


class Strategy(Data):
    """Which form of a transform runs."""

    kind: Literal["sql", "dataframe"]
    reason: str


def _need(text: str) -> str:
    if not NEED.fullmatch(text):
        raise ValueError(f"write `{text}` as `module:NAME`, `program:NAME`, `env:NAME` or `column:NAME`")
    return text


class StageMetadata(Data):
    """What the `@stage` above a `use` stage's function says."""

    description: str | None = None
    tags: Labels = ()
    needs: tuple[Annotated[str, AfterValidator(_need)], ...] = ()
    on_failure: OnFailure | None = None

    def needed(self, kind: str) -> list[str]:
        return [found[2] for found in map(NEED.fullmatch, self.needs) if found and found[1] == kind]


class Table(Data):
    """A table or a view in a warehouse."""

    database: str | None = None
    """None if only a secret would tell."""
    schema_name: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema_name}.{self.name}" if self.schema_name else self.name

    @property
    def key(self) -> str:
        """Warehouses differ on case, so it is ignored."""
        return str(self).lower()

    def may_be(self, other: "Table") -> bool:
        databases = {each.database.lower() for each in (self, other) if each.database}
        return self.key == other.key and len(databases) < 2


class FailuresTable(Data):
    """A table in which a project's test stores the rows that fail it."""

    table: Table
    reads: tuple[Table, ...]


class ModelTest(Data):
    """A project's test of rows that are built already, whose failure halts."""

    node: str
    name: str
    """That of its check."""
    stage: str
    """The stage that runs it."""
    tables: tuple[Table, ...]
    """Those that may not be acquired until it has passed."""


class ModelPlan(Data):
    """One of the stages that `models` expands to."""

    group: str
    """The stage that was written."""
    node: str
    """The project's id for what it builds."""
    kind: Literal["model", "seed", "snapshot", "function", "start", "end"]
    """`start` and `end` run the project's hooks. `end` also has the tests that belong to no model."""
    materialized: str = ""
    table: Table | None = None
    reads: tuple[Table, ...] = ()
    behind: tuple[Table, ...] = ()
    """What those of `reads` are made from that this pipeline does not build."""
    checked: tuple[Table, ...] = ()
    """What its checks read, and what lies behind that."""
    failures_tables: tuple[FailuresTable, ...] = ()
    appends: bool = False
    """Whether building it twice may add the same rows twice."""
    full_refresh: bool | None = None
    """The model's own choice, which overrides the run's."""
    checks_before: dict[str, str] = {}
    """The project's id for each check that must pass before the build, by the check's name."""
    checks_after: dict[str, str] = {}
    tests: tuple[ModelTest, ...] = ()
    """Those of both that decide whether a table may be acquired."""
    tested_by: tuple[ModelTest, ...] = ()
    """The tests that its table must pass after each build, whichever stages run them."""
    uses_window: bool = False
    """Whether its own code reads the window's variables."""
    code: str = ""
    owner: str | None = None
    checksum: str
    outline: str
    """As in the graph that it was planned from."""
    threads: int = 1
    """How many of the project's models the local runner builds at once."""

    @property
    def keeps_rows(self) -> bool:
        """Whether its table may hold rows of earlier builds."""
        return self.materialized not in ("table", "view", "seed")

    @property
    def meaning(self) -> str:
        return json.dumps({"model": self.node, "sql": self.code, "checksum": self.checksum})


class StagePlan(Data):
    name: str
    dataset: str
    """`pipeline.stage`. A `publish` or `models` stage has the name, but no data."""
    verb: Verb
    definition: Stage
    fingerprint: str
    """Changes when the stage's definition or its SQL does."""
    policy: StagePolicy
    inputs: tuple[str, ...] = ()
    """The datasets that its rows come from."""
    referenced: tuple[str, ...] = ()
    """The datasets that its checks refer to."""
    in_place: dict[str, "StagePlan"] = {}
    """Those of both that are `copy: false`, with the stage that reads and checks each."""
    upstream_classes: dict[str, str] = {}
    """Each class that is declared here or upstream, by `pipeline.stage.column`, masked or not."""
    input_types: dict[str, dict[str, str]] = {}
    """For its tests: the known column types of each dataset that it reads."""
    sql: str | None = None
    strategy: Strategy | None = None
    """For a stage that has SQL."""
    connection: Binding | None = None
    placement: Placement | None = None
    """If the profile has zones."""
    project: Binding | None = None
    model: ModelPlan | None = None
    table_writers: tuple[str, ...] = ()
    """The stages of this pipeline that build, test or publish the tables that it reads."""
    may_inherit_classes: bool = False
    """Whether it acquires a table that a model or a `publish` may have written, with their classes."""
    code: str | None = None
    """A `use` stage's function, as `module:function`."""
    metadata: StageMetadata | None = None
    profile_options: dict[str, Any] = {}
    """What the profile adds to a `use` stage's `with`."""
    columns: tuple[PlannedColumn, ...] = ()
    columns_complete: bool = False
    checks: tuple[PlannedCheck, ...] = ()
    uses_window: bool = False
    """Whether its own definition names the window: in SQL, `object`, `partition`, `query` or its write."""
    sends_requests: bool = False
    """Whether its `object` is an endpoint, and so part of a URL."""
    sent_columns: tuple[str, ...] = ()
    """With `per`: the columns of its one input that go into its requests."""
    per_window: bool = False
    """Whether its rows depend on the run's window, by its own definition or through its inputs."""
    window_batches: dict[str, Schedule] = {}
    """The datasets that it reads which hold one window at a time, each with its pipeline's windows."""
    to_topic: bool = False
    """Whether it publishes messages. A topic keeps what it was sent, whatever the mode."""
    former_names: tuple[str, ...] = ()
    """What its dataset may have been called, by `was`."""
    renamed_columns: dict[str, tuple[str, ...]] = {}
    """Its columns' earlier names, by `was` here or on the columns that they copy."""
    declared_texts: tuple[str, ...] = ()
    """Its columns that are declared as text, here or in the stages that they are copied from."""
    row_by_row: bool = False
    """For `incremental: {changes}`: whether each row of its result comes from one row of that input."""
    grows: bool = False
    """Whether its dataset keeps earlier runs' rows, or is a plain view of one that does."""
    feeds_accumulator: bool = False
    """Whether a later stage adds this run's own rows of it to what that stage keeps."""
    watchable: bool = False
    """Whether it can be told, without a run, that a file or a message has arrived for it."""

    @property
    def pipeline(self) -> str:
        return self.dataset.partition(".")[0]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.inputs, *self.referenced]))

    @property
    def holds_one_window(self) -> bool:
        """Whether its dataset is the batch of one window, which the next window's batch replaces."""
        return self.per_window and self.definition.has_dataset and self.definition.write_mode == "replace"

    @property
    def accumulates_batches(self) -> bool:
        """Whether it adds each run's input to what it keeps, so that no other run's will do."""
        stage = self.definition
        write = stage.publish.write if stage.publish else stage.write
        return self.to_topic or (stage.output_mode != "replace" and write.missing != "delete")

    @property
    def can_rebuild(self) -> bool:
        """Whether it takes an input's changes in such a way that the whole input gives the same rows."""
        stage = self.definition
        by_window = (
            bool(stage.changes) and dataset_name(stage.changes or "", self.pipeline) in self.window_batches
        )
        keeps = by_window or stage.write.missing == "keep" or stage.write_mode == "history"
        return self.row_by_row and not (keeps or stage.dataframe)

    @property
    def removes_others_rows(self) -> bool:
        """Whether it publishes in a way that leaves no room for another stage's rows."""
        publish = self.definition.publish
        return bool(publish and publish.write.mode not in ("append", "merge"))

    @property
    def appends_every_run(self) -> bool:
        """Whether a second run for one window brings that window's rows again, and can replace none."""
        stage = self.definition
        return self.per_window and stage.output_mode == "append" and not stage.incremental

    @property
    def pool(self) -> Pool | None:
        if self.placement:
            return self.placement.pool
        return self.connection.pool if self.connection else None

    @property
    def meaning(self) -> str:
        return self.model.meaning if self.model else meaning_of(self.definition, self.sql, self.code)

    @property
    def place(self) -> str | None:
        """Its source or its destination, as `connection: object`."""
        if self.model and self.model.table:
            return self.place_of(self.model.table)
        use = self.definition.acquire or self.definition.publish
        return f"{self.connection.name}: {use.object}" if use and self.connection else None

    def place_of(self, table: Table) -> str:
        """Name a table in a model's warehouse, by the connection if its project has one."""
        warehouse = self.connection or self.project
        assert warehouse
        return f"{warehouse.name}: {table}"

    @property
    def sends(self) -> bool:
        """Whether it can send its inputs to its connection, and change what is there."""
        return self.connection is not None and self.verb in ("publish", "use")

    @property
    def summary(self) -> str:
        if self.project and (model := self.model):
            if model.table:
                return f"builds the {model.kind} {model.table} of the project {self.project.name}"
            what = "hooks" if model.kind == "start" else "hooks, and remaining tests,"
            return f"runs the {what} that {model.kind} a build of the project {self.project.name}"
        if acquire := self.definition.acquire:
            each = f", for each row of {self.inputs[0]}" if acquire.per and self.inputs else ""
            return f"acquires {acquire.object} from {acquire.from_}{each}"
        if publish := self.definition.publish:
            return f"publishes {self.inputs[0]} to {publish.to} as {publish.object}"
        if self.project and (transform := self.definition.transform):
            return f"builds the model {transform.select} of the project {self.project.name}"
        if self.code:
            on = f" with {self.connection.name}" if self.connection else ""
            return f"runs {self.definition.use} ({self.code}){on}"
        return f"transforms {', '.join(self.inputs)}" if self.inputs else "runs SQL"

    @property
    def stages_read(self) -> list[str]:
        """The stages of this pipeline whose datasets or tables it reads."""
        prefix = f"{self.pipeline}."
        own = [dataset.removeprefix(prefix) for dataset in self.reads if dataset.startswith(prefix)]
        return [*own, *self.table_writers]

    @property
    def waits_for(self) -> list[str]:
        return list(dict.fromkeys([*self.stages_read, *self.definition.after]))


class Upstream(Data):
    """What a pipeline knows of another whose dataset it reads or follows."""

    windows: Schedule
    has_windows: bool
    """If not, its runs cover no stretch of time that matters to their rows."""
    partitioned: bool
    """Whether the dataset's own stage is per-window."""


class Plan(Data):
    file: Path
    definition: Pipeline
    environment: Environment
    stages: dict[str, StagePlan]
    """Each stage comes after all that it waits for. The profile may leave none."""
    left_out: dict[str, str] = {}
    """The stages that the profile leaves out, each with the reason."""
    windows: Schedule = Schedule()
    """What its windows are computed from: its own schedule, or that of a pipeline upstream."""
    upstream: dict[str, Upstream] = {}
    """By each dataset of another pipeline that it reads or follows."""
    project_stamps: dict[str, str] = {}
    """By one stage that each `models` has made: a digest of what its project's graph was read from."""
    warnings: tuple[str, ...] = ()
    """What `validate` points out, though the pipeline may run."""

    @property
    def name(self) -> str:
        return self.definition.pipeline

    @property
    def upstream_pipelines(self) -> set[str]:
        datasets = [
            *self.definition.schedule.after,
            *(each for stage in self.stages.values() for each in stage.reads),
        ]
        return {dataset.partition(".")[0] for dataset in datasets} - {self.name}

    @property
    def has_windows(self) -> bool:
        """Whether it states a window, or has a per-window stage."""
        return bool(self.definition.schedule.window) or any(each.per_window for each in self.stages.values())

    @property
    def sees_window(self) -> bool:
        """Whether the window can change any result. User code is always given it."""
        return any(
            each.per_window or each.definition.runs_outside_code or each.definition.dataframe or each.model
            for each in self.stages.values()
        )

    @property
    def protects_values(self) -> bool:
        """Whether a column is masked or classified, in this pipeline or upstream of it."""
        stages = [each for own in self.stages.values() for each in (own, *own.in_place.values())]
        return any(
            each.definition.protects_values
            or each.may_inherit_classes
            or set(each.upstream_classes.values()) - {NO_CLASS}
            for each in stages
        )

    def skippable_stages(self) -> set[str]:
        """Those that may yield nothing while the run goes on: fail-soft stages, and all that read them."""
        found: set[str] = set()
        for stage in self.stages.values():
            if stage.policy.on_failure != "halt" or found.intersection(stage.stages_read):
                found.add(stage.name)
        return found

    def owner_of(self, stage: StagePlan) -> str | None:
        return (stage.model and stage.model.owner) or self.definition.owner

    def bounds_of(self, stage: StagePlan) -> Bounds | None:
        scaling = self.environment.scaling
        return scaling.bounds_for((*self.definition.tags, *stage.definition.tags)) if scaling else None

    def ancestors(self, stage: str) -> set[str]:
        found = set(self.stages[stage].waits_for)
        for earlier in reversed(self.stages.values()):
            if earlier.name in found:
                found.update(earlier.waits_for)
        return found


def meaning_of(stage: Stage, sql: str | None, code: str | None) -> str:
    """All of a stage that decides its rows, as JSON."""
    beside = {"description", "tags", "policy", "after", "tests", "per_window", "was"}
    found = {
        "stage": stage.model_dump(mode="json", exclude=beside, exclude_unset=True),
        "sql": sql,
        "code": code,
        "expectations": {
            name: each.model_dump(mode="json", exclude_defaults=True)
            for name, each in stage.checks.items()
            if each.suite
        },
    }
    return json.dumps({key: value for key, value in found.items() if value})


def fingerprint_of(meaning: str) -> str:
    return hashlib.sha256(meaning.encode()).hexdigest()[:32]


def dataset_name(reference: str, pipeline: str) -> str:
    """`stage` or `pipeline.stage`, as the latter."""
    return reference if "." in reference else f"{pipeline}.{reference}"
