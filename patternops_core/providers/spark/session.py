"""One attempt's Spark session: SQL in; views, Arrow and Parquet files out."""

import itertools
import math
import re
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from patternops_core.contracts.backend import FileStore, TypedValues
from patternops_core.contracts.errors import StageError, StageTimeoutError, TerminalError, classify_os_error
from patternops_core.contracts.relation import Rows
from patternops_core.providers.spark import encryption, settings, tasks
from patternops_core.providers.spark.errors import PYTHON_FAILED, translated_errors
from patternops_core.sql.build import value_text
from patternops_core.toolkit.engine.arrow import loaded_type
from patternops_core.toolkit.transpiler.dialects.spark.compiler import bound_view
from patternops_core.toolkit.transpiler.dialects.spark.syntax import native, no_rows
from patternops_core.toolkit.transpiler.terms import Table

_ENCRYPTION_KEY = "encryption key"
_KEY_SQL = f"(select c0 from {bound_view(_ENCRYPTION_KEY)})"
_LEAF_TASKS = "spark.sql.leafNodeDefaultParallelism"
_MOST_TASKS = 256
_SMALL_ROWS = 100_000
_VIEW = re.compile(r"\brows_[0-9]+\b")
_MULTIPLIES = re.compile(r"\b(join|recursive|sequence)\b", re.IGNORECASE)
_FEW_ROWS = 20_000
"""So many are fetched at once. More go through files, so that no one process holds them all."""


