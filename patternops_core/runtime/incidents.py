"""Decides when a failure is over, and puts the alerts of an attempt's end in their sinks' outboxes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product

from patternops_core.contracts.alerts import Alert, Route
from patternops_core.contracts.context import Window
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import Status
from patternops_core.contracts.telemetry import AttemptEnded
from patternops_core.definition.problems import listed
from patternops_core.echo import outbox
from patternops_core.echo.incidents import Gap, Incident, Incidents
from patternops_core.gate.quarantine.store import REPLAY_PREFIX
from patternops_core.policy.windows import boundaries, shown
from patternops_core.runtime.alerts import alerts_of, details_of

Routes = Mapping[str, Route]
"""By the sinks' ids."""


def note_end(incidents: Incidents, routes: Routes, ended: AttemptEnded, plan: Plan | None) -> None:
    """`plan` is the attempt's own, or None if that cannot be read."""
    result, alerts = ended.result, alerts_of(ended, plan)
    if result.status is Status.FAILED:
        _open(incidents, routes, ended, plan, *alerts)
        return
    # A replay completes without the source, so it shows nothing.
    if plan and result.status is Status.COMPLETED and not result.run_id.startswith(REPLAY_PREFIX):
        _recover(incidents, routes, ended, plan)
    _post(incidents, routes, alerts)


def resolve(incidents: Incidents, routes: Routes, name: str, headline: str, like: Alert) -> None:
    """End an incident. Those who heard of it are told, whatever the routes have become."""
    incident = incidents.open.pop(name)
    by_name: dict[str, list[Alert]] = {}
    for each in incident.alerts:
        assert each.event != "test"
        over = replace(each, event="recovered", resolves=each.event, headline=headline)
        by_name.setdefault(each.name, []).append(
            replace(over, details=like.details, link=like.link, envelope=like.envelope)
        )
    for alerts, (sink, route) in product(by_name.values(), routes.items()):
        heard = (each for each in alerts if route.takes(each, has_heard=sink in incident.told))
        taken = list(filter(route.takes, alerts)) or list(heard)
        outbox.add(incidents.marks, sink, taken[-1:])  # Of several recoveries, the last says it all.


def _missing_windows(incident: Incident, plan: Plan) -> list[str]:
    stages = _by_every_name(plan)
    windows = {
        gap.window
        for gap in incident.gaps
        if gap.window and gap.dataset in stages and _needs_window(gap, stages[gap.dataset])
    }
    return [shown(plan.windows, each) for each in sorted(windows, key=lambda each: each.start)]


def _open(incidents: Incidents, routes: Routes, ended: AttemptEnded, plan: Plan | None, alert: Alert) -> None:
    stage = plan.stages.get(ended.result.stage) if plan else None
    names = (*(stage.former_names if stage else ()), alert.name)
    parts = [incidents.open.pop(each) for each in names if each in incidents.open]
    bare = replace(alert, details=(), envelope=None)
    parts.append(Incident(alerts=[bare], gaps=_gaps_of(incidents, ended, plan)))
    latest = {(each.name, each.event): each for part in parts for each in part.alerts}
    incident = incidents.open[alert.name] = Incident(
        alerts=[*(each for each in latest.values() if each != bare), bare],
        told=[each for part in parts for each in part.told],
        gaps=list(dict.fromkeys(each for part in parts for each in part.gaps)),
    )
    if plan and (missing := _missing_windows(incident, plan)):
        way_out = f"run that, or give it up with `patternops alerts resolve {alert.name}`"
        alert = replace(alert, details=(*alert.details, f"Missing: {listed(missing, 3)}; {way_out}"))
    incident.told = list(dict.fromkeys([*incident.told, *_post(incidents, routes, [alert])]))
    if not incident.gaps:  # A kill was found only after the work had been done again.
        done = replace(alert, details=("A later run has succeeded.",))
        resolve(incidents, routes, alert.name, "has recovered", done)


