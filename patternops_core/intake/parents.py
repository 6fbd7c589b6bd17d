"""For `acquire.per`: which of the parent's rows are asked for, and which stored children give way."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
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
from patternops_core.definition.placeholders import names_in
from patternops_core.definition.problems import advice, listed
from patternops_core.definition.types import Value
from patternops_core.intake.parent_columns import WithParents, parent_columns, parent_of
from patternops_core.intake.requests import query_and_body
from patternops_core.sql.build import (
    any_of,
    column,
    equal,
    exists,
    fill,
    joined_text,
    named,
    select,
    try_cast,
)
from patternops_core.sql.conversion import as_text
from patternops_core.sql.masks import masked
from patternops_core.sql.measures import count_rows
from patternops_core.sql.results import python_records
from patternops_core.versions.change_feed import ChangeFeed, rows_of

_DIGEST = "_digest"
_Row = Mapping[str, Value]


class Parents:
    """The requests of one attempt, in the order of their values. Rows with equal values share a request."""

    def __init__(self, attempt: Attempt, acquire: Acquire) -> None:
        self._attempt, self._acquire, self._backend = attempt, acquire, attempt.backend
        self._source, self._dataset = parent_of(attempt), attempt.stage.inputs[0]
        self._sent = attempt.stage.sent_columns
        self._key = {f"{PARENT_PREFIX}{name}": name for name in self._sent}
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
        for number, row in enumerate(_records(self._rows.select(self._sent)[start:]), start + 1):
            yield self.request_for(row, f"parent {number:,} of {len(self):,}")

    def request(self, number: int) -> Request:
        return next(self.requests(number))

    def request_for(self, row: _Row, called: str) -> Request:
        attempt, values = self._attempt, {**self._attempt.named_values(), **row}
        subject = f"`{attempt.object_name()}` ({called}, by {listed(self._sent)})"
        return Request(attempt.object_name(values), *query_and_body(attempt, self._acquire, values), subject)

    def keys(self, numbers: Sequence[int]) -> list[str]:
        """Give the keys by which `with_children` knows these parents."""
        return [ascii(row) for row in _records(self._rows.select(self._sent).take(list(numbers)))]

    def with_children(self, *conditions: exp.Expr) -> dict[str, _Row]:
        """Find the parents that have stored children which meet the conditions, highest values first."""
        head, backend = self._attempt.head, self._backend
        if not head.state.total_rows:
            return {}
        children = backend.read(head)
        masks = {each.name: each.mask for each in head.state.columns}
        # A column under another mask tells nothing, so any parent may be the one.
        key = {
            own: name
            for own, name in self._key.items()
            if own in children.columns and masks.get(own) in (None, "hash")
        }
        values = {own: _as_stored(self._all, name, children.columns[own]) for own, name in key.items()}
        for own in (each for each in key if masks.get(each)):
            self._attempt.bind_mask_key()
            values[own] = masked(values[own], "hash")
        stored = select([*key, named(exp.true(), _DIGEST)], children).where(*conditions)
        parents = select([*self._sent, *map(named, values.values(), values)], self._all).where(self._is_whole)
        is_stored = exists(stored, STORED, *([equal(key, STORED, "parent")] if key else []))
        found = select(self._sent, parents, "parent").where(is_stored).distinct()
        rows = self._table(found.order_by(*(column(name).desc() for name in self._sent)))
        return {ascii(row): row for row in _records(rows)}

    def digest(self, start: int, end: int) -> str:
        """Differs if any of these parents has changed, or another has come in between."""
        return hashlib.sha256(ascii(self._rows[_DIGEST][start:end].to_pylist()).encode()).hexdigest()[:32]

    def joined(self, answers: Answers, start: int) -> Part:
        """Add each row's parent's columns. The transfer began with the parent after `start`."""
        rows = self._rows.select(self._brought)[start + answers.first_step :]
        return WithParents(answers.part, rows[: len(answers.rows) if answers.rows else 1], answers.rows)

    def increment(self, *, is_confirmed: bool) -> Increment:
        """Unless the answers are confirmed, the next run asks for all parents again."""
        source, state = self._source, self._attempt.head.state
        if not self._is_incremental:
            return Increment({"consumed": None})
        progress = {"consumed": (source.snapshot.state.origin, source.version) if is_confirmed else None}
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
        self._review_nulls()
        digest = named(fill("min($digest) || max($digest)", digest=column(_DIGEST)), _DIGEST)
        distinct = select([*self._brought, digest], self._wanted).where(self._is_whole)
        distinct = distinct.group_by(*map(column, self._brought))
        repeated = select(self._sent, distinct).group_by(*map(column, self._sent)).having("count(*) > 1")
        if len(self._brought) > len(self._sent) and count_rows(backend, repeated):
            raise TerminalError(
                f"rows of {self._dataset} that make the same request differ in "
                f"{listed(self._brought[len(self._sent) :])}, so their children would come twice; keep one "
                "row for each request with a transform, or join those columns afterwards"
            )
        return self._table(distinct.order_by(*map(column, self._sent)))

    def _table(self, query: exp.Query) -> pa.Table:
        rows = self._backend.stream(query)
        return pa.Table.from_batches(list(rows.open()), rows.schema)

    @property
    def _is_whole(self) -> exp.Expr:
        return exp.not_(any_of([column(name).is_(exp.null()) for name in self._sent]))

    def _review_nulls(self) -> None:
        """Pass over the parents that refer to nothing, as a join would. Refuse any other NULL."""
        attempt, backend, sent = self._attempt, self._backend, self._sent
        lacking = select(sent, self._all).where(exp.not_(self._is_whole))
        if not (skipped := count_rows(backend, lacking)):
            return
        in_path = [name for name in names_in(self._acquire.object) if name in sent]
        has = {name: exp.not_(column(name).is_(exp.null())) for name in sent}
        refers = exp.and_(*map(has.get, in_path)) if in_path else any_of(list(has.values()))
        if unclear := count_rows(backend, lacking.where(refers)):
            raise TerminalError(
                f"{unclear:,} rows of {self._dataset} may have children, but lack a value for "
                f"{listed([name for name in sent if name not in in_path])} in `query` or `body`; give "
                "`per` a transform that leaves those rows out, or fills the value in with `coalesce`"
            )
        said = f"{skipped:,} rows of {self._dataset} were not asked for, as they lack {listed(sent)}"
        # Without `incremental`, the gate refuses an empty batch.
        wipes = (
            self._is_incremental and attempt.head.state.total_rows and not (self._keeps or self._by_window)
        )
        is_meant = attempt.stage.definition.write.allow_empty or attempt.consent.yes
        if wipes and not is_meant and skipped == count_rows(backend, self._all):
            raise TerminalError(
                f"all {said}, which would remove every stored child; restore those values or, if that is "
                "meant, run once with `--yes` or set `write.allow_empty: true`"
            )
        attempt.warn(said)

    def _outdated(self, children: Relation) -> exp.Expr | None:
        """Give the condition on these stored rows that their parent is fetched again, or has gone."""
        key = self._key
        if not key.keys() <= children.columns.keys():
            return None
        if not self._source.snapshot.state.total_rows:
            return None if self._by_window else exp.true()

        def is_among(parents: Relation) -> exp.Expr:
            values = (
                named(_as_stored(parents, name, children.columns[own]), own) for own, name in key.items()
            )
            keys = select(values, parents)
            return exists(keys, "parent", equal(key, "parent", STORED))

        goes = is_among(self._wanted)
        goes = goes if self._by_window else exp.or_(goes, exp.not_(is_among(self._all)))
        lost = self._backend.stage(select(key, children, STORED).where(goes).distinct())
        return exists(lost, "lost", equal(key, "lost", STORED))


def _records(rows: pa.Table) -> Iterator[_Row]:
    return chain.from_iterable(map(python_records, rows.to_batches(1000)))


def _as_stored(parents: Relation, name: str, wanted: str) -> exp.Expr:
    """Give a parent's column in the type that its children have it in."""
    if wanted == "text":
        return as_text(column(name), parents.columns[name])
    return column(name) if wanted == parents.columns[name] else try_cast(column(name), wanted)
