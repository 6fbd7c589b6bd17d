"""Publishes to a table what it still lacks, judged by the receipts that it keeps with its rows."""

from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.connection import Bound
from patternops_core.contracts.delivery import Delivery, Receipt, TableDestination, TableState
from patternops_core.contracts.errors import CommitConflictError, TerminalError, UnknownOutcomeError
from patternops_core.contracts.relation import Relation
from patternops_core.contracts.results import Counts
from patternops_core.definition.pipeline import Publish, Write
from patternops_core.definition.problems import listed
from patternops_core.definition.types import TEMPORAL, Value
from patternops_core.gate.governance.enforce import Proposal, govern
from patternops_core.gate.publish.appending import Appending
from patternops_core.gate.publish.clear_values import must_send_anew
from patternops_core.gate.publish.late_batches import is_outdated, rows_still_current
from patternops_core.gate.publish.missing_keys import PublishedKeys
from patternops_core.gate.publish.new_key import refuse_unfit_rows
from patternops_core.gate.publish.outgoing import Outgoing, renamed_columns
from patternops_core.gate.publish.receipts import Note, note_of, refuse_resending, refuse_rivals
from patternops_core.gate.types.text_order import refuse_text_order
from patternops_core.gate.validate.rules import require_columns
from patternops_core.gate.validate.staged import DELETES
from patternops_core.gate.validate.write_rules import content
from patternops_core.gate.write.long_values import LONG_DIGEST, LongValues
from patternops_core.gate.write.modes import newest_of
from patternops_core.sql.analysis import parse_predicate
from patternops_core.sql.binding import fix_clock
from patternops_core.sql.build import column, exists, fill, literal, named, same, select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.change_feed import ChangeFeed
from patternops_core.versions.commits import newer_batches, newest_window

_MAX_ROUNDS = 20
_MAX_NOTED_KEY = 200  # A note has room for 1,000 characters.


