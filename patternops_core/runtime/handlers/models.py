"""Handles the stages of `models`: a project builds and tests a table in its warehouse."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import count

from patternops_core.compiler.project_views import open_view
from patternops_core.contracts.attempt import Run
from patternops_core.contracts.errors import QualityBreachError, StageError
from patternops_core.contracts.model_project import (
    BuilderSettings,
    ModelBuilder,
    ModelOutcome,
    ModelRequest,
    run_variables,
)
from patternops_core.contracts.plan import ModelPlan, Plan, StagePlan
from patternops_core.contracts.results import Action, ProjectBuild, StageResult, StoredColumn
from patternops_core.echo.journal import Journal
from patternops_core.policy.quality import decide_model
from patternops_core.runtime.builders import Builders
from patternops_core.runtime.clocks import Deadline
from patternops_core.runtime.request import RunRequest, typed_parameters
from patternops_core.runtime.table_classes import ModelColumns
from patternops_core.runtime.workspace import Workspace

log = logging.getLogger("patternops")

_TURN_SECONDS = 0.5


@dataclass(frozen=True)
class BuiltModel:
    outcome: ModelOutcome
    columns: tuple[StoredColumn, ...]
    build: ProjectBuild | None
    error: StageError | None


@dataclass(frozen=True)
class BuildInWarehouse:
    plan: Plan
    stage: StagePlan
    run: Run
    request: RunRequest
    workspace: Workspace
    journal: Journal
    attempt_id: str

    def carry_out(self, deadline: Deadline) -> BuiltModel:
        model = self.stage.model
        assert model
        with ExitStack() as closers:
            builders = self.request.builders or closers.enter_context(closing(Builders()))
            try:
                builder = self._builder(builders, model, deadline.check)
            except StageError:
                deadline.check()  # A builder that was ended for being late reports only its end.
                raise
            self._wait_for_turn(model, deadline)
            lineage = ModelColumns(self.workspace, self.stage, model)
            # A hook can read any table, and is given no word of which.
            sees_classes = lineage.is_protected or (model.table is None and self.plan.protects_values)
            outcome = builder.build(
                ModelRequest(
                    model=model,
                    protected=sees_classes or self.plan.environment.confines_rows,
                    earlier=self._earlier() if model.kind == "end" else (),
                    window=self.run.window if self.stage.per_window else None,
                    check_deadline=deadline.check,
                )
            )
            columns: tuple[StoredColumn, ...] = ()
            if outcome.built and model.table and model.kind != "function":
                columns_of = partial(builder.columns, check_deadline=deadline.check)
                columns = lineage.trace(model.table, outcome, columns_of)
        lineage_of = {model.node: tuple(map(str, model.reads))}
        build = ProjectBuild(
            tool=outcome.tool, model=model.node, files=self.stage.fingerprint, lineage=lineage_of
        )
        decision = decide_model(outcome.checks, built=outcome.built)
        breach = QualityBreachError(decision.reason) if decision.action is Action.REJECT else None
        return BuiltModel(
            outcome, columns, build if outcome.built or not model.table else None, outcome.error or breach
        )

    def _wait_for_turn(self, model: ModelPlan, deadline: Deadline) -> None:
        """Wait while another run builds the same table, since the two would share its temporary tables."""
        subject = f"building {model.table.key}" if model.table else None
        for tries in count():
            if not subject or self.journal.claim(subject, self.stage.name, self.attempt_id):
                return
            if not tries:
                log.info("%s: waits for another run, which is building %s", self.stage.dataset, model.table)
            time.sleep(_TURN_SECONDS)
            deadline.check()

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
