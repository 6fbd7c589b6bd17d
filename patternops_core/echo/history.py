"""Reads the record of runs."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, and_, func, select

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.metrics import StageTotals
from patternops_core.contracts.results import Action, StageResult, Status
from patternops_core.contracts.sample import Sample
from patternops_core.echo import samples, tables
from patternops_core.echo.database import Database
from patternops_core.echo.metrics import OF_RUNS
from patternops_core.echo.states import RunStatus, numbered_on, run_status


class Event(Data):
    at: datetime
    stage: str
    attempt: int
    kind: str
    message: str
    action: Action | None
    delay_seconds: float | None


class RunRecord(Data):
    pipeline: str
    run_id: str
    status: RunStatus
    orchestrator: str
    started_at: datetime
    window: Window
    parameters: dict[str, str]
    fixed: bool = True
    """False while every attempt has been refused. The next one then chooses the window and parameters."""
    stages: dict[str, StageResult]
    events: tuple[Event, ...]
    samples: dict[str, Sample]
    """By stage. Empty unless the run was asked for by its id."""
    failure: str | None = None
    """Why its orchestrator failed the run, if no stage did."""

    @property
    def last_heard_at(self) -> datetime:
        return max([self.started_at, *(each.at for each in self.events)])

    def tries(self, stage: str) -> int:
        """Give the number of a stage's latest try, counted on after a clear."""
        return max(numbered_on(self._attempts(stage)), default=0)

    def last_attempt(self, stage: str) -> int:
        return ([0, *self._attempts(stage)])[-1]

    def _attempts(self, stage: str) -> list[int]:
        return [each.attempt for each in self.events if each.stage == stage and each.kind == "started"]


def failure_mark(pipeline: str, run_id: str) -> str:
    """Name the mark that keeps a run's `failure`."""
    return f"failure {pipeline} {run_id}"


def recent_runs(
    database: Database,
    limit: int,
    pipelines: Collection[str] | None = None,
    run_id: str | None = None,
    *,
    among: Collection[str] | None = None,
    offset: int = 0,
) -> list[RunRecord]:
    """List runs, the newest first. `among` are the only run ids to look at."""
    runs = tables.runs
    query = runs.select().order_by(runs.c.started_at.desc(), runs.c.pipeline).limit(limit).offset(offset)
    if pipelines is not None:
        query = query.where(runs.c.pipeline.in_(pipelines))
    if among is not None:
        query = query.where(runs.c.run_id.in_(among))
    if run_id is not None:
        query = query.where(runs.c.run_id == run_id)
    with database.transaction() as connection:
        return [
            _record(connection, row, sampled=run_id is not None) for row in connection.execute(query).all()
        ]


def recent_failures(
    database: Database, limit: int, pipelines: Collection[str] | None = None, *, offset: int = 0
) -> list[tuple[datetime, StageResult]]:
    """List the failed stages, soft failures too, each with its run's start. The newest come first."""
    runs, stages = tables.runs, tables.stages
    query = (
        select(runs.c.started_at, stages.c.result)
        .join(runs, and_(runs.c.pipeline == stages.c.pipeline, runs.c.run_id == stages.c.run_id))
        .where(stages.c.status == Status.FAILED)
        .order_by(runs.c.started_at.desc(), runs.c.pipeline, stages.c.position)
    )
    if pipelines is not None:
        query = query.where(runs.c.pipeline.in_(pipelines))
    with database.transaction() as connection:
        rows = connection.execute(query.limit(limit).offset(offset)).all()
    return [(row.started_at, StageResult.model_validate(row.result)) for row in rows]


def decisions(database: Database, pipeline: str, run_id: str, stage: str) -> list[Event]:
    query = tables.events.select().filter_by(pipeline=pipeline, run_id=run_id, stage=stage, kind="decision")
    with database.transaction() as connection:
        rows = connection.execute(query.order_by(tables.events.c.id)).mappings()
        return [Event.model_validate(dict(row)) for row in rows]


