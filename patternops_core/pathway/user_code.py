"""Runs a `use` stage's function, and hands its rows to the engine as they come."""

import contextvars
import itertools
import json
import queue
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.context import StageContext, StageInput
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.plan import dataset_name
from patternops_core.contracts.relation import RUN_ID, SOURCE, Batch, Rows
from patternops_core.pathway.raised import as_stage_error, kept_from_alerts
from patternops_core.pathway.transform import derived_batch, untraced
from patternops_core.sql.build import select
from patternops_core.sql.naming import loose_name, refuse_duplicate_names

_RECORDS_PER_BATCH = 50_000
_FORMS = "an Arrow table, a data frame, a list of dicts, or a generator of any of these"


def returned_batches(returned: Any, declared: Container[str] = ()) -> Iterator[pa.RecordBatch]:
    """At least one batch, so that there is a schema.

    In dicts, `declared` columns travel as text: the gate types them, so no batch need agree with the first.
    """
    schema = None
    for table in _tables(returned, declared):
        if schema is None and table.num_columns:
            # A column that is all NULL so far can only be held open as text.
            schema = pa.schema(
                field.with_type(pa.string()) if field.type == pa.null() else field for field in table.schema
            )
            yield pa.RecordBatch.from_pylist([], schema)
        if schema is not None:
            yield from _conformed(table, schema).to_batches()
    if schema is None:
        yield pa.RecordBatch.from_pylist([])


def _tables(returned: Any, declared: Container[str]) -> Iterator[pa.Table]:
    if _is_frame(returned):
        yield from _frame_tables(returned)
    elif isinstance(returned, Iterable) and not isinstance(returned, str | bytes | Mapping):
        size = len(returned) if isinstance(returned, list) else _RECORDS_PER_BATCH
        for are_records, items in itertools.groupby(returned, key=lambda item: isinstance(item, Mapping)):
            if are_records:
                # Copied, since a generator may yield one dict again and again.
                while records := [dict(record) for record in itertools.islice(items, size)]:
                    yield _from_records(records, declared)
            else:
                for item in items:
                    yield from _tables(item, declared)
    else:
        what = "nothing" if returned is None else f"a {type(returned).__name__}"
        raise TerminalError(f"the stage gave {what}; it must give {_FORMS} ([] for no rows)")


