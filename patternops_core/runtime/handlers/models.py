"""Handles the stages of `models`: a project builds and tests a table in its warehouse."""

import hashlib
import logging
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from patternops_core.compiler.project_views import open_view
from patternops_core.contracts.attempt import Run
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import QualityBreachError, StageError, TerminalError
from patternops_core.contracts.model_project import (
    BuilderSettings,
    ModelBuilder,
    ModelOutcome,
    ModelRequest,
    run_variables,
)
from patternops_core.contracts.plan import ModelPlan, Plan, StagePlan, Table
from patternops_core.contracts.results import Action, CheckResult, ProjectBuild, StageResult, StoredColumn
from patternops_core.echo.journal import Journal
from patternops_core.echo.marks import EchoMarks
from patternops_core.policy.quality import decide_model
from patternops_core.policy.recovery import decide_failure
from patternops_core.runtime.builders import Builders
from patternops_core.runtime.clocks import Deadline
from patternops_core.runtime.request import RunRequest, typed_parameters
from patternops_core.runtime.table_access import TableAccess
from patternops_core.runtime.table_classes import ModelColumns
from patternops_core.runtime.warehouse_aliases import refuse_aliased_loads
from patternops_core.runtime.workspace import Workspace

log = logging.getLogger("patternops")

_TURN_SECONDS = 0.5


@dataclass(frozen=True)
class BuiltModel:
    outcome: ModelOutcome
    columns: tuple[StoredColumn, ...]
    build: ProjectBuild | None
    error: StageError | None


class _Progress(Data):
    """How far a run has come with a model. It is kept for retries, and for good if the model appends."""

    fingerprint: str
    origin: str = ""
    """As in the record of the table's build."""
    built: bool = False
    """Otherwise the build has begun, and nobody knows what it has written."""
    tool: str = ""
    checks: tuple[CheckResult, ...] = ()
    rows: int | None = None
    columns: tuple[StoredColumn, ...] | None = None
    """None until they are traced."""


