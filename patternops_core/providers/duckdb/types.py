"""Maps DuckDB's types and Arrow's to the neutral types."""

import threading
from collections.abc import Iterator
from functools import cache

import pyarrow as pa

from patternops_core.contracts.relation import Rows
from patternops_core.sql.build import sql_type
from patternops_core.sql.dialect import as_written


class Portions:
    """Has each run of a query go on where the last one stopped, and stop after so many bytes."""

    def __init__(self, size: int) -> None:
        self._size = self._left = size
        self._open: dict[int, Iterator[pa.RecordBatch]] = {}
        self._lock = threading.Lock()

    def has_more(self) -> bool:
        """Asked after each run. It starts the next portion."""
        used_up, self._left = self._left <= 0, self._size
        return used_up

    def of(self, rows: Rows) -> Iterator[pa.RecordBatch]:
        if id(rows) not in self._open:
            self._open[id(rows)] = iter(rows.open())
        while self._left > 0 and (batch := next(self._open[id(rows)], None)) is not None:
            with self._lock:
                self._left -= batch.nbytes
            yield batch


class Feed:
    """What a session's sources have in common."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.portions: Portions | None = None


class ArrowSource:
    """Rows by the Arrow C interface, which DuckDB pulls from a batch at a time, with no read-ahead."""

    def __init__(self, rows: Rows, feed: Feed) -> None:
        self._rows, self._feed = rows, feed

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._rows.schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._feed.portions.of(self._rows) if self._feed.portions else self._rows.open()
        except GeneratorExit:
            raise
        except BaseException as error:
            self._feed.errors.append(error)
            raise


_NEUTRAL = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"), "integer"),
    **dict.fromkeys(("UTINYINT", "USMALLINT", "UINTEGER"), "integer"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "datetime"),
    **dict.fromkeys(("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"), "timestamp"),
    **dict.fromkeys(("TIME", "TIME_NS"), "time"),
    **dict.fromkeys(("JSON", "VARIANT"), "json"),
    "UBIGINT": "decimal(20,0)",
    "BOOLEAN": "boolean",
    "DATE": "date",
    "BLOB": "binary",
}


def neutral_type(native: str) -> str:
    if native.endswith("]") or native.startswith(("STRUCT", "MAP", "UNION", "TUPLE")):
        return "json"
    if native.startswith("DECIMAL"):
        return native.lower().replace(" ", "")
    return _NEUTRAL.get(native, "text")


@cache
def type_sql(type_: str) -> str:
    return as_written(sql_type(type_))


def as_neutral(value: str, native: str) -> str:
    """SQL for a value in the neutral type that is nearest to its own."""
    if native in ("VARCHAR", "BIGINT", "BOOLEAN", "DATE"):
        return value
    # A 32-bit 0.1 would widen to 0.10000000149.
    exact = f"cast({value} as text)" if native == "FLOAT" else value
    return f"cast({exact} as {type_sql(neutral_type(native))})"
