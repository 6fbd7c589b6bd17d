"""Publishes to a topic the rows or change events that it has not been sent, judged by the last receipt."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import takewhile

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import version_of
from patternops_core.contracts.messaging import OPERATION, ChangeOrigin, Marks, MessageBatch, TopicDestination
from patternops_core.contracts.relation import Relation
from patternops_core.contracts.results import Counts
from patternops_core.definition.pipeline import Publish
from patternops_core.definition.problems import listed
from patternops_core.gate.governance.enforce import Proposal, govern
from patternops_core.gate.publish.outgoing import Outgoing
from patternops_core.gate.validate.rules import require_columns
from patternops_core.sql.build import cast, column, exists, fill, named, same, select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.change_feed import ChangeFeed, rows_of
from patternops_core.versions.commits import commits

_BATCHES_KEPT = 100


class _Receipt(Data):
    """Stored in users' brokers, so its format is versioned."""

    format: int = 1
    origin: int | None
    manifest: int
    """0 if no batch of messages has been finished."""
    batches: dict[str, int] = {}
    """Of a dataset that each run replaces: the version that was sent for each of the latest runs."""
    unfinished: tuple[int, ...] = ()
    """In Echo only: the manifests of postings of changes that were begun since, and may be sent in part."""

    @property
    def version(self) -> int:
        return version_of(self.manifest)


class TopicPublisher:
    def __init__(
        self, attempt: Attempt, publish: Publish, source: Input, topic: TopicDestination, marks: Marks
    ) -> None:
        self._attempt, self._publish, self._source = attempt, publish, source
        self._destination, self._marks = topic, marks
        self._dataset, self._state = source.snapshot.dataset, source.snapshot.state
        self._types = {each.name: each.type for each in source.columns}
        batch = self._state.batch
        self._batch = hashlib.sha256(batch.run_id.encode()).hexdigest()[:16] if batch else None
        own_key = self._state.terms.get("write.key", "").split(", ") if publish.changes else []
        self._key = list(publish.key or filter(None, own_key))
        require_columns(self._key, list(self._types))
        if publish.changes and not self._key:
            raise TerminalError(f"{self._dataset} has no `write.key` to tell its changes by; add `key`")

    def deliver(self) -> Counts | None:
        """None if all of it has been sent before."""
        attempt, topic, keeps = self._attempt, self._publish.object, self._destination.keeps_receipts
        mark = f"sent {self._source.dataset_id} to {attempt.stage.place}"
        with self._destination.outbox(topic, self._source.dataset_id, attempt.check_deadline) as outbox:
            last = _read(outbox.receipt if keeps else self._marks.get(mark))
            if (due := self._due(last)) is None:
                return None
            rows, read = due

            def count() -> Counts:
                sent = count_rows(attempt.backend, rows)
                return Counts(read=read, written=sent, skipped=read - sent)

            govern(attempt, Proposal("publish", self._source.columns, count))
            outgoing = Outgoing(attempt, rows)
            messages = self._messages(outgoing, last)
            if messages.changes and not keeps:
                self._marks.set(mark, self._begun(last).model_dump_json())
            outgoing.confirm(outbox.send(messages))
        if not keeps:
            self._marks.set(mark, messages.receipt)
        return Counts(read=read, written=outgoing.sent, skipped=read - outgoing.sent)

    def _due(self, last: _Receipt | None) -> tuple[exp.Query, int] | None:
        """What is to be sent, and how many rows were looked at to find it."""
        attempt, version = self._attempt, self._source.version
        continues = last is not None and last.origin == self._state.origin
        since = last.version if last and continues else 0
        if self._batch and not self._publish.changes:
            # A run that is done again is not sent again. Rows that a replay has released since do go.
            assert self._state.batch
            since = last.batches.get(self._batch, 0) if last and continues else 0
            if 0 < since < self._state.batch.version:
                return None
        if attempt.full_refresh:
            since = 0
        elif last and not (continues or self._batch or self._publish.changes):
            raise TerminalError(
                f"{self._dataset} was begun anew, so the topic would get its rows twice; "
                "to send them all again, run this stage with `--full-refresh`"
            )
        elif not (self._batch or self._publish.changes) and since and self._was_written_anew(since):
            raise TerminalError(
                f"a restore has written all rows of {self._dataset} again, so the topic would get them "
                "twice; to send them all again, run this stage with `--full-refresh`"
            )
        if since >= version:
            return None
        changed = ChangeFeed(attempt.backend, self._source, since).changed
        if self._publish.changes:
            earlier = self._earlier(last.manifest) if last and last.manifest else None
            return changes_since(
                attempt,
                self._source,
                changed,
                earlier,
                self._key,
                again=not since,
                unfinished=self._unfinished(last),
            )
        rows = select(self._types, changed)
        return rows, count_rows(attempt.backend, rows)

    def _was_written_anew(self, since: int) -> bool:
        chain = commits(self._attempt.backend.ledger, self._source.snapshot.manifest)
        later = takewhile(lambda each: each.version > since, chain if self._state.restored > since else ())
        return any(each.restores and 0 < each.counts.written == each.state.total_rows for each in later)

    def _begun(self, last: _Receipt | None) -> _Receipt:
        assert self._source.snapshot.manifest
        last = last or _Receipt(origin=self._state.origin, manifest=0)
        begun = dict.fromkeys([*last.unfinished, self._source.snapshot.manifest.id])
        return last.model_copy(update={"unfinished": tuple(begun)})

    def _unfinished(self, last: _Receipt | None) -> list[Snapshot]:
        """Other than the version that is about to be sent."""
        assert self._source.snapshot.manifest
        ids = set(last.unfinished if last else ()) - {self._source.snapshot.manifest.id}
        return list(filter(None, map(self._earlier, sorted(ids))))

    def _earlier(self, manifest_id: int) -> Snapshot | None:
        """A version with the keys that were sent. A topic cannot be asked for them."""
        feed = ChangeFeed.after(self._attempt.backend, self._source, manifest_id)
        if found := feed.earlier(self._key, exact=True):
            return found
        if (
            feed.seen is None or feed.may_have_lost_keys(self._key)
        ) and not self._attempt.consent.keep_progress:
            raise TerminalError(
                f"keys may have left {self._dataset}, and the version that would tell which is gone, as "
                "after an erasure; delete them from the topic's readers, and run this stage alone once, "
                "with `--stage` and `--keep-progress`"
            )
        return None

    def _messages(self, outgoing: Outgoing, last: _Receipt | None) -> MessageBatch:
        manifest = self._source.snapshot.manifest
        assert manifest
        batches = dict(last.batches) if last and last.origin == self._state.origin else {}
        batches |= {self._batch: manifest.version} if self._batch else {}
        latest = sorted(batches.items(), key=lambda each: each[1])[-_BATCHES_KEPT:]
        origin = ChangeOrigin(
            dataset=self._dataset, version=manifest.version, committed_at=manifest.committed_at
        )
        # A full refresh asks for the same rows again, which a broker must not take for a repeat.
        after = self._attempt.run.id if self._attempt.full_refresh else last.manifest if last else 0
        return MessageBatch(
            id=f"{self._source.dataset_id}:{after}:{manifest.id}",
            rows=outgoing.rows,
            types=self._types,
            key=self._key,
            changes=origin if self._publish.changes else None,
            receipt=_Receipt(
                origin=self._state.origin, manifest=manifest.id, batches=dict(latest)
            ).model_dump_json(),
        )


