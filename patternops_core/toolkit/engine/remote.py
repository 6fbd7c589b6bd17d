"""What the sessions of `queries_only` engines share. They can be given no rows and no secret."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from patternops_core.contracts.backend import FileStore, Snapshot, Tuned, TypedValues
from patternops_core.contracts.manifest import row_types
from patternops_core.contracts.relation import Relation, Rows
from patternops_core.definition.types import Value
from patternops_core.sql.build import cast, column, fill, named, select, value_text
from patternops_core.toolkit.database.values import arrow_type
from patternops_core.toolkit.engine.rendering_backend import RenderingBackend
from patternops_core.toolkit.engine.warehouse import VERSION, filled_types
from patternops_core.toolkit.transpiler.terms import Table


class RemoteSession(RenderingBackend):
    def __init__(self, store: FileStore, zone: str) -> None:
        super().__init__()
        self._store, self._zone = store, zone
        self._literals: dict[str, exp.Expr] = {}

    def bind(self, values: TypedValues) -> None:
        """Write them into the SQL as typed literals. A service's history keeps its API's parameters too."""
        self._literals |= {name: _literal(value, type_) for name, (value, type_) in values.items()}

    def read(self, snapshot: Snapshot, since: int = 0) -> Relation:
        written = {**filled_types(snapshot.state), VERSION: "integer"}
        stored = {name: self._store.stored_type(type_) for name, type_ in written.items()}
        rows = self._register(self._stored_rows(snapshot, stored))
        values = (
            named(cast(column(name) if name in rows.columns else exp.null(), type_), name)
            for name, type_ in row_types(snapshot.state).items()
        )
        query = select(values, rows)
        return self._register(self._render(query.where(column(VERSION) > since) if since else query))

    def optimise(self, query: exp.Query, sizes: Mapping[str, int]) -> Tuned:
        return Tuned(query)

    def compute(self, relation: Relation) -> Rows:
        schema = pa.schema((name, arrow_type(type_)) for name, type_ in relation.columns.items())
        return self._compute(self._render(select(relation.columns, relation)), schema)

    def _render(self, query: exp.Query) -> Table:
        query = query.copy()
        for each in list(query.find_all(exp.Placeholder)):
            if each.name in self._literals:
                each.replace(self._literals[each.name].copy())
        return super()._render(query)

    def _batches_in(self, files: Iterable[str]) -> Iterator[pa.RecordBatch]:
        for file in files:
            with self._store.open_file(file) as stream:
                yield from pq.ParquetFile(stream, pre_buffer=False).iter_batches()

    @abstractmethod
    def _stored_rows(self, snapshot: Snapshot, types: Mapping[str, str]) -> Table:
        """Give these columns of the snapshot's files. One that no file has may be left out."""

    @abstractmethod
    def _compute(self, rows: Table, schema: pa.Schema) -> Rows:
        """Run the query to its end."""


def _literal(value: Value | None, type_: str) -> exp.Expr:
    if isinstance(value, bytes):
        return fill("unhex($digits)", digits=value.hex())
    if value is None:
        return cast(exp.null(), type_)
    return cast(exp.Literal.string(f"{value:f}" if isinstance(value, Decimal) else value_text(value)), type_)
