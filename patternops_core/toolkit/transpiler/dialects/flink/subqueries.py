"""Subqueries in expressions, as joins. Flink plans few correlated ones, and some of those wrongly."""

from collections.abc import Sequence

from sqlglot import exp

from patternops_core.toolkit.transpiler.dialects.flink.aggregates import extreme
from patternops_core.toolkit.transpiler.queries import render_query
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.selects import listing
from patternops_core.toolkit.transpiler.shapes import (
    AS_A_JOIN,
    COLUMNS,
    as_any,
    conjuncts,
    deciding_ends,
    has_aggregate,
    is_correlated,
    is_grouped,
    is_read_before_grouping,
    null_counts_as_false,
    outer_columns,
)
from patternops_core.toolkit.transpiler.sources import Sources
from patternops_core.toolkit.transpiler.terms import (
    Term,
    UnsupportedError,
    common_type,
    compared_type,
    only_type,
)


def exists(renderer: Renderer, node: exp.Exists, scope: Scope) -> Term:
    rows = render_query(renderer, node.this, scope)
    if not is_correlated(node, rows, scope):
        return Term(f"((select count(*) from {rows.sql} {renderer.fresh_name()}) > 0)", "boolean")
    if any(map(has_aggregate, node.this.selects)):
        raise UnsupportedError("an aggregate in a correlated EXISTS", AS_A_JOIN)
    handle, _ = _joined_by_row(renderer, node.this, scope, None)
    return Term(f"({handle}.c0 is not null)", "boolean")


def scalar(renderer: Renderer, node: exp.Query, scope: Scope) -> Term:
    rows = render_query(renderer, node, scope)
    type_ = only_type(rows)
    if not is_correlated(node, rows, scope):
        return Term(rows.sql, type_)
    query = node.unnest()
    if not (isinstance(query, exp.Select) and has_aggregate(query.selects[0])):
        raise UnsupportedError("a correlated subquery that is no aggregate", "use max(), or write a join")
    handle, of_no_rows = _joined_by_row(renderer, query, scope, query.selects[0].unalias())
    return Term(f"(case when {handle}.c0 is null then {of_no_rows} else {handle}.c1 end)", type_)


def against_rows(renderer: Renderer, node: exp.Expr, test: str, query: exp.Expr, scope: Scope) -> Term:
    operator, negated = as_any(test)
    found = _against_any(renderer, node, operator, query, scope)
    return Term(f"(not {found.sql})", "boolean") if negated else found


def _against_any(renderer: Renderer, node: exp.Expr, operator: str, query: exp.Expr, scope: Scope) -> Term:
    value, rows = renderer.term(node.this, scope), render_query(renderer, query, scope)
    if is_correlated(query, rows, scope):
        raise UnsupportedError("a correlated subquery under IN, ANY or ALL", "use EXISTS")
    inner = renderer.fresh_name()
    item = Term(f"{inner}.c0", only_type(rows))
    if common_type([value, item]) != compared_type([value, item]):  # Here DuckDB rounds places away.
        value, item = renderer.alike(value, item)
    own, other = renderer.comparable(value, item)
    origin = f"{rows.sql} {inner}"
    if operator == "=":
        handle = _join(renderer, query, scope, f"select distinct {other} as c0 from {origin}", [f"= {own}"])
        found = f"{handle}.c0 is not null"
    else:
        ends = [extreme(name, item, "{}({})".format) for name in deciding_ends(operator)]
        found = " or ".join(
            renderer.comparison(operator, value, Term(f"(select {end.sql} from {origin})", end.type))
            for end in ends
        )
    if isinstance(node, exp.In) and null_counts_as_false(node):
        return Term(f"(({found}) is true)", "boolean")
    counts = _join(
        renderer, query, scope, f"select {listing(['count(*)', f'count({other})'])} from {origin}", []
    )
    unknown = f"{counts}.c0 > {counts}.c1 or ({counts}.c0 > 0 and {own} is null)"
    return Term(f"(case when {found} then true when {unknown} then null else false end)", "boolean")


