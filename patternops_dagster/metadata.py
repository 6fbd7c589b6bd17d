"""A stage's result as Dagster metadata."""

from collections.abc import Iterable
from typing import Any

import dagster as dg

from patternops_core.contracts.plan import PlannedColumn, StagePlan
from patternops_core.contracts.results import CheckResult, StageResult, StoredColumn
from patternops_core.contracts.sample import Sample
from patternops_dagster import names


def column_schema(stage: StagePlan, columns: Iterable[PlannedColumn | StoredColumn]) -> dg.TableSchema:
    descriptions = {column.name: column.description for column in stage.columns}
    return dg.TableSchema(
        [
            dg.TableColumn(
                column.name,
                column.type or "unknown",
                descriptions.get(column.name),
                _constraints(stage, column.name),
                tags=dict.fromkeys(column.classes, "") | ({"mask": column.mask} if column.mask else {}),
            )
            for column in columns
        ]
    )


def result_metadata(stage: StagePlan, result: StageResult) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "run_id": result.run_id,
        "status": str(result.status),
        "rows_read": result.rows_read,
        "rows_written": result.rows_written,
        "rows_quarantined": result.rows_quarantined,
        "rows_skipped": result.rows_skipped,
        "dagster/row_count": result.rows_written if stage.verb == "publish" else result.total_rows,
        "version": result.version,
        "window_start": result.window and result.window.start.isoformat(),
        "window_end": result.window and result.window.end.isoformat(),
        "error": result.error,
        "decision": result.decision and result.decision.reason,
        "dagster/column_schema": column_schema(stage, result.columns) if result.columns else None,
        "build": result.build and result.build.summary,
        "build_lineage": result.build
        and dg.MetadataValue.json(result.build.model_dump(mode="json")["lineage"]),
        "project_checks": _project_checks(stage, result) if stage.project else None,
    }
    return {key: value for key, value in metadata.items() if value is not None}


def _project_checks(stage: StagePlan, result: StageResult) -> dg.TableMetadataValue | None:
    """Asset checks are declared as definitions load, and only a run finds a project's tests."""
    declared = {check.name for check in stage.checks}
    records = [
        dg.TableRecord(check.model_dump(exclude={"failed_rows"}))
        for check in result.checks
        if check.name not in declared
    ]
    return dg.MetadataValue.table(records) if records else None


def sample_metadata(sample: Sample) -> dict[str, Any]:
    """A table and not Markdown, so that no value becomes a link or an image."""
    schema = dg.TableSchema([dg.TableColumn(name) for name in sample.columns])
    return {"failing_rows": dg.MetadataValue.table([dg.TableRecord(each) for each in sample.records], schema)}


def check_result(stage: StagePlan, check: CheckResult, *, committed: bool) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        asset_key=names.asset_key(stage.dataset),
        check_name=names.check_name(check.name),
        passed=check.passed,
        # Rows that were held back do not make the committed ones wrong.
        severity=dg.AssetCheckSeverity.WARN
        if committed or check.on_fail == "warn"
        else dg.AssetCheckSeverity.ERROR,
        description=check.detail,
        metadata={"on_fail": check.on_fail}
        | ({} if check.failed_rows is None else {"failed_rows": check.failed_rows}),
    )


def _constraints(stage: StagePlan, name: str) -> dg.TableColumnConstraints:
    declared = stage.definition.columns.get(name)
    return dg.TableColumnConstraints(
        nullable=not (declared and declared.required),
        unique=bool(declared and declared.unique and stage.definition.write_mode == "replace"),
    )
