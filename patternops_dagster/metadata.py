"""A stage's result as Dagster metadata, with its text escaped for Markdown."""

import re
from collections.abc import Iterable
from typing import Any

import dagster as dg

from patternops_core.contracts.plan import PlannedColumn, StagePlan
from patternops_core.contracts.results import StageResult, StoredColumn
from patternops_core.contracts.sample import Sample

# Some pages show a description as it is, so only what would be read as markup is escaped.
_INLINE = re.compile(
    r"[\\`~]|\[(?=.*\])|<(?=[A-Za-z/!?])|&(?=#?\w+;)|(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])", re.DOTALL
)
_BLOCK_START = re.compile(r"^([ \t]*[0-9]+(?=[.)](?:\s|$))|[ \t]*(?=[-+*=#>|:]))", re.MULTILINE)


def literal(text: str) -> str:
    """Escape text so that Markdown shows every character of it."""
    lines = "\n".join(line.strip() for line in text.strip().splitlines())
    return _BLOCK_START.sub(r"\1\\", _INLINE.sub(r"\\\g<0>", lines))


def code_block(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def column_schema(stage: StagePlan, columns: Iterable[PlannedColumn | StoredColumn]) -> dg.TableSchema:
    descriptions = {
        column.name: literal(column.description) for column in stage.columns if column.description
    }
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
        **_counts(result),
        "version": result.version,
        "window_start": result.window and result.window.start.isoformat(),
        "window_end": result.window and result.window.end.isoformat(),
        "reused": result.reused or None,
        "error": result.error,
        "decision": result.decision and result.decision.reason,
        "dagster/column_schema": column_schema(stage, result.columns) if result.columns else None,
        "build": result.build and result.build.summary,
        "build_lineage": result.build
        and dg.MetadataValue.json(result.build.model_dump(mode="json")["lineage"]),
        "project_checks": _project_checks(stage, result) if stage.project else None,
    }
    return {key: value for key, value in metadata.items() if value is not None}


def _counts(result: StageResult) -> dict[str, Any]:
    """Count what this attempt did. Dagster plots these, and an earlier commit's would be counted twice."""
    if not result.already_committed:
        return {f"rows_{name}": count for name, count in result.counts}
    note = (
        f"Nothing was written: the run {result.run_id} had already committed this stage. "
        "To load again, launch a new run."
    )
    return {f"rows_{name}": 0 for name, _ in result.counts} | {"already_committed": True, "note": note}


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


def _constraints(stage: StagePlan, name: str) -> dg.TableColumnConstraints:
    declared = stage.definition.columns.get(name)
    return dg.TableColumnConstraints(
        nullable=not (declared and declared.required),
        unique=bool(declared and declared.unique and stage.definition.write_mode == "replace"),
    )
