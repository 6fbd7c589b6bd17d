"""Snowflake as an engine, and one of its sessions as a back end."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.backend import (
    Backend,
    Change,
    EnginePlan,
    Snapshot,
    Tuned,
    TypedValues,
)
from patternops_core.contracts.errors import (
    CommitConflictError,
    StageError,
    TerminalError,
    TransientError,
    UnknownOutcomeError,
)
from patternops_core.contracts.manifest import Manifest, row_types
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Relation, Rows
from patternops_core.providers.snowflake import transfer
from patternops_core.providers.snowflake.engine.layout import Layout, head_table, lock, part_table
from patternops_core.providers.snowflake.engine.ledger import SnowflakeLedger, record
from patternops_core.providers.snowflake.engine.versions import Revision, refresh_view, stored_rows
from patternops_core.providers.snowflake.provider import EngineOptions
from patternops_core.providers.snowflake.session import Session
from patternops_core.providers.snowflake.transfer import Loader, trial_load
from patternops_core.toolkit.database.session import Operation
from patternops_core.toolkit.database.values import arrow_type
from patternops_core.toolkit.engine.arrow import loaded_type
from patternops_core.toolkit.engine.warehouse import ADDRESS, WarehouseBackend
from patternops_core.toolkit.transpiler.dialects.snowflake.compiler import SnowflakeCompiler
from patternops_core.toolkit.transpiler.queries import converted
from patternops_core.toolkit.transpiler.terms import INT128, INTEGERS, Table, element_of

_TAKE_ROWS_IN_ORDER = ("string_agg", "listagg")


_DIGEST_OF_BYTES = "select sha2(hex_decode_binary('00FF'), 256)"


def tuned(query: exp.Query) -> Tuned:
    """Drop the sorts that no result depends on. Snowflake orders joins and prunes by itself."""
    calls = (each.name.lower() for each in query.find_all(exp.Anonymous))
    if query.find(exp.Limit, exp.Offset, exp.Window) or any(name in _TAKE_ROWS_IN_ORDER for name in calls):
        return Tuned(query)
    copy = query.copy()
    sorts = [
        order
        for each in copy.find_all(exp.Select)
        if (order := each.args.get("order")) and each.parent_select and not each.args.get("distinct")
    ]
    for each in sorts:
        each.pop()
    return (
        Tuned(copy, ("left out ORDER BY in subqueries, on which no row depends",)) if sorts else Tuned(query)
    )


def explained(session: Session, sql: str) -> EnginePlan:
    """Get a query's plan without its expressions, into which Snowflake may fold a table's values."""
    cursor = session.run(f"explain using tabular {sql}")
    names = [each.name.lower() for each in cursor.description]
    steps = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
    return EnginePlan(sql, "\n".join(map(_line, steps)))


def _line(step: dict[str, object]) -> str:
    line = " ".join(str(step[key]) for key in ("id", "operation", "objects") if step.get(key) is not None)
    if step.get("partitionstotal") is not None:
        line += f" ({step.get('partitionsassigned')} of {step['partitionstotal']} partitions)"
    return line


class BoundValues:
    """The values of `$name` placeholders, loaded like rows, since the query history keeps bound values."""

    def __init__(self, session: Session, loader: Loader) -> None:
        self._session, self._loader = session, loader
        self.types: dict[str, str] = {}
        self._unsent: dict[str, pa.Array] = {}
        self._readers: dict[str, str] = {}

    def bind(self, values: TypedValues) -> None:
        self.types |= {name: type_ for name, (_, type_) in values.items()}
        self._unsent |= {
            name: pa.array([value], arrow_type(type_)) for name, (value, type_) in values.items()
        }

    def reader(self, name: str) -> str:
        """Give the SQL that reads a bound value. The first use sends the value, which takes DDL."""
        if name in self._unsent:
            columns = [(each, self.types[each]) for each in self._unsent]
            if any(type_ == "binary" for _, type_ in columns):
                self._require_digests_of_bytes()
            table, _ = self._loader.load(columns, [pa.record_batch(self._unsent)])
            self._readers |= {
                each: f"(select c{at} from {table.sql})" for at, each in enumerate(self._unsent)
            }
            self._unsent = {}
        return self._readers.get(name, "null")

    def _require_digests_of_bytes(self) -> None:
        """Check that SHA2 hashes bytes, as HMAC needs. Snowflake documents it only for text."""
        if self._session.rows(_DIGEST_OF_BYTES) != [(hashlib.sha256(b"\0\xff").hexdigest(),)]:
            raise TerminalError(
                "hashes made in this account would not equal other engines'; use another engine"
            )


class SnowflakeBackend(WarehouseBackend[Session]):
    def __init__(self, connect: Callable[[], Session], layout: Layout, zone: str) -> None:
        super().__init__(connect)
        self._layout, self._zone = layout, zone
        self._loader = transfer.Loader(self._session)
        self.ledger = SnowflakeLedger(layout, self._any_session)
        self._values = BoundValues(self._session, self._loader)

    def bind(self, values: TypedValues) -> None:
        self._values.bind(values)

    def read(self, snapshot: Snapshot, since: int = 0) -> Relation:
        rows = stored_rows(snapshot, row_types(snapshot.state), self._zone, since)
        return self._register_stored(snapshot, rows, ADDRESS)

    def load(self, rows: Rows) -> Relation:
        table, _ = self._loader.load([(each.name, loaded_type(each)) for each in rows.schema], rows.open())
        return self._register(table)

    def view(self, query: exp.Query, names: Sequence[str | None]) -> Relation:
        """Define a view that checks computed integers, since Snowflake's 38 digits may not fit in 64 bits."""
        relation = super().view(query, names)
        table = self._tables[relation.name]
        if "integer" in relation.columns.values() and query.find(exp.Add, exp.Sub, exp.Mul):
            wide = tuple((name, INT128 if type_ == "integer" else type_) for name, type_ in table.columns)
            wanted: list[tuple[int | None, str]] = list(enumerate(relation.columns.values()))
            sql = converted(self._renderer(self._tables), Table(table.sql, wide), wanted)
            self._tables[relation.name] = Table(f"({sql})", table.columns)
        return relation

    def optimise(self, query: exp.Query, sizes: Mapping[str, int]) -> Tuned:
        return tuned(query)

    def explain(self, query: exp.Query) -> EnginePlan:
        return explained(self._session, self._render(query).sql)

    def stage(self, query: exp.Query) -> Relation:
        rows = self._render(query)
        return self._register(Table(self._session.temporary_table(f"as {rows.sql}"), rows.columns))

    def checkpoint(self, dataset: str, name: str, staged: Relation, note: str) -> None:
        """Keep staged rows. The table is listed first, so that a crash hides none, and noted once whole."""
        rows = self._tables[staged.name]
        self._layout.create(self._session)
        self._session.run("insert into _parts (dataset, name) values (?, ?)", [dataset, name])
        self._session.define(
            f"create or replace table {part_table(dataset, name)} as select * from {rows.sql} t"
        )
        self._session.run(
            "insert into _parts values (?, ?, ?, ?)", [dataset, name, json.dumps(rows.columns), note]
        )

    def release(self, staged: Relation) -> None:
        self._session.define(f"drop table {self._tables.pop(staged.name).sql}")

    def fetch(self, query: exp.Query) -> tuple[Any, ...]:
        table = self._render(query)
        (row,) = self._session.rows(table.sql)
        pairs = zip(row, table.columns, strict=True)
        return tuple(_measure(value, type_) for value, (_, type_) in pairs)

    def stream(self, query: exp.Query) -> Rows:
        return transfer.streamed(self._session, self._render_ordered(query))

    def commit(self, head: Snapshot, manifest: Manifest, change: Change) -> None:
        """Commit in one transaction. All DDL comes first, since it would end the transaction."""
        session, dataset = self._session, manifest.dataset
        revision = Revision(session, self._zone, head, manifest)
        self._layout.create(session)
        revision.add_columns()
        for name, query in change.attachments.items():
            self._attach(dataset, name, self._render(query))
        for node in filter(None, (change.add, change.remove, *(change.rewrite or {}).values())):
            for hole in node.find_all(exp.Placeholder):
                self._values.reader(hole.name)
        try:
            with session.transaction():
                lock(session, dataset)
                fence = f"update {head_table(dataset)} set head = ? where head = ?"
                if session.change(fence, [manifest.id, manifest.parent or 0]) != 1:
                    raise CommitConflictError(f"another run committed to {dataset} first")
                revision.write(change, self._register, self._render)
                record(session, manifest)
        except UnknownOutcomeError as error:
            if not self._has_landed(manifest, error):
                raise TransientError(f"the commit to {dataset} did not land: {error}") from None
        # The commit stands whatever becomes of this, and the next one makes up for it.
        with suppress(StageError), self._any_session() as either:
            refresh_view(either, dataset, manifest.state)

    def _attach(self, dataset: str, name: str, rows: Table) -> None:
        """Store an attachment, which readers find only through a committed manifest."""
        self._session.run(
            "insert into _parts values (?, ?, ?, null)", [dataset, name, json.dumps(rows.columns)]
        )
        self._session.define(f"create table {part_table(dataset, name)} as {rows.sql}")

    def _parts(self, dataset: str, names: Sequence[str]) -> Mapping[str, tuple[str, str]]:
        query = "select name, columns_ from _parts where dataset = ? and columns_ is not null"
        return {
            name: (part_table(dataset, name), text) for name, text in self._session.rows(query, [dataset])
        }

    def _finds_commit(self, session: Session, manifest: Manifest) -> bool:
        with session.transaction():
            lock(session, manifest.dataset)
            query = "select 1 from _commits where dataset = ? and id = ?"
            return bool(session.rows(query, [manifest.dataset, manifest.id]))

    def _renderer(self, tables: Mapping[str, Table]) -> SnowflakeCompiler:
        return SnowflakeCompiler(
            lambda node: tables[node.name], self._values.types, self._zone, self._values.reader, self._numbers
        )


def _measure(value: Any, type_: str) -> Any:
    """Convert a fetched value. The connector picks int or Decimal by scale alone, and gives bytearrays."""
    if value is None:
        return None
    if element_of(type_):
        return json.loads(value)
    if type_.startswith("decimal"):
        return Decimal(value)
    return bytes(value) if type_ == "binary" else int(value) if type_ in INTEGERS else value


class SnowflakeEngine:
    def __init__(self, options: EngineOptions, site: Site) -> None:
        self._options, self._layout = options, Layout()
        self.ledger = SnowflakeLedger(self._layout, lambda: closing(self._connect()))

    def open(self, zone: str) -> Backend:
        return SnowflakeBackend(self._connect, self._layout, zone)

    def check(self) -> str:
        with closing(self._connect()) as session:
            if session.rows(f"select 1 from {trial_load(session).sql} where c0 = 'A'"):
                raise TerminalError(
                    "the schema compares text by a collation; set its DEFAULT_DDL_COLLATION to ''"
                )
            summary = session.summary
        return f"{summary}, {len(self.ledger.datasets())} datasets in the schema `{self._options.schema_}`"

    def _connect(self) -> Session:
        return Session(self._options, Operation("use the engine"))
