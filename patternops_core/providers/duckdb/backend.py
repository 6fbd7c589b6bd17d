"""A DuckDB session over a file store."""

import gc
import glob
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa
from duckdb.func import PythonUDFType
from sqlglot import exp

from patternops_core import disk
from patternops_core.contracts.backend import (
    ROWS_IN_A_FILE,
    DirectWrite,
    EnginePlan,
    FileStore,
    Tuned,
    TypedValues,
)
from patternops_core.contracts.errors import OutOfMemoryError, StageError, TransientError
from patternops_core.contracts.relation import Relation, Rows
from patternops_core.providers.duckdb.errors import suspect_files, translate, translated_errors
from patternops_core.providers.duckdb.instants import with_subqueries_in_zone
from patternops_core.providers.duckdb.types import (
    ArrowSource,
    Feed,
    Portions,
    as_neutral,
    neutral_type,
    type_sql,
)
from patternops_core.sql.build import AMONG_FEW, select, value_text
from patternops_core.sql.dialect import AsWritten, as_written
from patternops_core.sql.measures import unpivoted
from patternops_core.toolkit.engine.batches import sized_batches
from patternops_core.toolkit.engine.file_backend import (
    FILE,
    FileStoreBackend,
    WrittenFiles,
    all_rows,
    valid_rows,
)

if TYPE_CHECKING:
    from patternops_core.toolkit.formats.bridge import Bridge

_VECTOR = 2048
"""The rows that DuckDB handles at once, whatever their width."""
_ROW_GROUP, _GROUP_BYTES = 122_880, 32 << 20
_GROUPS_PER_FILE = ROWS_IN_A_FILE // _ROW_GROUP
_PORTION_BYTES = 32 << 20
"""For each thread. Staged, they take about three times as much."""
_LONG_SQL = 300_000
_NUMBERS = itertools.count()
"""One count for all sessions, since those of one database share its functions."""


