"""Checks that a project can run here."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from patternops_core.compiler.connections import abilities
from patternops_core.compiler.environment import load_settings
from patternops_core.compiler.project import Compiled, compile_path
from patternops_core.contracts.backend import FindsDamage
from patternops_core.contracts.change_log import LogSource, SlotState
from patternops_core.contracts.data import Data
from patternops_core.contracts.environment import Binding, Environment, Pool
from patternops_core.contracts.errors import StageError, TerminalError, classify_os_error
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.provider import Kind
from patternops_core.definition.problems import UsageError, advice, listed, shown_path
from patternops_core.echo.database import file_of
from patternops_core.echo.history import recent_runs
from patternops_core.registry import providers
from patternops_core.registry.stages import unmet_by_machine
from patternops_core.runtime.log_slots import LogSlots
from patternops_core.runtime.telemetry import sinks_of
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.project.definitions import open_project
from patternops_core.services.runs.agents import check_agent


def damage_in_store(workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Yield a dataset and a message for each such file. A warehouse looks after its own."""
    if not (workspace.environment.store and isinstance(store := workspace.store, FindsDamage)):
        return
    for dataset in workspace.store.datasets(unfinished=True):
        try:
            messages = store.damage(dataset)
        except StageError as error:  # One dataset that cannot be checked must not hide the others.
            messages = [str(error)]
        yield from ((dataset, workspace.secrets.redact(message)) for message in messages)


_OF_THE_CONTROL_SIDE = ("profile", "pipelines", "state")


class Finding(Data):
    subject: str
    state: Literal["ok", "absent", "failed"]
    """`absent` is for what is optional."""
    detail: str


def diagnose(path: Path, profile: str | None, zone: str | None = None) -> Iterator[Finding]:
    """Run every check. Under a profile with zones, this machine is a worker of `zone` or the control side."""
    workspace = open_project(path, profile)
    environment, compiled = workspace.environment, compile_path(path, profile)
    checks: dict[str, Callable[[], str]] = {
        "profile": lambda: (
            f"{environment.profile or 'none, so everything is embedded'}; home is {workspace.site.home}"
        ),
        "pipelines": partial(_pipelines, compiled),
        "engine": partial(_provider, workspace, "engine", environment.engine),
        "store": partial(_provider, workspace, *environment.keeper),
        "scrubber": partial(_provider, workspace, "scrubber", environment.scrubber),
        "state": partial(_state, workspace),
        "mask key": lambda: (
            "given" if workspace.given_mask_key() else "generated in the home folder on first use"
        ),
    }
    for name, binding in environment.connections.items():
        checks[f"connection {name}"] = partial(_provider, workspace, "connection", binding)
    for name, binding in environment.projects.items():
        checks[f"project {name}"] = partial(_provider, workspace, "project", binding)
    for binding in environment.policies:
        checks[f"policy {binding.name}"] = partial(_provider, workspace, "policy", binding)
    for name, binding in environment.suites.items():
        checks[f"suite {name}"] = partial(_provider, workspace, "suite", binding)
    for binding in sinks_of(environment):
        checks[f"telemetry {binding.name}"] = partial(_provider, workspace, "sink", binding)
    checks |= _agent_checks(workspace, compiled)
    elsewhere = _needed_elsewhere(environment, compiled, zone, checks)
    for subject, check in checks.items():
        if zones := elsewhere.get(subject):
            detail = f"not needed here; on a worker of {listed(zones)}, run `patternops doctor --zone NAME`"
            yield Finding(subject=subject, state="absent", detail=detail)
        elif subject in elsewhere:
            yield Finding(subject=subject, state="absent", detail="no zone needs it")
        else:
            yield (finding := _finding(subject, check, workspace, "failed"))
            yield from _damage(workspace, finding)
            yield from _change_logs(workspace, compiled, finding)
    if path.resolve() == environment.root.resolve() and not compiled.errors:  # Else some tags are unseen.
        yield from _unused_tags(environment, compiled)
    yield from _pools(environment)
    for name in providers.names("orchestrator"):
        binding = Binding(name=name, type=name, options={}, reason="")
        yield _finding(name, partial(_provider, workspace, "orchestrator", binding), workspace, "absent")


def _needed_elsewhere(
    environment: Environment, compiled: Compiled, here: str | None, subjects: Iterable[str]
) -> dict[str, list[str]]:
    """Give what this machine must not be asked to reach, each with the zones that do need it."""
    zones = environment.zones
    if here is not None and here not in zones:
        raise UsageError(
            f"unknown zone `{here}`; {advice(here, zones, 'add it under `zones` in the profile')}"
        )
    if not zones:
        return {}
    needed = {each: list(zones) for each in subjects if each not in _OF_THE_CONTROL_SIDE}
    for name in environment.connections:
        needed[f"connection {name}"] = [zone.name for zone in zones.values() if name in zone.reaches]
    for use in {stage.definition.use for plan in compiled.plans for stage in plan.stages.values()}:
        needed[f"stage {use}"] = [zone.name for zone in zones.values() if use in zone.runs] or list(zones)
    watched = set() if here else set(_needed_for_arrivals(compiled))
    return {
        subject: names for subject, names in needed.items() if here not in names and subject not in watched
    }


def _needed_for_arrivals(compiled: Compiled) -> Iterator[str]:
    """List what the orchestrator itself must reach, to watch for arrivals."""
    for plan in (each for each in compiled.plans if each.definition.schedule.on_arrival):
        for stage in plan.stages.values():
            if stage.watchable and stage.connection:
                yield from ("store", f"connection {stage.connection.name}")


