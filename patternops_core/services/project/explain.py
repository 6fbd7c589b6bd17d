"""What a pipeline will do, and with what. Nothing is opened but for sizes, or if the engine is asked."""

from datetime import UTC, datetime

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.environment import Binding, Environment, Placement, Pool
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan, PlannedCheck, PlannedColumn, StagePlan, StagePolicy, Strategy
from patternops_core.contracts.provider import Kind
from patternops_core.definition.pipeline import Schedule
from patternops_core.definition.scaling import Bounds
from patternops_core.policy.recovery import retry_delay
from patternops_core.policy.windows import last_complete_window
from patternops_core.registry import providers
from patternops_core.services.project.engine_plans import OnEngine, engine_plans
from patternops_core.services.runs.sizes import next_sizes


class ProviderChoice(Data):
    role: str
    type: str
    summary: str
    reason: str


class StageExplanation(Data):
    verb: str
    does: str
    description: str | None
    tags: tuple[str, ...]
    needs: tuple[str, ...]
    reads: tuple[str, ...]
    after: tuple[str, ...]
    sql: str | None
    strategy: Strategy | None
    write: str
    columns: tuple[PlannedColumn, ...]
    columns_complete: bool
    checks: tuple[PlannedCheck, ...]
    policy: StagePolicy
    retry_delays: tuple[float, ...]
    """In seconds."""
    bounds: Bounds | None
    size: str | None
    """What it would be given now, and why."""
    uses_window: bool
    per_window: bool
    pool: Pool | None
    placement: Placement | None


class Explanation(Data):
    pipeline: str
    profile: str | None
    schedule: str
    window: Window
    """That of a run started now."""
    providers: tuple[ProviderChoice, ...]
    stages: dict[str, StageExplanation]
    left_out: dict[str, str]
    """The stages that the profile leaves out, each with the reason."""
    on_engine: dict[str, OnEngine]
    """By stage, if the engine was asked."""


def explain(plan: Plan, only: str | None = None, *, on_engine: bool = False) -> Explanation:
    environment, schedule = plan.environment, plan.definition.schedule
    connections = {
        stage.connection.name: stage.connection for stage in plan.stages.values() if stage.connection
    }
    projects = {stage.project.name: stage.project for stage in plan.stages.values() if stage.project}
    sizes = _sizes(plan)
    return Explanation(
        pipeline=plan.name,
        profile=environment.profile,
        schedule=_when(schedule),
        window=last_complete_window(plan.windows, datetime.now(UTC)),
        providers=(
            _choice("engine", "engine", environment.engine),
            _store(environment),
            *(_choice("connection", f"connection {name}", binding) for name, binding in connections.items()),
            *(_choice("project", f"project {name}", binding) for name, binding in projects.items()),
            *(_choice("policy", f"policy {each.name}", each) for each in environment.policies),
            *(_choice("suite", f"suite {name}", each) for name, each in environment.suites.items()),
        ),
        stages={
            name: _stage(stage, plan.bounds_of(stage), sizes.get(name))
            for name, stage in plan.stages.items()
            if only in (None, name)
        },
        left_out={} if only else plan.left_out,
        on_engine=engine_plans(plan, only) if on_engine else {},
    )


def _choice(kind: Kind, role: str, binding: Binding) -> ProviderChoice:
    summary = providers.resolve(kind, binding.type).summary
    return ProviderChoice(role=role, type=binding.type, summary=summary, reason=binding.reason)


def _when(schedule: Schedule) -> str:
    if schedule.on_arrival:
        return f"on arrival, looking every {schedule.poll_seconds:g}s"
    if schedule.after:
        return f"after {', '.join(schedule.after)}"
    return f"{schedule.cron} in {schedule.timezone}" if schedule.cron else "on request"


def _store(environment: Environment) -> ProviderChoice:
    kind, binding = environment.keeper
    reason = binding.reason if environment.store else "the engine keeps datasets in its own tables"
    return _choice(kind, "store", binding.model_copy(update={"reason": reason}))


def _sizes(plan: Plan) -> dict[str, str]:
    try:
        return {name: each.reason for name, each in next_sizes(plan).items()}
    except StageError as error:  # The rest can be explained from a machine that does not reach the state.
        return {name: f"unknown, since {error}" for name, each in plan.stages.items() if plan.bounds_of(each)}


def _stage(stage: StagePlan, bounds: Bounds | None, size: str | None) -> StageExplanation:
    policy = stage.policy
    return StageExplanation(
        verb=stage.verb,
        does=stage.summary,
        description=stage.definition.description,
        tags=stage.definition.tags,
        needs=stage.metadata.needs if stage.metadata else (),
        reads=stage.reads,
        after=tuple(dict.fromkeys([*stage.table_writers, *stage.definition.after])),
        sql=stage.sql,
        strategy=stage.strategy,
        write=stage.model.materialized or "none" if stage.model else stage.definition.output_mode,
        columns=stage.columns,
        columns_complete=stage.columns_complete,
        checks=stage.checks,
        policy=policy,
        retry_delays=tuple(retry_delay(policy, n).total_seconds() for n in range(1, policy.max_retries + 1)),
        bounds=bounds,
        size=size,
        uses_window=stage.uses_window,
        per_window=stage.per_window,
        pool=stage.pool,
        placement=stage.placement,
    )