class Session:
    def __init__(
        self,
        spark: SparkSession,
        store: FileStore,
        folder: str,
        opened: ExitStack,
        renew_keys: Callable[[], None] = lambda: None,
    ) -> None:
        self.spark, self._renew_keys = spark, renew_keys
        self._store, self._folder, self._opened = store, folder, opened
        self._numbers = itertools.count()
        self._unsent: dict[str, tuple[bytes | str | None, str]] = {}
        self._sizes: dict[str, int] = {}
        self._sending = threading.Lock()
        self._interrupted = self._lacks_code = False
        self._key = secrets.token_bytes(32)
        self.bind({_ENCRYPTION_KEY: (self._key, "binary")})

    def bind(self, values: TypedValues) -> None:
        for name, (value, type_) in values.items():
            given = value if value is None or isinstance(value, bytes) else value_text(value)
            self._unsent[bound_view(name)] = given, type_

    @contextmanager
    def working(self, *, binding: bool = False) -> Iterator[None]:
        try:
            with translated_errors(binding=binding):
                self._renew_keys()
                yield
        except OSError as error:
            raise classify_os_error(error, "use the store's work folder") from None
        except StageError:
            if self._interrupted:
                self._interrupted = False
                raise StageTimeoutError("the query was interrupted") from None
            raise

    def frame(self, sql: str) -> DataFrame:
        """Analysed, and not yet run."""
        with self.working(binding=True):
            self._send_values(sql)
            return self.spark.sql(sql)

    @contextmanager
    def sized_for(self, sql: str) -> Iterator[None]:
        """Within the block, run queries with little ceremony if this one is sure to handle few rows."""
        rows = sum(self._sizes.get(view, math.inf) for view in _VIEW.findall(sql))
        is_small = rows <= _SMALL_ROWS and not _MULTIPLIES.search(sql)
        with self._set(settings.FOR_FEW_ROWS if is_small else settings.FOR_MANY_ROWS):
            yield

    def note_size(self, sql: str, rows: int) -> None:
        """Take the most rows that the views in this SQL can have."""
        self._sizes |= dict.fromkeys(_VIEW.findall(sql), rows)

    def result(self, sql: str) -> pa.Table:
        frame = self.frame(sql)
        with self.sized_for(sql):
            return self.collect(frame)

    def view_of(self, frame: DataFrame) -> str:
        name = f"rows_{next(self._numbers)}"
        with self.working(binding=True):
            frame.createOrReplaceTempView(name)
        return name

    def staged(self, sql: str) -> tuple[str, int]:
        """A view of its rows, which the executors hold, and their number. One job gives both."""
        frame = self.frame(sql)
        with self.sized_for(sql), self.working():
            held = frame.localCheckpoint(eager=False)
            with self._set(settings.ONE_JOB):
                rows = held.count()
            # In one partition, rows are aggregated and numbered without a shuffle.
            view = self.view_of(held.coalesce(1) if rows <= _SMALL_ROWS else held)
        self.note_size(view, rows)
        return view, rows

    def drop(self, view: str) -> None:
        with self.working():
            self.spark.catalog.dropTempView(view)

    def read(self, paths: Sequence[str], types: Mapping[str, str]) -> Table:
        """These columns of Parquet files, and last each row's file name."""
        names = [f"`{name.replace('`', '``')}`" for name in types]
        schema = ", ".join(
            f"{name} {native(type_)}" for name, type_ in zip(names, types.values(), strict=True)
        )
        values = [f"{name} as c{at}" for at, name in enumerate([*names, "_metadata.file_name"])]
        with self.working():
            return Table(self.view_of(self._parquet(paths, schema).selectExpr(*values)), tuple(types.items()))

    def load(self, rows: Rows) -> Table:
        columns = tuple((each.name, loaded_type(each)) for each in rows.schema)
        types = [type_ for _, type_ in columns]
        with self.working():
            files, count = encryption.write_encrypted(
                rows, types, self._key, self._store.staging_area, self._new_folder()
            )
            if not files:
                return no_rows(dict(columns))
            blocks = self.view_of(self._parquet(files, encryption.BLOCKS))
        self.note_size(blocks, count)
        return Table(encryption.decrypted(blocks, _KEY_SQL, types), columns)

    def run_tasks(self, given: Sequence[tasks.Task]) -> list[Any]:
        with self._running(given, ()) as outputs:
            return tasks.results(self.collect(outputs)["result"].to_pylist(), len(given), self._key)

    def load_tasks(self, schema: pa.Schema, given: Sequence[tasks.Task]) -> tuple[Table, list[Any]]:
        """The executors write the encrypted blocks, so a source is read once however often it is scanned."""
        columns = tuple((each.name, loaded_type(each)) for each in schema)
        types = [type_ for _, type_ in columns]
        with self._running(given, types) as outputs:
            folder = self._written(outputs, encryption.WRITING)
        with self.working():
            files = self._store.staging_area.parquet_files(folder)
            kept = (batch["result"].drop_null().to_pylist() for batch in self._batches_in(files, ["result"]))
            results = tasks.results(itertools.chain.from_iterable(kept), len(given), self._key)
            # One scan would take the files by their size, and not in the order of the source's rows.
            views = [self.view_of(self._parquet([file], encryption.BLOCKS)) for file in files]
        blocks = " union all ".join(f"select block from {view} where block is not null" for view in views)
        return Table(encryption.decrypted(f"({blocks})", _KEY_SQL, types), columns), results

    def collect(self, frame: DataFrame) -> pa.Table:
        with self.working():
            return frame.toArrow()

    def stream(self, sql: str, schema: pa.Schema) -> Rows:
        frame = self.frame(sql)

        @cache
        def result() -> pa.Table | list[str]:
            with self.sized_for(sql):
                first = self.collect(frame.limit(_FEW_ROWS + 1))
            return (
                first
                if len(first) <= _FEW_ROWS
                else self._store.staging_area.parquet_files(self._written(frame, {}))
            )

        def batches() -> Iterator[pa.RecordBatch]:
            found = result()
            for batch in self._batches_in(found) if isinstance(found, list) else found.to_batches():
                yield pa.record_batch([*map(pa.Array.cast, batch.columns, schema.types)], schema=schema)

        return Rows(schema, batches)

    def write(self, frame: DataFrame, file: str, *, whole: bool) -> int:
        """`whole` keeps Spark's settings from cutting the file into several."""
        folder = self._written(frame, {"maxRecordsPerFile": "0"} if whole else {})
        with self.working():
            return self._store.staging_area.adopt(folder, file)

    def interrupt(self) -> None:
        self._interrupted = True
        self._cancel()

    def close(self) -> None:
        self._cancel()
        self._opened.close()

    def _cancel(self) -> None:
        with suppress(StageError), translated_errors():
            self.spark.interruptAll()

    @contextmanager
    def _running(self, given: Sequence[tasks.Task], types: Sequence[str]) -> Iterator[DataFrame]:
        """Yield the tasks' output, not yet computed. Each is a task of Spark's too, up to a limit."""
        if self._lacks_code:
            raise TerminalError(tasks.UNUSABLE)
        try:
            with self._set({_LEAF_TASKS: str(min(len(given), _MOST_TASKS))}), self.working():
                view = self.view_of(self.spark.createDataFrame(tasks.encrypted(given, self._key)))
                keyed = self.frame(f"select number, task, {_KEY_SQL} as key from {view}")
                yield keyed.mapInArrow(tasks.runner(types), tasks.OUTPUT)
        except TerminalError as error:
            # A task hides its own errors, so one of Python's comes from its start.
            self._lacks_code = PYTHON_FAILED in str(error) or str(error) == tasks.UNUSABLE
            raise TerminalError(tasks.UNUSABLE) if self._lacks_code else error from None

    @contextmanager
    def _set(self, wanted: Mapping[str, str]) -> Iterator[None]:
        """Change settings for the block. They only save time, so one that a server refuses is passed over."""
        earlier: dict[str, str | None] = {}
        try:
            for key, value in wanted.items():
                with self.working(), suppress(AnalysisException):
                    before = self.spark.conf.get(key, None)
                    self.spark.conf.set(key, value)
                    earlier[key] = before
            yield
        finally:
            with suppress(StageError), translated_errors():
                for key, before in earlier.items():
                    self.spark.conf.unset(key) if before is None else self.spark.conf.set(key, before)

    def _send_values(self, sql: str) -> None:
        """Those that the SQL names, as Arrow, which Spark shows in no plan."""
        with self._sending:
            for view in self._unsent.keys() & set(re.findall(r"bound_[0-9a-f]+", sql)):
                value, type_ = self._unsent[view]
                cell = pa.table({"c0": pa.array([value], pa.binary() if type_ == "binary" else pa.string())})
                typed = self.spark.createDataFrame(cell).selectExpr(f"cast(c0 as {native(type_)}) as c0")
                typed.createOrReplaceTempView(view)
                del self._unsent[view]

    def _parquet(self, paths: Sequence[str], schema: str) -> DataFrame:
        patterns = (re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", _address(path)) for path in paths)
        return self.spark.read.schema(schema).parquet(*patterns)

    def _written(self, frame: DataFrame, options: Mapping[str, str]) -> str:
        folder = self._new_folder()
        with self.working():
            frame.write.options(**options).parquet(_address(folder))
        return folder

    def _batches_in(self, files: Sequence[str], columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        for file in files:
            with self.working(), self._store.open_file(file) as stream:
                yield from pq.ParquetFile(stream, pre_buffer=False).iter_batches(columns=columns)

    def _new_folder(self) -> str:
        return f"{self._folder}/{next(self._numbers)}"


def _address(path: str) -> str:
    return path.replace("s3://", "s3a://", 1) if path.startswith("s3://") else f"file:{path}"