def _finding(
    subject: str, check: Callable[[], str], workspace: Workspace, otherwise: Literal["absent", "failed"]
) -> Finding:
    try:
        return Finding(subject=subject, state="ok", detail=workspace.secrets.redact(check()))
    except (StageError, OSError) as error:
        cause = classify_os_error(error, f"use {error.filename}") if isinstance(error, OSError) else error
        return Finding(subject=subject, state=otherwise, detail=workspace.secrets.redact(str(cause)))


def _damage(workspace: Workspace, finding: Finding) -> Iterator[Finding]:
    if (finding.subject, finding.state) == ("store", "ok"):
        for dataset, detail in damage_in_store(workspace):
            yield Finding(subject=f"dataset {dataset}", state="failed", detail=detail)


def _change_logs(workspace: Workspace, compiled: Compiled, finding: Finding) -> Iterator[Finding]:
    """After a connection that was reached, report the slots that it has or will need."""
    kind, _, name = finding.subject.partition(" ")
    binding = workspace.environment.connections.get(name)
    if not ((kind, finding.state) == ("connection", "ok") and binding and "log" in abilities(binding)):
        return
    source: LogSource = workspace.create("connection", binding)
    try:
        used = [each for plan in compiled.plans for each in LogSlots(workspace, plan).used()]
        for slot in (each for each in used if each.connection == binding):
            state, subject = source.inspect(slot.name, slot.tables), f"slot {slot.name}"
            yield from (Finding(subject=subject, state="failed", detail=each) for each in state.problems)
            if state.retained_bytes is not None or not state.problems:
                yield Finding(subject=subject, state="ok", detail=_retention(state))
        for other in sorted(set(source.slots()) - {each.name for each in used}):
            detail = (
                f"{_retention(source.inspect(other, ()))}, and no pipeline here reads it; unless another "
                f"profile does, run: select pg_drop_replication_slot('{other}'); drop publication {other};"
            )
            yield Finding(subject=f"slot {other}", state="absent", detail=detail)
    except StageError as error:
        yield Finding(subject=f"log of {name}", state="failed", detail=workspace.secrets.redact(str(error)))


def _retention(state: SlotState) -> str:
    if state.retained_bytes is None:
        return "to be made by the first run"
    return f"retains {state.retained_bytes / 1e6:,.1f} MB of WAL"


def _provider(workspace: Workspace, kind: Kind, binding: Binding) -> str:
    health = providers.health(kind, binding.type, workspace.secrets.resolve(binding.options), workspace.site)
    if not health.healthy:
        raise TerminalError(health.detail)
    return health.detail


def _unused_tags(environment: Environment, compiled: Compiled) -> Iterator[Finding]:
    """Report the profile's tags that match nothing, as a misspelt one does."""
    pipelines = [plan.definition for plan in compiled.plans]
    own = {tag for each in pipelines for stage in each.stages.values() for tag in stage.tags}
    used = sorted(own.union(*(each.tags for each in pipelines)))
    named = {
        "leave_out": load_settings(environment.root, environment.profile).leave_out,
        "scaling.tagged": environment.scaling.tagged if environment.scaling else (),
    }
    for key, tags in named.items():
        for tag in (each for each in tags if each not in used):
            fix = advice(tag, used, "tag a stage with it, or remove it")
            detail = f"`{key}` names it, but nothing here has it; {fix}"
            yield Finding(subject=f"tag {tag}", state="absent", detail=detail)


def _pools(environment: Environment) -> Iterator[Finding]:
    for name, each in environment.zones.items():
        yield Finding(subject=f"pool of zone {name}", state="ok", detail=_pool_by_hand(each.pool))
    for name, binding in environment.connections.items():
        if binding.pool:
            yield Finding(subject=f"pool {name}", state="ok", detail=_pool_by_hand(binding.pool))


def _pool_by_hand(pool: Pool) -> str:
    return (
        f"made when it is first needed; by hand: `airflow pools set {pool.name} {pool.slots} PatternOps` "
        f"or `dagster instance concurrency set {pool.name} {pool.slots}`"
    )


def _agent_checks(workspace: Workspace, compiled: Compiled) -> dict[str, Callable[[], str]]:
    environment = workspace.environment
    checks: dict[str, Callable[[], str]] = {}
    if environment.agent_network:
        checks["agent network"] = partial(_provider, workspace, "network", environment.agent_network)
    for name, agent in environment.agents.items():
        checks[f"agent {name}"] = partial(check_agent, workspace, agent)
    for plan in compiled.plans:
        for stage in (each for each in plan.stages.values() if each.metadata and each.metadata.needs):
            checks[f"stage {stage.definition.use}"] = partial(_needs, stage, plan.environment.root)
    return checks


def _needs(stage: StagePlan, root: Path) -> str:
    if unmet := list(unmet_by_machine(stage, root)):
        raise TerminalError(". ".join(unmet))
    return "this machine has what it needs"


def _pipelines(compiled: Compiled) -> str:
    if compiled.errors:
        raise TerminalError(
            f"broken: {listed(map(shown_path, compiled.errors))}; `patternops validate` says why"
        )
    return f"{len(compiled.plans)} found, none broken"


def _state(workspace: Workspace) -> str:
    file = file_of(workspace.state_url)
    if not workspace.has_state:
        return f"SQLite, to be created at {file}"
    last = recent_runs(workspace.state, 1)
    return (f"SQLite at {file}" if file else "PostgreSQL") + (
        f", last run {last[0].started_at:%Y-%m-%d %H:%M} UTC" if last else ""
    )
