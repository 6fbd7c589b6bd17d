"""What starts a deployment's runs: its schedules, or updates of other pipelines' datasets."""

import re
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from prefect import schedules as native
from prefect.client.schemas.objects import FlowRun
from prefect.events import DeploymentCompoundTrigger, DeploymentEventTrigger, EventTrigger, emit_event

from patternops_core.contracts.plan import Plan
from patternops_core.contracts.results import StageResult
from patternops_core.definition.pipeline import Schedule
from patternops_core.policy.after import Update, WindowRun, follows_windows, updates_for
from patternops_core.policy.ticks import Ticks, next_tick_to_run
from patternops_core.policy.windows import first_window_end
from patternops_prefect.parameters import update_argument

_UPDATED = "patternops.dataset.updated"
_EVENT_KEYS = {"version", "total_rows", "rows_read", "rows_written", "rows_quarantined", "window"}
# Prefect's cron misplaces or drops times that the clock skips or repeats. So a second schedule lists those.
_CLOCK_CHANGES = "clock-changes"
_LISTED_AHEAD = timedelta(days=3653)
_MOST_LISTED = 370  # Prefect takes a rule of 6,500 characters.


def schedules(schedule: Schedule) -> list[native.Schedule]:
    if not schedule.cron:
        return []
    due, now = Ticks(schedule.cron, schedule.timezone), datetime.now(UTC)
    found = [native.Cron(due.plain_cron, timezone=schedule.timezone, slug="cron")]
    ticks = due.at_clock_changes(now, now + _LISTED_AHEAD)
    if listed := ",".join(f"{tick:%Y%m%dT%H%M%SZ}" for tick in islice(ticks, _MOST_LISTED)):
        found.append(native.RRule(f"RDATE:{listed}", timezone="UTC", slug=_CLOCK_CHANGES))
    return found


def reason_to_pass_over(schedule: Schedule, run: FlowRun, due: datetime) -> str | None:
    """For a run that Prefect has made, but the core's schedule does not hold. None means run."""
    origin, first = run.created_by, first_window_end(schedule)
    if origin is None or origin.type not in ("SCHEDULE", "AUTOMATION") or run.run_count > 1:
        return None  # A person asked for it, or it is being retried.
    if first and due < first:
        return "its window begins before the schedule's start"
    if not schedule.cron or origin.display_value not in ("cron", _CLOCK_CHANGES):
        return None
    ticks, catch_up = Ticks(schedule.cron, schedule.timezone), schedule.catch_up or "none"
    if ticks.at_or_before(due) != due:
        return "the pipeline's schedule has no tick at this time"
    if ticks.is_at_clock_change(due) and origin.display_value != _CLOCK_CHANGES:
        return f"the schedule `{_CLOCK_CHANGES}` runs this tick"
    if next_tick_to_run(ticks, catch_up, datetime.now(UTC), last_run=None, first=due) != due:
        return f"its tick was missed, and `catch_up` is `{catch_up}`"
    return None


def triggers(plan: Plan) -> list[Any]:
    """Starts a run once every dataset in `schedule.after` has been updated, as Airflow's assets do."""
    after = plan.definition.schedule.after
    if follows_windows(plan):  # Each update names its window, and the core waits for the other datasets.
        update = {update_argument(plan): "{{ event.payload.run }}"}
        return [
            DeploymentEventTrigger(expect={_UPDATED}, match=_resource(plan, dataset), parameters=update)
            for dataset in after
        ]
    each = [EventTrigger(expect={_UPDATED}, match=_resource(plan, dataset)) for dataset in after]
    return [DeploymentCompoundTrigger(require="all", within=None, triggers=[*each])] if each else []


def announce(plan: Plan, dataset: str, result: StageResult) -> None:
    payload = result.model_dump(mode="json", include=_EVENT_KEYS)
    if result.window:
        payload["run"] = (
            f"{dataset} {WindowRun(run_id=result.run_id, window=result.window).model_dump_json()}"
        )
    emit_event(_UPDATED, _resource(plan, dataset), payload=payload)


def events_of(plan: Plan, update: str, at: datetime) -> dict[str, list[Update]]:
    """Read what `announce` has sent."""
    dataset, _, ran = update.partition(" ")
    return {f"{at.isoformat()} {update}": updates_for(plan, dataset, WindowRun.model_validate_json(ran), at)}


def deployment_name(plan: Plan) -> str:
    """The profile's, less what Prefect refuses in a name or takes for a pattern."""
    return re.sub(r"[/%&<>*!]", "-", plan.environment.profile or "default")


def _resource(plan: Plan, dataset: str) -> Any:
    """One server may hold several profiles, and a commit in `dev` must start nothing in `prod`."""
    return {
        "prefect.resource.id": f"patternops.dataset.{dataset}",
        "patternops.profile": deployment_name(plan),
    }
