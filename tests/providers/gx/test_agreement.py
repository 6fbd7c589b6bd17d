"""Great Expectations itself saves the suite and judges the same rows, on pandas. Both must agree."""

import json
import random
from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.providers.gx.suite import TRANSLATIONS

gx = pytest.importorskip("great_expectations")
pytestmark = pytest.mark.gx

COLUMNS = ["id", "n", "m", "Unit Price", "code", "kind", "day", "seen", "paid"]
NOT_ON_PANDAS = {name for name in TRANSLATIONS if "like" in name}


def varied_rows(seed, count):
    chance = random.Random(seed)

    def some(values, type_):
        return pa.array(
            [None if chance.random() < 0.15 else chance.choice(values) for _ in range(count)], type_
        )

    days = [date(2026, 1, 1) + timedelta(days=each) for each in range(9)]
    arrays = [
        pa.array(range(count), pa.int64()),
        some(range(-3, 9), pa.int64()),
        some(range(60), pa.int64()),
        some([0.1, 0.3, 0.1 + 0.2, 2.5, -1.0, 1e-7, 99.99], pa.float64()),
        some(["AB-1", "ab-22", "", " x", "it's", "Ünï-7", "CD-333", "007", "a_b"], pa.string()),
        some(["web", "shop", "a&b"], pa.string()),
        some(days, pa.date32()),
        some([datetime.fromisoformat(f"{day} 12:00") for day in days], pa.timestamp("us")),
        some([True, False], pa.bool_()),
    ]
    return pa.table(arrays, names=COLUMNS)


def cases():
    from great_expectations.expectations.row_conditions import Column

    conditions = [
        Column("kind") == "web",
        Column("kind") != "web",
        Column("kind").is_not_in(["web", "a&b"]),
        ((Column("m") >= 30) & Column("kind").is_in(["shop"])) | Column("paid").is_null(),
        Column("m") > 1000,
        'kind == "a&b" | m < 20 & ~(`Unit Price` > 0.2)',
        'kind not in ["shop"] and code.notnull()',
        '-1 < n <= 5 & kind.isin(["web", "shop"]) | kind != ["web", "a&b"] & 30 > m',
    ]
    for each in conditions:
        where = {"row_condition": each} | ({"condition_parser": "pandas"} if isinstance(each, str) else {})
        yield "column_values_to_be_between", {"column": "n", "min_value": 0, "mostly": 0.75, **where}
        yield "column_values_to_not_be_null", {"column": "code", "mostly": 0.85, **where}
        yield "column_values_to_be_unique", {"column": "m", "mostly": 0.5, **where}
        yield "column_mean_to_be_between", {"column": "n", "min_value": 2.5, **where}
    for strict in (False, True):
        ends = {"strict_min": strict, "strict_max": strict}
        yield (
            "column_values_to_be_between",
            {"column": "Unit Price", "min_value": 0.1, "max_value": 0.3, **ends},
        )
        yield "column_values_to_be_between", {"column": "day", "min_value": date(2026, 1, 3), **ends}
        yield (
            "column_values_to_be_between",
            {"column": "seen", "max_value": datetime.fromisoformat("2026-01-05 12:00"), **ends},
        )
        yield "column_value_lengths_to_be_between", {"column": "code", "min_value": 2, "max_value": 5, **ends}
        yield "column_min_to_be_between", {"column": "n", "min_value": -3, **ends}
        yield "column_max_to_be_between", {"column": "Unit Price", "max_value": 99.99, **ends}
        yield "column_unique_value_count_to_be_between", {"column": "kind", "max_value": 3, **ends}
        yield "table_row_count_to_be_between", {"min_value": 60, **ends}
        yield (
            "column_pair_values_a_to_be_greater_than_b",
            {"column_A": "m", "column_B": "n", "or_equal": strict},
        )
        yield "table_columns_to_match_set", {"column_set": ["n", "Unit Price"], "exact_match": strict}
    for ignore in ("both_values_are_missing", "either_value_is_missing", "neither"):
        pair = {"column_A": "n", "column_B": "m", "ignore_row_if": ignore}
        yield "column_pair_values_to_be_equal", pair
        yield "column_pair_values_a_to_be_greater_than_b", pair | {"mostly": 0.04}
        yield (
            "column_pair_values_to_be_in_set",
            pair | {"column_B": "kind", "value_pairs_set": [(1, "web"), (2, None), (None, "shop")]},
        )
    for ignore in ("all_values_are_missing", "any_value_is_missing", "never"):
        yield (
            "compound_columns_to_be_unique",
            {"column_list": ["n", "kind"], "ignore_row_if": ignore, "mostly": 0.3},
        )
        yield (
            "select_column_values_to_be_unique_within_record",
            {"column_list": ["n", "m", "id"], "ignore_row_if": ignore},
        )
        if ignore != "never":
            yield (
                "multicolumn_sum_to_equal",
                {"column_list": ["n", "m"], "sum_total": 20, "ignore_row_if": ignore},
            )
    for values in (["web"], ["web", "shop", "a&b"], ["web", "shop", "a&b", "fax"]):
        for name in (
            "values_to_be_in",
            "values_to_not_be_in",
            *(f"distinct_values_to_{verb}" for verb in ("be_in", "contain", "equal")),
        ):
            yield f"column_{name}_set", {"column": "kind", "value_set": values}
    for match_on in ("any", "all"):
        yield (
            "column_values_to_match_regex_list",
            {"column": "code", "regex_list": ["^[A-Z]", r"\d$"], "match_on": match_on},
        )
    for name, bound in (
        ("sum", 130),
        ("median", 2.5),
        ("stdev", 3.4),
        ("proportion_of_unique_values", 0.23),
        ("proportion_of_non_null_values", 0.85),
    ):
        yield f"column_{name}_to_be_between", {"column": "n", "min_value": bound}
        yield f"column_{name}_to_be_between", {"column": "n", "max_value": bound}
    yield "column_values_to_be_null", {"column": "paid", "mostly": 0.15}
    yield "column_values_to_be_in_set", {"column": "paid", "value_set": [True]}
    yield "column_values_to_be_in_set", {"column": "code", "value_set": ["it's", "", "007", None]}
    yield "column_values_to_not_be_in_set", {"column": "Unit Price", "value_set": [0.3, -1]}
    yield "column_value_lengths_to_equal", {"column": "code", "value": 5}
    yield "column_values_to_match_regex", {"column": "code", "regex": r"(?i)b-\d+"}
    yield "column_values_to_match_regex", {"column": "code", "regex": r"^[^{,}]{0,4}\Z"}
    yield "column_values_to_not_match_regex", {"column": "code", "regex": r"^\s|'"}
    yield "column_values_to_not_match_regex_list", {"column": "code", "regex_list": ["^a", "7"]}
    yield "table_row_count_to_equal", {"value": 60}
    yield "table_column_count_to_equal", {"value": 9}
    yield "table_column_count_to_be_between", {"max_value": 8}
    yield "column_to_exist", {"column": "absent"}
    yield "column_to_exist", {"column": "Unit Price"}
    yield "column_to_exist", {"column": "m", "column_index": 2}
    yield "column_to_exist", {"column": "n", "column_index": 2}
    yield "table_columns_to_match_ordered_list", {"column_list": COLUMNS}
    yield "table_columns_to_match_ordered_list", {"column_list": COLUMNS[::-1]}


