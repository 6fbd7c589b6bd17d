"""Finds what was stored before a definition gained a mask, and puts the mask on those rows."""

from collections.abc import Collection, Mapping

from sqlglot import exp

from patternops_core.contracts.backend import Backend, Change, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import KEYED_STATE, Manifest, Progress, Purge, QuarantineBatch
from patternops_core.contracts.relation import REASONS
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.columns import Column
from patternops_core.definition.fields import added_mask, field_masks, uses_key
from patternops_core.definition.pipeline import Stage
from patternops_core.gate.incremental.row_digests import DIGEST, SEEN_KINDS
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.gate.quarantine.store import holds_bodies, own_columns, read_quarantine
from patternops_core.gate.validate.masking import Scrub, under_mask
from patternops_core.policy.governance import MASKS_THAT_LEAVE_NOTHING, class_keys
from patternops_core.policy.stored_state import declared_masks, masked_parents, masked_sources
from patternops_core.sql.build import column, fill, named, select
from patternops_core.sql.conversion import as_text, from_text, trimmed
from patternops_core.sql.field_lineage import overlaps, placed_classes
from patternops_core.sql.masks import masked
from patternops_core.sql.naming import loose_name


def clear_versions(backend: Backend, head: Snapshot, stage: Stage) -> Purge | None:
    """Find the versions with values that are masked now. The history is read only after a mask changes."""
    masks, recorded = declared_masks(stage), head.state.masks or {}
    gained = {name for name, mask in masks.items() if recorded.get(name) != mask}
    if not (gained and head.manifest):
        return None
    columns: dict[str, str | None] = {}
    last_clear, ledger, read = 0, backend.ledger, set[str]()
    for manifest in ledger.history(head.manifest):
        if not (version := ledger.at(head.dataset, manifest.id)):
            break
        found = clear_columns(manifest, stage, gained)
        batches = [
            each for each in manifest.state.quarantine if not last_clear and each.attachment not in read
        ]
        read.update(each.attachment for each in batches)
        if found or any(_holds_unmasked(backend, version, each, stage, gained) for each in batches):
            columns, last_clear = found | columns, last_clear or manifest.version
    return Purge(masks=columns, last_clear=last_clear) if last_clear else None


def _holds_unmasked(
    backend: Backend, version: Snapshot, batch: QuarantineBatch, stage: Stage, names: Collection[str]
) -> bool:
    """Say whether quarantined rows have the values of one of these declared columns without its mask."""
    masks, sources, parents = declared_masks(stage), masked_sources(stage), masked_parents(stage)
    if not (lacking := {name for name in names if _lacks(batch.masks.get(name), masks[name])}):
        return False
    own = map(loose_name, own_columns(read_quarantine(backend, version, [batch])))
    has_column = any(lacking & {sources.get(each), parents.get(each)} for each in own)
    return has_column or holds_bodies(backend, version, batch)


def clear_columns(manifest: Manifest, stage: Stage, names: Collection[str]) -> dict[str, str | None]:
    """Give the stored columns that hold these declared ones unmasked, each with the mask that fixes it."""
    state, masks, sources, parents = (
        manifest.state,
        declared_masks(stage),
        masked_sources(stage),
        masked_parents(stage),
    )
    # An earlier release did not record its masks, and a dropped column leaves no trace of one.
    had = state.masks
    if had is None:
        had = {name: mask for name, mask in masks.items() if mask == "drop"}
        had |= {each.name: each.mask for each in state.columns if each.mask}
    found: dict[str, str | None] = {}
    for old in (each for each in state.columns if each.settled):
        name, child = sources.get(loose_name(old.name)), parents.get(loose_name(old.name))
        if child and child in names and child not in had and not _covers(old.mask, stage.columns[child]):
            found[old.name] = None
        elif name and name in names and not child and _lacks(old.mask, masks[name]):
            found[old.name] = masks[name] if added_mask(old.mask, masks[name]) else None
    return found


def _covers(mask: str | None, child: Column) -> bool:
    """Say whether a parent's mask covers the value that a column takes out of it."""
    steps = (child.path or "").split(".")[0 if child.source else 1 :]
    fields = field_masks(mask)
    return any(overlaps(path, steps) for path in fields) if fields else bool(mask)


def _lacks(old: str | None, new: str) -> bool:
    fields = field_masks(new)
    return old != new and not (fields and fields.items() <= field_masks(old).items())