def _read(text: str | None) -> _Receipt | None:
    receipt = _Receipt.model_validate_json(text) if text else None
    if receipt and receipt.format > 1:
        raise TerminalError("the topic was last published to by a newer PatternOps; upgrade")
    return receipt


def changes_since(
    attempt: Attempt,
    source: Input,
    changed: Relation,
    earlier: Snapshot | None,
    key: Sequence[str],
    *,
    again: bool,
    unfinished: Sequence[Snapshot] = (),
) -> tuple[exp.Query, int]:
    """The operation and the columns of each change, and how many rows were looked at.

    With `again`, a row that has not changed counts as updated. A deletion has only its key, since the
    earlier version may hold values that have been masked since. Of the `unfinished` versions, any
    change may have been sent already, and is taken back if it no longer holds.
    """
    backend, types = attempt.backend, {each.name: each.type for each in source.columns}
    repeated = select(key, source.relation).group_by(*map(column, key)).having("count(*) > 1")
    if keys := count_rows(backend, repeated):
        raise TerminalError(f"{keys:,} values of {listed(key)} have several rows each; add to `key`")
    read = count_rows(backend, changed)
    was_empty = not earlier.state.total_rows if earlier else again
    told = [rows_of(backend, source, each, key) for each in unfinished]
    if earlier and not was_empty:
        old = backend.read(earlier)
        present = _inserts_and_updates(changed, old, types, key, again=again or bool(unfinished))
        told.append(rows_of(backend, source, earlier, key))
    else:
        present = [select([_operation("c" if was_empty else "u"), *types], changed)]
    if not told:
        return present[0], read
    blanks = [
        column(name) if name in key else named(cast(exp.null(), type_), name) for name, type_ in types.items()
    ]
    stays = exists(source.relation, "now", same(key, "now", "old"))
    lacking = [select(key, each, "old").where(exp.not_(stays)).distinct() for each in told]
    gone = select([_operation("d"), *blanks], exp.union(*lacking) if len(lacking) > 1 else lacking[0])
    found = backend.stage(exp.union(*present, gone, distinct=False))
    rows = select([OPERATION, *types], found)
    return rows, read + count_rows(backend, rows.where(fill("$op = 'd'", op=column(OPERATION))))


def _inserts_and_updates(
    changed: Relation, old: Relation, types: Mapping[str, str], key: Sequence[str], *, again: bool
) -> list[exp.Query]:
    def having(operation: str, *conditions: exp.Expr) -> exp.Query:
        return select([_operation(operation), *types], changed, "now").where(*conditions)

    known = exists(old, "old", same(key, "old", "now"))
    differs: exp.Expr = exp.true()
    if not again and all(
        old.columns.get(name) == type_ for name, type_ in changed.columns.items() if name in types
    ):
        differs = exp.not_(exists(old, "old", same(types, "old", "now")))
    return [having("c", exp.not_(known)), having("u", known.copy(), differs)]


def _operation(letter: str) -> exp.Expr:
    return named(cast(exp.Literal.string(letter), "text"), OPERATION)
