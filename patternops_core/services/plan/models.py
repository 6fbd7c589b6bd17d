"""Plans a stage of `models`, and any use of its tables, by the record of builds and not by their rows."""

import json
from collections.abc import Iterator, Mapping
from difflib import unified_diff

from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import StageResult
from patternops_core.echo.table_columns import table_columns
from patternops_core.runtime.orphaned_models import is_still_written, orphans_among, refuse_orphaned_table
from patternops_core.runtime.request import RunRequest, bare_run
from patternops_core.runtime.table_access import TableAccess
from patternops_core.runtime.warehouse_aliases import AliasError, refuse_alias
from patternops_core.services.plan.dry_run import NO_STATE, DryWorkspace
from patternops_core.services.plan.report import DatasetPlan, Findings


def plan_model(
    workspace: DryWorkspace, stage: StagePlan, built: Mapping[str, StageResult] | None, findings: Findings
) -> None:
    model = stage.model
    assert model
    if built is None:
        findings.unknown.append(f"what has been built so far: {workspace.state_problem}")
        return
    last = built[stage.dataset].build if stage.dataset in built else None
    if last is None:
        findings.is_new, findings.inherited = True, []
        findings.own.append(f"it has not run here yet; it {stage.summary}")
        return
    if last.files != stage.fingerprint:
        code = json.loads(workspace.audit.definition(last.files) or "{}").get("sql", model.code)
        lines = unified_diff(code.splitlines(), model.code.splitlines(), "before", "now", lineterm="")
        findings.sql_diff = "\n".join(lines) or None
        what = "its code has" if findings.sql_diff else "its settings, its file or a macro that it calls has"
        findings.own.append(f"{what} changed")
    if findings.own and model.table:
        findings.stored_rows = "mixed" if model.keeps_rows else "rebuilt"
        if model.materialized in ("incremental", "microbatch"):
            findings.fix = f"to rebuild its earlier rows too, run with `--stage {stage.name}+ --full-refresh`"


def plan_table_access(
    workspace: DryWorkspace,
    chosen: Mapping[str, Plan],
    plan: Plan,
    stage: StagePlan,
    findings: Findings,
    *,
    is_blocked: bool,
) -> None:
    """Find what would keep a stage from the tables of a warehouse, in a run of the `chosen` pipelines."""
    if not workspace.environment.projects or workspace.state_problem not in (None, NO_STATE):
        return
    try:
        refuse_orphaned_table(workspace, plan, stage)
    except TerminalError as error:
        findings.refuse(error)
    if findings.refusal or is_blocked:
        return
    access = TableAccess(workspace, plan, stage, bare_run(plan, RunRequest(run_id="plan")), "", lambda: None)
    try:
        for each in () if stage.model else (stage, *stage.in_place.values()):
            refuse_alias(workspace, plan, each, access.check_deadline)
        objections = [] if workspace.state_problem else access.foresee()
    except AliasError as error:
        findings.refuse(error)
        return
    except StageError as error:
        findings.unknown.append(f"whether it may use its tables: {error}")
        return
    first = list(plan.upstream_pipelines & chosen.keys())
    for name in first:
        first += (chosen[name].upstream_pipelines & chosen.keys()).difference(first)
    for objection, is_under_way in objections:
        # Which window a run asks for is not known, but a table that nothing writes gets no other.
        is_sure = objection.until or not is_still_written(workspace, objection.build)
        if is_sure and not (is_under_way or (objection.until and objection.until.pipeline in first)):
            findings.refuse(objection.message)
        else:
            findings.unknown.append(f"whether its table will be ready; for a run now, {objection.message}")


def orphaned_models(workspace: DryWorkspace, plans: Mapping[str, Plan]) -> Iterator[tuple[str, DatasetPlan]]:
    if not workspace.environment.projects:
        return
    with table_columns(workspace.state) as records:
        own = [each for each in records.every() if each.writer.partition(".")[0] in plans]
    for writer, table in {
        each.writer: each.table for each in orphans_among(workspace, own, plans.values())
    }.items():
        reason = f"no model builds `{table}` any more, and it stays in the warehouse with its old rows"
        fix = f"drop the table there if nothing else fills it, and run `patternops drop {writer}`"
        yield writer, DatasetPlan(change="orphaned", reasons=(reason,), fix=fix, stored_rows="kept")