def latest_completions(database: Database) -> dict[str, StageResult]:
    """Give each dataset's result from the newest run in which its stage completed."""
    runs, stages = tables.runs, tables.stages
    newest = func.row_number().over(
        partition_by=[stages.c.pipeline, stages.c.stage], order_by=runs.c.started_at.desc()
    )
    ranked = (
        select(stages.c.pipeline, stages.c.run_id, stages.c.stage, newest.label("place"))
        .join(runs, and_(runs.c.pipeline == stages.c.pipeline, runs.c.run_id == stages.c.run_id))
        .where(stages.c.status == Status.COMPLETED)
        .subquery()
    )
    same = and_(*(stages.c[name] == ranked.c[name] for name in ("pipeline", "run_id", "stage")))
    with database.transaction() as connection:
        rows = connection.execute(select(stages).join(ranked, same).where(ranked.c.place == 1)).all()
    return {f"{row.pipeline}.{row.stage}": StageResult.model_validate(row.result) for row in rows}


def first_runs(database: Database, pipelines: Collection[str]) -> dict[str, datetime]:
    """Say for each stage when the first run that had it started."""
    runs, stages = tables.runs, tables.stages
    query = (
        select(stages.c.stage, func.min(runs.c.started_at))
        .join(runs, and_(runs.c.pipeline == stages.c.pipeline, runs.c.run_id == stages.c.run_id))
        .where(stages.c.pipeline.in_(pipelines))
        .group_by(stages.c.stage)
    )
    with database.transaction() as connection:
        return dict(connection.execute(query).all())


def last_successes(
    database: Database, pipelines: Collection[str], reaching: datetime | None = None
) -> dict[str, datetime]:
    """Say when each stage last completed; with `reaching`, in a run whose window ends no earlier."""
    runs, events, totals = tables.runs, tables.events, tables.totals
    with database.transaction() as connection:
        if reaching:
            recent = select(runs.c.run_id).where(
                runs.c.pipeline.in_(pipelines), runs.c.window_end >= reaching
            )
            query = select(events.c.stage, events.c.at).where(
                events.c.pipeline.in_(pipelines), events.c.run_id.in_(recent), events.c.kind == "completed"
            )
            found = [(row.stage, row.at) for row in connection.execute(query)]
        else:  # The totals know, without a scan of every event.
            own = totals.select().where(totals.c.pipeline.in_(pipelines), totals.c.stage != OF_RUNS)
            found = [
                (row.stage, StageTotals.model_validate(row.totals).succeeded_at)
                for row in connection.execute(own)
            ]
    return dict(sorted(each for each in found if each[1]))


def expired_attempts(database: Database) -> list[tuple[str, StageResult]]:
    """List the attempts whose lease ran out, each as its id and its stage's state."""
    query = tables.stages.select().where(tables.stages.c.lease_until < datetime.now(UTC))
    with database.transaction() as connection:
        return [(row.attempt_id, StageResult.model_validate(row.result)) for row in connection.execute(query)]


def has_live_attempts(database: Database) -> bool:
    query = tables.stages.select().where(tables.stages.c.lease_until >= datetime.now(UTC))
    with database.transaction() as connection:
        return connection.execute(query.limit(1)).first() is not None


def _record(connection: Connection, run: Row[Any], *, sampled: bool) -> RunRecord:
    key = {"pipeline": run.pipeline, "run_id": run.run_id}
    stage_rows = connection.execute(
        tables.stages.select().filter_by(**key).order_by(tables.stages.c.position)
    )
    stages = {row.stage: StageResult.model_validate(row.result) for row in stage_rows}
    events = connection.execute(
        tables.events.select().filter_by(**key).order_by(tables.events.c.id)
    ).mappings()
    failure = connection.scalar(select(tables.marks.c.value).filter_by(name=failure_mark(**key)))
    return RunRecord(
        **key,
        status=run_status(stages.values(), failed=failure is not None),
        failure=failure,
        orchestrator=run.orchestrator,
        started_at=run.started_at,
        window=Window(run.window_start, run.window_end),
        parameters=run.parameters or {},
        fixed=run.parameters is not None,
        stages=stages,
        events=tuple(Event.model_validate(dict(event)) for event in events),
        samples=samples.of_run(connection, run.pipeline, run.run_id) if sampled else {},
    )
