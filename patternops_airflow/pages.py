"""Serves the run view from Airflow's API server, to those who may read the DAG's runs and its logs."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import HTMLResponse

from patternops_airflow.endings import ending_of, failure_of, own_run_ids
from patternops_airflow.internals import access_checks, look_up, recent_runs_of
from patternops_airflow.operator import connection_secret
from patternops_airflow.sources import open_source
from patternops_airflow.stored_runs import Source, StoredRun
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import UsageError
from patternops_core.documentation.rendering import CONTENT_POLICY, render
from patternops_core.documentation.run_view import RunView, view_run
from patternops_core.echo.history import RunRecord
from patternops_core.runtime.endings import record_ending
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.runs.run_history import quarantine_excerpts, run_history

_CHOICES = 12
_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; frame-ancestors 'self'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_TONES = {
    "success": "completed",
    "failed": "failed",
    "upstream_failed": "failed",
    "running": "running",
    "up_for_retry": "retrying",
}


@dataclass
class Section:
    """One pipeline's part of the page."""

    name: str
    status: tuple[str, str] | None = None
    """A word and its tone. Airflow's state of the run decides them."""
    problem: str | None = None
    notes: list[str] = field(default_factory=list)
    windows: list[dict[str, Any]] = field(default_factory=list)
    summary: str = ""
    run: RunView | None = None
    tasks: dict[str, tuple[str, str]] = field(default_factory=dict)


def build_app() -> FastAPI:
    # Airflow leaves a plugin's routes open. The page shows errors, which are otherwise seen in logs.
    app = FastAPI(openapi_url=None, dependencies=[Depends(each) for each in access_checks()])
    app.get("/dags/{dag_id}")(_page)
    return app


def _page(
    dag_id: str, run: str | None = None, only: str | None = None, window: str | None = None
) -> HTMLResponse:
    """`only` is a run too, on whose own page no other is offered. `window` is one of its ids in the core."""
    recent = recent_runs_of(dag_id, _CHOICES)
    started = [each for each in recent if each.state != "queued"] or recent
    shown = only or run or next((each.run_id for each in started), None)
    try:
        # Only a run that Airflow knows as this DAG's is shown, though other DAGs may run the same pipeline.
        sources, stored = look_up(dag_id, shown)
    except LookupError as error:
        raise HTTPException(404, str(error)) from None

    def address(run_id: str) -> str:
        return f"?{urlencode({'only' if only else 'run': shown, 'window': run_id})}"

    choices = [
        {
            "run_id": run_id,
            "status": _TONES.get(state, "pending"),
            "at": at,
            "address": f"?{urlencode({'run': run_id})}",
            "current": run_id == shown,
        }
        for run_id, state, at in (() if only or not sources else recent)
    ]
    page = render(
        "embedded.html",
        name=dag_id,
        choices=choices,
        notes=[] if sources else ["This DAG runs no PatternOps pipeline."],
        sections=[_section(source, stored, window, address) for source in sources],
        now=datetime.now(UTC),
    )
    return HTMLResponse(page, headers=_HEADERS)


def _section(
    source: Source, run: StoredRun | None, window: str | None, address: Callable[[str], str]
) -> Section:
    opened = open_source(source)
    plan = opened.plan
    section = Section(plan.name if plan else source.name, problem=opened.problem)
    section.notes += [opened.note] if opened.note else []
    if run is None:
        section.notes.append("This DAG has not run yet.")
        return section
    section.status = ("completed" if run.state == "success" else run.state, _TONES.get(run.state, "pending"))
    section.tasks = {
        stage: ((task.state or "no status").replace("_", " "), _TONES.get(task.state or "", "pending"))
        for stage, task in run.stages_of(source).items()
    }
    records = []
    if plan:
        workspace = Workspace(plan.environment, connection_secret)
        try:
            records = _add_record(section, workspace, plan, source, run, window, address)
        except (StageError, OSError) as error:
            reason = workspace.secrets.redact(str(error))
            section.notes.append(f"The record of `{plan.name}` cannot be read: {reason}")
    _add_difference(section, source, run, records)
    return section


def _add_record(
    section: Section,
    workspace: Workspace,
    plan: Plan,
    source: Source,
    run: StoredRun,
    window: str | None,
    address: Callable[[str], str],
) -> list[RunRecord]:
    missing = (
        f"There is no record of `{plan.name}` here. If it has run on another machine, give the "
        "profile a `state` database that the API server can reach."
    )
    if not workspace.has_state:
        section.notes.append(missing)
        return []
    ids = own_run_ids(workspace, plan, source, run)
    # The listener may not have got to it, or may have missed it. The page is right even if this fails.
    with suppress(StageError, UsageError):
        record_ending(workspace, plan, ids, ending_of(plan, source, run))
    history = run_history(workspace, plan, len(ids), among=ids)
    found = {each.run_id: each for each in history.runs}
    records = [found[each] for each in ids if each in found]
    if not ids:
        section.notes.append("No window was due in this run.")
    elif not records and any(
        each.state == "success" and each.began_at for each in run.stages_of(source).values()
    ):
        section.notes.append(missing)
    elif not records:
        section.notes.append(f"No stage of `{plan.name}` has started in the run `{run.run_id}`.")
    if not records:
        return []
    record = found.get(window or "") or min(reversed(records), key=_urgency)
    section.run = view_run(plan, history, record, quarantine_excerpts(workspace, plan, record))
    if len(ids) > 1:
        counts = Counter(found[each].status if each in found else "not started" for each in ids)
        tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        section.summary = f"{len(ids):,} windows: {tally}"
        section.windows = [
            {
                "status": each.status,
                "window": each.window if each.fixed else None,
                "address": address(each.run_id),
                "current": each is record,
            }
            for each in records
        ]
    return records


def _urgency(record: RunRecord) -> int:
    """A window in which a stage failed comes before those that this left unfinished."""
    if any(each.halts_run for each in record.stages.values()):
        return 0
    return 1 + ("running", "failed", "waiting", "completed").index(record.status)


def _add_difference(section: Section, source: Source, run: StoredRun, records: list[RunRecord]) -> None:
    """Explain Airflow's state of the run, where the record does not."""
    statuses = {each.status for each in records}
    marked = [
        stage
        for stage, task in run.stages_of(source).items()
        if task.state == "success"
        and records
        and not any(stage in each.stages and each.stages[stage].delivered for each in records)
    ]
    if run.state == "failed" and "failed" not in statuses:
        section.notes.append(f"The run failed: {failure_of(run)}.")
    elif run.state == "success" and (marked or "failed" in statuses):
        section.status = ("successful in Airflow only", "warning")
        section.notes.append("Airflow shows this run as successful, but not every stage has done its work.")
    elif not run.ended_at and statuses and statuses <= {"failed", "completed"}:
        section.notes.append("Airflow has not finished this run. This is what has been recorded so far.")
