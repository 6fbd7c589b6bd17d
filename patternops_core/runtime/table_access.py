"""Keeps a stage from reading rows of a warehouse's table that are untested, or are another window's.

Writers record each build, and wait for the table's readers. Readers check that record, and wait for a build
that is running. A reader holds no table while it waits, so the two cannot deadlock.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

from patternops_core.compiler.places import table_of
from patternops_core.contracts.attempt import Run
from patternops_core.contracts.errors import TerminalError, ThrottledError
from patternops_core.contracts.plan import ModelPlan, Plan, StagePlan, Table
from patternops_core.contracts.results import CheckResult, Counts
from patternops_core.echo.table_builds import (
    HeldWindow,
    OpenTest,
    StageRun,
    TableBuild,
    TableBuilds,
    table_builds,
)
from patternops_core.policy.windows import described, window_name
from patternops_core.runtime.warehouse_aliases import (
    recorded_server,
    refuse_alias,
    remember_warehouse,
    server_key,
)
from patternops_core.runtime.workspace import Workspace

log = logging.getLogger("patternops")

_POLL_SECONDS = 0.5
_RETRY_PAUSE = timedelta(minutes=1)  # The default delay is too short for another task to start and end.


@dataclass(frozen=True)
class Objection:
    build: TableBuild
    message: str
    until: StageRun | None = None
    """The stage that may lift it, if that is still to end."""


def refuse_untested_table(workspace: Workspace, stage: StagePlan) -> None:
    """Check the table that a stage acquires, for a command that reads it outside of any run."""
    if workspace.has_state and (place := _acquired_by(workspace, stage)):
        with table_builds(workspace.state) as builds:
            for objection in _untested(builds.behind([place[0]], place[1])):
                raise TerminalError(objection.message)


@dataclass(frozen=True)
class TableAccess:
    """One attempt's reads and writes of tables."""

    workspace: Workspace
    plan: Plan
    stage: StagePlan
    run: Run
    attempt_id: str
    check_deadline: Callable[[], None]

    @contextmanager
    def acquiring(self, stage: StagePlan | None) -> Iterator[None]:
        """Check the table that a stage acquires, and keep it from being built during the block."""
        place = stage and _acquired_by(self.workspace, stage)
        if stage and place:
            refuse_alias(self.workspace, self.plan, stage, self.check_deadline)

        def look(builds: TableBuilds) -> tuple[list[TableBuild], list[Objection]]:
            found = builds.behind([place[0]], place[1]) if place else []
            found = found if found and found[0].is_model else []
            # A test that waits for this stage cannot come first.
            untested = [each for each in _untested(found) if not self._comes_before(each.until)]
            return found, [*untested, *(self._other_windows(found) if self.plan.has_windows else ())]

        with self._reading(look, is_needed=bool(place)):
            yield

    @contextmanager
    def building(self, model: ModelPlan) -> Iterator["Write"]:
        """Check the windows of what a model reads, hold those tables, and record that its build has begun."""
        assert model.table
        remember_warehouse(self.workspace, self.stage, self.check_deadline)

        def look(builds: TableBuilds) -> tuple[list[TableBuild], list[Objection]]:
            found = builds.behind(model.reads, self._server)
            found = [each for each in found if each.holds and each.table.key != own.key]
            return found, list(self._other_windows(found) if self.stage.per_window else ())

        own, is_view = model.table, model.materialized == "view"
        with self._reading(look, is_needed=bool(model.reads)) as inputs:
            holds = self._window if model.uses_window and self.stage.per_window else None
            if inputs and not (holds or is_view):
                holds = inputs[0].holds
            yield self._begin(
                own,
                holds=None if model.keeps_rows and not model.full_refresh else holds,
                shows=model.reads if is_view else (),
                open_tests={
                    each.node: OpenTest(name=each.name, host=self._in_run(each.stage))
                    for each in model.tested_by
                },
            )

    @contextmanager
    def testing(self, model: ModelPlan) -> Iterator[list[CheckResult]]:
        """Record the verdicts that the block adds, except for tables that are rebuilt meanwhile."""
        tables = {table.key: table for test in model.tests for table in test.tables}
        verdicts: list[CheckResult] = []
        if not tables:
            yield verdicts
            return
        with table_builds(self.workspace.state) as builds:
            found = (builds.of(table, self._server) for table in tables.values())
            before = {each.attempt_id for each in found if each and each.is_finished}
        yield verdicts
        halts = {each.name: each.on_fail == "halt" and not each.passed for each in verdicts}
        with table_builds(self.workspace.state) as builds:
            for key, table in tables.items():
                build = builds.of(table, self._server)
                if not build or not (build.attempt_id in before or build.attempt_id == self.attempt_id):
                    continue
                tests = dict(build.open_tests)
                for test in model.tests:
                    if test.name in halts and key in (each.key for each in test.tables):
                        tests.pop(test.node, None)
                        if halts[test.name]:
                            tests[test.node] = OpenTest(name=test.name, host=self.own, has_failed=True)
                builds.keep(build.model_copy(update={"open_tests": tests}))

    def publish(self, deliver: Callable[[], Counts | None]) -> Counts | None:
        """Deliver, and record the window that a model would find in the table."""
        stage, environment = self.stage, self.workspace.environment
        table = environment.projects and table_of(stage, environment.root, self.workspace.secrets.resolve)
        if not table:
            return deliver()
        refuse_alias(self.workspace, self.plan, stage, self.check_deadline)
        is_whole = stage.per_window and stage.definition.output_mode == "replace"
        write = self._begin(table, is_model=False, holds=self._window if is_whole else None)
        counts = deliver()
        # It delivers nothing if an earlier attempt has, and another run may have come between the two.
        if counts is None and write.earlier and write.earlier.writer != self.own:
            write.undo()
        else:
            write.finish()
        return counts

    def foresee(self) -> list[tuple[Objection, bool]]:
        """Give what would object once the stages before this one have run, each with whether a run is at
        work on it. Nothing is recorded, and nothing is waited for.
        """
        model, objections = self.stage.model, list[Objection]()
        reads = model.reads if model and self.stage.per_window else ()
        acquires = (self.stage, *self.stage.in_place.values())
        places = [place for each in acquires if (place := _acquired_by(self.workspace, each))]
        if not (reads or places):
            return []
        earlier = [self.plan.stages[name] for name in self.plan.ancestors(self.stage.name)]
        rerun = {each.dataset for each in earlier}
        with table_builds(self.workspace.state) as builds:
            objections += self._other_windows(self._left_by(earlier, builds, reads, self._server))
            for table, server in places:
                if (own := builds.of(table, server)) and not own.is_model:
                    continue
                found = list(self._left_by(earlier, builds, [table], server))
                untested = (each for each in _untested(found) if not self._comes_before(each.until))
                objections += [each for each in untested if str(each.until) not in rerun]
                objections += self._other_windows(found) if self.plan.has_windows else ()
            return [
                (each, bool(each.until and builds.activity_of(each.until) != "over")) for each in objections
            ]

    def _left_by(
        self, stages: Sequence[StagePlan], builds: TableBuilds, read: Iterable[Table], server: str | None
    ) -> Iterator[TableBuild]:
        """Give the builds behind these tables that the stages would not replace."""
        root, resolve = self.workspace.environment.root, self.workspace.secrets.resolve
        written = [(each, table_of(each, root, resolve)) for each in stages if each.verb != "acquire"]
        tables = list(read)
        for table in tables:
            build, shows = builds.of(table, server), tuple[Table, ...]()
            writers = (each for each, own in written if own and own.may_be(table))
            if writer := next(
                (
                    each
                    for each in writers
                    if server_key(self.workspace, each) in (None, server, self._server)
                ),
                None,
            ):
                shows = writer.model.reads if writer.model and writer.model.materialized == "view" else ()
            elif build:
                shows = build.shows
                yield build
            tables += [each for each in shows if each not in tables]

    def forget_removed_tests(self, model: ModelPlan, table: Table) -> None:
        """Stop waiting for tests that are gone or only warn now, where the model is not built again."""
        planned = {each.node for each in model.tested_by}
        with table_builds(self.workspace.state) as builds:
            if build := builds.of(table, self._server):
                tests = {node: each for node, each in build.open_tests.items() if node in planned}
                builds.keep(build.model_copy(update={"open_tests": tests}))

    def last_build(self, table: Table) -> TableBuild | None:
        with table_builds(self.workspace.state) as builds:
            return builds.of(table, self._server)

    def _begin(self, table: Table, **facts: Any) -> "Write":
        facts |= {"table": table, "server": self._server, "writer": self.own, "attempt_id": self.attempt_id}
        wait = self._waiter()
        while True:
            with table_builds(self.workspace.state) as builds:
                if not (reader := builds.reader_of(table)) or reader == self.own:
                    earlier = builds.of(table, self._server)
                    build = TableBuild(**facts, origin=earlier.origin if earlier else "")
                    builds.keep(build)
                    return Write(self.workspace, build, earlier)
            wait(f"{reader}, which is reading `{table}`")

    @contextmanager
    def _reading(
        self, look: Callable[[TableBuilds], tuple[list[TableBuild], list[Objection]]], *, is_needed: bool
    ) -> Iterator[list[TableBuild]]:
        found: list[TableBuild] = []
        wait = self._waiter()
        while is_needed:
            with table_builds(self.workspace.state) as builds:
                found, objections = look(builds)
                if not objections:
                    if found:
                        builds.add_reader(self.own, self.attempt_id, found)
                    break
                awaited = _running_stage(builds, objections)
            wait(f"{awaited}, which is building or testing a table that it reads")
        try:
            yield found
        finally:
            if found:
                with table_builds(self.workspace.state) as builds:
                    builds.remove_reader(self.attempt_id)

    def _waiter(self) -> Callable[[str], None]:
        told: set[str] = set()

        def wait(whom: str) -> None:
            if whom not in told:
                told.add(whom)
                log.info("%s: waits for %s", self.stage.dataset, whom)
            time.sleep(_POLL_SECONDS)
            self.check_deadline()

        return wait

    def _other_windows(self, found: Iterable[TableBuild]) -> Iterator[Objection]:
        own, schedule = self.run.window, self.plan.windows
        for build in found:
            if not build.holds or build.holds.kind != self._window.kind:
                continue
            held, name = build.holds.window, window_name(schedule, own)
            fix = (
                f"run {build.writer} for {name} again and then this stage, one window at a time"
                if build.is_model
                # Neither a backfill nor a repeated run replaces a later window's rows.
                else f"start a new run of {build.writer} with `--window {name}` first, or publish by "
                f"`window`; if that stage has gone, run `patternops drop {build.writer}`"
            )
            if held.end != own.end and not held.start <= own.start < own.end <= held.end:
                yield Objection(
                    build,
                    f"`{build.table}` holds one window at a time, and the run `{build.writer.run_id}` has "
                    f"written it for {window_name(schedule, held)}, not {name}; {fix}",
                )
            elif not build.is_finished:
                yield Objection(
                    build, f"{build.writer} has not finished writing `{build.table}`; {fix}", build.writer
                )

    def _comes_before(self, other: StageRun | None) -> bool:
        if not (other and other.pipeline == self.plan.name and other.stage in self.plan.stages):
            return False
        return self.stage.name in self.plan.ancestors(other.stage)

    def _in_run(self, stage: str) -> StageRun:
        return StageRun(pipeline=self.plan.name, run_id=self.run.id, stage=stage)

    @property
    def own(self) -> StageRun:
        return self._in_run(self.stage.name)

    @property
    def _window(self) -> HeldWindow:
        return HeldWindow(window=self.run.window, kind=described(self.plan.windows))

    @cached_property
    def _server(self) -> str | None:
        return server_key(self.workspace, self.stage)


