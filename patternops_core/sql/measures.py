"""Small questions to a back end."""

from collections.abc import Sequence
from typing import Any

from sqlglot import exp

from patternops_core.contracts.backend import Backend
from patternops_core.contracts.relation import Relation
from patternops_core.sql.build import column, fill, named, select


def count_rows(backend: Backend, rows: Relation | exp.Query) -> int:
    (count,) = backend.fetch(select([fill("count(*)")], rows))
    return int(count)


def records(backend: Backend, query: exp.Query) -> list[dict[str, Any]]:
    """All rows of a small result over what is committed."""
    return [record for batch in backend.stream(query).open() for record in batch.to_pylist()]


def unpivoted(rows: Relation | exp.Query, names: Sequence[str]) -> exp.Select:
    """A row of `_name` and `_value` for each cell of these text columns. Not every engine can run it."""
    lists = {"_name": [exp.convert(name) for name in names], "_value": [column(name) for name in names]}
    # DuckDB takes three times as long over lists that are made within `unnest`.
    listed = select((named(exp.Array(expressions=items), name) for name, items in lists.items()), rows)
    return select((named(fill("unnest($items)", items=column(name)), name) for name in lists), listed)
