"""A stage's size, lineage, quarantine and policy decisions as Dagster metadata. Tables keep text as text."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import dagster as dg

from patternops_core.compiler.connections import abilities
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import StageResult
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.runs.run_history import decisions_on, stored_columns
from patternops_dagster import names
from patternops_dagster.metadata import column_schema


def observed_metadata(
    plan: Plan, stage: StagePlan, result: StageResult, *, partitioned: bool
) -> dict[str, Any]:
    metadata: dict[str, Any] = _row_counts(stage, result, partitioned) if result.delivered else {}
    if reasons := result.quarantined_by_reason:
        metadata["quarantine_by_reason"] = _table(
            {"reason": name, "rows": rows} for name, rows in reasons.items()
        )
    workspace = Workspace(plan.environment)
    with suppress(StageError, OSError):  # The stage's outcome stands, whatever can still be told of it.
        if decisions := decisions_on(workspace, result):
            metadata["policy_decisions"] = _table(
                {"attempt": each.attempt, "action": str(each.action), "reason": each.message}
                for each in decisions
            )
        if result.delivered and (lineage := _column_lineage(workspace, stage, result)):
            metadata["dagster/column_lineage"] = dg.TableColumnLineage(lineage)
        if result.delivered and stage.verb == "publish":
            columns = workspace.store.head(stage.inputs[0]).state.columns
            metadata["dagster/column_schema"] = column_schema(stage, columns)
        elif result.already_committed:  # Other runs may have committed since.
            metadata["dagster/row_count"] = workspace.store.head(stage.dataset).state.total_rows
    return metadata


def _row_counts(stage: StagePlan, result: StageResult, partitioned: bool) -> dict[str, Any]:
    """Count the asset's rows and the partition's, where each is known."""
    in_partition = {"dagster/partition_row_count": result.rows_written} if partitioned else {}
    publish = stage.definition.publish
    if stage.model:  # The warehouse tells only how many rows a statement has written.
        return (
            {"dagster/row_count": result.rows_written}
            if stage.model.materialized in ("table", "seed")
            else {}
        )
    if publish is None:
        return in_partition | {"dagster/row_count": result.total_rows}
    if result.already_committed:
        return {}
    # Only a destination that is replaced whole holds just the rows that were sent.
    is_topic = stage.connection is not None and "messages" in abilities(stage.connection)
    whole = publish.write.mode == "replace" and not (partitioned or is_topic)
    return {"dagster/row_count": result.rows_written} if whole else in_partition


def _column_lineage(
    workspace: Workspace, stage: StagePlan, result: StageResult
) -> dict[str, list[dg.TableColumnDep]]:
    columns_of = cache(partial(stored_columns, workspace))
    if stage.verb == "publish":
        origins = {name: [f"{dataset}.{name}"] for dataset in stage.inputs for name in columns_of(dataset)}
    else:
        origins = {each.name: list(each.origins) for each in result.columns if each.origins}
    return {
        name: [
            dg.TableColumnDep(names.asset_key(dataset), each)
            for dataset, _, column in (origin.rpartition(".") for origin in own)
            if ": " not in dataset  # A table that no stage writes is no asset.
            for each in (columns_of(dataset) if column == "*" else [column])
        ]
        for name, own in origins.items()
    }


def _table(records: Iterable[dict[str, Any]]) -> dg.TableMetadataValue:
    return dg.MetadataValue.table([dg.TableRecord(each) for each in records])
