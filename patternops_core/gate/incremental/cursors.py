"""Takes each row of a growing source once.

Rows below the floor (the cursor, less its lookback) are taken to have been seen. Rows at or above it,
and rows with no usable cursor, are remembered by digest and number of copies. So ties are neither lost
nor doubled, and the memory is as large as the lookback, not as the source. The floor also stays behind
any transaction that is open in the source.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import Progress
from patternops_core.contracts.relation import SOURCE, Relation
from patternops_core.contracts.transactions import Horizon
from patternops_core.definition.pipeline import HISTORY_COLUMNS, Incremental
from patternops_core.definition.scalars import parse_duration
from patternops_core.definition.types import TEMPORAL, Value, parse_value, widens
from patternops_core.gate.incremental.file_cursors import FileCursors
from patternops_core.gate.incremental.row_digests import (
    COPIES,
    CURSOR,
    DIGEST,
    REMEMBERED_DIGEST,
    SeenRows,
    are_other_rows,
    beyond,
    digest_key_id,
    with_kept,
    with_replayed,
)
from patternops_core.gate.validate.staged import Staged
from patternops_core.gate.validate.write_rules import in_window
from patternops_core.policy.stored_state import start_anew
from patternops_core.sql.build import cast, column, exists, fill, literal, named, same, select, select_values
from patternops_core.sql.conversion import as_text
from patternops_core.sql.measures import count_rows

Order = Callable[[str], Any]
"""Turns a cursor's text into a value that compares as the cursor does."""


@dataclass(frozen=True)
class Limits:
    """Cursor values, as text, that keep the floor below whatever an open transaction may still commit.

    A transaction takes no value below one that was committed before it began. So each run records a
    watermark, and a transaction that the next run sees for the first time is bounded by that watermark for as
    long as it stays open. Later transactions get later watermarks, so a busy source's floor still rises.
    None is lower than any value.
    """

    watermark: str | None
    running: dict[str, str | None]
    prepared: dict[str, str | None]

    def lowest(self, order: Order) -> str | None:
        """The lowest value that a row which has not been read yet may have."""
        return _lowest([self.watermark, *self.running.values(), *self.prepared.values()], order)


