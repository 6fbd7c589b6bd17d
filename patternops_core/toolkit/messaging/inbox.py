"""Gathers one attempt's messages into a file with no name, from which they are read as JSON records."""

import io
import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.connection import Part
from patternops_core.contracts.messaging import Received, Subscription
from patternops_core.contracts.relation import UNTYPED
from patternops_core.sql.naming import loose_name
from patternops_core.toolkit.formats.debezium import ChangeEvents, is_tombstone
from patternops_core.toolkit.formats.header import MAX_COLUMNS
from patternops_core.toolkit.formats.json_records import JsonRecords, block_of, ended

_BLOCK_BYTES = 4 << 20
_BLOCK_MESSAGES = 50_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Message(NamedTuple):
    source: str
    """Its row's `_source`: the topic or partition, a colon, and an offset or id of `0-9a-f.-`."""
    value: bytes | None
    key: bytes | None
    sent_at_ms: int | None
    order: int
    """Grows from one message to the next of the same key, where the broker keeps an order."""


_ENVELOPE: dict[str, Callable[[Message], str | None]] = {
    "message.key": lambda each: None if each.key is None else each.key.decode(errors="backslashreplace"),
    "message.sent_at": lambda each: _instant(each.sent_at_ms),
    "message.order": lambda each: f"{each.order:040}",
}


class Inbox:
    """Takes up to `most` messages by `add`. `received` then gives what a MessageSource returns."""

    def __init__(self, subscription: Subscription, most: int) -> None:
        self._subscription, self._most = subscription, most
        reading = subscription.reading
        self._file = reading.unnamed_file()
        self._events = ChangeEvents() if reading.acquire.read.format == "debezium" else None
        self._envelope = [name for name in _ENVELOPE if name in subscription.columns]
        self._pending: list[Message] = []
        self._pending_bytes = self._received = self._skipped = 0
        self._blocks: list[tuple[int, int]] = []

    @property
    def room(self) -> int:
        """How many more messages the attempt may take."""
        return self._most - self._received

    def add(self, message: Message) -> None:
        self._received += 1
        if self._events and is_tombstone(message.value):
            self._skipped += 1
            return
        self._pending.append(message)
        self._pending_bytes += len(message.value or b"")
        if self._pending_bytes >= _BLOCK_BYTES or len(self._pending) >= _BLOCK_MESSAGES:
            self._spool()

    def skip_redelivery(self) -> None:
        """Count a redelivery. It takes no room, or redeliveries could keep every run from new messages."""
        self._skipped += 1

    def received(
        self, position: str | None, acknowledge: Callable[[], None], ids: Collection[str] = ()
    ) -> Received:
        self._spool()
        if self.room <= 0:
            self._subscription.warn(
                f"it took its `max_messages`, {self._most:,}; the next run takes the rest"
            )
        for warning in self._events.warnings() if self._events else ():
            self._subscription.warn(warning)
        only_deletions = bool(self._events and not self._events.has_whole_row)
        records = _Messages(self._subscription, self._read_blocks, self._envelope, only_deletions)
        parts: Sequence[Part] = [records] if self._blocks else []
        return Received(
            parts=parts, position=position, ids=ids, skipped=self._skipped, acknowledge=acknowledge
        )

    def _spool(self) -> None:
        messages, self._pending, self._pending_bytes = self._pending, [], 0
        if not messages:
            return
        self._subscription.reading.check_deadline()
        texts, readable = self._texts(messages)
        if not self._subscription.drops_others:
            readable = _narrow(texts) if readable is None else pc.and_(readable, _narrow(texts))
        block = block_of(
            ended(texts),
            0,
            pa.array([each.source for each in messages], pa.string()),
            readable,
        )
        for name in self._envelope:
            block = block.append_column(name, pa.array(map(_ENVELOPE[name], messages), pa.string()))
        buffer = io.BytesIO()
        with pa.ipc.new_stream(buffer, block.schema) as writer:
            writer.write_table(block)
        self._blocks.append((self._file.tell(), self._file.write(buffer.getbuffer())))
        self._file.flush()

    def _texts(self, messages: Sequence[Message]) -> tuple[pa.Array, pa.Array | None]:
        """Decode the messages, and flag those that can be read, unless all can."""
        if not self._events:
            try:
                return pa.array([each.value or b"" for each in messages], pa.binary()).cast(pa.string()), None
            except pa.ArrowInvalid:
                pass
        rows = [self._row_of(each) for each in messages]
        texts = [
            (each.value or b"").decode(errors="backslashreplace") if row is None else row
            for each, row in zip(messages, rows, strict=True)
        ]
        return pa.array(texts, pa.string()), pa.array([row is not None for row in rows], pa.bool_())

    def _row_of(self, message: Message) -> str | None:
        try:
            text = (message.value or b"").decode()
        except UnicodeError:
            return None
        return self._events.row_of(text, message.order) if self._events else text

    def _read_blocks(self) -> Iterator[pa.Table]:
        for start, size in self._blocks:
            yield pa.ipc.open_stream(os.pread(self._file.fileno(), size, start)).read_all()


class _Messages(JsonRecords):
    omits_nulls = True

    def __init__(
        self,
        subscription: Subscription,
        blocks: Callable[[], Iterator[pa.Table]],
        envelope: Sequence[str],
        only_deletions: bool,
    ) -> None:
        acquire = subscription.reading.acquire
        only = subscription.columns if subscription.drops_others else None
        super().__init__(acquire.read, only=only, beside=envelope, keeps_bodies=subscription.keeps_bodies)
        self._name, self._expected, self._only_deletions = (
            acquire.object,
            subscription.columns,
            only_deletions,
        )
        self._spooled = blocks

    @property
    def name(self) -> str:
        return self._name

    @cached_property
    def _keys(self) -> dict[str, str]:
        """The keys found. A batch with no whole record says nothing of the columns, and so lacks none."""
        found = super()._keys
        if found and not self._only_deletions:
            return found
        known = set(map(loose_name, [*found, *self._beside]))
        lacking = [name for name in self._expected if loose_name(name) not in known]
        return found | dict.fromkeys(lacking if found or lacking else ["message"], UNTYPED)

    def _blocks(self, warn: Callable[[str], None] | None = None) -> Iterator[pa.Table]:
        return self._spooled()


def _narrow(texts: pa.Array) -> pa.Array:
    """Flag the records that have few enough keys for a row. Only those with many colons are parsed."""
    crowded = pc.greater(pc.count_substring(texts, ":"), MAX_COLUMNS)
    verdicts = [_count_keys(text) <= MAX_COLUMNS for text in texts.filter(crowded).to_pylist()]
    return pc.replace_with_mask(pc.invert(crowded), crowded, pa.array(verdicts, pa.bool_()))


def _count_keys(text: str) -> int:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return 0
    return len(record) if isinstance(record, dict) else 0


def _instant(milliseconds: int | None) -> str | None:
    try:
        return None if milliseconds is None else (_EPOCH + timedelta(milliseconds=milliseconds)).isoformat()
    except OverflowError:
        return str(milliseconds)  # A producer may set any number. It fails its type.
