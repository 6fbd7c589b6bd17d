"""Measures a table within its database. Only counts, lengths and ranges come back."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from patternops_core.contracts.profiles import MAX_PROFILED_COLUMNS, has_order
from patternops_core.contracts.relation import QUOTED, UNTYPED
from patternops_core.contracts.survey import PROSE, UNSETTLED, Survey, SurveyedColumn
from patternops_core.toolkit.database.database import Database
from patternops_core.toolkit.database.model import NUMBER, REAL, Expression, Table, TableColumn

_SEARCHED_ROWS = 10_000
_COLUMNS_AT_ONCE = 50
_TYPES = {QUOTED: "text", REAL: "float", NUMBER: UNSETTLED, UNTYPED: UNSETTLED}

# In the little that all databases' regular expressions share, so with no checksums.
_ANYWHERE = {"email": "[A-Za-z0-9]@[A-Za-z0-9-]+[.][A-Za-z][A-Za-z]", "prose": PROSE}
_WHOLE = {
    "card": "[3-6][0-9]{3}[ -]?[0-9]{4}[ -]?[0-9]{4}[ -]?[0-9]{3,4}",
    "iban": "[A-Z]{2}[0-9]{2}( ?[A-Z0-9]){11,30}",
    "ip": "([3-9][0-9]|10|[12][0-9]{2})([.][0-9]{1,3}){3}",
    "phone": "[+][1-9][0-9 ().-]{8,18}|[(]?[0-9]{3}[)]?[ .-][0-9]{3}[ .-][0-9]{4}",
    "ssn": "[0-9]{3}-[0-9]{2}-[0-9]{4}",
}
_DAY = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TEMPORAL = {"date": _DAY, "datetime": f"{_DAY}[T ][0-9]{{2}}:[0-9]{{2}}(:[0-9]{{2}}([.][0-9]{{1,6}})?)?"}

_Measures = dict[tuple[str, str], Expression]


def survey(database: Database, name: str, table: Table, most_rows: int) -> Survey:
    rows = database.connection.execute(sa.select(sa.func.count()).select_from(table.clause)).scalar_one()
    profiled, columns = min(rows, most_rows), []
    for start in range(0, min(len(table.columns), MAX_PROFILED_COLUMNS), _COLUMNS_AT_ONCE):
        some = table.columns[start : start + _COLUMNS_AT_ONCE]
        found = _ask(database, dict(_figures(_first(database, table, some, most_rows), some)))
        if _has_patterns(database):
            found |= _ask(
                database, dict(_pattern_counts(_first(database, table, some, _SEARCHED_ROWS), some))
            )
        columns += [_column(each, profiled, found) for each in some]
    columns += [_column(each, 0, {}) for each in table.columns[MAX_PROFILED_COLUMNS:]]
    key = tuple(database.primary_key(table.name))
    return Survey(name=name, rows=rows, profiled_rows=profiled, columns=tuple(columns), key=key)


def _first(
    database: Database, table: Table, columns: Sequence[TableColumn], rows: int
) -> Sequence[Expression]:
    values = (database.readable(table[each], each).label(f"c{at}") for at, each in enumerate(columns))
    return list(sa.select(*values).select_from(table.clause).limit(rows).subquery().columns)


def _figures(
    values: Sequence[Expression], columns: Sequence[TableColumn]
) -> Iterator[tuple[tuple[str, str], Expression]]:
    for value, each in zip(values, columns, strict=True):
        type_ = _TYPES.get(each.kind, each.kind)
        yield (each.name, "values"), sa.func.count(value)
        if type_ not in ("json", "binary"):
            yield (each.name, "distinct"), sa.func.count(sa.distinct(value))
        for key, length, extreme in (("low", "shortest", sa.func.min), ("high", "longest", sa.func.max)):
            if has_order(type_):
                yield (each.name, key), sa.cast(extreme(value), sa.String)
            elif type_ == "text":
                yield (each.name, length), extreme(sa.func.char_length(value))


def _pattern_counts(
    values: Sequence[Expression], columns: Sequence[TableColumn]
) -> Iterator[tuple[tuple[str, str], Expression]]:
    for value, each in zip(values, columns, strict=True):
        if each.kind == "integer":
            patterns = {"card": f"^({_WHOLE['card']})$"}
        elif each.kind in ("text", "json", QUOTED, NUMBER, UNTYPED):
            whole = _WHOLE | (_TEMPORAL if each.kind in (QUOTED, NUMBER, UNTYPED) else {})
            patterns = _ANYWHERE | {kind: f"^({pattern})$" for kind, pattern in whole.items()}
        else:
            continue
        yield (each.name, "searched"), sa.func.count(value)
        for kind, pattern in patterns.items():
            yield (
                (each.name, kind),
                sa.func.count(sa.case((sa.cast(value, sa.String).regexp_match(pattern), 1))),
            )


def _has_patterns(database: Database) -> bool:
    try:
        sa.column("text", sa.String).regexp_match("a").compile(dialect=database.connection.dialect)
    except sa.exc.CompileError:
        return False
    return True


def _ask(database: Database, measures: _Measures) -> dict[tuple[str, str], Any]:
    row = database.connection.execute(sa.select(*measures.values())).one() if measures else ()
    return dict(zip(measures, row, strict=True))


def _column(column: TableColumn, rows: int, found: dict[tuple[str, str], Any]) -> SurveyedColumn:
    own = {key: value for (name, key), value in found.items() if name == column.name}
    searched = own.get("searched", 0)
    temporal = next((type_ for type_ in _TEMPORAL if searched and own.get(type_) == searched), None)
    personal = [kind for kind in _WHOLE if own.get(kind, 0) > searched / 2] + ["email"] * bool(
        own.get("email")
    )
    return SurveyedColumn(
        name=column.name,
        source=column.name,
        type=temporal or _TYPES.get(column.kind, column.kind),
        nulls=rows - own.get("values", 0),
        personal=tuple(sorted(personal)),
        prose=bool(own.get("prose")) or column.kind == "json",
        **{
            key: own.get(key)
            for key in ("distinct", "low", "high", *(() if temporal else ("shortest", "longest")))
        },
    )