class Cursor:
    def __init__(
        self, attempt: Attempt, incremental: Incremental, scanned: Staged, changed_files: Sequence[str] = ()
    ) -> None:
        self._attempt, self._incremental, self._scanned = attempt, incremental, scanned
        self._progress = attempt.head.state.progress
        self._name = incremental.cursor or ""
        self._column = scanned.columns[self._name].stored
        assert self._column
        self._type = self._column.type
        self._key_id = digest_key_id(attempt)
        if self._progress.digest_columns and self._progress.digest_key_id != self._key_id:
            raise TerminalError(
                "the cursor remembers rows under another mask key; use that key, or `--full-refresh`"
                if self._progress.digest_key_id
                else "the stage has a mask that its stored rows lack; mask them with `patternops remask`, "
                "or start the dataset anew with `patternops run --full-refresh`"
            )
        if incremental.lookback and self._column.settled and self._type not in TEMPORAL:
            raise TerminalError(
                f"`lookback` needs a cursor that is a timestamp or a date, and `{self._name}` is {self._type}"
            )
        self._floor = fill(
            "greatest($floor, $start)",
            floor=self._value(self._progress.floor),
            start=self._value(incremental.start),
        )
        self._seen = SeenRows(attempt, self._type)
        self._memory = self._seen.rows
        self._files = FileCursors(attempt, scanned, self._name, changed_files) if changed_files else None

    def unseen(self) -> Staged:
        backend, scanned = self._attempt.backend, self._scanned
        names = list(scanned.relation.columns)
        query: exp.Query = select(names, scanned.relation).where(self._is_remembered())
        if self._memory:
            digests = [each for each in (REMEMBERED_DIGEST, DIGEST) if each in names]
            records = [
                {each: select([named(column(DIGEST), each), COPIES], self._memory)} for each in digests
            ]
            known = {
                *self._progress.digest_columns,
                *(each.name for each in self._attempt.head.state.columns),
            }
            # With a column lost or widened a row has another digest, but is still known by what is stored.
            if not scanned.columns.keys() >= known - set(HISTORY_COLUMNS) or self._is_widened():
                query, kept = with_kept(self._attempt, scanned, query, self._is_remembered())
                records.insert(0, kept)
            elif self._progress.has_replays:  # The source may have been given the same corrections since.
                query, kept = with_replayed(self._attempt, scanned, query, self._is_remembered())
                records.append(kept)
            query = beyond(backend, query, scanned.relation.columns, *records)
        if self._attempt.backfill and self._type in TEMPORAL:
            query = query.union(self._gaps(), distinct=False)
        if self._files and (behind := self._files.rows_behind(self._is_behind())):
            query = query.union(behind, distinct=False)
        relation = backend.stage(query)
        return replace(
            scanned,
            relation=relation,
            seen_before=count_rows(backend, scanned.relation) - count_rows(backend, relation),
        )

    def is_passed(self) -> exp.Expr:
        """Holds for a row that an earlier run would have taken, had it been there."""
        return fill(
            "$value <= $cursor and coalesce($value >= $start, true)",
            value=column(self._name),
            cursor=self._value(self._progress.cursor),
            start=self._value(self._incremental.start),
        )

    def refuse_restart(self, unseen: Staged, oldest: Callable[[], Staged | None]) -> None:
        """Refuse a source whose ids have begun again, as after a table was truncated or rebuilt.

        It is suspected once the row at the cursor has gone. `oldest` then reads a table's first rows.
        """
        attempt, progress = self._attempt, self._progress
        confirmed = attempt.consent.keep_progress or progress.edits_confirmed_at == progress.cursor
        if self._type != "integer" or confirmed or attempt.backfill or not attempt.head.state.total_rows:
            return
        if progress.floor is None:  # No row is behind it, so none can be missed.
            return
        at_cursor = column(self._name).eq(self._value(progress.cursor))
        there, new = (
            count_rows(attempt.backend, select([self._name], each.relation).where(at_cursor))
            for each in (self._scanned, unseen)
        )
        if there > new:
            return
        sample = oldest() or self._scanned
        passed = select([exp.Star()], sample.relation, "passed").where(
            self._is_behind(),
            exp.not_(exists(unseen.relation, "taken", same([SOURCE, self._name], "taken", "passed"))),
        )
        if are_other_rows(attempt, sample, passed, self._name):
            raise TerminalError(
                f"the source has rows with a `{self._name}` behind the cursor that are not the loaded ones, "
                f"as when ids begin again; read it in a new stage, {start_anew(attempt.stage.definition)}; "
                "if these rows were only edited, run once with `--keep-progress`"
            )

    def advance(self, judged: Staged, horizon: Horizon | None = None) -> Increment:
        """Only accepted rows move the cursor, and none do in a backfill."""
        backend, old = self._attempt.backend, self._progress
        cursor, floor, columns = old.cursor, old.floor, set(old.digest_columns)
        limits = Limits(old.watermark, old.running_transactions, old.prepared_transactions)
        if not self._attempt.backfill:
            highest = fill("greatest(max($value), $old)", value=self._up_to_now(), old=self._value(cursor))
            texts = [as_text(highest, self._type), self._floor_at(highest)]
            cursor, floor = backend.fetch(select(texts, judged.accepted()))
            limits = Limits(None, {}, {})
            if horizon:
                limits = next_limits(old, horizon, cursor, self._parsed, self._first_gap)
                warn_of_long_transactions(self._attempt, limits)
                if (lowest := limits.lowest(self._parsed)) != cursor:
                    (floor,) = backend.fetch(select_values([self._floor_at(self._value(lowest))]))
        if not (self._attempt.backfill and columns) and count_rows(backend, self._scanned.relation):
            # Rows that were appended while a column was gone must not look new when it returns.
            appends = self._attempt.stage.definition.write_mode == "append"
            columns = {*judged.columns, *(() if appends else columns)}
        progress = {
            "cursor": cursor,
            "floor": floor,
            "watermark": limits.watermark,
            "running_transactions": limits.running,
            "prepared_transactions": limits.prepared,
            "digest_columns": tuple(sorted(columns)),
            "digest_key_id": self._key_id,
            "edits_confirmed_at": cursor if self._attempt.consent.keep_progress else old.edits_confirmed_at,
        }
        memories = self._seen.updated(self._next_memory(self._value(floor), judged), self._value(floor))
        if self._files:
            memories["file_cursors"] = self._files.advanced(self._up_to_now())
        return Increment(progress, memories)

    def _floor_at(self, value: exp.Expr) -> exp.Expr:
        """The floor never falls, since the rows below it have been forgotten."""
        old = self._value(self._progress.floor)
        return as_text(fill("greatest($new, $old)", new=self._less_lookback(value), old=old), self._type)

    def _first_gap(self) -> str | None:
        if self._type != "integer":
            return None
        return before_first_gap(self._attempt, self._scanned.relation, self._name, self._incremental.start)

    def _up_to_now(self) -> exp.Expr:
        """One mistyped year would else put every later row behind the cursor."""
        if self._type not in TEMPORAL:
            return column(self._name)
        now = cast(literal(self._attempt.run.now, "timestamp"), self._type)
        # The year 1 is a placeholder, and in UTC or less a lookback it may be BC, which no cursor can hold.
        first = cast(literal("0002-01-01", "date"), self._type)
        template = "case when $value >= $first and $value <= $now then $value end"
        return fill(template, value=column(self._name), first=first, now=now)

    def _less_lookback(self, value: exp.Expr) -> exp.Expr:
        if not self._incremental.lookback or self._type not in TEMPORAL:
            return value
        seconds = exp.convert(parse_duration(self._incremental.lookback).total_seconds())
        return cast(fill("$value - to_seconds($seconds)", value=value, seconds=seconds), self._type)

    def _value(self, text: str | None) -> exp.Expr:
        assert self._column
        if text is None or not self._column.settled:
            return cast(exp.null(), self._type)
        return literal(self._parsed(text), self._type)

    def _parsed(self, text: str) -> Value:
        try:
            return parse_value(text, self._type, self._attempt.zone)
        except ValueError:
            raise TerminalError(
                f"the cursor is no {self._type}; fix its `start`, or use `--full-refresh`"
            ) from None

    def _is_remembered(self) -> exp.Expr:
        """Which of the scanned rows are told apart by the memory."""
        reached = fill("coalesce($value >= $floor, true)", value=column(self._name), floor=self._floor)
        if not self._attempt.backfill:
            return reached
        return exp.and_(
            reached,
            in_window(column(self._name), self._attempt.run.window)
            if self._type in TEMPORAL
            else exp.false(),
        )

    def _gaps(self) -> exp.Query:
        """For a backfill: the window's rows below the floor that are neither stored nor quarantined."""
        attempt, scanned = self._attempt, self._scanned
        names = list(scanned.relation.columns)
        inside = in_window(column(self._name), attempt.run.window)
        below = select(names, scanned.relation).where(inside, column(self._name) < self._floor)
        if not attempt.head.state.has_data:
            return below
        rows, kept = with_kept(attempt, scanned, below, inside)
        return beyond(attempt.backend, rows, scanned.relation.columns, kept)

    def _is_behind(self) -> exp.Expr:
        template = "$value < $floor and coalesce($value >= $start, true)"
        return fill(
            template, value=column(self._name), floor=self._floor, start=self._value(self._incremental.start)
        )

    def _is_widened(self) -> bool:
        now = {each.name: each.type for each in self._scanned.stored}
        return any(
            widens(each.type, now.get(each.name, each.type)) for each in self._attempt.head.state.columns
        )

    def _next_memory(self, floor: exp.Expr, judged: Staged) -> exp.Query:
        value = named(column(self._name), CURSOR)
        read = select([DIGEST, value], self._scanned.relation).where(self._is_remembered())
        rows: exp.Query = select([DIGEST, CURSOR, named(fill("count(*)"), COPIES)], read).group_by("1", "2")
        if self._memory:
            earlier = self._memory
            if self._attempt.stage.definition.write_mode == "merge":
                # A row may change, and change back, under one cursor value. The second time it is new again.
                changed = select([value.copy()], judged.accepted())
                earlier = select([exp.Star()], earlier, "old").where(
                    exp.not_(exists(changed, "new", same([CURSOR], "new", "old")))
                )
            rows = rows.union(earlier, distinct=False)
        most = named(fill("max($copies)", copies=column(COPIES)), COPIES)
        kept = fill("coalesce($value >= $floor, true)", value=column(CURSOR), floor=floor)
        return select([DIGEST, CURSOR, most], rows).where(kept).group_by("1", "2")


