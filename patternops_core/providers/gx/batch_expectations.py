"""Expectations that judge the whole batch: its aggregates, its size and its columns."""

from collections.abc import Callable
from functools import partial

from patternops_core.contracts.suite import NUMBERS
from patternops_core.providers.gx.arguments import Arguments, Parts


def _extreme(function: str, given: Arguments) -> Parts:
    column = given.column()
    return {"value": column, "holds": given.between(f"{function}($value)", column)}


def _statistic(measure: str, given: Arguments) -> Parts:
    return {"value": given.column(families=NUMBERS), "holds": given.between(measure)}


def _counted(measure: str, given: Arguments) -> Parts:
    return {"value": given.column(), "holds": given.between(measure), "counts_only": True}


def _share(part: str, whole: str) -> str:
    return f"coalesce(cast({part} as double) / nullif({whole}, 0), 0)"


def _contains_set(given: Arguments) -> Parts:
    column, values = given.column(), _members(given)
    return {
        "value": f"case when {given.is_in(column, values)} then {column} end",
        "holds": f"count(distinct $value) = {len(values)}",
        "counts_only": True,
    }


def _equals_set(given: Arguments) -> Parts:
    column, values = given.column(), _members(given)
    places = "".join(
        f" when {column} = {given.literal(each, column)} then {place}" for place, each in enumerate(values, 1)
    )
    return {
        "value": f"case{places} when {column} is not null then 0 end",
        "holds": f"count(distinct $value) = {len(values)} and coalesce(min($value) > 0, true)",
    }


def _members(given: Arguments) -> list[object]:
    values = given.need("value_set", list)
    for each in values:
        given.literal(each)
    return list(dict.fromkeys(values))


def _size_between(measure: str, given: Arguments) -> Parts:
    return {"holds": given.between(measure)}


def _size_equals(measure: str, given: Arguments) -> Parts:
    return {"holds": f"{measure} = {given.literal(given.need('value', int))}"}


def _has(name: str) -> str:
    return f"strpos($columns, ',{name},') > 0"


def _exists(given: Arguments) -> Parts:
    name, index = given.our_name(given.need("column", str)), given.get("column_index", int)
    return {"holds": _has(name) if index is None else f"split_part($columns, ',', {index + 2}) = '{name}'"}


def _columns_in_order(given: Arguments) -> Parts:
    return {"holds": f"$columns = ',{','.join(map(given.our_name, given.texts('column_list')))},'"}


def _columns_in_set(given: Arguments) -> Parts:
    names = sorted(set(map(given.our_name, given.texts("column_set"))))
    exact = [f"$width = {len(names)}"] if given.get("exact_match", bool, True) else []
    return {"holds": " and ".join([*map(_has, names), *exact])}


TRANSLATIONS: dict[str, Callable[[Arguments], Parts]] = {
    "expect_column_min_to_be_between": partial(_extreme, "min"),
    "expect_column_max_to_be_between": partial(_extreme, "max"),
    "expect_column_sum_to_be_between": partial(_statistic, "coalesce(sum($value), 0)"),
    "expect_column_mean_to_be_between": partial(_statistic, "avg($value)"),
    "expect_column_median_to_be_between": partial(_statistic, "median(cast($value as double))"),
    "expect_column_stdev_to_be_between": partial(_statistic, "stddev_samp($value)"),
    "expect_column_unique_value_count_to_be_between": partial(_counted, "count(distinct $value)"),
    "expect_column_proportion_of_unique_values_to_be_between": partial(
        _counted, _share("count(distinct $value)", "count($value)")
    ),
    "expect_column_proportion_of_non_null_values_to_be_between": partial(
        _counted, _share("count($value)", "$rows")
    ),
    "expect_column_distinct_values_to_contain_set": _contains_set,
    "expect_column_distinct_values_to_equal_set": _equals_set,
    "expect_table_row_count_to_be_between": partial(_size_between, "$rows"),
    "expect_table_row_count_to_equal": partial(_size_equals, "$rows"),
    "expect_table_column_count_to_be_between": partial(_size_between, "$width"),
    "expect_table_column_count_to_equal": partial(_size_equals, "$width"),
    "expect_column_to_exist": _exists,
    "expect_table_columns_to_match_ordered_list": _columns_in_order,
    "expect_table_columns_to_match_set": _columns_in_set,
}
