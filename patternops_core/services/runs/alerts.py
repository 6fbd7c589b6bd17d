"""Checks which pipelines are late, resolves failures by hand, and tries the sinks that tell people."""

from collections.abc import Iterator
from pathlib import Path

from patternops_core.compiler.project import compile_path
from patternops_core.contracts.alerts import Alert, Route
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TransientError
from patternops_core.definition.problems import DefinitionError, Problem, UsageError, advice, listed
from patternops_core.echo import incidents
from patternops_core.runtime import lateness
from patternops_core.runtime.alerts import tags_of
from patternops_core.runtime.incidents import resolve
from patternops_core.runtime.outcomes import resolve_lost_attempts
from patternops_core.runtime.telemetry import Telemetry, route_of, sinks_of
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.project.definitions import load, open_project


class Trial(Data):
    sink: str
    delivered: bool
    events: tuple[str, ...]
    pipelines: tuple[str, ...]
    """Those whose alerts it is given."""


def check_lateness(path: Path, profile: str | None) -> Iterator[lateness.Verdict]:
    """Check each pipeline that has `late_after`. A file whose schedule is unreadable is reported last.

    Killed attempts are reported too, and the alerts that could not be delivered before are sent.
    """
    compiled = load(path, profile)
    watched = list(map(lateness.Watched.of, compiled.plans))
    problems: list[Problem] = []
    for file in compiled.errors:
        try:
            watched.append(lateness.Watched.at(file, profile))
        except DefinitionError as error:
            problems += error.problems
    projects = {each.environment.root: Workspace(each.environment) for each in watched}.values()
    alerting = list(filter(_routes, projects or ([] if problems else [open_project(path, profile)])))
    timed = {each.environment.root for each in watched if each.has_deadline}
    if not (problems or timed or alerting):
        raise UsageError("no pipeline says when it is late; add `late_after` to a `schedule`")
    for workspace in alerting:
        resolve_lost_attempts(workspace)
        if workspace.environment.root not in timed:
            _send_waiting(workspace)
    for each in watched:
        if each.has_deadline:
            yield lateness.check(Workspace(each.environment), each)
    if problems:
        raise DefinitionError(problems)


def resolve_failure(path: Path, profile: str | None, stage: str) -> None:
    """End a stage's failure without the successes that it waits for."""
    workspace = open_project(path, profile)
    routes = Telemetry(workspace).routes
    like = Alert(event="recovered", pipeline="", headline="", details=("What it missed was given up.",))
    with workspace.state.transaction() as connection, incidents.edited(connection) as own:
        if stage not in own.open:
            failing = f"those that have are {listed(own.open, 10)}" if own.open else "no stage has"
            raise UsageError(f"`{stage}` has no open failure; {failing}")
        resolve(own, routes, stage, "was resolved by hand", like)
    _send_waiting(workspace)


def _routes(workspace: Workspace) -> dict[str, Route]:
    sinks = sinks_of(workspace.environment)
    return {each.name: route for each in sinks if (route := route_of(workspace, each))}


def _send_waiting(workspace: Workspace) -> None:
    with Telemetry(workspace) as telemetry:
        telemetry.send_waiting()
    if telemetry.undelivered:
        raise TransientError(f"{listed(sorted(telemetry.undelivered))} could not be told; check again later")


def try_sinks(path: Path, profile: str | None, only: str | None) -> list[Trial]:
    """Send a test message to each sink of alerts, or to the one that is named."""
    workspace = open_project(path, profile)
    environment = workspace.environment
    routes = _routes(workspace)
    if not routes:
        raise UsageError("the profile has no sink of alerts; add `apprise` or `webhook` under `telemetry`")
    if only and only not in routes:
        raise UsageError(f"there is no sink `{only}`; {advice(only, routes)}")
    routes = {only: routes[only]} if only else routes
    details = (f"Profile: {environment.profile}", "Somebody ran `patternops alerts test`. Nothing is wrong.")
    alert = Alert(event="test", pipeline="PatternOps", headline="can reach you", details=details)
    with Telemetry(workspace) as telemetry:
        telemetry.alert(alert, routes)
    plans = compile_path(environment.root, profile).plans
    return [
        Trial(
            sink=name,
            delivered=name not in telemetry.undelivered,
            events=tuple(route.events),
            pipelines=tuple(
                plan.name
                for plan in plans
                if route.covers(plan.definition.owner, tags_of(plan.definition))
                or any(plan.owner_of(stage) in route.owners for stage in plan.stages.values())
            ),
        )
        for name, route in routes.items()
    ]