@dataclass(frozen=True)
class BuildInWarehouse:
    plan: Plan
    stage: StagePlan
    run: Run
    request: RunRequest
    workspace: Workspace
    journal: Journal
    access: TableAccess
    warn: Callable[[str], None]

    def carry_out(self, deadline: Deadline) -> BuiltModel:
        try:
            built = self._build_and_test(deadline)
        except StageError as error:
            self._end(error)
            raise
        self._end(built.error)
        return built

    def _end(self, error: StageError | None) -> None:
        assert self.stage.model
        decision = error and decide_failure(error.kind, self.request.attempt, self.stage.policy)
        if not (self.stage.model.appends or (decision and decision.action is Action.RETRY)):
            self._keep(None)

    def _build_and_test(self, deadline: Deadline) -> BuiltModel:
        model = self.stage.model
        assert model
        with ExitStack() as closers:
            builders = self.request.builders or closers.enter_context(closing(Builders()))
            try:
                builder = self._builder(builders, model, deadline.check)
            except StageError:
                deadline.check()  # A builder that was ended for being late reports only its end.
                raise
            has_waited = self._wait_for_turn(model, deadline)
            lineage = ModelColumns(self.workspace, self.stage, model)
            refuse_aliased_loads(self.workspace, self.stage, lineage.loads_elsewhere, deadline.check)
            sees_classes = lineage.is_protected or (model.table is None and self.plan.protects_values)
            request = ModelRequest(
                model=model,
                protected=sees_classes or self.plan.environment.confines_rows,
                earlier=self._earlier() if model.kind == "end" else (),
                window=self.run.window if self.stage.per_window else None,
                # dbt would create anew a table that another run has made since.
                is_stale=has_waited or self.request.attempt > 1 or model.keeps_rows,
                check_deadline=deadline.check,
            )
            with self.access.testing(model) as verdicts:
                outcome, columns = self._build_once(builder, request, lineage, verdicts)
                if outcome.built and model.checks_after:
                    lineage.before_checks()
                    tested = builder.test(request)
                    verdicts += tested.checks
                    outcome = replace(outcome, checks=(*outcome.checks, *tested.checks), error=tested.error)
        lineage_of = {model.node: tuple(map(str, model.reads))}
        build = ProjectBuild(
            tool=outcome.tool, model=model.node, files=self.stage.fingerprint, lineage=lineage_of
        )
        decision = decide_model(outcome.checks, built=outcome.built)
        breach = QualityBreachError(decision.reason) if decision.action is Action.REJECT else None
        return BuiltModel(
            outcome, columns, build if outcome.built or not model.table else None, outcome.error or breach
        )

    def _build_once(
        self, builder: ModelBuilder, request: ModelRequest, lineage: ModelColumns, verdicts: list[CheckResult]
    ) -> tuple[ModelOutcome, tuple[StoredColumn, ...]]:
        """Build the model and trace it, unless an earlier attempt has. `verdicts` gains new ones."""
        model = request.model
        if not model.table:
            lineage.before_checks()
            outcome = builder.build(request)
            verdicts += outcome.checks
            return outcome, ()
        is_asked = model.appends or model.materialized == "microbatch"
        is_anew = self._refreshes(model) or (
            is_asked and not builder.columns(model.table, request.check_deadline)
        )
        if progress := self._earlier_build(model, model.table, is_anew=is_anew):
            outcome = ModelOutcome(tool=progress.tool, checks=progress.checks, built=True, rows=progress.rows)
            self.access.forget_removed_tests(model, model.table)
        else:
            outcome, origin = self._build(builder, request, lineage, is_anew=is_anew)
            verdicts += outcome.checks
            if not outcome.built:
                return outcome, ()
            progress = _Progress(
                fingerprint=self.stage.fingerprint,
                origin=origin,
                built=True,
                tool=outcome.tool,
                checks=outcome.checks,
                rows=outcome.rows,
            )
        try:
            if progress.columns is None and model.kind != "function":
                columns_of = partial(builder.columns, check_deadline=request.check_deadline)
                columns = lineage.trace(model.table, outcome, columns_of)
                progress = progress.model_copy(update={"columns": columns})
        finally:
            self._keep(progress)
        return outcome, progress.columns or ()

    def _refreshes(self, model: ModelPlan) -> bool:
        return self.request.full_refresh if model.full_refresh is None else model.full_refresh

    def _earlier_build(self, model: ModelPlan, table: Table, *, is_anew: bool) -> _Progress | None:
        """Give this run's earlier build of the same code, unless the model is to be built again."""
        adds_rows, is_retry = model.appends and not is_anew, self.request.attempt > 1
        progress = self._progress() if adds_rows or is_retry else None
        if not progress or progress.fingerprint != self.stage.fingerprint:
            return None
        last = self.access.last_build(table)
        if not adds_rows:  # Another run may have replaced the table since.
            is_own = last and last.is_finished and last.writer == self.access.own
            return progress if progress.built and is_own else None
        if last and last.origin not in (progress.origin, self.run.id):
            return None  # The table has been begun anew, so the rows of that build have gone.
        if progress.built:
            if not is_retry:
                self.warn(f"this run has already added its rows to {table}, so they were only tested again")
            return progress
        if self.request.consent.yes:
            return None
        raise TerminalError(
            f"an earlier attempt may have added its rows to {table} before it failed, and another would add "
            f"them again; give the model a `unique_key`, or delete any such rows and run `{self.stage.name}` "
            f"with `--run-id {shlex.quote(self.run.id)} --yes`"
        )

    def _build(
        self, builder: ModelBuilder, request: ModelRequest, lineage: ModelColumns, *, is_anew: bool
    ) -> tuple[ModelOutcome, str]:
        """Give the outcome, and the run that last began the table anew."""
        model, marks = request.model, EchoMarks(self.workspace.state)
        assert model.table
        # Each batch commits by itself, so a first build that fails leaves a table that lacks its history.
        unfinished = f"batches {model.table.key}"
        with self.access.building(model) as write:
            if model.materialized == "microbatch":
                if is_anew:
                    marks.set(unfinished, self.run.id)
                request = replace(request, from_begin=bool(marks.get(unfinished)))
            lineage.before_build()
            lineage.before_checks()
            earlier = self._progress() if model.appends else None
            if model.appends:
                self._keep(_Progress(fingerprint=self.stage.fingerprint, origin=write.build.origin))
            outcome = builder.build(request)
        if not outcome.built:
            if not outcome.may_have_written:
                write.undo()
                self._keep(earlier)
            return outcome, ""
        if request.from_begin:
            marks.remove(unfinished)
        return outcome, write.finish(is_anew=is_anew).origin

    @property
    def _progress_mark(self) -> str:
        return f"progress {self.stage.dataset} {self.run.id}"

    def _progress(self) -> _Progress | None:
        text = EchoMarks(self.workspace.state).get(self._progress_mark)
        return _Progress.model_validate_json(text) if text else None

    def _keep(self, progress: _Progress | None) -> None:
        marks = EchoMarks(self.workspace.state)
        if progress:
            marks.set(self._progress_mark, progress.model_dump_json(exclude_defaults=True))
        else:
            marks.remove(self._progress_mark)

    def _wait_for_turn(self, model: ModelPlan, deadline: Deadline) -> bool:
        """Wait while another stage writes one of this one's tables, and say whether any did."""
        tables = (model.table, *(each.table for each in model.failures_tables))
        has_waited = False
        for key in sorted({each.key for each in tables if each}):  # In one order, so that none deadlock.
            while not self.journal.claim(f"building {key}", self.stage.name, self.access.attempt_id):
                if not has_waited:
                    log.info("%s: waits for another stage, which is building %s", self.stage.dataset, key)
                has_waited = True
                time.sleep(_TURN_SECONDS)
                deadline.check()
        return has_waited

    def _builder(
        self, builders: Builders, model: ModelPlan, check_deadline: Callable[[], None]
    ) -> ModelBuilder:
        plan, run, request, models = self.plan, self.run, self.request, self.stage.definition.models
        assert models
        resolve = self.workspace.secrets.resolve
        project, view = open_view(plan.environment, plan.definition, models, resolve)
        typed = typed_parameters(plan, {**request.parameters, **run.parameters})
        parameters = {name: value for name, (value, _) in typed.items()}

        def start() -> ModelBuilder:
            self.workspace.make_home()
            settings = BuilderSettings(
                view=view,
                outline=model.outline,
                variables=run_variables(run.window, run.now, parameters, plan.definition.schedule.timezone),
                identity=f"{run.pipeline} {run.id} {run.now.timestamp()}",
                started_at=run.now,
                full_refresh=request.full_refresh,
                selected=tuple(
                    each.node
                    for name, each in self._models()
                    if each.table and (request.stages is None or name in request.stages)
                ),
                scratch=self.workspace.site.home / "scratch",
            )
            return project.builder(settings, check_deadline)

        # A retry may have been given a rotated secret.
        secrets = ascii([resolve(plan.environment.projects[models.project].options), view.connection])
        return builders.get(f"{models.project} {hashlib.sha256(secrets.encode()).hexdigest()}", start)

    def _models(self) -> Iterator[tuple[str, ModelPlan]]:
        for name, stage in self.plan.stages.items():
            if stage.model and stage.project == self.stage.project:
                yield name, stage.model

    def _earlier(self) -> list[tuple[ModelPlan, StageResult]]:
        results = self.journal.results()
        return [(model, results[name]) for name, model in self._models() if name in results]
