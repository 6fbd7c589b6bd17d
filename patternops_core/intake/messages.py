"""Takes a topic's waiting messages so that each is stored once, and acknowledges them after the commit."""

import time
from collections.abc import Collection, Sequence
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.connection import Part, Reading
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.messaging import Marks, MessageSource, Subscription
from patternops_core.contracts.relation import Rows
from patternops_core.intake.acquire import columns_of_no_rows
from patternops_core.sql.build import select
from patternops_core.sql.naming import loose_name

_REMEMBERED = pa.schema({"id": pa.string(), "batch": pa.string(), "until": pa.int64()})
"""`batch` is the attempt that last committed the id."""
_KEPT_UNACKNOWLEDGED = timedelta(days=14)  # No queue keeps a message for longer.
_KEPT_ACKNOWLEDGED = timedelta(hours=1)  # A queue may give out a copy of what it has just deleted.


def take_messages(
    attempt: Attempt, reading: Reading, source: MessageSource, marks: Marks
) -> tuple[Sequence[Part], Increment, int]:
    """The parts, what they add to the stage's progress, and the number of messages that are skipped."""
    if attempt.backfill:
        attempt.warn("a backfill takes no messages, since they belong to no window")
        return [], Increment(), 0
    stage, mark = attempt.stage.definition, f"acknowledged {attempt.dataset_id}"
    remembered = _remembered(attempt, marks, mark)
    taken = source.take(
        Subscription(
            reading=reading,
            consumer=attempt.dataset_id,
            position=attempt.head.state.progress.position,
            refreshes=_position_dropped(attempt),
            remembered=set(remembered["id"].to_pylist()),
            columns=_source_columns(attempt),
            drops_others=stage.other_columns == "drop",
            keeps_bodies=stage.other_columns == "keep" and not stage.protects_values,
            warn=attempt.warn,
        )
    )

    def acknowledge() -> None:
        try:
            taken.acknowledge()
            if taken.ids:
                marks.set(mark, attempt.id)
        except StageError as error:
            attempt.warn(f"the messages are stored, but not acknowledged; none will be stored again: {error}")

    memories = {}
    if taken.ids:
        kept = _with_new(remembered, taken.ids, attempt.id)
        loaded = attempt.backend.load(Rows(_REMEMBERED, kept.to_batches))
        memories["messages"] = select(_REMEMBERED.names, loaded)
    return (
        taken.parts,
        Increment({"position": taken.position}, memories, after_commit=acknowledge),
        taken.skipped,
    )


def refuse_refresh(attempt: Attempt) -> None:
    """For a broker that forgets what has been acknowledged."""
    if not attempt.full_refresh:
        return
    state = attempt.backend.ledger.head(attempt.stage.dataset).state
    quarantined = sum(
        each.rows for each in state.quarantine if not each.breach
    )  # A rejected batch comes again.
    if stored_rows := state.total_rows + quarantined:
        raise TerminalError(
            f"a full refresh would drop {stored_rows:,} rows for good, since the broker gives no message "
            "twice; refresh only later stages, with `--stage`, or give this stage a new name"
        )


def _remembered(attempt: Attempt, marks: Marks, mark: str) -> pa.Table:
    """Ids are kept until their messages cannot come again, which is soon once they are acknowledged."""
    if not (attachment := attempt.head.state.progress.memories.get("messages")):
        return _REMEMBERED.empty_table()
    backend = attempt.backend
    rows = backend.stream(
        select(_REMEMBERED.names, backend.read_attachments(attempt.stage.dataset, [attachment]))
    )
    ids, batches, until = pa.Table.from_batches(rows.open(), rows.schema).cast(_REMEMBERED).columns
    soon = pc.min_element_wise(until, _from_now(_KEPT_ACKNOWLEDGED))
    acknowledged = pc.equal(batches, marks.get(mark) or "")
    return pa.table([ids, batches, pc.if_else(acknowledged, soon, until)], _REMEMBERED)


def _with_new(remembered: pa.Table, ids: Collection[str], batch: str) -> pa.Table:
    came = pa.array(list(ids), pa.string())
    until = _from_now(_KEPT_UNACKNOWLEDGED)
    new = pa.table([came, pa.repeat(batch, len(came)), pa.repeat(until, len(came))], _REMEMBERED)
    kept = remembered.filter(pc.greater(remembered["until"], _from_now(timedelta())))
    return pa.concat_tables([kept.filter(pc.invert(pc.is_in(kept["id"], came))), new]).combine_chunks()


def _from_now(span: timedelta) -> int:
    return int(time.time() + span.total_seconds())


def _position_dropped(attempt: Attempt) -> str | None:
    state = attempt.backend.ledger.head(attempt.stage.dataset).state if attempt.full_refresh else None
    return state.progress.position if state and (state.total_rows or state.quarantine) else None


def _source_columns(attempt: Attempt) -> list[str]:
    declared = attempt.stage.definition.columns
    names = [each.source or (each.path or name).partition(".")[0] for name, each in declared.items()]
    known = set(map(loose_name, names))
    others = [name for name in columns_of_no_rows(attempt) if name not in declared]
    return list(dict.fromkeys([*names, *(name for name in others if loose_name(name) not in known)]))