class DuckDBBackend(FileStoreBackend):
    def __init__(
        self,
        connect: Callable[[str], duckdb.DuckDBPyConnection],
        zone: str,
        store: FileStore,
        scratch: Path,
        closers: ExitStack,
        had_company: Callable[[], bool],
    ) -> None:
        """`connect` gives another connection to the session's own tables, in a time zone."""
        super().__init__(store)
        self._connect, self._scratch, self._closers = connect, scratch, closers
        self._zone, self._had_company = zone, had_company
        self._connection = closers.enter_context(connect(zone))
        self._cursors: list[duckdb.DuckDBPyConnection] = []
        self._values: TypedValues = {}
        self._native_types = lru_cache(maxsize=8)(self._ask_types)
        self._feed = Feed()
        self._stored_files: dict[str, None] = {}
        self._bridge = None if store.is_local else self._bridge_to(store)

    def bind(self, values: TypedValues) -> None:
        self._values = {**self._values, **values}
        self._native_types.cache_clear()
        with self._errors():
            _set_variables(self._connection, values)

    def define(self, function: Callable[[pa.Array], pa.Array]) -> str:
        name = _fresh_name()
        with self._errors():
            self._connection.create_function(name, function, ["VARCHAR"], "VARCHAR", type=PythonUDFType.ARROW)
        return name

    def load(self, rows: Rows) -> Relation:
        name = _fresh_name()
        with self._errors():
            self._connection.register(name, ArrowSource(rows, self._feed))
        return Relation(name, dict(self._describe(name)))

    def describe(self, query: exp.Query) -> list[tuple[str, str]]:
        return self._describe(_render(query))

    def view(self, query: exp.Query, names: Sequence[str | None]) -> Relation:
        sql = self._in_zone(query)
        items, types = [], {}
        for index, (name, (_, native)) in enumerate(zip(names, self._native_types(sql), strict=True)):
            if name is not None:
                types[name] = neutral_type(native)
                items.append(f"{as_neutral(f'c{index}', native)} as {_quoted(name)}")
        positions = ", ".join(f"c{index}" for index in range(len(names)))
        return self._create("view", f"select {', '.join(items)} from ({sql}) as t({positions})", types)

    def optimise(self, query: exp.Query, sizes: Mapping[str, int]) -> Tuned:
        return Tuned(query)  # DuckDB finds the sizes in the files.

    def explain(self, query: exp.Query) -> EnginePlan:
        sql = self._in_zone(query)
        with self._errors(binding=True):
            # It would write the lowest and highest values of columns into the plan.
            self._connection.execute("set disabled_optimizers = 'statistics_propagation'")
            try:
                return EnginePlan(sql, self._connection.execute(f"explain {sql}").fetchall()[0][1])
            finally:
                self._connection.execute("reset disabled_optimizers")

    def stage(self, query: exp.Query) -> Relation:
        return self._create("table", self._in_zone(query))

    def write_directly(self, query: exp.Query, direct_write: DirectWrite) -> Relation:
        """A portion at a time, so that nothing spills. A source that fits into one stays a plain table."""
        self._feed.portions = portions = Portions(_PORTION_BYTES * self._threads())
        try:
            sql = self._in_zone(query)
            first = self._create("table", sql)
            if not portions.has_more():
                return first
            written = self._write_portions(first, lambda: self._create("table", sql), portions, direct_write)
        finally:
            self._feed.portions = None
        if not written.files:
            return written.rest
        whole = self._view_of(
            all_rows(self._files(list(map(str, written.files))), written.rest, direct_write)
        )
        self._written[whole.name] = written
        return whole

    def stacked(self, texts: exp.Select) -> exp.Select:
        return unpivoted(texts, texts.named_selects)

    def release(self, staged: Relation) -> None:
        with self._errors():
            self._connection.execute(f"drop table {staged.name}")

    def fetch(self, query: exp.Query) -> tuple[Any, ...]:
        with self._errors():
            ((*row,),) = self._connection.execute(self._in_zone(query)).fetchall()
        return tuple(row)

    def stream(self, query: exp.Query) -> Rows:
        sql = _render(query)

        def open_reader(text: str) -> pa.RecordBatchReader:
            cursor = self._closers.enter_context(self._connect("UTC"))
            self._cursors.append(cursor)
            _set_variables(cursor, self._values)
            return cursor.sql(text).to_arrow_reader(_VECTOR)

        def batches() -> Iterator[pa.RecordBatch]:
            with self._errors():
                try:
                    yield from sized_batches(open_reader(sql))
                except (OSError, pa.ArrowException) as error:  # The engine's, as text through Arrow.
                    raise translate(error) from None

        self._native_types(sql)  # Says what is wrong with a query, which running it may not.
        with self._errors():
            return Rows(open_reader(f"select * from ({sql}) limit 0").read_all().schema, batches)

    def bytes_in_use(self) -> int:
        # Caches fill whatever room there is, and so say nothing of a need.
        held = (
            "select sum(memory_usage_bytes + temporary_storage_bytes) "
            "from duckdb_memory() where tag not like '%CACHE'"
        )
        with translated_errors(), self._connect("UTC") as cursor:
            return int(cursor.execute(held).fetchall()[0][0])

    def interrupt(self) -> None:
        for connection in (self._connection, *self._cursors):
            with suppress(duckdb.Error):
                connection.interrupt()

    def close(self) -> None:
        self.interrupt()
        self._closers.close()

    def _write_portions(
        self, portion: Relation, scan: Callable[[], Relation], portions: Portions, direct_write: DirectWrite
    ) -> WrittenFiles:
        folder = self._closers.enter_context(disk.scratch_folder(self._scratch))
        rest = self.stage(select([exp.Star()], portion).where(exp.false()))
        counts: dict[Path, int] = {}
        is_last = False
        while True:
            file = folder / f"{len(counts)}.parquet"
            counts[file] = self._copy(
                valid_rows(portion, direct_write, self._store), str(file), "use_tmp_file false"
            )
            invalid = _render(select([exp.Star()], portion).where(exp.not_(direct_write.valid)))
            with self._errors():
                self._connection.execute(f"insert into {rest.name} {invalid}; drop table {portion.name}")
            if is_last:
                return WrittenFiles(
                    direct_write, tuple(file for file in counts if counts[file]), sum(counts.values()), rest
                )
            portion, is_last = scan(), not portions.has_more()

    def _in_zone(self, query: exp.Query) -> str:
        return _render(query if self._zone == "UTC" else with_subqueries_in_zone(query, self._complaint))

    def _complaint(self, query: exp.Query) -> str:
        with self._errors(binding=True):
            try:
                self._connection.execute(f"describe {_render(query)}").fetchall()
            except duckdb.BinderException as error:
                return str(error)
        return ""

    def _threads(self) -> int:
        return int(self._connection.execute("select current_setting('threads')").fetchall()[0][0])

    def _view_of(self, query: exp.Query) -> Relation:
        return self._create("view", _render(query))

    def _texts(self, query: exp.Query) -> list[str]:
        with self._errors():
            return [text for (text,) in self._connection.execute(_render(query)).fetchall()]

    def _write(self, query: exp.Query, path: str) -> int:
        with self._writable(path):
            return self._copy(query, path, "use_tmp_file false")

    def _write_data(self, query: exp.Query, path: str, rows: int) -> int:
        """In files of about a million rows, so that changing a few of them later rewrites little."""
        if self._bridge or rows <= _GROUPS_PER_FILE * _ROW_GROUP:
            return self._write(query, path)
        first = Path(path)
        pattern = _render(exp.Literal.string(f"{first.stem}-{{i}}"))
        # Keeping the order of stored rows that are joined by new ones would leave all work to one thread.
        ordered = not isinstance(query, exp.Union)
        options = (
            f"row_groups_per_file {_GROUPS_PER_FILE}, filename_pattern {pattern}, preserve_order {ordered}"
        )
        try:
            return self._copy(query, str(first.parent), f"{options}, overwrite_or_ignore true")
        finally:
            with suppress(FileNotFoundError):
                first.with_stem(f"{first.stem}-0").rename(first)

    def _copy(self, query: exp.Query, path: str, options: str) -> int:
        target = _render(exp.Literal.string(path))
        options = f"format parquet, row_group_size_bytes '{_GROUP_BYTES}B', {options}"
        with self._errors():
            sql = f"copy ({_render(query)}) to {target} ({options})"
            ((written,),) = self._connection.execute(sql).fetchall()
        return int(written)

    def _bridge_to(self, store: FileStore) -> "Bridge":
        from patternops_core.toolkit.formats.bridge import Bridge  # Needs the `s3` extra.

        bridge = Bridge(store.location.partition("://")[0], self._feed.errors, store.open_file)
        self._connection.register_filesystem(bridge)
        return bridge

    @contextmanager
    def _writable(self, path: str) -> Iterator[None]:
        if self._bridge is None:
            yield
            return
        with self._store.creating_file(path) as stream, self._bridge.sink(path, stream):
            yield

    def _files(self, paths: list[str]) -> Relation:
        if not paths:
            return self._create("view", f"select '' as {FILE} where false")
        self._stored_files |= {path: None for path in paths if self._is_stored(path)}
        listing = ", ".join(_render(exp.Literal.string(glob.escape(path))) for path in paths)
        options = f"union_by_name = true, hive_partitioning = false, filename = '{FILE}'"
        return self._create("view", f"from read_parquet([{listing}], {options})")

    def _is_stored(self, path: str) -> bool:
        return path.startswith(f"{self._store.location}/") and not path.startswith(f"{self._scratch}/")

    def _create(self, kind: str, sql: str, types: dict[str, str] | None = None) -> Relation:
        name = _fresh_name()
        with self._errors(binding=kind == "view"):
            if len(sql) > _LONG_SQL:  # Its trees are cyclic garbage, and DuckDB is about to need the room.
                gc.collect()
            self._connection.execute(f"create {kind} {name} as {sql}")
        return Relation(name, types or dict(self._describe(name)))

    def _describe(self, sql: str) -> list[tuple[str, str]]:
        return [(name, neutral_type(native)) for name, native in self._native_types(sql)]

    def _ask_types(self, sql: str) -> list[tuple[str, str]]:
        with self._errors(binding=True):
            return [(row[0], row[1]) for row in self._connection.execute(f"describe {sql}").fetchall()]

    @contextmanager
    def _errors(self, *, binding: bool = False) -> Iterator[None]:
        try:
            with translated_errors(binding=binding):
                yield
        except StageError as error:
            if self._feed.errors:  # DuckDB only knows that a stream broke; we know why.
                cause, self._feed.errors[:] = self._feed.errors[-1], []
                raise cause from None
            self._store.verify(suspect_files(error, list(self._stored_files)), pages=True)
            # Sessions of one database draw on one pool. A retry has a database to itself.
            if isinstance(error, OutOfMemoryError) and self._had_company():
                raise TransientError("the engine ran out of memory while another stage shared it") from None
            raise


def _set_variables(connection: duckdb.DuckDBPyConnection, values: TypedValues) -> None:
    for name, (value, type_) in values.items():
        given = value if value is None or isinstance(value, bytes) else value_text(value)
        connection.execute(f"set variable {_quoted(name)} = cast(? as {type_sql(type_)})", [given])


def _fresh_name() -> str:
    return f"_relation_{next(_NUMBERS)}"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class _WithVariables(AsWritten.Generator):
    def placeholder_sql(self, expression: exp.Placeholder) -> str:
        return f"getvariable({self.sql(exp.Literal.string(expression.name))})"

    def count_sql(self, expression: exp.Count) -> str:
        if AMONG_FEW not in expression.meta:
            return str(self.function_fallback_sql(expression))
        # Only hashes are held, since the values may be long.
        value = self.expressions(expression.this, flat=True)
        hashed = f"case when {value} is not null then hash({value}) end"
        if expression.meta[AMONG_FEW]:  # Each DISTINCT takes 5 ms to make its hash tables.
            return f"coalesce(list_unique(list({hashed})), 0)"
        return f"count(distinct {hashed})"


def _render(tree: exp.Expr) -> str:
    return as_written(tree, _WithVariables)
