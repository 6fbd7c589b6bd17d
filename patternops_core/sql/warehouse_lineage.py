"""Column lineage of a query that runs in a warehouse, and is written in that warehouse's dialect."""

from collections.abc import Mapping

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from patternops_core.contracts.plan import Table
from patternops_core.sql.lineage import Shape, trace

_DIALECTS = {"sqlserver": "tsql", "synapse": "tsql", "glue": "spark"}


def parse_in_dialect(sql: str, dialect: str) -> tuple[exp.Query, set[Table]] | None:
    """Give a query and the tables that it reads. None if it, or what it reads, is not understood."""
    try:
        # The parser logs the text of a statement that it does not know.
        tokens = (reader := sqlglot.Dialect.get_or_raise(_DIALECTS.get(dialect, dialect))).tokenize(sql)
        if not tokens or tokens[0].text.lower() not in ("select", "with", "(", "from"):
            return None
        tree, *more = filter(None, reader.parser().parse(tokens, sql))
    except (SqlglotError, ValueError, RecursionError):
        return None
    if more or not isinstance(tree, exp.Query):
        return None
    ctes, tables = {each.alias.lower() for each in tree.find_all(exp.CTE)}, set()
    for each in tree.find_all(exp.Table):
        if each.db:
            tables.add(table := Table(database=each.catalog or None, schema_name=each.db, name=each.name))
            each.meta["dataset"] = table.key
        elif isinstance(each.this, exp.Identifier) and each.name.lower() not in ctes:
            return None  # Only the warehouse knows which schema it is in.
    return tree, tables


def shape_in_warehouse(tree: exp.Query, columns: Mapping[str, list[str]]) -> Shape:
    """Trace a query over tables, by their keys. One with no known columns is read as its column `*`."""
    shapes = {
        key: Shape.of(key, names) if names else Shape(complete=False, rest=frozenset({(key, "*")}))
        for key, names in columns.items()
    }
    return trace(tree, shapes)[0]
