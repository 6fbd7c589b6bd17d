"""Describes the commit that brings back an earlier version's rows, quarantine and progress."""

from collections.abc import Sequence
from datetime import UTC, datetime

from sqlglot import exp

from patternops_core.contracts.backend import STORED, Backend, Change, Snapshot
from patternops_core.contracts.manifest import DatasetState, LastBatch, Manifest, row_types
from patternops_core.contracts.results import Counts, StoredColumn
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.gate.maintenance.rename import carried_state
from patternops_core.gate.validate.write_rules import content
from patternops_core.sql.build import column, exists, fill, named, select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.commits import recorded_state


def restoration(
    backend: Backend, head: Snapshot, target: Snapshot, undone: Sequence[Manifest], run_id: str, detail: str
) -> tuple[Manifest, Change, int]:
    """Give the manifest, the change and the number of rows that go. `undone` lie in between, newest first.

    Columns keep today's names, since the definition and the published tables have them.
    """
    assert target.manifest
    amendment, now, names = (
        Amendment(head, "restore", like=target.manifest),
        head.state,
        _new_names(target, undone),
    )
    earlier = Snapshot(
        target.dataset,
        target.manifest.model_copy(update={"state": recorded_state(backend.ledger, target)}),
        target.handle,
    )
    # The attachments are copied, since `maintain` may remove the old version at any time.
    state, stored = carried_state(backend, amendment, earlier, names, moves=True), backend.read(target)
    rows = select((named(column(name), names.get(name, name)) for name in stored.columns), stored)
    add: exp.Query
    if now.batch or _schema(state) != _schema(now):
        add, remove, added, removed = rows, None, state.total_rows, now.total_rows
    else:
        add, remove = _difference(backend, head, rows)
        added = count_rows(backend, add)
        removed = now.total_rows + added - state.total_rows
    version = amendment.version
    same = ("id", "former_names", "former_columns", "source_names", "rows_erased")
    after = {key: getattr(now, key) for key in same} | {
        "undone": (*now.undone, (target.manifest.version + 1, version)),
        "rows_deleted": version if removed else now.rows_deleted,
        "rows_taken_back": version if removed and "write.key" not in state.terms else now.rows_taken_back,
        # It is the newest batch now. It keeps its run, so that whoever has appended it does not do so again.
        "batch": state.batch and LastBatch(run_id=state.batch.run_id, version=version, now=datetime.now(UTC)),
        "purge": None,
    }
    manifest = amendment.manifest(state.model_copy(update=after), detail).model_copy(
        update={
            "mode": state.mode,
            "run_id": run_id,
            "restores": target.manifest.id,
            "counts": Counts(read=added, written=added),
        }
    )
    change = Change(add=add, remove=remove, replace_all=remove is None, attachments=amendment.attachments)
    return manifest, change, removed


def _new_names(target: Snapshot, undone: Sequence[Manifest]) -> dict[str, str]:
    names = {each.name: each.name for each in target.state.columns}
    for manifest in reversed(undone):
        names = {old: manifest.renamed_columns.get(new, new) for old, new in names.items()}
    return {old: new for old, new in names.items() if old != new}


def _schema(state: DatasetState) -> tuple[object, ...]:
    return row_types(state), [each.settled for each in state.columns]


def _difference(backend: Backend, head: Snapshot, wanted: exp.Query) -> tuple[exp.Query, exp.Expr]:
    """Give the rows that come and the condition on those that go. Readers then see only what has changed."""
    columns = [StoredColumn(name=name, type=type_) for name, type_ in row_types(head.state).items()]
    sides = (
        select([named(content(columns), "_digest"), named(exp.convert(sign), "_sign")], rows)
        for sign, rows in ((1, wanted), (-1, backend.read(head)))
    )
    both = exp.union(*sides, distinct=False)
    differing = backend.stage(select(["_digest"], both).group_by("1").having(fill("sum(_sign) <> 0")))

    def differs(row: str) -> exp.Expr:
        return exists(differing, "differing", column("_digest", "differing").eq(content(columns, row)))

    coming = backend.stage(select([exp.Star()], wanted, "old").where(differs("old")))
    return select([exp.Star()], coming), differs(STORED)