def next_limits(
    old: Progress, horizon: Horizon, cursor: str | None, order: Order, first_gap: Callable[[], str | None]
) -> Limits:
    """Work out the limits after a batch. `first_gap` bounds the transactions of a first load."""
    before_snapshot = _lowest(horizon.highest or [cursor], order)
    reached = max(filter(None, [before_snapshot, old.cursor]), key=order, default=None)
    transactions = horizon.transactions
    if old.cursor is None:
        old = Progress(watermark=first_gap() if transactions else None)
    running, prepared = old.running_transactions, old.prepared_transactions
    # A prepared transaction may be any that was running. It is never another prepared one, or a steady
    # flow of them would pass one limit on for ever.
    inherited = _lowest([old.watermark, *running.values()], order)
    return Limits(
        _lowest([cursor, reached], order),
        {name: running.get(name, old.watermark) for name in sorted(transactions.running)},
        {name: prepared.get(name, inherited) for name in sorted(transactions.prepared)},
    )


def before_first_gap(attempt: Attempt, rows: Relation, name: str, start: str | None) -> str | None:
    """Find the last id of the unbroken series that a serial column begins with.

    A sequence gives each value once, so a late row can only fill a gap. None if the column is no such series.
    """
    backend, value = attempt.backend, column(name)
    measures = [fill(each, v=value) for each in ("min($v)", "count($v) - count(distinct $v)")]
    lowest, repeats = backend.fetch(select(measures, rows))
    if lowest is None or repeats or lowest > (int(start) if start and start.isdecimal() else 1):
        return None
    # The lowest id is left out, so that subtracting one cannot overflow.
    later = select([name], rows).where(value > exp.convert(lowest))
    follows = fill("$next - 1 = $own", next=column(name, "later"), own=column(name, "own"))
    last = select([fill("min($v)", v=column(name, "own"))], rows, "own")
    (found,) = backend.fetch(last.where(exp.not_(exists(later, "later", follows))))
    return str(found)


def warn_of_long_transactions(attempt: Attempt, limits: Limits) -> None:
    old = attempt.head.state.progress
    before = {*old.running_transactions, *old.prepared_transactions}
    if names := sorted(before & {*limits.running, *limits.prepared}):
        attempt.warn(
            f"the source has had a transaction open since an earlier run ({', '.join(names[:3])}); no row "
            "is lost, but until it ends each run reads again the rows that have come since it began"
        )


def _lowest(texts: Iterable[str | None], order: Order) -> str | None:
    values = list(texts)
    return None if None in values else min(filter(None, values), key=order, default=None)