class TablePublisher:
    def __init__(self, attempt: Attempt, publish: Publish, source: Input, table: TableDestination) -> None:
        self._attempt, self._source, self._destination = attempt, source, table
        self._publish, self._table, self._write = publish, publish.object, publish.write
        self._state = source.snapshot.state
        self._types = {each.name: each.type for each in source.columns}
        self._appending = Appending(attempt, publish.object, source, table)
        write = self._write
        require_columns([*write.key, *filter(None, (write.order_by, write.column))], list(self._types))
        refuse_text_order(
            attempt, source.relation, (each for each in source.columns if each.name == write.order_by)
        )

    def deliver(self) -> Counts | None:
        for _ in range(_MAX_ROUNDS):
            try:
                return self._deliver_after(self._receipt())
            except CommitConflictError:
                self._attempt.check_deadline()
        raise CommitConflictError(f"other runs published to `{self._table}` first, {_MAX_ROUNDS} times over")

    def _deliver_after(self, last: Receipt | None) -> Counts | None:
        attempt, write, source = self._attempt, self._write, self._source
        table = self._destination.state(self._table, attempt.check_deadline, count=write.mode == "merge")
        # A receipt says nothing of a table that has been emptied since.
        recorded = note_of(last)
        note = recorded if table.rows or (recorded and recorded.rows == 0) else None
        self._refuse_mixing(table, note)
        if (note and self._is_behind(note)) or (write.mode == "replace" and is_outdated(attempt, source)):
            return None
        # The table may have rows that were undone, and their order outranks that of the right ones.
        undoes = bool(note and note.version < self._state.restored)
        keys = PublishedKeys(attempt, self._publish, source, self._destination, table, note)
        if anew := must_send_anew(keys) or (undoes and self._holds_only_appended_rows(table, note)):
            table, note = replace(table, rows=0), None
        deletions, window, after = None, [], self._note(table, note, last)
        if write.mode == "merge":
            keys = PublishedKeys(attempt, self._publish, source, self._destination, table, note)
            if note and self._is_late(note):
                if write.missing == "delete":
                    return None
                after, changed, gone = note, rows_still_current(keys), None
            else:
                changed, gone = (
                    self._changed(0 if undoes else self._merged_so_far(table, note)),
                    keys.missing(),
                )
                is_shared = bool(note and note.rows is not None and table.rows > note.rows)
                after = after.model_copy(update={"rows": self._count_keys(), "shared": is_shared})
            if note and table.rows and self._has_new_key(note):
                refuse_unfit_rows(keys, gone)
            rows, deletions, read = rows_to_merge(attempt, write, source, changed, gone)
        else:
            coming = self._appending.unsent(table, note) if write.mode == "append" else source.relation
            if coming is None:
                return None
            rows = select(self._types, coming)
            # A table that has lost every window is given all that the dataset has.
            was_emptied = not table.rows and source.dataset_id in table.receipts
            window = [] if was_emptied and not attempt.stage.window_batches else self._window()
            read = count_rows(attempt.backend, rows)
            for bound in window:
                value, edge = column(bound.column), literal(bound.values[0], self._types[bound.column])
                rows = rows.where(value >= edge if bound.operator == ">=" else value < edge)
            if write.mode == "append":
                before = note.rows if note else 0
                after = after.model_copy(update={"rows": None if before is None else before + read})
        backend = attempt.backend

        def count() -> Counts:
            sent = sum(count_rows(backend, each) for each in (rows, deletions) if each)
            return Counts(read=read, written=sent, skipped=read - sent)

        govern(self._attempt, Proposal("publish", self._source.columns, count))
        # Another publisher may still need the index.
        is_alone = not table.rows or table.receipts.keys() <= {source.dataset_id}
        reindex = is_alone and (recorded is None or self._has_new_key(recorded))
        written = self._send(
            last, after, rows, deletions, window, anew=anew, in_order=not undoes, reindex=reindex
        )
        return Counts(read=read, written=written, skipped=read - written)

    def _has_new_key(self, note: Note) -> bool:
        if note.key is None:
            return note.definition != self._attempt.stage.fingerprint
        return note.key != tuple(self._write.key)

    def _holds_only_appended_rows(self, table: TableState, note: Note | None) -> bool:
        """Say whether the table is nothing but a copy of the dataset, which has lost rows since."""
        is_copy = self._write.mode == "append" and not self._state.batch and self._state.mode != "merge"
        if not (is_copy and note and note.whole and table.receipts.keys() <= {self._source.dataset_id}):
            return False
        return (
            self._destination.state(self._table, self._attempt.check_deadline, count=True).rows == note.rows
        )

    def _note(self, table: TableState, earlier: Note | None, last: Receipt | None) -> Note:
        attempt, manifest = self._attempt, self._source.snapshot.manifest
        assert manifest
        sent, key = earlier.until if earlier else None, tuple(self._write.key)
        is_window = self._source.snapshot.dataset in attempt.stage.window_batches
        return Note(
            origin=self._state.origin,
            manifest=manifest.id,
            whole=self._write.mode != "window",
            definition=attempt.stage.fingerprint,
            dataset=self._source.snapshot.dataset,
            mask_key_id=self._state.mask_key_id,
            table=table.identity,
            began=earlier.began if earlier else last.number + 1 if last else 0,
            until=max(manifest.window.end, sent or manifest.window.end) if is_window else None,
            key=key if len("".join(key)) < _MAX_NOTED_KEY else None,
        )

    def _send(
        self,
        last: Receipt | None,
        note: Note,
        rows: exp.Query,
        deletions: exp.Query | None,
        window: list[Bound],
        *,
        anew: bool,
        in_order: bool,
        reindex: bool,
    ) -> int:
        attempt, write = self._attempt, self._write
        assert write.mode != "history"
        keys = (attempt.id, *self._appending.receipt_keys(whole=note.whole))
        coming, going = Outgoing(attempt, rows), deletions and Outgoing(attempt, deletions)
        delivery = Delivery(
            table=self._table,
            publisher=self._source.dataset_id,
            receipt=Receipt(number=last.number + 1 if last else 1, keys=keys, note=note.model_dump_json()),
            mode="replace" if anew else "append" if write.mode == "window" and not window else write.mode,
            types=self._types,
            rows=coming.rows,
            untyped=self._source.relation.untyped,
            renamed=renamed_columns(attempt, self._source),
            widened=frozenset(each.name for each in self._source.columns if each.widened),
            key=write.key,
            order_by=write.order_by if in_order else None,
            deletions=going.rows if going else None,
            window=window,
            reindex=reindex,
            check_deadline=attempt.check_deadline,
        )
        try:
            written = self._destination.deliver(delivery)
        except UnknownOutcomeError:
            if not self._receipt(attempt.id):
                raise
            return coming.sent + (going.sent if going else 0)
        if write.mode != "merge":
            coming.confirm(written)
        return written

    def _is_behind(self, note: Note) -> bool:
        """Whether the table has a later version of these very rows, whose receipt must stay the latest."""
        mode, by_window = self._write.mode, self._attempt.stage.window_batches
        mirrors = not by_window if mode == "replace" else mode != "window" and not self._state.batch
        return mirrors and note.origin == self._state.origin and note.version > self._source.version

    def _is_late(self, note: Note) -> bool:
        """Whether the table has been sent a newer batch than this one."""
        manifest = self._source.snapshot.manifest
        assert manifest
        if not self._state.batch or note.origin != self._state.origin:
            return False
        ledger = self._attempt.backend.ledger
        if self._source.snapshot.dataset not in self._attempt.stage.window_batches:
            return any(each.id == note.manifest for each in newer_batches(ledger, self._source.snapshot))
        newest = None if note.until else newest_window(ledger, ledger.head(manifest.dataset))
        return manifest.window.end < (note.until or (newest.end if newest else manifest.window.end))

    def _refuse_mixing(self, table: TableState, note: Note | None) -> None:
        attempt, source = self._attempt, self._source
        if not table.rows:
            return
        if table.receipts.keys() - {source.dataset_id}:
            refuse_rivals(attempt)
        if note is None:
            refuse_resending(attempt, self._publish, source, table)
            return
        key_id = note.mask_key_id
        if note.format == 1 and (seen := ChangeFeed.after(attempt.backend, source, note.manifest).seen):
            key_id = seen.state.mask_key_id
        if self._write.mode != "replace" and len({key_id, self._state.mask_key_id} - {None}) > 1:
            raise TerminalError(
                f"`{self._table}` has hashes that were made under another mask key, and the new ones would "
                "not match them; use that key, or empty the table"
            )

    def _merged_so_far(self, table: TableState, note: Note | None) -> int:
        """The version up to which the table has the dataset's rows."""
        attempt, state = self._attempt, self._state
        if note is None or state.batch or attempt.full_refresh or table.rows < (note.rows or 0):
            return 0
        continues = (
            note.origin == state.origin and note.whole and note.definition == attempt.stage.fingerprint
        )
        is_remasked = any(each.masked_since > note.version for each in state.columns)
        return note.version if continues and not is_remasked else 0

    def _count_keys(self) -> int | None:
        """How many rows a `merge` of all of the dataset leaves in the table."""
        write, own_key = self._write, self._state.terms.get("write.key")
        if write.delete_when:
            return None
        if self._state.mode == "merge" and own_key and set(own_key.split(", ")) <= set(write.key):
            return self._state.total_rows
        return count_rows(self._attempt.backend, select(write.key, self._source.relation).distinct())

    def _changed(self, since: int) -> Relation:
        return ChangeFeed(self._attempt.backend, self._source, since).changed

    def _window(self) -> list[Bound]:
        name, window = self._write.column, self._attempt.run.window
        if name is None:
            return []
        if self._types[name] not in TEMPORAL:
            raise TerminalError(f"`{name}` is {self._types[name]}; declare it as a timestamp or a date")
        start, end = (
            _edge(each, self._types[name], self._attempt.zone) for each in (window.start, window.end)
        )
        return [Bound(name, ">=", (start,)), Bound(name, "<", (end,))]

    def _receipt(self, key: str | None = None) -> Receipt | None:
        attempt = self._attempt
        return self._destination.receipt(self._table, self._source.dataset_id, key, attempt.check_deadline)