class Remasking:
    def __init__(
        self, backend: Backend, head: Snapshot, masks: Mapping[str, str], scrub: Scrub, key_id: str
    ) -> None:
        """`masks` holds the new mask of each column that lacks it, or some of its fields' masks."""
        self._backend, self._head, self._masks, self._scrub, self._key_id = (
            backend,
            head,
            masks,
            scrub,
            key_id,
        )
        self._amendment = Amendment(head, "remask")
        self._types = {each.name: each.type for each in head.state.columns}
        self._stored = {each.name: each.mask for each in head.state.columns}
        if head.state.mask_key_id not in (None, key_id):
            raise TerminalError(f"{head.dataset} holds hashes made under another mask key; use that key")

    def described(self) -> tuple[Manifest, Change]:
        state, masks = self._head.state, self._masks
        after = {
            "columns": tuple(self._masked(each) for each in state.columns if masks.get(each.name) != "drop"),
            "mask_key_id": self._key_id if any(map(uses_key, masks.values())) else state.mask_key_id,
            "quarantine": tuple(map(self._quarantined, state.quarantine)),
            "progress": self._progress(state.progress),
            "unmasked": tuple(name for name in state.unmasked if name not in masks),
        }
        detail = ", ".join(f"`{name}` by `{mask}`" for name, mask in masks.items())
        rewrite = self._values(self._types) if state.has_data else None
        change = Change(rewrite=rewrite, attachments=self._amendment.attachments)
        return self._amendment.manifest(state.model_copy(update=after), detail), change

    def _masked(self, old: StoredColumn) -> StoredColumn:
        if not added_mask(old.mask, mask := self._masks.get(old.name)):
            return old
        if fields := field_masks(mask):
            placed = placed_classes(old.classes, old.field_classes)
            left = (each for each in placed if fields.get(each[1]) not in MASKS_THAT_LEAVE_NOTHING)
            after = {"type": "json", "mask": mask, "detected": (), "masked_since": self._amendment.version}
            return old.model_copy(update=after | class_keys(left))
        classes = () if mask in MASKS_THAT_LEAVE_NOTHING else old.classes
        return old.model_copy(
            update={
                "type": "text",
                "mask": mask,
                "classes": classes,
                "field_classes": (),
                "detected": (),
                "convention": None,
            }
            | {"masked_type": old.type, "masked_since": self._amendment.version}
        )

    def _values(self, types: Mapping[str, str]) -> dict[str, exp.Expr]:
        return {
            name: under_mask(self._backend, as_text(column(name), type_), type_, added, self._scrub)
            if (added := added_mask(self._stored.get(name), self._masks.get(name)))
            else column(name)
            for name, type_ in types.items()
            if self._masks.get(name) != "drop"
        }

    def _quarantined(self, batch: QuarantineBatch) -> QuarantineBatch:
        quarantined = read_quarantine(self._backend, self._head, [batch])
        anywhere = holds_bodies(self._backend, self._head, batch)
        masks = {
            name: mask
            for name, mask in self._masks.items()
            if (anywhere or name in quarantined.columns) and added_mask(batch.masks.get(name), mask)
        }
        if not masks:
            return batch
        values: dict[str, exp.Expr] = {
            name: column(name) for name in quarantined.columns if masks.get(name) != "drop"
        }
        for name in masks.keys() & values.keys():
            type_ = self._types.get(name, "text")
            # As in a run, 007 and 7 hash alike.
            own = (
                as_text(from_text(trimmed(column(name)), type_, "UTC"), type_)
                if type_ not in ("text", "binary")
                else column(name)
            )
            text = fill("coalesce($own, $text)", own=own, text=column(name))
            added = added_mask(batch.masks.get(name), masks[name]) or masks[name]
            values[name] = under_mask(self._backend, text, type_, added, self._scrub)
        for name in values.keys() & own_columns(quarantined):  # A malformed row's cells may have shifted.
            template = "case when not list_contains($reasons, 'malformed') then $value end"
            values[name] = fill(template, reasons=column(REASONS), value=values[name])
        rows = select((named(value, name) for name, value in values.items()), quarantined)
        after = {
            "attachment": self._amendment.attach(f"held{batch.version}", rows),
            "masks": batch.masks | masks,
            "mask_key_id": self._key_id if any(map(uses_key, masks.values())) else batch.mask_key_id,
        }
        return batch.model_copy(update=after)

    def _progress(self, old: Progress) -> Progress:
        memories, key_id = dict(old.memories), old.digest_key_id
        for kind, name in old.memories.items():
            rows = self._backend.read_attachments(self._head.dataset, [name])
            if kind in KEYED_STATE:
                values = self._values(rows.columns)
            elif kind in SEEN_KINDS and old.digest_key_id is None:
                values = {name: column(name) for name in rows.columns} | {
                    DIGEST: masked(column(DIGEST), "hash")
                }
                key_id = self._key_id
            else:
                continue
            memories[kind] = self._amendment.attach(
                kind, select((named(value, name) for name, value in values.items()), rows)
            )
        return old.model_copy(update={"memories": memories, "digest_key_id": key_id})