def test_every_translation_that_pandas_can_run_is_compared():
    assert {f"expect_{name}" for name, _ in cases()} == TRANSLATIONS.keys() - NOT_ON_PANDAS


@pytest.mark.parametrize(("seed", "count"), [(1, 60), (2, 150), (3, 7)])
def test_verdicts_and_failing_rows_are_those_of_great_expectations(project, seed, count):
    from great_expectations.expectations.registry import get_expectation_impl

    rows = varied_rows(seed, count)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    expectations = [
        get_expectation_impl(f"expect_{name}")(**arguments, meta={"place": place})
        for place, (name, arguments) in enumerate(cases())
    ]
    suite = gx.ExpectationSuite(name="varied", expectations=expectations)
    project.write("suite.json", json.dumps(suite.to_json_dict()))
    project.write("patternops.yaml", "profiles: {dev: {suites: {varied: {type: gx, file: suite.json}}}}")
    pq.write_table(rows, project.root / "rows.parquet")
    project.pipeline("s: {acquire: {object: rows.parquet}, checks: {q: {suite: varied}}}")
    whole = (
        context.data_sources.add_pandas("p")
        .add_dataframe_asset("a")
        .add_batch_definition_whole_dataframe("b")
    )

    theirs = (
        whole.get_batch({"dataframe": rows.to_pandas()}).validate(suite, result_format="COMPLETE").results
    )
    ours = {each.name: each for each in project.run().stages["s"].checks}

    names = [each.name for each in project.plan().stages["s"].checks]
    held = project.rows("select id, _reasons from p.s__quarantine")
    assert len(theirs) == len(names) == len(expectations)
    differences = {}
    for result in theirs:
        name = names[result.expectation_config.meta["place"]]
        assert result.exception_info.get("raised_exception") is False, (name, result.exception_info)
        failing = sorted(int(id_) for id_, reasons in held if name in reasons)
        # It lists no rows for what it takes as an aggregate.
        expected = failing if "distinct_in_set" in name else result.result.get("unexpected_index_list", [])
        if (ours[name].passed, failing) != (result.success, sorted(expected)):
            differences[name] = (ours[name], failing, result.success, expected)
    assert differences == {}
    assert {each.success for each in theirs} == {True, False}
