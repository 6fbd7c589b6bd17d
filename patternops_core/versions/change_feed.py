"""The change feed: what a dataset has gained and lost since a version that a reader has seen."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from sqlglot import exp

from patternops_core.contracts.attempt import Input
from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.manifest import Manifest, version_of
from patternops_core.contracts.relation import Relation
from patternops_core.definition.pipeline import HISTORY_COLUMNS
from patternops_core.definition.types import widens
from patternops_core.sql.build import as_type, select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.commits import commits


class ChangeFeed:
    def __init__(self, backend: Backend, source: Input, since: int, manifest_id: int | None = None) -> None:
        """`manifest_id` names the commit of that version, for a reader that may have seen another store's."""
        self._backend, self._source, self._since, self._id = backend, source, since, manifest_id
        self._state = source.snapshot.state

    @classmethod
    def after(cls, backend: Backend, source: Input, manifest_id: int) -> "ChangeFeed":
        return cls(backend, source, version_of(manifest_id), manifest_id)

    @property
    def changed_after(self) -> int:
        """The version after which a row counts as changed. 0 if all rows do."""
        # Each run's batch is new as a whole, even if it was reused and its rows were not written again.
        return 0 if self._state.batch and self._state.batch.version > self._since else self._since

    @cached_property
    def changed(self) -> Relation:
        """The rows that were inserted or updated."""
        if not self.changed_after:
            return self._source.relation
        # The versions of another store's rows stay there, so all of them count as changed, or none.
        if self._source.profile:
            whole, is_new = self._source.relation, exp.convert(self._since != self._source.version)
            rows = self._backend.view(select(whole.columns, whole).where(is_new), list(whole.columns))
        else:
            rows = self._backend.read(self._source.snapshot, self.changed_after)
        return replace(rows, untyped=self._source.relation.untyped)

    @property
    def seen(self) -> Manifest | None:
        """The commit that the reader has seen, if it is one of this dataset's. Pruning leaves manifests."""
        last = self._commits[-1] if self._commits else None
        return last if last and last.version == self._since and self._id in (None, last.id) else None

    def has_lost_rows(self) -> bool:
        """Whether a row that the reader has seen was deleted or updated."""
        if not self._since or self._since >= self._source.version:
            return False
        rows = self._state.total_rows
        unchanged = rows - count_rows(self._backend, self.changed) if self.changed_after else 0
        return self.seen is None or unchanged < self.seen.state.total_rows

    def may_have_lost_keys(self, key: Sequence[str]) -> bool:
        """Tell from the manifest alone whether values of these columns may have gone."""
        return not self._kept_keys(self._source.snapshot.manifest, key)

    def earlier(self, key: Sequence[str], *, exact: bool = False) -> Snapshot | None:
        """A stored version with all keys that the reader has seen, under today's names and masks.

        With `exact`, it has the very rows that the reader has seen.
        None once it has been pruned, and the reader must then compare with its own copy.
        """
        seen, now = self.seen, {each.name: each for each in self._state.columns}
        if seen is None:
            return None
        usable = [seen]
        for each in reversed(self._commits[:-1]):
            same_rows = not each.mode and each.state.total_rows == usable[-1].state.total_rows
            is_amendment = same_rows and each.state.batch == usable[-1].state.batch
            if not (is_amendment or (not exact and self._kept_keys(each, key))):
                break
            usable.append(each)
        masks = {each.name: each.mask for each in seen.state.columns}
        if any(masks.get(name, now[name].mask) != now[name].mask for name in key):
            return None
        for manifest in usable:
            types = {each.name: each.type for each in manifest.state.columns}
            alike = all(
                name in types and (types[name] == now[name].type or widens(types[name], now[name].type))
                for name in key
            )
            if (alike or not manifest.state.total_rows) and (
                found := self._backend.ledger.at(manifest.dataset, manifest.id)
            ):
                return found
        return None

    def _kept_keys(self, later: Manifest | None, key: Sequence[str]) -> bool:
        assert later
        state, own_key = later.state, later.state.terms.get("write.key")
        # An update changes only what lies outside of the dataset's own key.
        steady = own_key is None or set(key) <= {*own_key.split(", "), HISTORY_COLUMNS[0]}
        marks = [state.rows_taken_back, state.rows_deleted, version_of(state.origin or 0)]
        marks += [state.batch.version] if state.batch else []
        marks += [each.masked_since for each in state.columns if each.name in key]
        unmoved = later.version == self._since
        return state.has_data and (steady or unmoved) and max(marks) <= self._since

    @cached_property
    def _commits(self) -> list[Manifest]:
        """From the version that is read back to the one that was seen."""
        chain = commits(
            self._backend.ledger, None if self._source.profile else self._source.snapshot.manifest
        )
        return list(takewhile(lambda each: each.version >= self._since, chain))


def rows_of(backend: Backend, source: Input, earlier: Snapshot, names: Sequence[str]) -> exp.Query:
    """These columns of an earlier version, with today's types."""
    rows, types = backend.read(earlier), source.relation.columns
    return select((as_type(name, rows.columns.get(name), types[name]) for name in names), rows)