def _joined_by_row(
    renderer: Renderer, query: exp.Expr, scope: Scope, value: exp.Expr | None
) -> tuple[str, str]:
    """Joins a table whose `c0` is set if the query has rows for an outer row, and whose `c1` is the value.

    Gives that table's name, and the value where there are no rows.
    """
    clauses = {key for key, part in query.args.items() if part} - {"expressions", "from_", "joins", "where"}
    if not isinstance(query, exp.Select) or clauses or not query.args.get("from_"):
        raise UnsupportedError("a correlated subquery with more than FROM and WHERE", AS_A_JOIN)
    inner = scope.inner()
    sources = Sources(renderer, lambda node, around: render_query(renderer, node, around), inner)
    inner.origin = sources.render(query.args["from_"].this, query.args.get("joins") or [])
    values = ["1", *([renderer.term(value, inner).sql] if value else [])]
    tests, own, others = list(inner.filters), [], []
    for test in conjuncts(query.args["where"].this) if query.args.get("where") else ():
        if sides := _as_key(renderer, test, inner):
            own.append(sides[0])
            others.append(sides[1])
        else:
            tests.append(renderer.condition(test, inner))
    if outer_columns(" ".join([inner.origin, *values]), scope):
        raise UnsupportedError("an outer query's column anywhere but in a subquery's WHERE", AS_A_JOIN)
    of_no_rows = f"(select {values[-1]} from {inner.origin} where false)"
    origin, where = inner.origin, " and ".join(tests) or "true"
    if outer_columns(where, scope):  # It is then run for each distinct set of the outer values that it reads.
        where = " and ".join([where, *(f"{one} {other}" for one, other in zip(own, others, strict=True))])
        read, handle = outer_columns(where, scope), renderer.fresh_name()
        own = [f"{handle}.c{at}" for at in range(len(read))]
        names = dict(zip(read, own, strict=True))
        where = COLUMNS.sub(lambda found: names.get(found[0], found[0]), where)
        origin += f" cross join (select distinct {listing(read)} from {scope.origin}) {handle}"
        others = [f"is not distinct from {each}" for each in read]
    keys = ", ".join(dict.fromkeys(own))
    sql = f"select {listing([*values, *own])} from {origin} where {where} group by {keys}"
    return _join(renderer, query, scope, sql, others, len(values)), of_no_rows


def _as_key(renderer: Renderer, test: exp.Expr, inner: Scope) -> tuple[str, str] | None:
    """If it equates an inner value with an outer one: the first, and the rest of the comparison."""
    if not isinstance(test, exp.EQ | exp.NullSafeEQ) or test.find(exp.Query):
        return None
    sides = renderer.comparable(*renderer.operands(test, inner))
    for own, other in (sides, sides[::-1]):
        outer = outer_columns(other, inner.outer)
        is_inner = outer_columns(own, inner) and not outer_columns(own, inner.outer)
        if is_inner and outer and outer == outer_columns(other, inner):
            return own, f"{'=' if isinstance(test, exp.EQ) else 'is not distinct from'} {other}"
    return None


def _join(
    renderer: Renderer, query: exp.Expr, scope: Scope, sql: str, tests: Sequence[str], first: int = 0
) -> str:
    """Each test is of one of its columns, from `first` on. At most one row may meet them all."""
    around = query.find_ancestor(exp.Select, exp.Join, exp.Values, exp.Where)
    owner = query.parent_select
    after_grouping = owner and is_grouped(owner) and not is_read_before_grouping(query)
    if not scope.origin or isinstance(around, exp.Join | exp.Values) or after_grouping:
        raise UnsupportedError("this subquery in a join, in VALUES, or beside an aggregate", AS_A_JOIN)
    handle = renderer.fresh_name()
    condition = " and ".join(f"{handle}.c{at} {test}" for at, test in enumerate(tests, first))
    if outer_columns(f"{condition} {sql}", scope.outer):
        raise UnsupportedError("a column of a query two levels out", AS_A_JOIN)
    scope.origin += f" left join ({sql}) {handle} on {condition or 'true'}"
    return handle
