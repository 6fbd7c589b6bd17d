"""Which keys a `merge` deletes from a table: those that were published, and have left the dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.delivery import TableDestination, TableState
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Relation
from patternops_core.definition.pipeline import Publish
from patternops_core.gate.publish.outgoing import renamed_columns
from patternops_core.gate.publish.receipts import Note, former_publishers
from patternops_core.gate.quarantine.store import read_quarantine
from patternops_core.gate.write.modes import newest_of
from patternops_core.gate.write.upsert import not_the_whole_source
from patternops_core.sql.build import column, exists, named, same, select
from patternops_core.sql.conversion import from_text, text_to_convert, trimmed
from patternops_core.sql.measures import count_rows
from patternops_core.versions.change_feed import ChangeFeed, rows_of


@dataclass(frozen=True)
class PublishedKeys:
    attempt: Attempt
    publish: Publish
    source: Input
    destination: TableDestination
    table: TableState
    note: Note | None

    @property
    def identity(self) -> list[str]:
        write = self.publish.write
        return list(dict.fromkeys([*write.key, *filter(None, [write.order_by])]))

    @cached_property
    def in_table(self) -> Relation:
        """The table's own keys, with the dataset's types."""
        return table_rows(self.attempt, self.publish.object, self.source, self.destination, self.identity)

    def missing(self) -> Relation | None:
        """Find them, or refuse where it is open whether they are to go."""
        write, state, dataset = self.publish.write, self.source.snapshot.state, self.source.snapshot.dataset
        keeps = write.missing == "keep" or (
            not write.missing and dataset in self.attempt.stage.window_batches
        )
        gone = None if keeps or not self.table.rows else self._candidates()
        if gone is None or not (keys := count_rows(self.attempt.backend, gone)):
            return None
        if state.batch and not write.missing:
            raise TerminalError(
                f"{keys:,} keys that were published to `{self.publish.object}` have gone from {dataset}; "
                "say what becomes of them, with `missing: delete` or `missing: keep` in this stage's "
                "`write`"
            )
        if write.missing and state.batch and not (state.total_rows or write.allow_empty):
            raise TerminalError(
                f"{dataset} is empty, and would delete {keys:,} keys from `{self.publish.object}`; "
                "if that is meant, set `write.allow_empty: true`"
            )
        if dataset in self.attempt.stage.window_batches and keys >= self.table.rows and not write.allow_empty:
            raise TerminalError(not_the_whole_source(f"`{self.publish.object}`"))
        return gone

    def _candidates(self) -> Relation | None:
        attempt, write, note = self.attempt, self.publish.write, self.note
        is_alone = self.table.receipts.keys() <= {self.source.dataset_id}
        owns_table = write.missing == "delete" and is_alone
        is_new = note is None or note.definition != attempt.stage.fingerprint or attempt.full_refresh
        if owns_table and (is_new or self.source.snapshot.state.batch):
            return self._lacking(select(self.identity, self.in_table))
        if note is None:
            return self._left_by_another_dataset()
        feed = ChangeFeed.after(attempt.backend, self.source, note.manifest)
        if feed.seen and not feed.may_have_lost_keys(write.key):
            return None
        if earlier := feed.earlier(self.identity):
            published = rows_of(attempt.backend, self.source, earlier, self.identity)
            if write.missing and not write.order_by and (spared := self._quarantined(earlier)):
                published = published.union(spared, distinct=False)
            return self._lacking(published)
        # The version that was published is gone, so the table is compared with the dataset in full.
        unknown = self._lacking(select(self.identity, self.in_table))
        sent = feed.seen and (feed.seen.state.total_rows if note.rows is None else note.rows)
        has_only_ours = is_alone and self.table.rows == sent and not note.shared
        if owns_table or has_only_ours or not (keys := count_rows(attempt.backend, unknown)):
            return unknown
        if attempt.consent.keep_progress:
            return None
        fix = "add `missing: delete` to delete them all, or delete" if is_alone else "delete"
        cause = (
            "the version that was last published is gone"
            if feed.seen
            else "another profile or store has published to it"
        )
        raise TerminalError(
            f"`{self.publish.object}` has {keys:,} keys that {self.source.snapshot.dataset} lacks, and "
            f"nothing tells which of them are its own, since {cause}; {fix} its own by hand, and run this "
            "stage alone once, with `--stage` and `--keep-progress`"
        )

    def _left_by_another_dataset(self) -> Relation | None:
        """Find the keys that would stay behind when a stage is given another dataset to publish."""
        attempt, table, dataset = self.attempt, self.publish.object, self.source.snapshot.dataset
        if attempt.consent.keep_progress or self.source.dataset_id in self.table.receipts:
            return None
        for former in former_publishers(attempt, self.table):
            # One that this store does not have is another project's, and may still be published.
            if not attempt.backend.ledger.head(former).state.has_data:
                continue
            unknown = self._lacking(select(self.identity, self.in_table))
            may_delete = len(self.table.receipts) == 1 and self.publish.write.missing == "delete"
            if (may_delete and attempt.consent.yes) or not (keys := count_rows(attempt.backend, unknown)):
                return unknown
            fix = "`--yes` to delete them, or " if may_delete else ""
            raise TerminalError(
                f"`{table}` was sent {former} before, and has {keys:,} keys that {dataset} lacks; empty "
                f"it, or run this stage alone once, with `--stage` and {fix}`--keep-progress` to keep them"
            )
        return None

    def _lacking(self, published: exp.Query) -> Relation:
        write = self.publish.write
        present: list[Relation | exp.Query] = [self.source.relation]
        present += filter(None, [self._quarantined(self.source.snapshot)])
        gone = select(self.identity, published, "old").where(
            *(exp.not_(exists(each, "now", same(write.key, "now", "old"))) for each in present)
        )
        return self.attempt.backend.stage(newest_of(gone, write.key, write.order_by))

    def _quarantined(self, snapshot: Snapshot) -> exp.Query | None:
        """The keys that a batch has quarantined. The source still has them."""
        key, types = self.publish.write.key, self.source.relation.columns
        batches = (
            [each for each in snapshot.state.quarantine if each.replayable] if snapshot.state.batch else []
        )
        rows = read_quarantine(self.attempt.backend, snapshot, batches) if batches else None
        if not (rows and rows.columns.keys() >= set(key)):
            return None
        values = (
            column(name)
            if types[name] == "text"
            else named(from_text(trimmed(column(name)), types[name], self.attempt.zone), name)
            for name in key
        )
        return select(values, rows)


def table_rows(
    attempt: Attempt, table: str, source: Input, destination: TableDestination, columns: Sequence[str]
) -> Relation:
    """Read these columns of a table, with the dataset's names and types."""
    backend, types = attempt.backend, source.relation.columns
    renamed = renamed_columns(attempt, source)
    # The table's columns are renamed only with the delivery.
    names = {name: [name, *renamed.get(name, ())] for name in columns}
    asked = [each for variants in names.values() for each in variants]
    with destination.keys(table, asked, attempt.check_deadline) as rows:
        loaded = backend.load(rows)
        own = backend.view(select(loaded.columns, loaded), asked)
        values = (
            named(reduce(_either, (_converted(own, each, types[name]) for each in variants)), name)
            for name, variants in names.items()
        )
        return backend.stage(select(values, own))


def _converted(rows: Relation, name: str, type_: str) -> exp.Expr:
    if rows.columns[name] == type_:
        return column(name)
    return from_text(text_to_convert(column(name), rows.columns[name], type_, "UTC"), type_, "UTC")


def _either(one: exp.Expr, other: exp.Expr) -> exp.Expr:
    return exp.Coalesce(this=one, expressions=[other])