@dataclass(frozen=True)
class Write:
    """A write that has begun. Until it ends, the table may hold its rows or the earlier ones."""

    workspace: Workspace
    build: TableBuild
    earlier: TableBuild | None

    def finish(self, *, is_anew: bool = False) -> TableBuild:
        origin = self.build.writer.run_id if is_anew else self.build.origin
        finished = self.build.model_copy(update={"is_finished": True, "origin": origin})
        self._end_as(finished)
        return finished

    def undo(self) -> None:
        """Record that it has written nothing."""
        self._end_as(self.earlier)

    def _end_as(self, build: TableBuild | None) -> None:
        with table_builds(self.workspace.state) as builds:
            if builds.of(self.build.table, self.build.server) == self.build:
                builds.replace(self.build, build)


def _untested(found: Sequence[TableBuild]) -> Iterator[Objection]:
    """Give the tests that these builds have not passed, the failed ones first."""
    tests = [(build, test) for build in found for test in build.open_tests.values()]
    for build, test in sorted(tests, key=lambda each: not each[1].has_failed):
        rows = f"the rows that {build.writer} has built in `{build.table}`"
        both = " and ".join(dict.fromkeys(map(str, (build.writer, test.host))))
        if test.has_failed:
            fix = f"fix the model, its input or the test, and run {both} again"
            yield Objection(build, f"{rows} have failed the test `{test.name}`; {fix}", test.host)
        elif build.is_finished:
            yield Objection(
                build, f"{rows} have yet to pass the test `{test.name}`; run {test.host}", test.host
            )
        else:
            state = f"has not finished building `{build.table}`, whose rows have yet to pass"
            yield Objection(
                build, f"{build.writer} {state} the test `{test.name}`; run {both} again", build.writer
            )


def _running_stage(builds: TableBuilds, objections: Sequence[Objection]) -> StageRun:
    """Give a running stage that may lift an objection. If waiting for one cannot help, refuse."""
    states = [(each, builds.activity_of(each.until) if each.until else "over") for each in objections]
    objection, state = min(states, key=lambda each: ("over", "running", "due").index(each[1]))
    if objection.until and state == "running":
        return objection.until
    if state == "due":
        raise ThrottledError(objection.message, _RETRY_PAUSE)
    raise TerminalError(objection.message)


def _acquired_by(workspace: Workspace, stage: StagePlan) -> tuple[Table, str | None] | None:
    if not (stage.may_inherit_classes and workspace.environment.projects):
        return None
    table = table_of(stage, workspace.environment.root, workspace.secrets.resolve)
    return (table, recorded_server(workspace, stage, table)) if table else None
