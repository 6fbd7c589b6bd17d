"""The one catalogue of DuckDB's scalar functions, and the resolution of a call to one of them.

A dialect gives a function of `SIGNATURES` a template, and one of `ARITIES` a rule. Any other is refused.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlglot import exp

from patternops_core.definition.problems import shortened
from patternops_core.sql.dialect import as_written
from patternops_core.toolkit.transpiler.datetimes import DATE_PARTS, WHOLE_UNITS
from patternops_core.toolkit.transpiler.scope import only
from patternops_core.toolkit.transpiler.terms import Term, UnsupportedError, widens

SIGNATURES = {
    "length|len|char_length|character_length text": "integer",
    "length|len list(text)": "integer",
    "strlen text": "integer",
    "octet_length binary": "integer",
    "lower|lcase text": "text",
    "upper|ucase text": "text",
    **{f"{name} text": "text" for name in ("trim", "ltrim", "rtrim")},
    **{f"{name} text text": "text" for name in ("trim", "ltrim", "rtrim")},
    **{f"{name} text integer": "text" for name in ("left", "right", "repeat")},
    **{f"{name} text integer text": "text" for name in ("lpad", "rpad")},
    "substring|substr text integer": "text",
    "substring|substr text integer integer": "text",
    "replace text text text": "text",
    "translate text text text": "text",
    "split_part text text integer": "text",
    "string_split|str_split|split text text": "list(text)",
    "contains text text": "boolean",
    "strpos|instr text text": "integer",
    "starts_with|prefix text text": "boolean",
    "ends_with|suffix text text": "boolean",
    "ascii text": "int32",
    "chr int32": "text",
    **{f"{name} {type_}": "text" for name in ("md5", "sha256", "hex") for type_ in ("text", "binary")},
    **{f"{name} text": "binary" for name in ("encode", "unhex")},
    **{f"{name} binary": "text" for name in ("decode", "try_decode", "lower_hex")},
    "list_contains list(text) text": "boolean",
    "list_extract list(text) integer": "text",
    **{f"{name} float": "boolean" for name in ("isfinite", "isnan", "isinf")},
    "sign float": "int32",
    **{f"{name} float": "float" for name in ("sqrt", "cbrt", "exp", "ln", "log10|log", "log2")},
    "power|pow float float": "float",
    "pi": "float",
    "make_date integer integer integer": "date",
    "last_day datetime": "date",
    "last_day timestamp": "date",
    "dayname timestamp": "text",
    "monthname timestamp": "text",
    "to_timestamp float": "timestamp",
    "to_seconds float": "interval",
    **{f"to_{unit}s integer": "interval" for unit in WHOLE_UNITS},
}
"""The names and the parameters, with the result. The first that fits is taken."""

STANDARD_TEMPLATES = {
    "length text": "length({0})",
    "strlen text": "octet_length({0})",
    "octet_length binary": "octet_length({0})",
    "replace text text text": "replace({0}, {1}, {2})",
    "translate text text text": "translate({0}, {1}, {2})",
    "md5 text": "md5({0})",
    **{f"{name} float": f"{name}({{0}})" for name in ("sqrt", "cbrt", "exp")},
    "power float float": "power({0}, {1})",
    "pi": "pi()",
}
"""What most engines have with DuckDB's meaning. A dialect starts from these, and replaces some."""

SYNONYMS = {
    "datepart": "date_part",
    "datetrunc": "date_trunc",
    "datediff": "date_diff",
    "substr": "substring",
    "pow": "power",
}
"""The names under which a dialect lists these functions' rules."""

