"""Takes each row of a growing source once.

Rows below the floor (the cursor, less its lookback) are taken to have been seen. Rows at or above it,
and rows with no usable cursor, are remembered by digest and number of copies. So ties are neither lost
nor doubled, and the memory is as large as the lookback, not as the source.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import add

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import Incremental
from patternops_core.definition.scalars import parse_duration
from patternops_core.definition.types import TEMPORAL, parse_value
from patternops_core.gate.quarantine import read_quarantine
from patternops_core.gate.row_digests import DIGEST, REMEMBERED_DIGEST, digest_key_id
from patternops_core.gate.staged import Staged
from patternops_core.gate.write_rules import content, in_window
from patternops_core.sql.build import cast, column, exists, fill, joined_text, literal, named, same, select
from patternops_core.sql.conversion import as_text
from patternops_core.sql.measures import count_rows

_COPIES = "_copies"
_CURSOR = "_cursor"


class Cursor:
    def __init__(self, attempt: Attempt, incremental: Incremental, scanned: Staged) -> None:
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
        if self._progress.place not in (None, attempt.stage.place):
            attempt.warn(
                f"the cursor comes from `{self._progress.place}`, so older rows of `{attempt.stage.place}` "
                "are not taken; if they are other rows, backfill them or use `--full-refresh`"
            )
        self._floor = fill(
            "greatest($floor, $start)",
            floor=self._value(self._progress.floor),
            start=self._value(incremental.start),
        )
        memory = self._progress.memories.get("rows")
        self._memory = attempt.backend.read_attachments(attempt.stage.dataset, [memory]) if memory else None

    def unseen(self) -> Staged:
        backend, scanned = self._attempt.backend, self._scanned
        names = list(scanned.relation.columns)
        query: exp.Query = select(names, scanned.relation).where(self._is_remembered())
        if self._memory:
            digest = REMEMBERED_DIGEST if REMEMBERED_DIGEST in names else DIGEST
            records = [{digest: select([named(column(DIGEST), digest), _COPIES], self._memory)}]
            # Without one of its columns a row has another digest, but is still known by what is stored.
            if not scanned.columns.keys() >= set(self._progress.digest_columns):
                query, kept = self._with_kept(query, self._is_remembered())
                records.insert(0, kept)
            query = _beyond(query, names, *records)
        if self._attempt.backfill and self._type in TEMPORAL:
            query = query.union(self._gaps(), distinct=False)
        relation = backend.stage(query)
        return replace(
            scanned,
            relation=relation,
            seen_before=count_rows(backend, scanned.relation) - count_rows(backend, relation),
        )

    def advance(self, judged: Staged) -> Increment:
        """Only accepted rows move the cursor, and none do in a backfill."""
        backend, old = self._attempt.backend, self._progress
        cursor, floor, columns = old.cursor, old.floor, set(old.digest_columns)
        if not self._attempt.backfill:
            highest = fill("greatest(max($value), $old)", value=self._up_to_now(), old=self._value(cursor))
            # The floor never falls, since the rows below it have been forgotten.
            lowest = fill("greatest($new, $old)", new=self._less_lookback(highest), old=self._value(floor))
            texts = [as_text(highest, self._type), as_text(lowest, self._type)]
            cursor, floor = backend.fetch(select(texts, judged.accepted()))
        if not (self._attempt.backfill and columns) and count_rows(backend, self._scanned.relation):
            columns.update(judged.columns)
        progress = {
            "cursor": cursor,
            "floor": floor,
            "digest_columns": tuple(sorted(columns)),
            "digest_key_id": self._key_id,
            "place": self._attempt.stage.place,
        }
        return Increment(progress, {"rows": self._next_memory(self._value(floor), judged)})

    def _up_to_now(self) -> exp.Expr:
        """One mistyped year would else put every later row behind the cursor."""
        if self._type not in TEMPORAL:
            return column(self._name)
        now = cast(literal(self._attempt.run.now, "timestamp"), self._type)
        return fill("case when $value <= $now then $value end", value=column(self._name), now=now)

    def _less_lookback(self, value: exp.Expr) -> exp.Expr:
        if not self._incremental.lookback or self._type not in TEMPORAL:
            return value
        seconds = exp.convert(parse_duration(self._incremental.lookback).total_seconds())
        return cast(fill("$value - to_seconds($seconds)", value=value, seconds=seconds), self._type)

    def _value(self, text: str | None) -> exp.Expr:
        assert self._column
        if text is None or not self._column.settled:
            return cast(exp.null(), self._type)
        try:
            return literal(parse_value(text, self._type, self._attempt.zone), self._type)
        except ValueError:
            raise TerminalError(
                f"the cursor is no {self._type}; mend its `start`, or use `--full-refresh`"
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
        """For a backfill: the window's rows below the floor that are neither stored nor held."""
        attempt, scanned = self._attempt, self._scanned
        names = list(scanned.relation.columns)
        inside = in_window(column(self._name), attempt.run.window)
        below = select(names, scanned.relation).where(inside, column(self._name) < self._floor)
        if not attempt.head.state.has_data:
            return below
        rows, kept = self._with_kept(below, inside)
        return _beyond(rows, names, kept)

    def _with_kept(self, rows: exp.Query, scope: exp.Expr) -> tuple[exp.Query, dict[str, exp.Select]]:
        """Scanned rows with digests of what they would be kept as, and the copies of each that are kept."""
        attempt, scanned = self._attempt, self._scanned
        stored, held = attempt.backend.read(attempt.head), read_quarantine(attempt.backend, attempt.head)
        shared = [each for each in scanned.stored if each.name in stored.columns]
        shown = [each.name for each in shared if each.name in held.columns]
        as_stored = named(content(shared), "_as_stored")
        digests = [as_stored, named(joined_text(map(scanned.held_text, shown)), "_as_held")]
        copies = named(fill("count(*)"), _COPIES)
        seen = {
            "_as_stored": select([as_stored.copy(), copies], stored).where(scope).group_by("1"),
            "_as_held": select(
                [named(joined_text(map(column, shown)), "_as_held"), copies.copy()], held
            ).group_by("1"),
        }
        return select([*scanned.relation.columns, *digests], rows), seen

    def _next_memory(self, floor: exp.Expr, judged: Staged) -> exp.Query:
        value = named(column(self._name), _CURSOR)
        read = select([DIGEST, value], self._scanned.relation).where(self._is_remembered())
        rows: exp.Query = select([DIGEST, _CURSOR, named(fill("count(*)"), _COPIES)], read).group_by("1", "2")
        if self._memory:
            earlier = select(
                [DIGEST, named(cast(column(_CURSOR), self._type), _CURSOR), _COPIES], self._memory
            )
            if self._attempt.stage.definition.write_mode == "merge":
                # A row may change, and change back, under one cursor value. The second time it is new again.
                changed = select([value.copy()], judged.accepted())
                earlier = select([exp.Star()], earlier, "old").where(
                    exp.not_(exists(changed, "new", same([_CURSOR], "new", "old")))
                )
            rows = rows.union(earlier, distinct=False)
        most = named(fill("max($copies)", copies=column(_COPIES)), _COPIES)
        kept = fill("coalesce($value >= $floor, true)", value=column(_CURSOR), floor=floor)
        return select([DIGEST, _CURSOR, most], rows).where(kept).group_by("1", "2")


def _beyond(rows: exp.Query, names: list[str], *records: Mapping[str, exp.Select]) -> exp.Query:
    """The copies of each row beyond those that any record has. A record counts them by its digests."""
    copy = fill("row_number() over (partition by $digest)", digest=column(next(iter(records[0]))))
    numbered = select([exp.Star(), named(copy, "_copy")], rows)
    query = select((column(name, "arrived") for name in names), numbered, "arrived")
    for index, record in enumerate(records):
        copies = []
        for digest, counted in record.items():
            # A join, since not every engine runs a correlated aggregate in one pass.
            seen = f"seen{index}{digest}"
            most = select([digest, named(fill("max(_copies)"), _COPIES)], counted).group_by("1")
            query = query.join(most.subquery(seen), on=same([digest], seen, "arrived"), join_type="left")
            copies.append(fill("coalesce($copies, 0)", copies=column(_COPIES, seen)))
        query = query.where(column("_copy") > reduce(add, copies))
    return query