def _edge(instant: datetime, type_: str, zone: str) -> Value:
    """A window's edge in a column's own terms. A date lies in the window that holds its midnight."""
    wall = instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    if type_ != "date":
        return instant if type_ == "timestamp" else wall
    day_before = (instant - timedelta(microseconds=1)).astimezone(ZoneInfo(zone)).date()
    return day_before + timedelta(days=1)


def rows_to_merge(
    attempt: Attempt, write: Write, source: Input, changed: Relation, gone: Relation | None
) -> tuple[exp.Query, exp.Query | None, int]:
    """The rows, the deletions, and how many rows were looked at to find both."""
    backend, names = attempt.backend, [each.name for each in source.columns]
    identity = list(dict.fromkeys([*write.key, *filter(None, [write.order_by])]))
    marked = select([*names, named(_deletes(write, changed), DELETES)], changed)
    short = LongValues({each.name: each.type for each in source.columns}, identity).set_aside(backend, marked)
    winners = backend.stage(newest_of(short.query, write.key, write.order_by))
    read = count_rows(backend, changed)
    if count_rows(backend, winners) < read:
        _refuse_ties(attempt, write, source, short.query, winners, identity)
    deletions = [select(identity, winners).where(column(DELETES))] if write.delete_when else []
    if gone:
        deletions.append(select(identity, gone))
        read += count_rows(backend, gone)
    united = exp.union(*deletions, distinct=False) if len(deletions) > 1 else next(iter(deletions), None)
    return select(names, short.restored(winners)).where(exp.not_(column(DELETES))), united, read


def _deletes(write: Write, rows: Relation) -> exp.Expr:
    tree = parse_predicate(write.delete_when).tree if write.delete_when else None
    if tree is None:
        return exp.false()
    predicate = exp.Paren(this=fix_clock(tree.copy()))
    for reference in list(predicate.find_all(exp.Column)):
        if reference.name.lower() in rows.untyped:
            reference.replace(exp.null())
    return fill("coalesce($met, false)", met=predicate)


def _refuse_ties(
    attempt: Attempt, write: Write, source: Input, changed: exp.Query, winners: Relation, identity: list[str]
) -> None:
    differs = exp.or_(
        content(source.columns, "other").neq(content(source.columns, "winner")),
        exp.not_(same([LONG_DIGEST], "other", "winner")),
    )
    tied = exists(changed, "other", same(identity, "other", "winner"), differs)
    if keys := count_rows(attempt.backend, select([exp.Star()], winners, "winner").where(tied)):
        fix = "add to `key`" if write.order_by else "add `order_by`, or add to `key`"
        raise TerminalError(
            f"{keys:,} keys have differing rows with the same {listed(identity)}, "
            f"and nothing says which is right; {fix}"
        )
