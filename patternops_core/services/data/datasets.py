"""Reading what is committed: datasets and their quarantines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from patternops_core.compiler.project import Project
from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.context import Window
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import Manifest, window_key
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.relation import QUARANTINE_SUFFIX, REASONS, RUN_ID, SOURCE, Relation, Rows
from patternops_core.definition.limits import MAX_NAME_LENGTH
from patternops_core.definition.problems import UsageError, listed, shown_path
from patternops_core.definition.scalars import NAME_PATTERN
from patternops_core.echo.table_columns import table_columns
from patternops_core.gate.quarantine.store import own_columns, read_quarantine
from patternops_core.runtime.clocks import Deadline
from patternops_core.runtime.reading import as_input
from patternops_core.runtime.table_access import refuse_untested_table
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import NOW, bind_query
from patternops_core.versions.time_travel import version_as_of


@contextmanager
def query(workspace: Workspace, sql: str, as_of: str | None = None) -> Iterator[Rows]:
    parsed = parse_query(sql, "", repeatable=False)
    if parsed.issues or parsed.tree is None:
        hint = "" if parsed.tree else f". The datasets are: {listed(_present(workspace))}"
        raise UsageError("; ".join(issue.message for issue in parsed.issues) + hint)
    if parsed.parameters:
        raise UsageError(f"`${next(iter(parsed.parameters))}` has a value only within a run; write the value")
    _require_datasets(workspace, list(parsed.datasets))
    with workspace.backend() as backend:
        backend.bind({NOW: (datetime.now(UTC), "timestamp")})
        relations = {name: _read(workspace, backend, name, as_of) for name in parsed.datasets}
        # In a quarantine, where a row came from is part of what there is to see.
        shown = {name for name in relations if name.endswith(QUARANTINE_SUFFIX)}
        try:
            rows = backend.stream(bind_query(parsed.tree, relations, show_all=shown))
        except TerminalError as error:
            raise UsageError(f"the SQL cannot run: {error}") from None
        yield rows


def head_of(workspace: Workspace, dataset: str) -> Snapshot:
    """Give the latest commit of a dataset that a person has named."""
    if dataset.endswith(QUARANTINE_SUFFIX):
        raise UsageError(f"name the dataset itself, as `{dataset.removesuffix(QUARANTINE_SUFFIX)}`")
    _require_datasets(workspace, [dataset if "." in dataset else f".{dataset}"])
    return workspace.store.head(dataset)


def read_table(workspace: Workspace, name: str, as_of: str | None) -> pa.Table:
    """Read all rows of a dataset, or of its quarantine."""
    head_of(workspace, name.removesuffix(QUARANTINE_SUFFIX))
    with query(workspace, 'select * from "{}"."{}"'.format(*name.split(".")), as_of) as rows:
        return pa.Table.from_batches(rows.open(), rows.schema)


def last_commit(plan: Plan, stage: str) -> Manifest | None:
    return Workspace(plan.environment).store.head(plan.stages[stage].dataset).manifest


def last_batch(plan: Plan, stage: str, window: Window | None = None) -> Manifest | None:
    """Find the commit that last judged a batch of a stage, or that last stored one for the window.

    None if the dataset has no data, or none for that window.
    """
    ledger, dataset = Workspace(plan.environment).store, plan.stages[stage].dataset
    head = ledger.head(dataset)
    latest = ledger.find(dataset, window_key(window)) if window else head
    if not (head.state.has_data and latest and latest.manifest):
        return None
    for manifest in ledger.history(latest.manifest):
        if manifest.state.origin != head.state.origin:
            break  # A full refresh has removed its rows.
        # A replay or an erasure is a commit too, but its checks are not those of a whole batch.
        stored = manifest.action == "commit" and window in (None, manifest.window)
        if stored or (manifest.action == "rejection" and window is None):
            return manifest
    return None


def _require_datasets(workspace: Workspace, names: list[str]) -> None:
    for name in names:
        dataset = name.removesuffix(QUARANTINE_SUFFIX)
        # Listing a store takes a request for each dataset, so it is left to the error.
        if _is_a_name(dataset) and workspace.store.head(dataset).manifest:
            continue
        refuse_model(workspace, dataset)
        stored = _present(workspace)
        if dataset in stored:
            continue
        if not stored:
            where = shown_path(workspace.environment.root)
            raise UsageError(
                f"the project in {where} has no datasets yet; run a pipeline, or give `--project`"
            )
        if name.startswith("."):
            alike = [each for each in stored if each.endswith(dataset)]
            raise UsageError(f"write a dataset as `pipeline.stage`, like `{(alike or stored)[0]}`")
        raise UsageError(f"the dataset `{name}` is unknown, or has no data yet; there are {listed(stored)}")


def refuse_model(workspace: Workspace, name: str) -> None:
    """Say where the rows are, if this names a stage that builds a table in a warehouse."""
    if not workspace.has_state:
        return
    with table_columns(workspace.state) as records:
        for each in (
            each for each in records.every() if each.is_model and each.writer == name and not each.is_dropped
        ):
            raise UsageError(
                f"{name} builds `{each.table}` in its project's warehouse, and nothing of it is stored here; "
                "use that table there, or `acquire` it"
            )


def _present(workspace: Workspace) -> list[str]:
    return [name for name in workspace.store.datasets() if not workspace.store.head(name).state.removed]


def _is_a_name(dataset: str) -> bool:
    pipeline, _, stage = dataset.partition(".")
    return all(
        re.fullmatch(NAME_PATTERN, each) and len(each) <= MAX_NAME_LENGTH for each in (pipeline, stage)
    )


def _read(workspace: Workspace, backend: Backend, name: str, as_of: str | None) -> Relation:
    dataset = name.removesuffix(QUARANTINE_SUFFIX)
    head = backend.ledger.head(dataset)
    if as_of is not None and not head.state.removed:
        head = version_as_of(backend.ledger, head, as_of)
    if head.manifest and dataset != name:
        quarantined = read_quarantine(backend, head)
        return replace(
            quarantined,
            columns={
                name: quarantined.columns[name]
                for name in [*own_columns(quarantined), REASONS, RUN_ID, SOURCE]
            },
        )
    return rows_in(workspace, backend, head)


def rows_in(workspace: Workspace, backend: Backend, head: Snapshot) -> Relation:
    dataset = head.dataset
    if head.state.removed:
        fate = f"renamed to {head.state.renamed_to}" if head.state.renamed_to else "dropped"
        raise UsageError(f"{dataset} was {fate}")
    if not head.state.has_data:
        raise UsageError(f"{dataset} has no data yet, as no batch was accepted; `patternops status` says why")
    stage = stage_of(workspace, dataset) if head.state.in_place else None
    if stage:
        refuse_untested_table(workspace, stage)
    return as_input(workspace, Deadline(None), backend, stage, head).relation


def stage_of(workspace: Workspace, dataset: str) -> StagePlan | None:
    pipeline, _, name = dataset.partition(".")
    project = Project(workspace.environment.root, workspace.environment.profile)
    files = project.files_by_name.get(pipeline)
    return project.compile(files[0]).stages.get(name) if files else None
