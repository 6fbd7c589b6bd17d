"""Small questions to a back end."""

from typing import Any

from sqlglot import exp

from patternops_core.contracts.backend import Backend
from patternops_core.contracts.relation import Relation
from patternops_core.sql.build import fill, select


def count_rows(backend: Backend, rows: Relation | exp.Query) -> int:
    (count,) = backend.fetch(select([fill("count(*)")], rows))
    return int(count)


def records(backend: Backend, query: exp.Query) -> list[dict[str, Any]]:
    """All rows of a small result over what is committed."""
    return [record for batch in backend.stream(query).open() for record in batch.to_pylist()]
