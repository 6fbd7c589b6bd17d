"""Expectations that judge each row, with the meaning that they have on pandas."""

import re
from collections.abc import Callable
from functools import partial
from itertools import combinations

from patternops_core.contracts.suite import NUMBERS
from patternops_core.providers.gx.arguments import Arguments, Parts, UntranslatableError, unquoted

# Python and SQL give only these the same text.
_SAME_AS_TEXT = ("text", "integer")
_PYTHON_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{,(?=[0-9]*\})")
_PAIR_IGNORES = ("both_values_are_missing", "either_value_is_missing", "neither")
_LIST_IGNORES = ("all_values_are_missing", "any_value_is_missing", "never")


def _of_values(column: str, expect: str) -> Parts:
    return {"expect": expect, "among": f"{column} is not null"}


def _null(test: str, given: Arguments) -> Parts:
    return {"expect": f"{given.column()} {test}"}


def _between(given: Arguments) -> Parts:
    column = given.column()
    return _of_values(column, given.between(column, column))


def _in_set(given: Arguments, *, wanted: bool = True) -> Parts:
    column = given.column()
    test = given.is_in(column, given.need("value_set", list))
    return _of_values(column, test if wanted else f"not ({test})")


def _lengths(given: Arguments, *, exact: bool = False) -> Parts:
    column = given.column(families=_SAME_AS_TEXT)
    length = f"length(cast({column} as text))"
    if exact:
        return _of_values(column, f"{length} = {given.literal(given.need('value', (int, float)))}")
    return _of_values(column, given.between(length))


def _matches(key: str, given: Arguments, *, wanted: bool = True) -> Parts:
    column, several = given.column(families=_SAME_AS_TEXT), key.endswith("_list")
    patterns = given.texts(key) if several else [given.need(key, str)]
    needs_all = several and wanted and given.choice("match_on", ("any", "all")) == "all"
    is_regex = key.startswith("regex")
    template = "regexp_matches(cast({} as text), {})" if is_regex else "cast({} as text) like {}"
    if not is_regex and any("\\" in each for each in patterns):
        raise UntranslatableError("databases differ on a backslash in LIKE; use a regular expression")
    patterns = list(map(_as_re2, patterns)) if is_regex else patterns
    test = (" and " if needs_all else " or ").join(
        template.format(column, given.literal(each)) for each in patterns
    )
    return _of_values(column, test if wanted else f"not ({test})") | {
        "patterns": patterns if is_regex else ()
    }


def _as_re2(pattern: str) -> str:
    if "{," in _PYTHON_TOKEN.findall(pattern):  # A count in Python's `re`, and plain text in Arrow's RE2
        raise UntranslatableError("versions of pandas differ on `{,n}` in a pattern; write `{0,n}`")
    return _PYTHON_TOKEN.sub(lambda found: r"\z" if found[0] == r"\Z" else found[0], pattern)


def _unique(given: Arguments) -> Parts:
    column = given.column()
    return {"unique": unquoted([column]), "among": f"{column} is not null"}


def _not_ignored(given: Arguments, columns: list[str], choices: tuple[str, str, str]) -> str | None:
    joint = (" or ", " and ", None)[choices.index(given.choice("ignore_row_if", choices))]
    return joint and joint.join(f"{each} is not null" for each in columns)


def _of_pair(test: Callable[[Arguments, str, str], Parts], given: Arguments) -> Parts:
    pair = [given.column("column_A"), given.column("column_B")]
    return test(given, *pair) | {"among": _not_ignored(given, pair, _PAIR_IGNORES)}


def _equal(_given: Arguments, a: str, b: str) -> Parts:
    return {"expect": f"{a} = {b}", "alike": unquoted([a, b])}


def _greater(given: Arguments, a: str, b: str) -> Parts:
    sign = ">=" if given.get("or_equal", bool) else ">"
    return {"expect": f"{a} {sign} {b}", "alike": unquoted([a, b])}


def _pair_in_set(given: Arguments, a: str, b: str) -> Parts:
    pairs = given.need("value_pairs_set", list)
    if not all(isinstance(each, list) and len(each) == 2 for each in pairs):
        raise UntranslatableError("`value_pairs_set` must list pairs; fix it")

    def equals(column: str, value: object) -> str:
        return f"{column} is null" if value is None else f"{column} = {given.literal(value, column)}"

    cases = " ".join(f"when {equals(a, left)} and {equals(b, right)} then true" for left, right in pairs)
    return {"expect": f"case {cases} end" if cases else "false"}


def _of_list(given: Arguments, families: tuple[str, ...] = ()) -> tuple[list[str], Parts]:
    columns = [given.quoted(each, families) for each in given.texts("column_list")]
    return columns, {"among": _not_ignored(given, columns, _LIST_IGNORES)}


def _compound_unique(given: Arguments) -> Parts:
    columns, parts = _of_list(given)
    return parts | {"unique": unquoted(columns)}


def _sum_equals(given: Arguments) -> Parts:
    columns, parts = _of_list(given, NUMBERS)
    total = given.literal(given.need("sum_total", (int, float)))
    return parts | {"expect": f"{' + '.join(columns)} = {total}"}


def _unique_within_record(given: Arguments) -> Parts:
    columns, parts = _of_list(given)
    tests = [f"({a} is distinct from {b})" for a, b in combinations(columns, 2)]
    return parts | {"expect": " and ".join(tests) or "true", "alike": unquoted(columns)}


TRANSLATIONS: dict[str, Callable[[Arguments], Parts]] = {
    "expect_column_values_to_not_be_null": partial(_null, "is not null"),
    "expect_column_values_to_be_null": partial(_null, "is null"),
    "expect_column_values_to_be_between": _between,
    "expect_column_values_to_be_in_set": _in_set,
    "expect_column_values_to_not_be_in_set": partial(_in_set, wanted=False),
    "expect_column_distinct_values_to_be_in_set": _in_set,
    "expect_column_values_to_be_unique": _unique,
    "expect_column_value_lengths_to_be_between": _lengths,
    "expect_column_value_lengths_to_equal": partial(_lengths, exact=True),
    **{
        f"expect_column_values_to_{verb}_{key}": partial(_matches, key, wanted=verb == "match")
        for verb in ("match", "not_match")
        for key in ("regex", "regex_list", "like_pattern", "like_pattern_list")
    },
    "expect_column_pair_values_to_be_equal": partial(_of_pair, _equal),
    "expect_column_pair_values_a_to_be_greater_than_b": partial(_of_pair, _greater),
    "expect_column_pair_values_to_be_in_set": partial(_of_pair, _pair_in_set),
    "expect_compound_columns_to_be_unique": _compound_unique,
    "expect_multicolumn_sum_to_equal": _sum_equals,
    "expect_select_column_values_to_be_unique_within_record": _unique_within_record,
}
