"""Plans a stage of `models`, by comparing it with its last build. The warehouse is not looked at."""

import json
from collections.abc import Iterator, Mapping
from difflib import unified_diff

from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import StageResult
from patternops_core.echo.table_columns import table_columns
from patternops_core.runtime.orphaned_models import orphans_among
from patternops_core.services.plan.dry_run import DryWorkspace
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
