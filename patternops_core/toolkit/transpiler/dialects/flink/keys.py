"""Floats as keys. Flink hashes them by their bits, and in its sorts NaN equals every number.

So a key is written as the float of its rank, and GROUP BY and PARTITION BY then take only the rank.
"""

import re

from sqlglot import exp

from patternops_core.toolkit.transpiler.dialects.flink.syntax import po
from patternops_core.toolkit.transpiler.shapes import is_read_before_grouping
from patternops_core.toolkit.transpiler.terms import Term

_FLOAT, _RANK = "po_float_of_rank", "po_float_rank"
_KEY = f"{_FLOAT}({_RANK}("
_OPENERS = ("group by ", "partition by ")
_CLOSERS = (" having ", " order by ", " union ", " rows ", " range ")
_TOKENS = re.compile("|".join([r"'[^']*'", *_OPENERS, *_CLOSERS, r"(?:grouping sets|\w*)\(", r"\)"]))
_LISTS = ("rollup(", "cube(", "grouping sets(", "grouping(", "(")


def _may_be_a_key(node: exp.Expr) -> bool:
    """Whether rows may be told apart by it."""
    query = node.parent_select
    if node.arg_key == "partition_by" or not query or is_read_before_grouping(node):
        return node.arg_key == "partition_by"
    around = query.parent
    while isinstance(around, exp.SetOperation | exp.Subquery):
        if around.args.get("distinct") or isinstance(around, exp.Except | exp.Intersect):
            return True
        around = around.parent
    return bool(query.args.get("group") or query.args.get("distinct"))


def as_a_key(term: Term, node: exp.Expr) -> Term:
    if term.type == "float" and _may_be_a_key(node):
        return Term(float_key(term.sql), "float")
    return term


def float_key(sql: str) -> str:
    return sql if sql.startswith(_KEY) else po("float_of_rank", po("float_rank", sql))


def plain(key: str) -> str:
    """The SQL of which `float_key` made it."""
    return key.removeprefix(_KEY)[:-2] if key.startswith(_KEY) else key


def by_ranks(sql: str) -> str:
    """The query, with the rank in the place of each float that it groups or partitions by."""
    lists_keys, openings, cuts = [False], [], []
    for token in _TOKENS.finditer(sql):
        if token[0] in (*_OPENERS, *_CLOSERS):
            lists_keys[-1] = token[0] in _OPENERS
        elif token[0].endswith("("):
            lists_keys.append(token[0] == "grouping(" or (lists_keys[-1] and token[0] in _LISTS))
            openings.append(token.start())
        elif token[0] == ")":
            lists_keys.pop()
            start = openings.pop()
            is_whole = sql[start - 3 : start].endswith(("(", ", ", "by ")) and (
                sql.startswith((",", ")", " limit ", *_CLOSERS), token.end())
            )
            if lists_keys[-1] and is_whole and sql.startswith(_KEY, start):
                cuts.append(start)
    for start in sorted(cuts, reverse=True):
        sql = sql[:start] + sql[start + len(_FLOAT) :]
    return sql
