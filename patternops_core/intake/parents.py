"""For `acquire.per`: which of the parent's rows are asked for, and which stored children give way."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.backend import STORED
from patternops_core.contracts.connection import Part
from patternops_core.contracts.endpoints import Answers, Request
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Relation
from patternops_core.definition.pipeline import HISTORY_COLUMNS, PARENT_PREFIX, Acquire
from patternops_core.definition.problems import advice, listed
from patternops_core.intake.parent_columns import WithParents, parent_columns, parent_of
from patternops_core.intake.requests import query_and_body
from patternops_core.sql.build import column, equal, exists, fill, joined_text, named, select, try_cast
from patternops_core.sql.conversion import as_text
from patternops_core.sql.measures import count_rows
from patternops_core.sql.results import python_records
from patternops_core.versions.change_feed import ChangeFeed, rows_of

_DIGEST = "_digest"


class Parents:
    """The requests of one attempt, in the order of their values. Rows with equal values share a request."""

    def __init__(self, attempt: Attempt, acquire: Acquire) -> None:
        self._attempt, self._acquire, self._backend = attempt, acquire, attempt.backend
        self._source, self._dataset = parent_of(attempt), attempt.stage.inputs[0]
        self._sent = attempt.stage.sent_columns
        self._brought = [each.name for each in parent_columns(attempt).values()]
        self._is_incremental = bool(acquire.incremental)
        # A window's batch says nothing of other windows' parents.
        self._by_window = self._dataset in attempt.stage.window_batches
        self._keeps = attempt.stage.definition.write.missing == "keep"
        if self._source.snapshot.state.total_rows:
            self._refuse_unusable_columns()

    def __len__(self) -> int:
        return len(self._rows)

    def requests(self, start: int) -> Iterator[Request]:
        attempt, name = self._attempt, self._attempt.object_name()
        rows = chain.from_iterable(
            map(python_records, self._rows.select(self._sent)[start:].to_batches(1000))
        )
        for number, row in enumerate(rows, start + 1):
            values = {**attempt.named_values(), **row}
            subject = f"`{name}` (parent {number:,} of {len(self):,}, by {listed(self._sent)})"
            query, body = query_and_body(attempt, self._acquire, values)
            yield Request(attempt.object_name(values), query, body, subject)

    def digest(self, start: int, end: int) -> str:
        """Differs if any of these parents has changed, or another has come in between."""
        return hashlib.sha256(ascii(self._rows[_DIGEST][start:end].to_pylist()).encode()).hexdigest()[:32]

    def joined(self, answers: Answers, start: int) -> Part:
        """Add each row's parent's columns. The transfer began with the parent after `start`."""
        rows = self._rows.select(self._brought)[start + answers.first_step :]
        return WithParents(answers.part, rows[: len(answers.rows) if answers.rows else 1], answers.rows)

    def increment(self) -> Increment:
        source, state = self._source, self._attempt.head.state
        if not self._is_incremental:
            return Increment({"consumed": None})
        progress = {"consumed": (source.snapshot.state.origin, source.version)}
        if self._keeps or not state.has_data:
            return Increment(progress)
        if not (self._since or self._by_window):
            return Increment(progress, rebuilds=True)
        retracted = self._outdated(self._backend.read(self._attempt.head)) if state.total_rows else None
        return Increment(progress, retracted=retracted, outdated=self._outdated)

    def _refuse_unusable_columns(self) -> None:
        attempt, stored = self._attempt, {each.name: each for each in self._source.columns}
        for name in self._acquire.names:
            if name not in self._sent and name in stored:
                raise TerminalError(
                    f"`{name}` is both a parameter and a column of {self._dataset}; rename the parameter"
                )
        for name in self._sent:
            if name not in stored:
                known = [*stored, *attempt.parameters]
                raise TerminalError(f"{self._dataset} has no column `{name}` to send; {advice(name, known)}")

    @cached_property
    def _since(self) -> int:
        """The parent's version whose children are stored, or 0 if all must be fetched."""
        attempt, state, source = self._attempt, self._attempt.head.state, self._source
        origin, version = state.progress.consumed or (None, 0)
        old, new = state.source, attempt.source
        is_same_request = (
            old and new and set(old.digests) & set(new.digests) and not old.changed_parameters(new)
        )
        has_columns = not state.total_rows or parent_columns(attempt).keys() <= {
            each.name for each in state.columns
        }
        goes_on = (
            self._is_incremental and origin == source.snapshot.state.origin and version <= source.version
        )
        return version if goes_on and is_same_request and has_columns and not state.awaits_rebuild else 0

    def _current(self, rows: Relation | exp.Query) -> exp.Select:
        """Give the parents among these rows, each with a digest of all its values."""
        columns = self._source.columns
        content = fill(
            "md5($text)", text=joined_text(as_text(column(each.name), each.type) for each in columns)
        )
        current = select([*self._brought, named(content, _DIGEST)], rows)
        is_history = self._source.snapshot.state.mode == "history"
        return current.where(column(HISTORY_COLUMNS[1]).is_(exp.null())) if is_history else current

    @cached_property
    def _all(self) -> Relation:
        return self._backend.stage(self._current(self._source.relation))

    @cached_property
    def _wanted(self) -> Relation:
        """The parents that are new, or that differ in any column from when their children were fetched."""
        if not self._since:
            return self._all
        source, names = self._source, [each.name for each in self._source.columns]
        feed = ChangeFeed(self._backend, source, self._since)
        changed = self._current(feed.changed)
        # The feed takes a replaced dataset to be new as a whole, though most of its rows are as they were.
        earlier = None if feed.changed_after or self._by_window else feed.earlier(names, exact=True)
        if earlier and earlier.state.total_rows:
            before = self._current(rows_of(self._backend, source, earlier, names))
            is_unchanged = exists(before, "earlier", equal([_DIGEST], "earlier", "own"))
            changed = select([exp.Star()], changed, "own").where(exp.not_(is_unchanged))
        has_changed = exists(changed, "changed", equal(self._sent, "changed", "parent"))
        return self._backend.stage(select([exp.Star()], self._all, "parent").where(has_changed))

    @cached_property
    def _rows(self) -> pa.Table:
        backend = self._backend
        if not self._source.snapshot.state.total_rows:
            return pa.table({name: [] for name in (*self._sent, _DIGEST)})
        is_whole = exp.and_(*(exp.not_(column(name).is_(exp.null())) for name in self._sent))
        if lacking := count_rows(backend, select([_DIGEST], self._all).where(exp.not_(is_whole))):
            self._attempt.warn(
                f"{lacking:,} rows of {self._dataset} were not asked for, as they lack {listed(self._sent)}"
            )
        digest = named(fill("min($digest) || max($digest)", digest=column(_DIGEST)), _DIGEST)
        distinct = select([*self._brought, digest], self._wanted).where(is_whole)
        distinct = distinct.group_by(*map(column, self._brought))
        repeated = select(self._sent, distinct).group_by(*map(column, self._sent)).having("count(*) > 1")
        if len(self._brought) > len(self._sent) and count_rows(backend, repeated):
            raise TerminalError(
                f"rows of {self._dataset} that make the same request differ in "
                f"{listed(self._brought[len(self._sent) :])}, so their children would come twice; keep one "
                "row for each request with a transform, or join those columns afterwards"
            )
        rows = backend.stream(distinct.order_by(*map(column, self._sent)))
        return pa.Table.from_batches(list(rows.open()), rows.schema)

    def _outdated(self, children: Relation) -> exp.Expr | None:
        """Give the condition on these stored rows that their parent is fetched again, or has gone."""
        key = {f"{PARENT_PREFIX}{name}": name for name in self._sent}
        if not key.keys() <= children.columns.keys():
            return None
        if not self._source.snapshot.state.total_rows:
            return None if self._by_window else exp.true()

        def is_among(parents: Relation) -> exp.Expr:
            def as_stored(own: str, name: str) -> exp.Expr:
                type_, wanted = parents.columns[name], children.columns[own]
                if wanted == "text":
                    return as_text(column(name), type_)
                return column(name) if wanted == type_ else try_cast(column(name), wanted)

            keys = select((named(as_stored(own, name), own) for own, name in key.items()), parents)
            return exists(keys, "parent", equal(key, "parent", STORED))

        goes = is_among(self._wanted)
        goes = goes if self._by_window else exp.or_(goes, exp.not_(is_among(self._all)))
        lost = self._backend.stage(select(key, children, STORED).where(goes).distinct())
        return exists(lost, "lost", equal(key, "lost", STORED))