_MANY = range(1, 10_000)
ARITIES: dict[str, Sequence[int]] = {
    **dict.fromkeys(("coalesce", "greatest", "least", "concat"), _MANY),
    **dict.fromkeys(("concat_ws", "strptime", "try_strptime"), _MANY[1:]),
    **dict.fromkeys(("abs", "floor", "ceil", "ceiling", "trunc", "list_sum", "date"), (1,)),
    **dict.fromkeys((*DATE_PARTS, "json_type", "json_keys", "json_valid"), (1,)),
    **dict.fromkeys(("ifnull", "nullif", "mod", "json_extract", "json_extract_string"), (2,)),
    **dict.fromkeys(("date_part", "date_trunc", "date_add", "timezone", "strftime"), (2,)),
    "json_merge_patch": (2,),
    "round": (1, 2),
    "date_diff": (3,),
    "list_aggregate": (3,),
}
"""How many arguments a function takes, where no list of types describes it."""
_BY_CLASS: dict[type[exp.Expr], str] = {
    exp.ArrayAgg: "list this",
    exp.ArrayContains: "list_contains this expression",
    exp.Avg: "avg this",
    exp.BitwiseOrAgg: "bit_or this",
    exp.Chr: "chr expressions",
    exp.Coalesce: "coalesce this expressions",
    exp.Concat: "concat expressions",
    exp.Contains: "contains this expression",
    exp.Count: "count this",
    exp.DayOfWeek: "dayofweek this",
    exp.Decode: "decode this",
    exp.Encode: "encode this",
    exp.EndsWith: "ends_with this expression",
    exp.Floor: "floor this",
    exp.Greatest: "greatest this expressions",
    exp.Hex: "hex this",
    exp.JSONKeys: "json_keys this",
    exp.JSONType: "json_type this",
    exp.Lag: "lag this",
    exp.Lead: "lead this",
    exp.Left: "left this expression",
    exp.Length: "length this",
    exp.LogicalOr: "bool_or this",
    exp.Lower: "lower this",
    exp.LowerHex: "lower_hex this",
    exp.Max: "max this",
    exp.MD5: "md5 this",
    exp.Median: "median this",
    exp.Min: "min this",
    exp.Nullif: "nullif this expression",
    exp.Pow: "power this expression",
    exp.RegexpExtract: "regexp_extract this expression group",
    exp.RegexpFullMatch: "regexp_full_match this expression",
    exp.RegexpLike: "regexp_matches this expression",
    exp.RegexpReplace: "regexp_replace this expression replacement modifiers",
    exp.Repeat: "repeat this times",
    exp.Replace: "replace this expression replacement",
    exp.Right: "right this expression",
    exp.RowNumber: "row_number",
    exp.SHA2: "sha256 this",
    exp.SimilarTo: "regexp_full_match this expression",
    exp.SplitPart: "split_part this delimiter part_index",
    exp.StartsWith: "starts_with this expression",
    exp.StddevSamp: "stddev_samp this",
    exp.StrPosition: "strpos this substr",
    exp.Substring: "substring this start length",
    exp.Sum: "sum this",
    exp.Translate: "translate this from_ to",
    exp.Trim: "trim this expression",
    exp.Unhex: "unhex this",
    exp.Upper: "upper this",
}
# What the parser notes of DuckDB's behaviour, and no user wrote.
_NOTES = (
    "big_int",
    "charset",
    "coalesce",
    "ignore_nulls",
    "length",
    "null_if_pos_overflow",
    "single_replace",
    "zero_based",
)
_LONGEST_QUOTE = 50
_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}


class Overload(NamedTuple):
    key: str
    """Its first name and its parameters, under which a dialect lists its template."""
    parameters: Sequence[str]
    result: str

    def fits(self, arguments: Sequence[Term]) -> bool:
        return len(arguments) == len(self.parameters) and all(map(widens, arguments, self.parameters))


def _by_name() -> dict[str, list[Overload]]:
    overloads: dict[str, list[Overload]] = {}
    for signature, result in SIGNATURES.items():
        names, *parameters = signature.split()
        overload = Overload(" ".join([names.partition("|")[0], *parameters]), parameters, result)
        for name in names.split("|"):
            overloads.setdefault(name, []).append(overload)
    return overloads


OVERLOADS = _by_name()


def as_call(node: exp.Expr, own_classes: Mapping[type[exp.Expr], str]) -> tuple[str, list[exp.Expr]]:
    """Reads a node as a call. A user's calls are kept as written, and the gate's are parsed into classes."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower(), node.expressions
    if not (shape := own_classes.get(type(node)) or _BY_CLASS.get(type(node))):
        raise UnsupportedError(f"`{shortened(as_written(node), _LONGEST_QUOTE)}`")
    name, *keys = shape.split()
    if isinstance(node, exp.Trim):
        name = _TRIMS.get(node.text("position").upper(), name)
    elif type(node) not in own_classes:
        only(node, *keys, *_NOTES)
    given = [node.args[key] for key in keys if node.args.get(key) is not None]
    return name, [each for value in given for each in (value if isinstance(value, list) else [value])]
