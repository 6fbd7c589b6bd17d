"""Reading what is committed: datasets and their quarantines."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from sqlglot import exp

from patternops_core.contracts.backend import Backend
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import Manifest, QuarantineBatch
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.relation import QUARANTINE_SUFFIX, REASONS, RUN_ID, SOURCE, Relation, Rows
from patternops_core.definition.problems import UsageError, advice, shown_path
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import NOW, bind_query
from patternops_core.sql.build import column, fill, select


class Held(Data):
    """What one stage holds in quarantine."""

    dataset: str
    rows: int
    reasons: dict[str, int]
    """Rows by reason, most first. A row can have several."""
    batches: tuple[QuarantineBatch, ...]
    sample: list[dict[str, Any]]
    """The newest rows, without their classified columns."""


@contextmanager
def query(workspace: Workspace, sql: str) -> Iterator[Rows]:
    parsed = parse_query(sql, "", repeatable=False)
    if parsed.issues or parsed.tree is None:
        raise UsageError("; ".join(issue.message for issue in parsed.issues))
    if parsed.parameters:
        raise UsageError(f"`${next(iter(parsed.parameters))}` has a value only within a run; write the value")
    _require_datasets(workspace, list(parsed.datasets))
    with workspace.backend() as backend:
        backend.bind({NOW: (datetime.now(UTC), "timestamp")})
        relations = {name: _read(backend, name) for name in parsed.datasets}
        # In a quarantine, where a row came from is part of what there is to see.
        shown = {name for name in relations if name.endswith(QUARANTINE_SUFFIX)}
        try:
            rows = backend.stream(bind_query(parsed.tree, relations, show_all=shown))
        except TerminalError as error:
            raise UsageError(f"the SQL cannot run: {error}") from None
        yield rows


def held_rows(plan: Plan, stage: str | None, run_id: str | None, sample: int) -> list[Held]:
    if stage and plan.stages[stage].verb == "publish":
        raise UsageError(f"`{stage}` publishes, so it has no quarantine; name the stage that it reads")
    stages = [each for each in plan.stages.values() if stage in (None, each.name) and each.verb != "publish"]
    with Workspace(plan.environment).backend() as backend:
        return [_held(backend, each, run_id, sample) for each in stages]


def last_commit(plan: Plan, stage: str) -> Manifest | None:
    return Workspace(plan.environment).store.head(plan.stages[stage].dataset).manifest


def _require_datasets(workspace: Workspace, names: list[str]) -> None:
    stored = workspace.store.datasets()
    for name in names:
        if name.removesuffix(QUARANTINE_SUFFIX) in stored:
            continue
        if not stored:
            where = shown_path(workspace.environment.root)
            raise UsageError(
                f"the project in {where} has no datasets yet; run a pipeline, or give `--project`"
            )
        if name.startswith("."):
            alike = [each for each in stored if each.endswith(name.removesuffix(QUARANTINE_SUFFIX))]
            raise UsageError(f"write a dataset as `pipeline.stage`, like `{(alike or stored)[0]}`")
        raise UsageError(f"unknown dataset `{name}`; {advice(name, stored)}")


def _read(backend: Backend, name: str) -> Relation:
    dataset = name.removesuffix(QUARANTINE_SUFFIX)
    head = backend.ledger.head(dataset)
    if head.manifest and dataset != name:
        return backend.read_quarantine(head)
    if head.manifest is None or head.manifest.total_rows is None:
        raise UsageError(f"{dataset} has no data yet, as no batch was accepted; `patternops status` says why")
    return backend.read(head)


def _held(backend: Backend, stage: StagePlan, run_id: str | None, sample: int) -> Held:
    head = backend.ledger.head(stage.dataset)
    manifest = head.manifest
    batches = tuple(
        each for each in (manifest.quarantine if manifest else ()) if run_id in (None, each.run_id)
    )
    if not (manifest and batches):
        return Held(dataset=stage.dataset, rows=0, reasons={}, batches=(), sample=[])
    held = backend.read_quarantine(head)
    chosen = exp.true() if run_id is None else column(RUN_ID).eq(run_id)
    reasons: Counter[str] = Counter()
    for group in _records(
        backend, select([REASONS, fill("count(*)").as_("n")], held).where(chosen).group_by(REASONS)
    ):
        reasons.update(dict.fromkeys(group[REASONS], group["n"]))
    classified = {each.name for each in stage.columns if each.classes}
    classified |= {each.name for each in manifest.columns if each.classes}
    visible = [SOURCE, REASONS, *(name for name in held.columns if name[0] != "_" and name not in classified)]
    newest = select(visible, held).where(column(RUN_ID).eq(batches[-1].run_id)).limit(sample)
    return Held(
        dataset=stage.dataset,
        rows=sum(batch.rows for batch in batches),
        reasons=dict(sorted(reasons.items(), key=lambda item: (-item[1], item[0]))),
        batches=batches,
        sample=_records(backend, newest),
    )


def _records(backend: Backend, statement: exp.Query) -> list[dict[str, Any]]:
    return [record for batch in backend.stream(statement).open() for record in batch.to_pylist()]
