"""Remembers the last build of each table in a warehouse, and which attempts are reading it.

A project writes a table before it tests it, and its tables have no versions. Only this record tells a reader,
in any pipeline, whether the rows have passed their tests and which window they are for.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import Connection, select

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.plan import Table
from patternops_core.contracts.results import Status
from patternops_core.echo import tables
from patternops_core.echo.database import Database
from patternops_core.echo.marks import LockedMarks


class StageRun(Data):
    """One stage in one run."""

    pipeline: str
    run_id: str
    stage: str

    def __str__(self) -> str:
        return f"{self.pipeline}.{self.stage}"


class OpenTest(Data):
    """A test that a table's rows have not passed."""

    name: str
    host: StageRun
    """The stage that runs it, which may be that of another model."""
    has_failed: bool = False


class HeldWindow(Data):
    window: Window
    kind: str
    """What its pipeline's windows are, in words. Only windows of one kind are compared."""


class TableBuild(Data):
    table: Table
    server: str | None
    """None if the project has no connection that would tell."""
    writer: StageRun
    attempt_id: str
    is_model: bool = True
    """Otherwise a `publish` has written it."""
    is_finished: bool = False
    origin: str = ""
    """The run that last began the table anew."""
    holds: HeldWindow | None = None
    """Set if its rows are those of one window, which the next build replaces."""
    shows: tuple[Table, ...] = ()
    """For a view: the tables that it reads."""
    open_tests: dict[str, OpenTest] = {}
    """By the project's id."""

    def is_of(self, table: Table, server: str | None) -> bool:
        return self.table.may_be(table) and (self.server == server or None in (self.server, server))


class _Stored(Data):
    format: int = 1
    builds: tuple[TableBuild, ...] = ()


class _Reader(Data):
    stage: StageRun
    attempt_id: str
    keys: tuple[str, ...]


class TableBuilds:
    """The records, within one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._marks = connection, LockedMarks(connection)

    def of(self, table: Table, server: str | None) -> TableBuild | None:
        return next((each for each in self.named(table) if each.is_of(table, server)), None)

    def behind(self, read: Iterable[Table], server: str | None) -> list[TableBuild]:
        """Give the builds of these tables and, through views, of the tables that they show."""
        found = [build for table in read if (build := self.of(table, server))]
        for view in found:
            shown = (self.of(table, view.server) for table in view.shows)
            found += [each for each in shown if each and each not in found]
        return found

    def every(self) -> list[TableBuild]:
        stored = map(_Stored.model_validate_json, self._marks.starting_with("build "))
        return [build for each in stored for build in each.builds]

    def keep(self, build: TableBuild) -> None:
        self.replace(build, build)

    def replace(self, old: TableBuild, new: TableBuild | None) -> None:
        others = [each for each in self.named(old.table) if not each.is_of(old.table, old.server)]
        stored = _Stored(builds=(*others, *([new] if new else ())))
        self._marks.set(f"build {old.table.key}", stored.model_dump_json())

    def named(self, table: Table) -> tuple[TableBuild, ...]:
        text = self._marks.get(f"build {table.key}")
        return _Stored.model_validate_json(text).builds if text else ()

    def add_reader(self, stage: StageRun, attempt_id: str, builds: Iterable[TableBuild]) -> None:
        reader = _Reader(stage=stage, attempt_id=attempt_id, keys=tuple(each.table.key for each in builds))
        self._marks.set(f"reader {attempt_id}", reader.model_dump_json())

    def remove_reader(self, attempt_id: str) -> None:
        self._marks.remove(f"reader {attempt_id}")

    def reader_of(self, table: Table) -> StageRun | None:
        """Give a stage that is reading the table now. Readers that were killed are forgotten."""
        for reader in map(_Reader.model_validate_json, self._marks.starting_with("reader ")):
            if self.activity_of(reader.stage, attempt_id=reader.attempt_id) != "running":
                self.remove_reader(reader.attempt_id)
            elif table.key in reader.keys:
                return reader.stage
        return None

    def activity_of(self, stage: StageRun, **more: str) -> Literal["running", "due", "over"]:
        """A stage is `due` if its run has yet to start or retry it."""
        stages = tables.stages
        query = select(stages.c.status, stages.c.lease_until).filter_by(**stage.model_dump(), **more)
        row = self._connection.execute(query).one_or_none()
        if row and row.status == Status.PENDING:
            return "due"
        if not (row and row.lease_until) or row.lease_until < datetime.now(UTC):
            return "over"
        return "running" if row.status == Status.RUNNING else "due"


@contextmanager
def table_builds(database: Database) -> Iterator[TableBuilds]:
    with database.transaction("table builds") as connection:
        yield TableBuilds(connection)
