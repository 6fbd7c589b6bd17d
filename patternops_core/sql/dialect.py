"""DuckDB's dialect, with function calls kept as they are written.

sqlglot reads a call as the function of that name in any dialect, and writes it back its own way:
`to_char(d, 'MM')` loses its format, and `date_add(d, 1)` becomes a timestamp.
"""

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB

_UNDERSTOOD = (
    "COLUMNS",
    "UNNEST",
)  # They change how many columns or rows there are, so lineage must know them.

AGGREGATES = frozenset(
    name.lower()
    for function in exp.ALL_FUNCTIONS
    if issubclass(function, exp.AggFunc)
    for name in function.sql_names()
) | {
    "list",
    "mean",
    "product",
    "string_agg",
    "bool_and",
    "bool_or",
    "arg_min",
    "arg_max",
    "approx_count_distinct",
}


class AsWritten(DuckDB):
    class Parser(DuckDB.Parser):  # type: ignore[misc, valid-type]
        FUNCTIONS = {name: DuckDB.Parser.FUNCTIONS[name] for name in _UNDERSTOOD}
