"""Reads a suite's file, and turns its row conditions into SQL."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from patternops_core.contracts.errors import TerminalError, classify_os_error
from patternops_core.contracts.provider import Site
from patternops_core.contracts.suite import Expectation, Refusal
from patternops_core.definition.profile import REFERENCE
from patternops_core.providers.gx import batch_expectations, row_expectations
from patternops_core.providers.gx.arguments import Arguments, UntranslatableError
from patternops_core.providers.gx.provider import Options

_SIGNS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_OPERATORS: dict[type, str] = {**_SIGNS, ast.In: "IN", ast.NotIn: "NOT_IN"}  # type: ignore[dict-item]
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_IS_NULL = {"isnull": True, "isna": True, "notnull": False, "notna": False}
_PANDAS_TOKEN = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]+)`|([&|])""")


TRANSLATIONS = row_expectations.TRANSLATIONS | batch_expectations.TRANSLATIONS
_FILLER = re.compile(r"^expect_(column_values_|column_|table_)?|to_(be_)?|(?<=not_)be_|values?_")
_TYPED = "declare the column's type under `columns`"
_INSTEAD = {
    "expect_column_values_to_be_of_type": _TYPED,
    "expect_column_values_to_be_in_type_list": _TYPED,
    "expect_column_values_to_match_strftime_format": _TYPED,
    "expect_column_values_to_be_dateutil_parseable": _TYPED,
    "expect_column_values_to_be_json_parseable": _TYPED,
}


class GxSuite:
    def __init__(self, options: Options, site: Site) -> None:
        self._options = options
        self._path = site.folder(options.file)
        self.files = [self._path]

    def expectations(self, column: Callable[[str], str]) -> Iterator[tuple[str, Expectation | Refusal]]:
        for type_, given in self._entries():
            theirs = given.get("column")
            entry = f"{type_}:{theirs}" if isinstance(theirs, str) else type_
            if {type_, entry.lower()} & set(self._options.leave_out):
                continue
            arguments = Arguments(given, column)
            name = ".".join(filter(None, ["_".join(arguments.subjects), _FILLER.sub("", type_)]))
            try:
                yield name, _translated(type_, arguments)
            except UntranslatableError as error:
                yield name, Refusal(f"{error}, or add `{entry}` to the suite's `leave_out` in the profile")

    def check(self) -> str:
        return f"{len(self._entries())} expectations in {self._options.file}"

    def _entries(self) -> list[tuple[str, dict[str, Any]]]:
        file = self._options.file
        if REFERENCE.search(file):
            raise TerminalError("a suite is read before references are resolved; write its `file` out")
        try:
            suite = json.loads(self._path.read_bytes())
        except OSError as error:
            raise classify_os_error(error, f"read the suite `{file}`") from None
        except (ValueError, RecursionError):
            raise TerminalError(f"`{file}` is not JSON; save it from Great Expectations") from None
        try:
            # 0.18 and earlier say `expectation_type`.
            entries = [
                (str(each.get("type") or each["expectation_type"]), dict(each["kwargs"]))
                for each in suite["expectations"]
            ]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise TerminalError(
                f"`{file}` is no suite: it needs `expectations`, each with a `type` and `kwargs`"
            ) from None
        if not entries:
            raise TerminalError(f"`{file}` has no expectations, so it would check nothing; add some")
        return entries


def _translated(type_: str, arguments: Arguments) -> Expectation:
    if type_ not in TRANSLATIONS:
        fix = _INSTEAD.get(type_, "write it as a check of your own")
        raise UntranslatableError(f"`{type_}` cannot be run with the same meaning in the engine; {fix}")
    parts = TRANSLATIONS[type_](arguments)
    among = [row_condition(arguments), parts.pop("among", None)]
    if "holds" not in parts:
        parts["mostly"] = arguments.mostly()
    arguments.refuse_unread()
    return Expectation(
        description=f"{type_}({arguments.summary})",
        among=" and ".join(f"({each})" for each in among if each) or "true",
        takes=arguments.takes,
        **parts,
    )


