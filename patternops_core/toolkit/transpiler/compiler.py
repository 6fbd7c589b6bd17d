"""The typed compiler of expressions. It renders a node only if it has a visitor, and refuses any other.

Each dialect is a subclass. It gives its tables, and overrides what its engine would read otherwise.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

from sqlglot import exp

from patternops_core.definition.types import MAX_PRECISION, family, precision_and_scale
from patternops_core.sql.dialect import as_written
from patternops_core.toolkit.transpiler.aggregates import AggregateCall
from patternops_core.toolkit.transpiler.casts import cast_target
from patternops_core.toolkit.transpiler.catalogue import ARITIES, OVERLOADS, SYNONYMS, Overload, as_call
from patternops_core.toolkit.transpiler.datetimes import DATE_PARTS, PART_SYNONYMS, TIME_PARTS, UNITS, unit_of
from patternops_core.toolkit.transpiler.patterns import PATTERN_FUNCTIONS, PatternCall, read_pattern_call
from patternops_core.toolkit.transpiler.queries import converted, render_query
from patternops_core.toolkit.transpiler.renderer import Renderer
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
    element_of,
    element_type,
    is_number,
    only_type,
    operand_type,
    shown,
    unsupported_call,
    widens,
)

Visitors = dict[type[exp.Expr], Callable[[Any, Scope], Term]]
Rules = dict[str, Callable[..., Term]]

COMPARISONS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.IntDiv: "//", exp.Mod: "%"}
NULL_SAFE = {exp.NullSafeEQ: "is not distinct from", exp.NullSafeNEQ: "is distinct from"}
SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""What `trim()` removes by default."""


