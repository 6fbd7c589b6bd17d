"""Rows as messages: a JSON object each, or a change event in Debezium's envelope."""

import json
from collections.abc import Iterator

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.messaging import OPERATION, ChangeOrigin, MessageBatch
from patternops_core.sql.build import DIALECT, cast, column, fill
from patternops_core.sql.conversion import as_text
from patternops_core.toolkit.formats.codec import open_codec
from patternops_core.toolkit.formats.writer import json_record


def encoded(messages: MessageBatch) -> Iterator[tuple[bytes | None, bytes]]:
    """Yield each row's key and value."""
    key = _key(messages)
    value = _event(messages, messages.changes, key) if messages.changes else json_record(messages.types)
    sql = f"select {cast(key, 'text').sql(DIALECT)}, {value.sql(DIALECT)} from batch"
    with open_codec() as codec:
        for batch in messages.rows.open():
            codec.register("batch", pa.table(batch))
            keys, values = (
                each.cast(pa.binary()).to_pylist() for each in codec.sql(sql).to_arrow_table().columns
            )
            yield from zip(keys, values, strict=True)


def _key(messages: MessageBatch) -> exp.Expr:
    if len(messages.key) == 1 and not messages.changes:
        return as_text(column(messages.key[0]), messages.types[messages.key[0]])
    return json_record({name: messages.types[name] for name in messages.key}) if messages.key else exp.null()


def _event(messages: MessageBatch, origin: ChangeOrigin, key: exp.Expr) -> exp.Expr:
    milliseconds = int(origin.committed_at.timestamp() * 1000)
    pipeline, _, stage = origin.dataset.partition(".")
    source = {
        "connector": "patternops",
        "db": pipeline,
        "table": stage,
        "lsn": origin.version,
        "ts_ms": milliseconds,
    }
    return fill(
        """'{"before":' || case when $operation = 'd' then $key || ',"after":null'
                                else 'null,"after":' || $row end || ',"op":"' || $operation || $rest""",
        operation=column(OPERATION),
        key=key,
        row=json_record(messages.types),
        rest=f'","source":{json.dumps(source, separators=(",", ":"))},"ts_ms":{milliseconds}}}',
    )
