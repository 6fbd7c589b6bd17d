"""Rendered SQL with the type that DuckDB would give it, DuckDB's rules for types, and checks of arguments.

Types are the neutral ones, and a few that exist only within a query.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

from sqlglot import exp

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.types import MAX_PRECISION, family, precision_and_scale

INT32, INT128, NULL, INTERVAL = "int32", "int128", "null", "interval"
UNKNOWN = "unknown"
"""At validation, the type of a column that only a run can tell. It passes for any other."""
INTEGERS = (INT32, "integer", INT128)
DATETIMES = ("date", "datetime", "timestamp")
DIGITS = {INT32: 10, "integer": 19, INT128: 38}
_NUMBERS = (*INTEGERS, "decimal", "float")
_MACHINE_DIGITS = 18


class UnsupportedError(TerminalError):
    """SQL whose meaning on this engine has not been made equal to DuckDB's."""

    def __init__(self, what: str, fix: str = "write it another way") -> None:
        super().__init__(f"{what} cannot run on this engine with the same meaning; {fix}")
        self.node: exp.Expr | None = None

    def at(self, node: exp.Expr) -> Self:
        """The innermost place that is given stays."""
        self.node = self.node or node
        return self


@dataclass(frozen=True)
class Term:
    sql: str
    type: str
    constant: str | int | None = None
    """Set for a literal text or whole number."""


@dataclass(frozen=True)
class Table:
    """A table or a bracketed query. Its columns are `c0`, `c1` and so on, whatever their names."""

    sql: str
    columns: tuple[tuple[str, str], ...]
    is_open: bool = False
    """At validation: it may have more columns."""


def list_of(type_: str) -> str:
    return f"list({type_})"


def element_of(type_: str) -> str | None:
    return type_[len("list(") : -1] if family(type_) == "list" else None


def neutral(type_: str) -> str:
    if type_ == INTERVAL:
        raise UnsupportedError("an interval as a result", "use date_diff()")
    if element_of(type_):
        return "json"
    return "text" if type_ == NULL else shown(type_)


def is_number(type_: str) -> bool:
    return family(type_) in _NUMBERS


def widens(term: Term, target: str) -> bool:
    """Whether DuckDB takes it, unasked, where the target is wanted."""
    source = term.type
    if (
        source in (target, NULL, UNKNOWN)
        or isinstance(term.constant, str)
        or (source, target) == ("json", "text")
    ):
        return True
    kinds = family(source), family(target)
    return any(
        set(kinds) <= set(ladder) and ladder.index(kinds[0]) <= ladder.index(kinds[1])
        for ladder in (_NUMBERS, DATETIMES)
    )


def common_type(terms: Iterable[Term]) -> str:
    """The type in which they are given as one result. Decimals that no one type holds lose places."""
    return _combined(terms, _wider_or_rounded)


def compared_type(terms: Iterable[Term]) -> str:
    """The type in which they are compared. Decimals keep their places."""
    return _combined(terms, _wider)


def operand_type(operator: str, left: Term, right: Term) -> str:
    """The kind of number in which DuckDB does this arithmetic."""
    type_ = common_type([left, right])
    if family(type_) != "decimal" or operator in ("/", "//"):
        return "integer" if type_ == NULL else type_
    if NULL in (left.type, right.type):  # DuckDB's result has no type.
        raise UnsupportedError(f"`{operator}` of a decimal and null", "cast the null")
    return "float" if operator == "%" and digits_for(left.type, right.type) > MAX_PRECISION else type_


def decimal_result(operator: str, left: str, right: str) -> str:
    (one, one_scale), (other, other_scale) = _size(left), _size(right)
    scale = one_scale + other_scale if operator == "*" else max(one_scale, other_scale)
    width = one + other if operator == "*" else digits_for(left, right) + (operator != "%")
    if scale > MAX_PRECISION:
        raise UnsupportedError(f"a product with {scale} decimal places", "cast its factors to double")
    if operator == "*" and max(one, other) <= _MACHINE_DIGITS < width and scale < _MACHINE_DIGITS:
        width = _MACHINE_DIGITS
    return f"decimal({min(width, MAX_PRECISION)},{scale})"


def digits_for(*types: str) -> int:
    """Counts the digits of a decimal that would hold every value of these exact types."""
    sizes = list(map(_size, types))
    return max(width - scale for width, scale in sizes) + max(scale for _, scale in sizes)


def _combined(terms: Iterable[Term], wider: Callable[[str, str], str]) -> str:
    typed = [each for each in terms if each.type != NULL]
    firm = [each.type for each in typed if not isinstance(each.constant, str)]
    return reduce(wider, firm) if firm else "text" if typed else NULL


def _wider_or_rounded(one: str, other: str) -> str:
    if family(one) == family(other) == "decimal":
        sizes = _size(one), _size(other)
        room = MAX_PRECISION - max(width - scale for width, scale in sizes)
        if room < max(scale for _, scale in sizes):
            return f"decimal({MAX_PRECISION},{room})"
    return _wider(one, other)


def _wider(one: str, other: str) -> str:
    kinds = {family(one), family(other)}
    if one == other or UNKNOWN in kinds:
        return one if one == other else UNKNOWN
    if "decimal" in kinds and kinds <= {*INTEGERS, "decimal"}:
        scale = max(_size(one)[1], _size(other)[1])
        return f"decimal({min(digits_for(one, other), MAX_PRECISION)},{scale})"
    for ladder in (_NUMBERS, DATETIMES, ("text", "json")):
        if kinds <= set(ladder):
            return max(kinds, key=ladder.index)
    raise UnsupportedError(f"mixing {shown(one)} with {shown(other)}", "cast one of them")


def shown(type_: str) -> str:
    return "integer" if type_ in INTEGERS else type_


def _size(type_: str) -> tuple[int, int]:
    return (DIGITS[type_], 0) if type_ in DIGITS else precision_and_scale(type_)


def written(term: Term, what: str) -> str:
    if term.constant is None:
        raise UnsupportedError(f"{what} that is computed", "write it out")
    return str(term.constant)


def only_type(rows: Table) -> str:
    if rows.is_open:
        return UNKNOWN
    if len(rows.columns) != 1:
        raise TerminalError("a subquery gives several columns where one is needed; select one")
    return rows.columns[0][1]


def element_type(items: Term) -> str | None:
    """Gives the type of a list's items, or None if it is no list."""
    return UNKNOWN if items.type == UNKNOWN else element_of(items.type)


def unsupported_call(name: str, arguments: Sequence[Term]) -> UnsupportedError:
    return UnsupportedError(f"`{name}({', '.join(shown(each.type) for each in arguments)})`")
