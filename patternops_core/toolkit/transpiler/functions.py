"""Calls of functions: how one finds its template or rule, and the rules that most engines share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import ClassVar

from sqlglot import exp

from patternops_core.definition.types import family, precision_and_scale
from patternops_core.sql.analysis import is_users
from patternops_core.toolkit.transpiler.aggregates import AggregateCall
from patternops_core.toolkit.transpiler.catalogue import ARITIES, OVERLOADS, SYNONYMS, Overload, as_call
from patternops_core.toolkit.transpiler.datetimes import Datetimes
from patternops_core.toolkit.transpiler.patterns import PATTERN_FUNCTIONS, PatternCall, read_pattern_call
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.terms import (
    INTEGERS,
    UNKNOWN,
    Term,
    UnsupportedError,
    is_number,
    unsupported_call,
    widens,
)

SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""What `trim()` removes by default."""
MOST_PLACES = 22
"""No higher power of ten is a float."""
_SPLITTER = 2.0**27 + 1
_NO_FRACTION = 2.0**52


class Functions(Datetimes):
    templates: ClassVar[Mapping[str, str]]
    """The SQL for each signature of the catalogue that the dialect has."""
    aggregate: ClassVar[type[AggregateCall]]
    arities: ClassVar[Mapping[str, Sequence[int]]] = ARITIES
    call_classes: ClassVar[Mapping[type[exp.Expr], str]] = {}
    """More of the gate's nodes that are read as calls: the name, and then where the arguments are."""
    null_treatments: ClassVar[tuple[type[exp.Expr], ...]] = (exp.IgnoreNulls, exp.RespectNulls)
    """What may follow the brackets of a call."""
    pattern_flags = "gis"
    gate_only: ClassVar[tuple[str, ...]] = ("try_decode", "lower_hex")
    """The functions that have DuckDB's meaning only for what the gate gives them."""

    def rules(self) -> Rules:
        return super().rules() | {
            **{name: partial(self._choice, name) for name in ("coalesce", "greatest", "least")},
            **{name: partial(self._whole, name) for name in ("floor", "ceil", "ceiling", "trunc")},
            "ifnull": partial(self._choice, "coalesce"),
            "nullif": self.nullif,
            "concat": self.concat,
            "concat_ws": self.concat_ws,
            "abs": lambda given: self.absolute(self.numeric(given, "abs")),
            "round": self._round,
            "mod": partial(self.arithmetic, "%"),
        }

    @cached_property
    def _rules(self) -> Rules:
        return self.rules()

    def text(self, text: str) -> Term:
        return Term(self.quoted(text), "text", text)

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
        name, given = as_call(node, self.call_classes)
        if name in self.gate_only and is_users(node):
            raise UnsupportedError(f"`{name}()`")
        return name, given

    def scalar_call(self, node: exp.Expr, name: str, given: list[exp.Expr], scope: Scope) -> Term:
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

    def from_template(self, overload: Overload, values: Sequence[Term]) -> Term:
        """Fills the overload's template with values that have its parameters' types."""
        sql = self.filled(self.templates[overload.key], *(each.sql for each in values))
        return Term(sql, overload.result)

    @staticmethod
    def filled(template: str, *values: str) -> str:
        return f"({template.format(*values)})"

    @abstractmethod
    def regexp(self, call: PatternCall) -> Term:
        """Renders a function that takes a regular expression."""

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


def rounded_float(value: str, places: int, literal: Callable[[float], str]) -> str:
    """Rounds as DuckDB's `round()` does, for an engine that has no such function. It repeats `value`."""
    if abs(places) > MOST_PLACES:
        raise UnsupportedError(f"rounding a float to more than {MOST_PLACES} places")
    unit = 10.0 ** abs(places)
    up, down = ("/", "*") if places < 0 else ("*", "/")
    size = f"abs({value})"
    scaled = f"({size} {up} {literal(unit)})"
    whole = f"round({scaled})"
    if places > 0:
        # 2.675 is a little less than that, yet times 100 it gives 267.5. Halves of floats multiply exactly.
        spread = f"{size} * {literal(_SPLITTER)}"
        high = f"({spread} - ({spread} - {size}))"
        unit_high = unit * _SPLITTER - (unit * _SPLITTER - unit)
        first, *rest = (
            f"{half} * {literal(factor)}"
            for half in (high, f"({size} - {high})")
            for factor in filter(None, (unit_high, unit - unit_high))
        )
        short = f"{whole} - {scaled} = {literal(0.5)} and {first} - {scaled} + {' + '.join(rest)} < 0"
        whole += f" - case when {short} then 1 else 0 end"
    result = f"({whole}) * sign({value}) {down} {literal(unit)}"
    return f"case when {scaled} < {literal(_NO_FRACTION)} then {result} else {value} end"