def _is_frame(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__")


def _frame_tables(frame: Any) -> Iterator[pa.Table]:
    reader = pa.RecordBatchReader.from_stream(frame)
    # pandas adds its row labels as a column of this name.
    keep = [index for index, name in enumerate(reader.schema.names) if not name.startswith("__index_level_")]
    yield reader.schema.empty_table().select(keep)
    for batch in reader:
        yield pa.Table.from_batches([batch]).select(keep)


def _from_records(records: list[dict[Any, Any]], declared: Container[str]) -> pa.Table:
    columns = {}
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        columns[str(key)] = _texts(values) if loose_name(str(key)) in declared else _array(values)
    return pa.table(columns)


def _array(values: list[Any]) -> pa.Array:
    # Arrow would make mixed values fit the first one: a time into a date, True into 1.0.
    kinds = {(type(value), getattr(value, "tzinfo", None) is None) for value in values if value is not None}
    if len(kinds) <= 1 or {kind for kind, _ in kinds} == {int, float}:
        try:
            array = pa.array(values)
            # Arrow takes just the digits that these values need, and the next batch may need more.
            return (
                array.cast(pa.decimal128(38, array.type.scale))
                if pa.types.is_decimal128(array.type)
                else array
            )
        except (pa.ArrowException, OverflowError, TypeError):
            pass
    return _texts(values)


def _texts(values: list[Any]) -> pa.Array:
    return pa.array([_text(value) for value in values], pa.string())


def _text(value: Any) -> str | None:
    if isinstance(value, bool | dict | list):
        return json.dumps(value, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else format(value, "f") if isinstance(value, Decimal) else str(value)


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.schema.equals(schema):
        return table
    fix = "give every batch the same columns and types, for example as Arrow tables of one schema"
    if new := [name for name in table.column_names if name not in schema.names]:
        raise TerminalError(f"the column `{new[0]}` is not in the stage's first batch; {fix}")
    columns = []
    for field in schema:
        values = table[field.name] if field.name in table.column_names else pa.nulls(len(table))
        try:
            converted = values.cast(field.type)
            if (
                field.type != pa.string()
                and values.type != pa.null()
                and not converted.cast(values.type).equals(values)
            ):
                raise pa.ArrowInvalid
        except pa.ArrowException:
            raise TerminalError(
                f"the column `{field.name}` changed from {field.type} to {values.type}; {fix}"
            ) from None
        columns.append(converted)
    return pa.table(columns, schema=schema)


_POLL_SECONDS = 0.05


class WatchedContext(StageContext):
    """Notices whether the stage's function looks at the window, which the compiler cannot see."""

    used_window = False

    def __getattribute__(self, name: str) -> Any:
        if name == "window":
            object.__setattr__(self, "used_window", True)
        return super().__getattribute__(name)


def stage_context(attempt: Attempt, notes: Mapping[str, Mapping[str, Any]], client: Any) -> WatchedContext:
    inputs = {}
    for name in attempt.stage.definition.inputs:
        source = attempt.inputs[dataset_name(name, attempt.stage.pipeline)]
        rows = attempt.backend.stream(
            select([each.name for each in source.columns] or [RUN_ID], source.relation)
        )
        inputs[name] = StageInput(rows.schema, rows.open)
    return WatchedContext(
        pipeline=attempt.stage.pipeline,
        stage=attempt.stage.name,
        run_id=attempt.run.id,
        attempt=attempt.number,
        window=attempt.run.window,
        now=attempt.run.now,
        parameters=attempt.parameters,
        inputs=inputs,
        notes=notes,
        _client=client,
    )


@contextmanager
def user_batch(attempt: Attempt, call: Callable[[], Any], *, is_read: bool) -> Iterator[Batch]:
    """The batch can be scanned once. On exit the function is asked for no more rows."""
    worker = _Worker(call, attempt)
    try:
        batches = worker.batches()
        if (first := next(batches, None)) is None:
            yield _no_rows(attempt, is_read)
            return
        if not first.num_columns:
            first = pa.RecordBatch.from_pylist([], _schema_of_no_rows(attempt))
        refuse_duplicate_names(first.schema.names, "the stage's function")
        # The engine sees neutral names, as it may change those that it cannot hold.
        names = [f"c{index}" for index in range(first.num_columns)]
        renamed = (batch.rename_columns(names) for batch in itertools.chain([first], batches))
        loaded = attempt.backend.load(Rows(first.rename_columns(names).schema, lambda: renamed))
        lineage = untraced(attempt, first.schema.names)
        yield derived_batch(
            attempt, select(names, loaded), "the stage's function", first.schema.names, lineage
        )
    finally:
        worker.stop()


def _no_rows(attempt: Attempt, is_read: bool) -> Batch:
    """Make the batch of a function that has returned nothing. Its commit records the run and the notes."""
    # A forgotten `return` must not pass for an empty dataset.
    if is_read:
        raise TerminalError(
            f"the stage gave nothing, but another reads it; it must give {_FORMS} ([] for no rows). "
            "To only wait for it, name it under `after`"
        )
    if attempt.stage.definition.columns or attempt.head.state.columns:
        raise TerminalError(
            f"the stage gave nothing, but its dataset has columns; it must give {_FORMS} ([] for no rows). "
            "If it is to store nothing, remove its `columns` and run it once with `--full-refresh`"
        )
    schema = pa.schema({SOURCE: pa.string()})
    return Batch(attempt.backend.load(Rows(schema, lambda: iter(()))), attempt.zone)


def _schema_of_no_rows(attempt: Attempt) -> pa.Schema:
    declared = attempt.stage.definition.columns
    stored = attempt.head.state.columns
    names = [column.source or name for name, column in declared.items()]
    if not names and not stored:
        raise TerminalError("the stage's function gave no rows and no columns; declare the stage's `columns`")
    return pa.schema(dict.fromkeys(names or [column.name for column in stored], pa.string()))


class _Worker:
    """User code gets one thread of its own, so that a timeout need not wait for it.

    Python cannot stop a thread. One that is left behind holds nothing with which it could commit.
    """

    def __init__(self, call: Callable[[], Any], attempt: Attempt) -> None:
        self._attempt = attempt
        columns = attempt.stage.definition.columns.items()
        self._declared = {loose_name(each.source or name) for name, each in columns if each.type != "binary"}
        self._handed: queue.Queue[pa.RecordBatch | StageError | None] = queue.Queue(maxsize=2)
        self._stopped = threading.Event()
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(self._produce, call), name="patternops-stage", daemon=True).start()

    def batches(self) -> Iterator[pa.RecordBatch]:
        rows = 0
        while not self._stopped.is_set():
            self._attempt.check_deadline()
            try:
                item = self._handed.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(item, StageError):
                raise item
            if item is None:
                return
            self._attempt.progress(rows := rows + len(item))
            yield item
        raise TerminalError("the stage was stopped")

    def stop(self) -> None:
        self._stopped.set()

    def _produce(self, call: Callable[[], Any]) -> None:
        try:
            returned = call()
            for batch in () if returned is None else returned_batches(returned, self._declared):
                if not self._hand(batch):
                    return
            self._hand(None)
        except StageError as error:
            self._hand(kept_from_alerts(self._attempt, f"`{self._attempt.stage.definition.use}`", error))
        except BaseException as error:
            self._hand(as_stage_error(self._attempt, f"`{self._attempt.stage.definition.use}`", error))

    def _hand(self, item: pa.RecordBatch | StageError | None) -> bool:
        while not self._stopped.is_set():
            with suppress(queue.Full):
                self._handed.put(item, timeout=_POLL_SECONDS)
                return True
        return False