def row_condition(arguments: Arguments) -> str | None:
    """Turn a `row_condition` into SQL.

    As in pandas, NULL differs from every value, and is neither above nor below one.
    """
    given = arguments.get("row_condition", (str, dict))
    parser = arguments.get("condition_parser", str, "pandas")
    if isinstance(given, dict) and given.get("type") == "pass_through":
        given = given.get("pass_through_filter", {})
    try:
        if isinstance(given, dict):
            return _structured(arguments, given)
        if given and parser.startswith(("pandas", "great_expectations")):
            return _written(arguments, ast.parse(_as_python(given), mode="eval").body)
        if given:
            raise ValueError(parser)
    except (AttributeError, KeyError, RecursionError, SyntaxError, TypeError, ValueError):
        raise UntranslatableError(
            "its `row_condition` does more than compare columns with values; simplify it"
        ) from None
    return None


def _structured(arguments: Arguments, node: dict[str, Any]) -> str:
    if node["type"] in ("and", "or"):
        return f" {node['type']} ".join(f"({_structured(arguments, each)})" for each in node["conditions"])
    column = arguments.quoted(node["column"]["name"])
    if node["type"] == "nullity":
        return _nullity(column, node["is_null"])
    return _comparison(arguments, column, node["operator"], node["parameter"])


def _as_python(text: str) -> str:
    """Rewrite a pandas query as Python. In pandas, `&` and `|` bind as loosely as `and` and `or`."""

    def standardised(found: re.Match[str]) -> str:
        quoted, name, sign = found.groups()
        return quoted or (f"col({name!r})" if name else " and " if sign == "&" else " or ")

    return _PANDAS_TOKEN.sub(standardised, text).strip()


def _written(arguments: Arguments, node: ast.expr) -> str:
    match node:
        case ast.BoolOp(op, values):
            joint = " and " if isinstance(op, ast.And) else " or "
            return joint.join(f"({_written(arguments, each)})" for each in values)
        case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
            return f"not ({_written(arguments, operand)})"
        case ast.Compare(left, ops, others):
            pairs = zip([left, *others], ops, others, strict=False)
            return " and ".join(_compared(arguments, *each) for each in pairs)
        case ast.Call(ast.Attribute(owner, "isin"), [values], []):
            return _compared(arguments, owner, ast.In(), values)
        case ast.Name() | ast.Call(ast.Name("col")):
            return _comparison(arguments, _column(arguments, node), "==", True)
        case ast.Call(ast.Attribute(owner, method), [], []):
            return _nullity(_column(arguments, owner), _IS_NULL[method.lower()])
    raise ValueError(node)


def _compared(arguments: Arguments, left: ast.expr, op: ast.cmpop, right: ast.expr) -> str:
    operator = _OPERATORS[type(op)]
    if isinstance(left, ast.Constant | ast.UnaryOp):
        left, right, operator = right, left, _MIRRORED[operator]
    value = ast.literal_eval(right)
    if isinstance(value, list):
        operator = {"==": "IN", "!=": "NOT_IN"}.get(operator, operator)
    return _comparison(arguments, _column(arguments, left), operator, value)


def _column(arguments: Arguments, node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("col"), [ast.Constant(str(name))], []):
            return arguments.quoted(name)
    raise ValueError(node)


def _nullity(column: str, is_null: bool) -> str:
    return f"{column} is {'' if is_null else 'not '}null"


def _comparison(arguments: Arguments, column: str, operator: str, value: Any) -> str:
    if operator in ("IN", "NOT_IN"):
        if not isinstance(value, list | tuple) or None in value:
            raise ValueError(value)
        test = arguments.is_in(column, value)
    elif operator in _SIGNS.values():
        test = f"{column} {'=' if operator in ('==', '!=') else operator} {arguments.literal(value, column)}"
    else:
        raise ValueError(operator)
    return f"{'not ' if operator in ('!=', 'NOT_IN') else ''}coalesce({test}, false)"
