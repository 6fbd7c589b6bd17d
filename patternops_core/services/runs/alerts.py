"""Checks which pipelines are late, and tries the sinks that tell people."""

from collections.abc import Iterator
from pathlib import Path

from patternops_core.compiler.project import compile_path
from patternops_core.contracts.alerts import Alert
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TransientError
from patternops_core.definition.problems import DefinitionError, Problem, UsageError, advice, listed
from patternops_core.runtime import lateness
from patternops_core.runtime.alerts import tags_of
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

    Alerts that could not be delivered before are sent too.
    """
    compiled = load(path, profile)
    watched = list(map(lateness.Watched.of, compiled.plans))
    problems: list[Problem] = []
    for file in compiled.errors:
        try:
            watched.append(lateness.Watched.at(file, profile))
        except DefinitionError as error:
            problems += error.problems
    if not (problems or any(each.has_deadline for each in watched)):
        _send_waiting(open_project(path, profile))
    for each in watched:
        if each.has_deadline:
            yield lateness.check(Workspace(each.environment), each)
    if problems:
        raise DefinitionError(problems)


def _send_waiting(workspace: Workspace) -> None:
    if not any(route_of(workspace, each) for each in sinks_of(workspace.environment)):
        raise UsageError("no pipeline says when it is late; add `late_after` to a `schedule`")
    with Telemetry(workspace) as telemetry:
        telemetry.send_waiting()
    if telemetry.undelivered:
        raise TransientError(f"{listed(sorted(telemetry.undelivered))} could not be told; check again later")


def try_sinks(path: Path, profile: str | None, only: str | None) -> list[Trial]:
    """Send a test message to each sink of alerts, or to the one that is named."""
    workspace = open_project(path, profile)
    environment = workspace.environment
    routes = {each.name: route for each in sinks_of(environment) if (route := route_of(workspace, each))}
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
