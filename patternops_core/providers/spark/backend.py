"""A Spark session over a file store. Relations are queries that it remembers, or temporary views."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from posixpath import dirname
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, types
from sqlglot import exp

from patternops_core.contracts.backend import EnginePlan, FileStore, Snapshot, Tuned, TypedValues
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.manifest import DatasetState, row_types
from patternops_core.contracts.relation import Relation, Rows
from patternops_core.providers.spark import errors
from patternops_core.providers.spark.session import Session
from patternops_core.providers.spark.settings import PARTITIONS
from patternops_core.providers.spark.tasks import Task
from patternops_core.sql.build import fill, select
from patternops_core.toolkit.engine.arrow import loaded_type, streamed_type
from patternops_core.toolkit.engine.file_backend import FILE, FileStoreBackend
from patternops_core.toolkit.engine.rendering_backend import RenderingBackend
from patternops_core.toolkit.transpiler.dialects.spark.compiler import SparkCompiler
from patternops_core.toolkit.transpiler.dialects.spark.syntax import native, no_rows, quoted
from patternops_core.toolkit.transpiler.queries import converted
from patternops_core.toolkit.transpiler.selects import listing
from patternops_core.toolkit.transpiler.terms import Table, element_of, neutral

_NEUTRAL = {
    **dict.fromkeys(("byte", "short", "integer", "long"), "integer"),
    **dict.fromkeys(("string", "void", "char", "varchar"), "text"),
    **dict.fromkeys(("float", "double"), "float"),
    **dict.fromkeys(("array", "map", "struct", "variant"), "json"),
    **{name: name for name in ("boolean", "date", "timestamp", "time", "binary")},
    "timestamp_ntz": "datetime",
}


def in_neutral_types(frame: DataFrame) -> tuple[DataFrame, list[tuple[str, str]]]:
    """It, with its columns as `c0`, `c1` and so on; and their own names, each with its type."""
    fields = frame.schema.fields
    columns = [(each.name, _neutral(each)) for each in fields]
    values = [f"{_value(f'c{at}', each.dataType, columns[at][1])} as c{at}" for at, each in enumerate(fields)]
    return frame.toDF(*(f"c{at}" for at in range(len(fields)))).selectExpr(*values), columns


def _neutral(field: types.StructField) -> str:
    if isinstance(field.dataType, types.DecimalType):
        return f"decimal({field.dataType.precision},{field.dataType.scale})"
    if type_ := _NEUTRAL.get(field.dataType.typeName()):
        return type_
    raise TerminalError(
        f"the column `{field.name}` is {field.dataType.simpleString()}; cast it to a number or a text"
    )


def _value(name: str, own: types.DataType, type_: str) -> str:
    if type_ == "json":
        return f"to_json({name}, map('ignoreNullFields', 'false'))"
    # A 32-bit 0.1 would widen to 0.10000000149.
    return f"cast({f'string({name})' if isinstance(own, types.FloatType) else name} as {native(type_)})"


_MOST_BROADCAST = 100_000
_LOPSIDED = 10
_ROWS_IN_A_PARTITION = 500_000
_MOST_PARTITIONS = 10_000


def to_broadcast(query: exp.Query, sizes: Mapping[str, int]) -> list[str]:
    """The small inputs of a query that joins them with a far larger one."""
    read = _read_by(query, sizes) if query.find(exp.Join) else {}
    largest = max(read.values(), default=0)
    return [name for name, rows in read.items() if rows <= _MOST_BROADCAST < largest >= rows * _LOPSIDED]


def partitions_for(query: exp.Query, sizes: Mapping[str, int]) -> int:
    """Spark joins shuffle partitions that turn out small, but seldom splits those that are too large."""
    return min(math.ceil(sum(_read_by(query, sizes).values()) / _ROWS_IN_A_PARTITION), _MOST_PARTITIONS)


def _read_by(query: exp.Query, sizes: Mapping[str, int]) -> dict[str, int]:
    return {each.name: sizes[each.name] for each in query.find_all(exp.Table) if each.name in sizes}


_ROWS_IN_A_FILE = 1_000_000


class SparkBackend(FileStoreBackend, RenderingBackend):
    def __init__(self, session: Session, store: FileStore, *, sets_partitions: bool, has_keys: bool) -> None:
        """`has_keys` says whether Spark was given the store's credentials."""
        FileStoreBackend.__init__(self, store)
        RenderingBackend.__init__(self)
        self._session = session
        self._sets_partitions, self._has_keys = sets_partitions, has_keys
        self._parameters: dict[str, str] = {}
        self._counts: dict[exp.Query, int] = {}
        """The rows of each staged relation, by the query that would count them."""

    def bind(self, values: TypedValues) -> None:
        self._session.bind(values)
        self._parameters |= {name: type_ for name, (_, type_) in values.items()}

    def read_from(self, store: FileStore, snapshot: Snapshot) -> Relation | None:
        if store.staging_area.storage_options() != self._store.staging_area.storage_options():
            return None  # The session has only its own store's credentials.
        rows = self._stored_rows(store.data_files(snapshot), snapshot.state)
        return self._view_of(select(row_types(snapshot.state), rows))

    def load(self, rows: Rows) -> Relation:
        return self._register(self._session.load(rows))

    def reaches(self, storage_options: Mapping[str, str] | None) -> bool:
        """Spark is sent no credentials that it does not have already."""
        return self._has_keys and storage_options in (None, self._store.staging_area.storage_options())

    def run_tasks(self, tasks: Sequence[Task]) -> list[Any]:
        return self._session.run_tasks(tasks)

    def load_tasks(self, schema: pa.Schema, tasks: Sequence[Task]) -> tuple[Relation, list[Any]]:
        rows, results = self._session.load_tasks(schema, tasks)
        return self._register(rows), results

    def optimise(self, query: exp.Query, sizes: Mapping[str, int]) -> Tuned:
        tuned, steps = query.copy(), []
        for name in to_broadcast(query, sizes):
            table = self._tables[name]
            hinted = self._register(
                Table(f"(select /*+ broadcast(small) */ * from {table.sql} small)", table.columns)
            )
            for source in (each for each in tuned.find_all(exp.Table) if each.name == name):
                source.set("alias", source.args.get("alias") or exp.TableAlias(this=source.this.copy()))
                source.set("this", exp.to_identifier(hinted.name))
            steps.append(
                f"send the input of {sizes[name]:,} rows to every executor, so that its join needs no shuffle"
            )
        wanted = partitions_for(query, sizes)
        with self._session.working():
            if self._sets_partitions and wanted > max(1, int(self._session.spark.conf.get(PARTITIONS) or 0)):
                self._session.spark.conf.set(PARTITIONS, str(wanted))
                steps.append(f"shuffle into {wanted:,} partitions")
        return Tuned(tuned, tuple(steps))

    def explain(self, query: exp.Query) -> EnginePlan:
        sql = self._render(query).sql
        (plan,) = (
            self._session.collect(self._session.frame(f"explain select * from {sql} t")).column(0).to_pylist()
        )
        return EnginePlan(sql, plan.strip())

    def stage(self, query: exp.Query) -> Relation:
        rows = self._render(query)
        view, count = self._session.staged(rows.sql)
        staged = self._register(Table(view, rows.columns))
        self._counts[select([fill("count(*)")], staged)] = count
        return staged

    def release(self, staged: Relation) -> None:
        self._session.drop(self._tables.pop(staged.name).sql)

    def fetch(self, query: exp.Query) -> tuple[Any, ...]:
        if [type(each) for each in query.selects] == [exp.Count] and query in self._counts:
            return (self._counts[query],)
        (row,) = self._session.result(self._leaving(query).sql).to_pylist()
        return tuple(row.values())

    def stream(self, query: exp.Query) -> Rows:
        rows = self._leaving(query)
        return self._session.stream(
            rows.sql, pa.schema((name, streamed_type(type_)) for name, type_ in rows.columns)
        )

    def as_frame(self, query: exp.Query) -> DataFrame:
        return self._named(self._leaving(query))

    def from_frame(self, frame: object) -> tuple[Relation, list[str]]:
        if not isinstance(frame, DataFrame):
            raise TerminalError(f"it gave {type(frame).__name__}, not a Spark DataFrame")
        if frame.sparkSession is not self._session.spark:
            raise TerminalError("its DataFrame is of another session; make it by an input's `sparkSession`")
        plain, columns = in_neutral_types(frame)
        positional = tuple((f"c{at}", type_) for at, (_, type_) in enumerate(columns))
        return self._register(Table(self._session.view_of(plain), positional)), [name for name, _ in columns]

    def own_error(self, error: BaseException, *, quoting: bool) -> StageError | None:
        return errors.translate(error, binding=quoting) if errors.is_sparks(error) else None

    def interrupt(self) -> None:
        self._session.interrupt()

    def close(self) -> None:
        self._session.close()

    def _renderer(self, tables: Mapping[str, Table]) -> SparkCompiler:
        return SparkCompiler(lambda node: tables[node.name], self._parameters)

    def _view_of(self, query: exp.Query) -> Relation:
        return self._register(self._render(query))

    def _leaving(self, query: exp.Query) -> Table:
        """Render a query in the types in which values leave the engine."""
        rows = self._render(query)
        columns = tuple(
            (name, type_ if element_of(type_) else neutral(type_)) for name, type_ in rows.columns
        )
        if columns == rows.columns:
            return rows
        wanted: list[tuple[int | None, str]] = [(at, type_) for at, (_, type_) in enumerate(columns)]
        return Table(f"({converted(self._renderer(self._tables), rows, wanted)})", columns)

    def _checked(self, table: Table) -> Table:
        self._session.frame(table.sql)
        return table

    def _stored_rows(
        self, paths: list[str], state: DatasetState, wanted: DatasetState | None = None
    ) -> Relation:
        rows = super()._stored_rows(paths, state, wanted)
        self._session.note_size(self._tables[rows.name].sql, state.total_rows)
        return rows

    def _files(self, paths: list[str]) -> Relation:
        if not paths:
            return self._register(no_rows({FILE: "text"}))
        alike = groupby(paths, self._types_in)
        return self._united([self._read(list(group), types) for types, group in alike])

    def _data_files(self, paths: list[str], types: Mapping[str, str]) -> Relation:
        stored = {name: self._store.stored_type(type_) for name, type_ in types.items() if name != FILE}
        return self._register(self._read(paths, stored) if paths else no_rows({FILE: "text"}))

    def _read(self, paths: Sequence[str], types: Mapping[str, str]) -> Table:
        """The files lie in one folder."""
        values = [
            *(f"c{at}" for at in range(len(types))),
            f"{quoted(dirname(paths[0]) + '/')} || c{len(types)}",
        ]
        rows = self._session.read(paths, types)
        return Table(f"(select {listing(values)} from {rows.sql})", (*rows.columns, (FILE, "text")))

    def _types_in(self, path: str) -> dict[str, str]:
        with self._session.working(), self._store.open_file(path) as stream:
            return {each.name: loaded_type(each) for each in pq.read_schema(stream)}

    def _texts(self, query: exp.Query) -> list[str]:
        return list(self._session.result(self._render(query).sql).column(0).to_pylist())

    def _write(self, query: exp.Query, path: str) -> int:
        return self._write_files(query, path, 1, whole=True)

    def _write_data(self, query: exp.Query, path: str, rows: int) -> int:
        return self._write_files(query, path, max(1, math.ceil(rows / _ROWS_IN_A_FILE)), whole=False)

    def _write_files(self, query: exp.Query, path: str, files: int, *, whole: bool) -> int:
        rows = self._leaving(query)
        with self._session.sized_for(rows.sql):
            return self._session.write(self._named(rows).coalesce(files), path, whole=whole)

    def _named(self, rows: Table) -> DataFrame:
        frame = self._session.frame(rows.sql)
        with self._session.working():
            return frame.toDF(*(name for name, _ in rows.columns))
