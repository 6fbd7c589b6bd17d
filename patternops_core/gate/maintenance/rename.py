"""Commits that move a dataset whole: to another name, back from an earlier commit, or away."""

from collections.abc import Mapping
from datetime import UTC, datetime

from patternops_core.contracts.backend import Backend, Change, Snapshot
from patternops_core.contracts.manifest import (
    KEYED_STATE,
    DatasetState,
    Manifest,
    Progress,
    QuarantineBatch,
)
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.policy.stored_state import with_renamed_columns
from patternops_core.sql.build import column, named, select


def rename(backend: Backend, head: Snapshot, origin: Snapshot, columns: Mapping[str, str]) -> Manifest:
    """Commit `origin`'s rows, quarantine and deduplication state on top of `head`, with some columns renamed.

    Rows keep the versions in which they last changed, so that nothing downstream takes them for new.
    """
    assert origin.manifest
    moves, amendment = origin.dataset != head.dataset, Amendment(head, "rename", like=origin.manifest)
    state = carried_state(backend, amendment, origin, columns, moves=moves)
    after = {
        "id": state.id or origin.dataset,
        "former_names": tuple({*state.former_names, origin.dataset} - {head.dataset}),
    }
    steps = [
        *([f"from {origin.dataset}"] if moves else []),
        *(f"`{old}` to `{new}`" for old, new in columns.items()),
    ]
    manifest = amendment.manifest(state.model_copy(update=after), ", ".join(steps)).model_copy(
        update={
            "continues": (origin.dataset, origin.manifest.id) if moves else None,
            "renamed_columns": dict(columns),
        }
    )
    values = {columns.get(each.name, each.name): column(each.name) for each in origin.state.columns}
    backend.commit(head, manifest, Change(rewrite=values, rows_of=origin, attachments=amendment.attachments))
    return manifest


def carried_state(
    backend: Backend,
    amendment: Amendment,
    origin: Snapshot,
    columns: Mapping[str, str],
    *,
    moves: bool = False,
) -> DatasetState:
    """Give `origin`'s state with columns renamed. What must be written again is attached to the amendment."""
    state = with_renamed_columns(origin.state, columns)

    def carried(attachment: str, purpose: str, names: Mapping[str, str]) -> str:
        rows = backend.read_attachments(origin.dataset, [attachment])
        # Rows that were quarantined under both names keep both.
        names = {old: new for old, new in names.items() if old in rows.columns and new not in rows.columns}
        if not (moves or names):
            return attachment
        values = (named(column(name), names.get(name, name)) for name in rows.columns)
        return amendment.attach(purpose, select(values, rows))

    def quarantined(batch: QuarantineBatch) -> QuarantineBatch:
        after = {
            key: {_renamed_rule(name, columns): value for name, value in getattr(batch, key).items()}
            for key in ("masks", "masked_rules", "conventions")
        }
        return batch.model_copy(
            update={**after, "attachment": carried(batch.attachment, f"held{batch.version}", columns)}
        )

    memories = {
        kind: carried(name, kind, columns if kind in KEYED_STATE else {})
        for kind, name in state.progress.memories.items()
    }
    after = {
        "quarantine": tuple(map(quarantined, state.quarantine)),
        "progress": state.progress.model_copy(update={"memories": memories}),
    }
    return state.model_copy(update=after)


def restore_fresher(backend: Backend, dataset: str) -> Manifest | None:
    """Bring the newest batch back, if an old run has put its own on top for its later stages."""
    head = backend.ledger.head(dataset)
    fresher = head.state.batch and head.state.batch.fresher
    origin = backend.ledger.at(dataset, fresher) if fresher else None
    if not (origin and origin.manifest):
        return None
    known = {each.version for each in origin.state.quarantine}
    others = (
        each.model_copy(update={"current": False})
        for each in head.state.quarantine
        if each.version not in known
    )
    state = origin.state.model_copy(update={"quarantine": (*origin.state.quarantine, *others)})
    manifest = Amendment(head, "maintenance", like=origin.manifest).manifest(
        state, "the newest batch was restored"
    )
    values = {each.name: column(each.name) for each in state.columns}
    backend.commit(head, manifest, Change(rewrite=values, rows_of=origin))
    return manifest


def remove(backend: Backend, head: Snapshot, successor: str | None = None) -> Manifest:
    """Empty a dataset, its quarantine, progress and old versions. Manifests stay, for the audit log."""
    amendment = Amendment(head, "rename" if successor else "drop")
    # The id has gone to the successor, so a later dataset of this name needs another.
    own_id = f"{head.dataset}-{amendment.version}" if successor else head.state.id
    detail = f"to {successor}" if successor else f"{head.state.total_rows:,} rows"
    manifest = amendment.manifest(
        DatasetState(
            id=own_id,
            progress=Progress(windows=None if successor else head.state.progress.windows),
            removed=True,
            renamed_to=successor,
        ),
        detail,
    )
    backend.commit(head, manifest, Change(replace_all=True))
    clear_files(backend, head.dataset)
    return manifest


def clear_files(backend: Backend, dataset: str) -> None:
    backend.ledger.drop_checkpoints(dataset)
    backend.ledger.prune(dataset, datetime.now(UTC))


def _renamed_rule(name: str, columns: Mapping[str, str]) -> str:
    """For a column's name, or that of one of its constraints."""
    own, dot, constraint = name.partition(".")
    return f"{columns.get(own, own)}{dot}{constraint}"