class Compiler(Renderer):
    templates: ClassVar[Mapping[str, str]]
    """The SQL for each signature of the catalogue that the dialect has."""
    aggregate: ClassVar[type[AggregateCall]]
    arities: ClassVar[Mapping[str, Sequence[int]]] = ARITIES
    call_classes: ClassVar[Mapping[type[exp.Expr], str]] = {}
    """More of the gate's nodes that are read as calls: the name, and then where the arguments are."""
    null_treatments: ClassVar[tuple[type[exp.Expr], ...]] = (exp.IgnoreNulls, exp.RespectNulls)
    """What may follow the brackets of a call."""
    bare_numbers: ClassVar[Collection[str]] = (INT32,)
    """The types whose literals are cast from digits, and not from a text."""
    date_parts: ClassVar[Sequence[str]] = DATE_PARTS
    time_parts: ClassVar[Sequence[str]] = TIME_PARTS
    pattern_flags = "gis"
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

    def rules(self) -> Rules:
        """Lists the functions that take more than a template. Each rule is given the arguments."""
        return {
            **{name: partial(self._choice, name) for name in ("coalesce", "greatest", "least")},
            **{name: partial(self._whole, name) for name in ("floor", "ceil", "ceiling", "trunc")},
            **{name: partial(self._part, name) for name in self.date_parts},
            "ifnull": partial(self._choice, "coalesce"),
            "nullif": self.nullif,
            "concat": self.concat,
            "concat_ws": self.concat_ws,
            "abs": lambda given: self.absolute(self.numeric(given, "abs")),
            "round": self._round,
            "mod": partial(self.arithmetic, "%"),
            "date_add": partial(self.arithmetic, "+"),
            "date_part": lambda unit, value: self._part(unit.constant, value),
            "date_trunc": lambda unit, value: self.date_trunc(unit_of(unit.constant, UNITS), value),
            "date_diff": lambda unit, first, last: self.date_diff(unit_of(unit.constant, UNITS), first, last),
            "timezone": lambda zone, value: self.in_zone(value, zone),
            "strftime": self._strftime,
        }

    @cached_property
    def _visitors(self) -> Visitors:
        return self.visitors()

    @cached_property
    def _rules(self) -> Rules:
        return self.rules()

    def term(self, node: exp.Expr, scope: Scope) -> Term:
        try:
            term = self._visitors.get(type(node), self.visit_call)(node, scope)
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

    def text(self, text: str) -> Term:
        return Term(self.quoted(text), "text", text)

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
        return self.written_cast(node, value, target)

    def written_cast(self, node: exp.Cast, value: Term, target: str) -> Term:
        return Term(self.convert(value, target, lenient=isinstance(node, exp.TryCast)).sql, target)

    def visit_try(self, node: exp.Try, scope: Scope) -> Term:
        """Renders the gate's TRY. A check that raises an error fails the stage, as the error itself does."""
        if isinstance(node.this, exp.Decode):
            return self.try_decode(self.term(node.this.this, scope))
        return self.term(node.this, scope)

    @abstractmethod
    def try_decode(self, value: Term) -> Term:
        """Reads bytes as UTF-8, and gives NULL where they are none."""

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
        if operator == "+" and right.type in DATETIMES and left.type not in DATETIMES:
            return self.arithmetic(operator, right, left)
        if term := self.datetime_arithmetic(operator, left, right):
            return term
        fix = "cast them" + ", or write the interval in place" * (INTERVAL in types)
        what = f"`{operator}` of {shown(left.type)} and {shown(right.type)}"
        raise UnsupportedError(what, "use date_diff()" if set(types) <= set(DATETIMES) else fix)

    @abstractmethod
    def number_arithmetic(self, operator: str, left: Term, right: Term, type_: str) -> Term:
        """Computes in `type_`, which is the kind of number that DuckDB would use."""

    @abstractmethod
    def datetime_arithmetic(self, operator: str, left: Term, right: Term) -> Term | None:
        """Gives None for operands that the dialect cannot combine. What is added to comes first."""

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

    # Calls

    def visit_call(self, node: exp.Expr, scope: Scope) -> Term:
        window, node = (node, node.this) if isinstance(node, exp.Window) else (None, node)
        where, node = (node.expression.this, node.this) if isinstance(node, exp.Filter) else (None, node)
        skips_nulls = isinstance(node, exp.IgnoreNulls)
        name, given = self.read_call(node.this if isinstance(node, self.null_treatments) else node)
        if name in self.aggregate.names:
            return self.aggregate(self, scope, skips_nulls).render(name, given, where, window)
        if window or where or skips_nulls:
            raise UnsupportedError(f"`{name}()`")
        return self.scalar_call(node, name, given, scope)

    def read_call(self, node: exp.Expr) -> tuple[str, list[exp.Expr]]:
        return as_call(node, self.call_classes)

    def scalar_call(self, node: exp.Expr, name: str, given: list[exp.Expr], scope: Scope) -> Term:
        if name == "if" and len(given) == 3:
            test, true, false = (each.copy() for each in given)
            return self.visit_case(exp.If(this=test, true=true, false=false), scope)
        if not (
            name in PATTERN_FUNCTIONS or SYNONYMS.get(name, name) in self._rules or self._overloads(name)
        ):
            raise UnsupportedError(f"`{name}()`")
        if name.endswith("strptime") and given and isinstance(given[-1], exp.Array):
            given = [*given[:-1], *given[-1].expressions]
        arguments = [self.term(each, scope) for each in given]
        if name in PATTERN_FUNCTIONS:
            ours = not isinstance(node, exp.Anonymous)
            return self.regexp(
                read_pattern_call(self, name, arguments, self.pattern_flags, is_the_gates=ours)
            )
        return self.call(name, arguments)

    def call(self, name: str, arguments: Sequence[Term]) -> Term:
        """Resolves a call to the function's rule, or else to the first of its templates that fits."""
        key = SYNONYMS.get(name, name)
        counts = self.arities.get(key) or [len(each.parameters) for each in OVERLOADS.get(key, ())]
        if key in self._rules and len(arguments) in counts:
            return self._rules[key](*arguments)
        overloads = self._overloads(name)
        if not (fitting := [each for each in overloads if each.fits(arguments)]):
            raise unsupported_call(name, arguments)
        if any(each.type == UNKNOWN for each in arguments) and self.is_ambiguous(overloads, fitting):
            return Term("", UNKNOWN)
        return self.from_template(fitting[0], list(map(self.convert, arguments, fitting[0].parameters)))

    def _overloads(self, name: str) -> list[Overload]:
        return [each for each in OVERLOADS.get(name, ()) if each.key in self.templates]

    def is_ambiguous(self, overloads: Sequence[Overload], fitting: Sequence[Overload]) -> bool:
        """Tells whether an argument of unknown type leaves the result's unknown too, at validation."""
        return len(fitting) > 1

    @abstractmethod
    def from_template(self, overload: Overload, values: Sequence[Term]) -> Term:
        """Fills the overload's template with values that have its parameters' types."""

    @abstractmethod
    def regexp(self, call: PatternCall) -> Term:
        """Renders a function that takes a regular expression."""

    @staticmethod
    @abstractmethod
    def admit_pattern(pattern: str) -> object:
        """Raises UnsupportedError for a regular expression that the engine would read otherwise."""

    # Functions of any type, of texts and of numbers

    def _choice(self, name: str, *arguments: Term) -> Term:
        return self.choice(name, self.alike(*arguments))

    def choice(self, name: str, values: Sequence[Term]) -> Term:
        """Renders `coalesce`, `greatest` or `least` of values that have one type."""
        sql = f"{name}({', '.join(each.sql for each in values)})" if values[1:] else values[0].sql
        return Term(sql, values[0].type)

    @abstractmethod
    def nullif(self, value: Term, other: Term) -> Term:
        """Keeps the first value's type, whatever type they are compared in."""

    def concat(self, *parts: Term) -> Term:
        return self.concat_ws(self.text(""), *parts)

    def concat_ws(self, *parts: Term) -> Term:
        return Term(f"concat_ws({', '.join(self.texts(parts))})", "text")

    def texts(self, terms: Iterable[Term]) -> list[str]:
        return [self.convert(each, "text").sql for each in terms]

    def character(self, code: Term) -> Term:
        """Renders `chr()` as a literal, for an engine that has no function with its meaning."""
        if not (isinstance(code.constant, int) and 0 <= code.constant < 0xD800):
            raise UnsupportedError("this character's number", "write the character")
        return self.text(chr(code.constant))

    def numeric(self, term: Term, name: str) -> Term:
        if is_number(term.type) or term.type == UNKNOWN:
            return term
        if not widens(term, "float"):
            raise UnsupportedError(f"`{name}({term.type})`", "cast it to a number")
        return self.convert(term, "integer")

    def absolute(self, value: Term) -> Term:
        return Term(f"abs({value.sql})", value.type)

    def _whole(self, name: str, given: Term) -> Term:
        value = self.numeric(given, name)
        if value.type == UNKNOWN or (name == "trunc" and value.type in INTEGERS):
            return value
        if family(value.type) == "decimal":
            return self.whole(name, value.sql, f"decimal({precision_and_scale(value.type)[0]},0)")
        return self.whole(name, self.convert(value, "float").sql, "float")

    def whole(self, name: str, value: str, result: str) -> Term:
        """Renders `floor`, `ceil`, `ceiling` or `trunc` of a float or a decimal."""
        return (
            Term(f"{name}({value})", result) if result == "float" else self.typed(f"{name}({value})", result)
        )

    def _round(self, given: Term, digits: Term | None = None) -> Term:
        value, places = self.numeric(given, "round"), digits.constant if digits else 0
        if not isinstance(places, int):
            raise UnsupportedError("rounding to a computed number of places", "write the number")
        result = value.type
        if family(result) == "decimal":
            precision, scale = precision_and_scale(result)
            result = f"decimal({precision},{max(0, min(places, scale))})"
        return self.rounded(value, places, result)

    @abstractmethod
    def rounded(self, value: Term, places: int, result: str) -> Term:
        """Rounds half away from zero."""

    # Datetimes

    def _part(self, unit: object, value: Term) -> Term:
        part = unit_of(unit, self.time_parts if value.type == "time" else self.date_parts)
        return self.date_part(PART_SYNONYMS.get(part, part), value)

    def _strftime(self, one: Term, other: Term) -> Term:
        """Takes the value and the format string in either order, as DuckDB does."""
        return self.strftime(other, one) if isinstance(one.constant, str) else self.strftime(one, other)

    @abstractmethod
    def interval(self, amount: Term, unit: str) -> Term:
        """Renders an interval of one unit, since the engines apply several in different orders."""

    @abstractmethod
    def in_zone(self, value: Term, zone: Term) -> Term:
        """Gives an instant's wall clock in the zone, or the instant of a wall clock."""

    @abstractmethod
    def date_part(self, part: str, value: Term) -> Term:
        """Extracts one of `date_parts`, which is never named by one of the `PART_SYNONYMS`."""

    @abstractmethod
    def date_trunc(self, unit: str, value: Term) -> Term:
        """Truncates to one of the `UNITS`."""

    @abstractmethod
    def date_diff(self, unit: str, first: Term, last: Term) -> Term:
        """Counts the unit's boundaries that lie between them."""

    @abstractmethod
    def strftime(self, value: Term, format_string: Term) -> Term:
        """Writes a datetime as text."""
