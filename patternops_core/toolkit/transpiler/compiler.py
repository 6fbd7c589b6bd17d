"""The typed compiler of expressions. It renders a node only if it has a visitor, and refuses any other.

Each dialect is a subclass. It gives its tables, and overrides what its engine would read otherwise.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from sqlglot import exp

from patternops_core.definition.types import MAX_PRECISION, family
from patternops_core.sql.build import (
    OPERATION,
)
from patternops_core.sql.dialect import as_written
from patternops_core.toolkit.transpiler.casts import cast_target
from patternops_core.toolkit.transpiler.functions import Functions
from patternops_core.toolkit.transpiler.queries import converted, render_query
from patternops_core.toolkit.transpiler.scope import Scope, only
from patternops_core.toolkit.transpiler.terms import (
    DATETIMES,
    INT32,
    INT128,
    INTEGERS,
    INTERVAL,
    NULL,
    UNKNOWN,
    Table,
    Term,
    UnsupportedError,
    common_type,
    decimal_result,
    element_of,
    element_type,
    is_number,
    list_of,
    only_type,
    operand_type,
    shown,
)

Visitors = dict[type[exp.Expr], Callable[[Any, Scope], Term]]
Operations = dict[str, Callable[[Any, Scope], Term]]

COMPARISONS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.IntDiv: "//", exp.Mod: "%"}
NULL_SAFE = {exp.NullSafeEQ: "is not distinct from", exp.NullSafeNEQ: "is distinct from"}


class Compiler(Functions):
    bare_numbers: ClassVar[Collection[str]] = (INT32,)
    """The types whose literals are cast from digits, and not from a text."""
    float_operators: ClassVar[Mapping[str, str]] = {}
    """The SQL for those that the engine has otherwise. In DuckDB, only `//` fails on zero."""
    joins_literals = True
    """Whether `||` of two literals is a literal, and so may stand where a text must be written out."""
    can_scrub = can_read_paths = False
    is_reviewing = False
    """Set at validation, which also refuses what the engine itself would refuse in a run."""

    def visitors(self) -> Visitors:
        """Lists the method for each kind of node. Any other node is read as a call."""
        return {
            exp.Boolean: lambda node, scope: Term(str(node.this).lower(), "boolean"),
            exp.Null: lambda node, scope: self.typed("null", NULL),
            exp.Literal: self.visit_literal,
            exp.Placeholder: self.visit_placeholder,
            exp.Paren: lambda node, scope: self.term(node.this, scope),
            exp.Column: lambda node, scope: scope.resolve(node.name, node.table),
            exp.Identifier: lambda node, scope: scope.resolve(node.name, ""),
            exp.Not: lambda node, scope: Term(f"(not {self.condition(node.this, scope)})", "boolean"),
            exp.Neg: lambda node, scope: self.negative(self.term(node.this, scope)),
            exp.Between: self.visit_between,
            exp.In: self.visit_in,
            exp.Is: self.visit_is,
            exp.Try: self.visit_try,
            exp.DPipe: self.visit_concatenation,
            exp.Bracket: self.visit_index,
            exp.Array: self.visit_array,
            exp.JSONPath: lambda node, scope: self.text(as_written(node)[1:-1].replace("''", "'")),
            exp.Exists: self.visit_exists,
            exp.AtTimeZone: lambda node, scope: self.in_zone(
                self.term(node.this, scope), self.term(node.args["zone"], scope)
            ),
            exp.Extract: lambda node, scope: self._part(node.this.name, self.term(node.expression, scope)),
            exp.Interval: lambda node, scope: self.interval(self.term(node.this, scope), node.text("unit")),
            **dict.fromkeys((exp.And, exp.Or), self.visit_connector),
            **dict.fromkeys((exp.Case, exp.If), self.visit_case),
            **dict.fromkeys((exp.Cast, exp.TryCast), self.visit_cast),
            **dict.fromkeys((exp.Like, exp.ILike, exp.Escape), self.visit_like),
            **dict.fromkeys((exp.Subquery, exp.Select), self.visit_subquery),
            **dict.fromkeys((*COMPARISONS, *NULL_SAFE), self.visit_comparison),
            **dict.fromkeys(ARITHMETIC, self.visit_arithmetic),
        }

    def operations(self) -> Operations:
        """Lists the gate's named operations that the dialect writes in its own way."""
        return {}

    @cached_property
    def _operations(self) -> Operations:
        return self.operations()

    @cached_property
    def _visitors(self) -> Visitors:
        return self.visitors()

    def term(self, node: exp.Expr, scope: Scope) -> Term:
        try:
            visit = self._operations.get(node.meta.get(OPERATION, ""))
            term = (visit or self._visitors.get(type(node), self.visit_call))(node, scope)
            if self.is_reviewing and isinstance(node, exp.Column):
                self.admit_column(node, term, scope)
        except UnsupportedError as error:
            error.at(node)
            raise
        return term

    def admit_column(self, node: exp.Column, term: Term, scope: Scope) -> None:
        """Raises UnsupportedError at validation for an outer query's column where the engine takes none."""
        return

    # Values

    def visit_literal(self, node: exp.Literal, scope: Scope) -> Term:
        if node.is_string:
            return self.text(node.name)
        text = node.name.replace("_", "")
        digits = len(re.sub("[^0-9]", "", text))
        if re.fullmatch("-?[0-9]+", text) and digits <= MAX_PRECISION:
            size = abs(int(text))
            type_ = INT32 if size < 2**31 else "integer" if size < 2**63 else INT128
            return replace(self.number(text, type_), constant=int(text))
        if "e" in text.lower() or digits > MAX_PRECISION:
            return self.number(text, "float")
        return self.number(text, f"decimal({digits},{len(text.partition('.')[2])})")

    def number(self, digits: str, type_: str) -> Term:
        """Writes a cast, since a bare number would stand for a column in GROUP BY and ORDER BY."""
        return self.typed(digits if family(type_) in self.bare_numbers else self.quoted(digits), type_)

    def visit_placeholder(self, node: exp.Placeholder, scope: Scope) -> Term:
        if node.name not in self.parameters:
            return self.typed("null", NULL)
        return Term(self.bound(node.name), self.parameters[node.name])

    def visit_cast(self, node: exp.Cast, scope: Scope) -> Term:
        only(node, "this", "to", "safe", "requires_string")
        value = self.term(node.this, scope)
        if node.to.is_type("interval") and isinstance(value.constant, str):
            return self.interval(value, "")
        target = cast_target(node)
        if element_of(value.type) and target == "text":
            raise UnsupportedError("a list as text", "use string_agg()")
        return Term(self.convert(value, target, lenient=isinstance(node, exp.TryCast)).sql, target)

    def visit_try(self, node: exp.Try, scope: Scope) -> Term:
        """Renders the gate's TRY. A check that raises an error fails the stage, as the error itself does."""
        if isinstance(node.this, exp.Decode):
            return self.call("try_decode", [self.term(node.this.this, scope)])
        return self.term(node.this, scope)

    # Conditions

    def visit_connector(self, node: exp.Connector, scope: Scope) -> Term:
        parts = (self.condition(each, scope) for each in node.flatten(unnest=False))
        return Term(f"({f' {node.key} '.join(parts)})", "boolean")

    def visit_case(self, node: exp.Case | exp.If, scope: Scope) -> Term:
        branches, default = (
            ([node], node.args.get("false"))
            if isinstance(node, exp.If)
            else (node.args["ifs"], node.args.get("default"))
        )
        subject = self.term(node.this, scope) if isinstance(node, exp.Case) and node.this else None
        tests = [
            " = ".join(self.comparable(subject, self.term(each.this, scope)))
            if subject
            else self.condition(each.this, scope)
            for each in branches
        ]
        results = [*(each.args["true"] for each in branches), default or exp.null()]
        *values, otherwise = self.alike(*(self.term(each, scope) for each in results))
        arms = " ".join(f"when {test} then {value.sql}" for test, value in zip(tests, values, strict=True))
        return Term(f"(case {arms} else {otherwise.sql} end)", otherwise.type)

    def scalar_call(self, node: exp.Expr, name: str, given: list[exp.Expr], scope: Scope) -> Term:
        if name == "if" and len(given) == 3:
            test, true, false = (each.copy() for each in given)
            return self.visit_case(exp.If(this=test, true=true, false=false), scope)
        return super().scalar_call(node, name, given, scope)

    def visit_between(self, node: exp.Between, scope: Scope) -> Term:
        only(node, "this", "low", "high")
        value, low, high = self.comparable(
            *(self.term(node.args[key], scope) for key in ("this", "low", "high"))
        )
        return Term(f"({value} between {low} and {high})", "boolean")

    def visit_is(self, node: exp.Is, scope: Scope) -> Term:
        only(node, "this", "expression", "negate")
        if isinstance(node.expression, exp.Null):
            test = f"({self.term(node.this, scope).sql} is null)"
        else:
            sides = (Term(self.condition(each, scope), "boolean") for each in (node.this, node.expression))
            test = self.comparison(NULL_SAFE[exp.NullSafeEQ], *sides)
        return Term(f"(not {test})" if node.args.get("negate") else test, "boolean")

    def visit_comparison(self, node: exp.Binary, scope: Scope) -> Term:
        operator, other = {**COMPARISONS, **NULL_SAFE}[type(node)], node.expression
        if type(node) in COMPARISONS and isinstance(other, exp.Any | exp.All):
            return self.against_rows(node, f"{operator} {other.key}", other.this, scope)
        return Term(self.comparison(operator, *self.operands(node, scope)), "boolean")

    def comparison(self, operator: str, left: Term, right: Term) -> str:
        one, other = self.comparable(left, right)
        return f"({one} {operator} {other})"

    def visit_in(self, node: exp.In, scope: Scope) -> Term:
        only(node, "this", "expressions", "query")
        if query := node.args.get("query"):
            return self.against_rows(node, "in", query, scope)
        value, *others = self.comparable(*(self.term(each, scope) for each in [node.this, *node.expressions]))
        return Term(self.among(node, value, others) if others else "false", "boolean")

    def among(self, node: exp.In, value: str, others: Sequence[str]) -> str:
        return f"({value} in ({', '.join(others)}))"

    def visit_like(self, node: exp.Expr, scope: Scope) -> Term:
        escape = None
        if isinstance(node, exp.Escape):
            node, escape = node.this, self.term(node.expression, scope)
        if not isinstance(node, exp.Like | exp.ILike):
            raise UnsupportedError("ESCAPE without LIKE")
        only(node, "this", "expression", "negate")
        text, pattern = (self.taken_as(each, "text") for each in self.operands(node, scope))
        negation = "not " * bool(node.args.get("negate"))
        return Term(f"({self.like(node, negation, text, pattern, escape)})", "boolean")

    @abstractmethod
    def like(self, node: exp.Expr, negation: str, text: Term, pattern: Term, escape: Term | None) -> str:
        """Renders LIKE or ILIKE. DuckDB's have no escape character unless they are given one."""

    # Subqueries

    def visit_subquery(self, node: exp.Query, scope: Scope) -> Term:
        rows = render_query(self, node, scope)
        return Term(rows.sql, only_type(rows))

    def visit_exists(self, node: exp.Exists, scope: Scope) -> Term:
        return Term(f"(exists {render_query(self, node.this, scope).sql})", "boolean")

    def against_rows(self, node: exp.Expr, test: str, query: exp.Expr, scope: Scope) -> Term:
        """Compares the node's left side with a subquery's rows. `test` is `in`, or like `>= all`."""
        value, rows = self.term(node.this, scope), render_query(self, query, scope)
        if rows.is_open:
            return Term("", "boolean")
        type_ = common_type([value, Term("", only_type(rows))])
        return self.quantified(node, test, self.convert(value, type_), rows)

    def quantified(self, node: exp.Expr, test: str, value: Term, rows: Table) -> Term:
        """Does the work of `against_rows`, once the value has the type in which they are compared."""
        return Term(f"({value.sql} {test} ({converted(self, rows, [(0, value.type)])}))", "boolean")

    # Operators

    def negative(self, value: Term) -> Term:
        if not (is_number(value.type) or value.type in (INTERVAL, UNKNOWN)):
            raise UnsupportedError(f"the negative of {value.type}")
        return Term(
            f"(- {value.sql})", value.type, -value.constant if isinstance(value.constant, int) else None
        )

    def visit_arithmetic(self, node: exp.Binary, scope: Scope) -> Term:
        return self.arithmetic(ARITHMETIC[type(node)], *self.operands(node, scope))

    def arithmetic(self, operator: str, left: Term, right: Term) -> Term:
        types = left.type, right.type
        if UNKNOWN in types:
            return Term("", UNKNOWN)
        if all(is_number(each) or each == NULL for each in types):
            return self.number_arithmetic(operator, left, right, operand_type(operator, left, right))
        if term := self.datetime_arithmetic(operator, left, right):
            return term
        fix = "cast them" + ", or write the interval in place" * (INTERVAL in types)
        what = f"`{operator}` of {shown(left.type)} and {shown(right.type)}"
        raise UnsupportedError(what, "use date_diff()" if set(types) <= set(DATETIMES) else fix)

    def number_arithmetic(self, operator: str, left: Term, right: Term, type_: str) -> Term:
        """Computes in `type_`, which is the kind of number that DuckDB would use."""
        if operator == "/" or type_ == "float" or (operator == "//" and type_ not in INTEGERS):
            one, other = (self.convert(each, "float").sql for each in (left, right))
            return Term(self.float_arithmetic(operator, one, other), "float")
        if family(type_) == "decimal":
            type_ = decimal_result(operator, left.type, right.type)
        else:
            left, right = (self.operand_as(each, type_) for each in (left, right))
        return self.exact_arithmetic(operator, left.sql, right.sql, type_)

    def operand_as(self, term: Term, type_: str) -> Term:
        return self.convert(term, type_)

    def float_arithmetic(self, operator: str, one: str, other: str) -> str:
        return self.filled(self.float_operators.get(operator, f"{{0}} {operator} {{1}}"), one, other)

    @abstractmethod
    def exact_arithmetic(self, operator: str, one: str, other: str, type_: str) -> Term:
        """Computes with whole numbers or decimals, and fails on an overflow."""

    def visit_concatenation(self, node: exp.DPipe, scope: Scope) -> Term:
        parts = self.operands(node, scope)
        if any(element_of(each.type) for each in parts):
            raise UnsupportedError("joining lists")
        if self.joins_literals and all(isinstance(each.constant, str) for each in parts):
            return self.text("".join(str(each.constant) for each in parts))
        type_ = "binary" if {each.type for each in parts} - {NULL, UNKNOWN} == {"binary"} else "text"
        return self.concatenated([self.convert(each, type_).sql for each in parts], type_)

    def concatenated(self, values: Sequence[str], type_: str) -> Term:
        return Term(f"concat({', '.join(values)})", type_)

    # Lists

    def visit_array(self, node: exp.Array, scope: Scope) -> Term:
        items = self.alike(*(self.term(each, scope) for each in node.expressions))
        if not items:
            return self.empty_list()
        if element_of(items[0].type):
            raise UnsupportedError("a list of lists")
        return Term(self.listed([each.sql for each in items]), list_of(items[0].type))

    def listed(self, items: Sequence[str]) -> str:
        return f"(array[{', '.join(items)}])"

    def empty_list(self) -> Term:
        return self.typed("array[]", list_of("text"))

    def visit_index(self, node: exp.Bracket, scope: Scope) -> Term:
        """Takes the index that was written, since the parser shifts some."""
        if not (index := re.search(r"\[(-?[0-9]{1,9})\]$", as_written(node))):
            raise UnsupportedError("a slice, or a computed index,", "use list_extract()")
        return self.call("list_extract", [self.term(node.this, scope), self.index(index[1])])

    def index(self, digits: str) -> Term:
        return Term(digits, INT32)

    def unnested_list(self, node: exp.Explode, scope: Scope) -> tuple[Term, str, exp.Select]:
        """Reads `unnest()` as a whole output: its list, the type of the items, and its query."""
        only(node, "this")
        items, query = self.term(node.this, scope), node.parent_select
        element, chosen = element_type(items), [each.unalias() for each in query.expressions] if query else []
        if not (query and element) or [each for each in chosen if isinstance(each, exp.Explode)] != [node]:
            raise UnsupportedError("`unnest()` of anything but one list, or within an expression,")
        return items, element, query