def _gaps_of(incidents: Incidents, ended: AttemptEnded, plan: Plan | None) -> list[Gap]:
    """List what must succeed before the failure is over."""
    result, window = ended.result, ended.round.window
    dataset = f"{result.pipeline}.{result.stage}"
    if not window or result.run_id.startswith(REPLAY_PREFIX):
        return [Gap(dataset)]
    if not (plan and (own := plan.stages.get(result.stage))):
        return [Gap(dataset, window)]
    if plan.windows.lookback:  # The rest of it belongs to earlier runs.
        window = Window(boundaries(plan.windows).before(window.end), window.end)
    # Its next success may be for another window than the one that it has kept from later stages.
    later = [] if own.per_window else [each for each in plan.stages.values() if each.per_window]
    stages = [own, *(each for each in later if own.name in plan.ancestors(each.name))]
    done = incidents.completions(plan.name, [each.name for each in stages], window.start)
    is_backfill = any(each.stage == own.name and covered.end > window.end for each, covered in done)
    has_begun = incidents.has_begun(plan.name, result.run_id)
    any_success, gaps = [Gap(dataset)], [Gap(each.dataset, window, is_backfill) for each in stages]
    for envelope, covered in done:
        if envelope.run_id.startswith(REPLAY_PREFIX):
            continue
        stage, is_since = plan.stages[envelope.stage], envelope.ended_at > ended.envelope.ended_at
        if is_since:
            any_success = list(_left(any_success, stage, covered))
        # A window that is there must be run again only if this run has tried that.
        if is_since or stage is not own or not has_begun:
            gaps = list(_left(gaps, stage, covered))
    return [*any_success, *gaps]


def _recover(incidents: Incidents, routes: Routes, ended: AttemptEnded, plan: Plan) -> None:
    result, window = ended.result, ended.round.window
    if not (incidents.open and window and result.stage in plan.stages):
        return
    stages, pipelines = _by_every_name(plan), (plan.name, *plan.definition.was)
    like = Alert(event="recovered", pipeline=plan.name, headline="", link=ended.round.link)
    like = replace(like, details=details_of(ended, plan), envelope=ended.envelope)

    def is_removed(dataset: str) -> bool:
        pipeline, _, stage = dataset.partition(".")
        return pipeline in pipelines and dataset not in stages and stage not in plan.left_out

    for name, incident in list(incidents.open.items()):
        gaps = _left(incident.gaps, plan.stages[result.stage], window)
        incident.gaps = [each for each in gaps if not is_removed(each.dataset)]
        if not incident.gaps:
            resolve(incidents, routes, name, "was removed" if is_removed(name) else "has recovered", like)


def _left(gaps: Iterable[Gap], stage: StagePlan, done: Window) -> Iterator[Gap]:
    """Give what remains once the stage has completed a window."""
    for gap in gaps:
        window = gap.window
        if gap.dataset not in (stage.dataset, *stage.former_names):
            yield gap
        elif window and _needs_window(gap, stage):
            if window.start < done.start:
                yield replace(gap, window=Window(window.start, min(window.end, done.start)))
            if done.end < window.end:
                yield replace(gap, window=Window(max(window.start, done.end), window.end))
        elif window and stage.definition.cursor and done.end < window.end:
            yield gap  # A backfill does not move the cursor.


def _needs_window(gap: Gap, stage: StagePlan) -> bool:
    return stage.per_window or (gap.is_backfill and bool(stage.definition.cursor))


def _by_every_name(plan: Plan) -> dict[str, StagePlan]:
    return {name: each for each in plan.stages.values() for name in (each.dataset, *each.former_names)}


def _post(incidents: Incidents, routes: Routes, alerts: list[Alert]) -> list[str]:
    """Add alerts to the outboxes of the sinks that take them, and list those sinks."""
    taken = {sink: list(filter(route.takes, alerts)) for sink, route in routes.items()}
    for sink in (takers := [sink for sink in taken if taken[sink]]):
        outbox.add(incidents.marks, sink, taken[sink])
    return takers
