"""A suite in a pipeline. None of this needs Great Expectations."""

import json
import subprocess
import sys

import pytest

from patternops_core.services.data import quarantine
from tests.gate.quarantine.test_replay import LENIENT, fix
from tests.support.project import hashed

ORDERS = "Order ID,amount,kind,email\n1,5,web,ada@example.com\n2,50,web,bob@example.com\n3,7,shop,no-address\n4,8,shop,ada@example.com\n"
SMALL = ("column_values_to_be_between", {"column": "amount", "max_value": 9})
MASKED = "columns: {email: {type: text, mask: hash}},"


def write_suite(project, *expectations, key="type"):
    entries = [{key: f"expect_{name}", "kwargs": arguments} for name, arguments in expectations]
    project.write("gx/orders.json", json.dumps({"expectations": entries}))


def set_up(project, *expectations, check="", stage="", acquire="", **options):
    write_suite(project, *expectations)
    suites = {"orders": {"type": "gx", "file": "gx/orders.json", **options}}
    project.write("patternops.yaml", json.dumps({"profiles": {"dev": {"suites": suites}}}))
    project.write("orders.csv", ORDERS)
    project.pipeline(
        f"s: {{acquire: {{object: 'orders*.csv', {acquire}}}, {stage} checks: {{q: {{suite: orders, {check}}}}}}}",
        header=LENIENT,
    )


def quarantined(project):
    return dict(project.rows("select order_id, _reasons from p.s__quarantine"))


@pytest.mark.parametrize("bound", ["2026-01-01T12:00:00", "01/02/2026"])
def test_a_bound_that_is_no_day_is_refused_for_a_date(project, bound):
    since = ("column_values_to_be_between", {"column": "day", "min_value": bound})
    set_up(project, since, stage="columns: {day: date},")

    (problem,) = project.problems()

    assert "`day` is date, and this needs" in problem


def test_a_count_that_re2_would_take_for_text_is_refused(project):
    set_up(project, ("column_values_to_match_regex", {"column": "kind", "regex": "^[a-z]{,4}$"}))

    (problem,) = project.problems()

    assert "write `{0,n}`" in problem


def test_a_condition_can_be_a_boolean_column(project):
    set_up(project, (SMALL[0], SMALL[1] | {"row_condition": "paid", "condition_parser": "pandas"}))
    project.write("orders.csv", "Order ID,amount,paid\n1,50,true\n2,50,false\n3,50,\n4,1,true\n")

    project.complete()

    assert quarantined(project) == {"1": ["q.amount.between"]}


def test_every_failing_row_is_quarantined_and_each_expectation_reported(project):
    set_up(
        project,
        SMALL,
        ("column_values_to_be_unique", {"column": "Order ID"}),
        ("table_row_count_to_equal", {"value": 3000}),
    )
    project.write("orders.csv", "Order ID,amount\n" + "".join(f"{n},{n}\n" for n in range(3000)))

    result = project.complete()["s"]

    assert {each.name: (each.passed, each.failed_rows) for each in result.checks} == {
        "q.amount.between": (False, 2990),
        "q.order_id.unique": (True, 0),
        "q.row_count_equal": (True, None),
    }
    assert list(quarantined(project).values()) == [["q.amount.between"]] * 2990


@pytest.mark.parametrize(
    ("on_fail", "mostly", "outcome"),
    [
        ("quarantine", 0.75, ("completed", True, 1)),
        ("quarantine", 0.8, ("completed", False, 1)),
        ("halt", 0.75, ("completed", True, 1)),
        ("halt", 0.8, ("failed", False, 1)),
        ("warn", 0.8, ("completed", False, 0)),
    ],
)
def test_mostly_decides_the_verdict_and_not_what_is_quarantined(project, on_fail, mostly, outcome):
    set_up(project, (SMALL[0], SMALL[1] | {"mostly": mostly}), check=f"on_fail: {on_fail}")

    result = project.run().stages["s"]

    assert (result.status, result.checks[0].passed, result.rows_quarantined) == outcome


def test_a_failed_aggregate_halts_without_showing_its_value(project):
    set_up(
        project,
        ("column_max_to_be_between", {"column": "amount", "max_value": 9}),
        check="on_fail: quarantine",
    )

    error = project.error()

    assert "`q.amount.max_between` failed" in error
    assert "50" not in error


def test_it_sees_source_values_and_leaves_none_behind(project):
    set_up(
        project,
        ("column_values_to_match_like_pattern", {"column": "email", "like_pattern": "%@%"}),
        (
            "column_values_to_not_match_like_pattern_list",
            {"column": "email", "like_pattern_list": ["no_a%", "x"]},
        ),
        ("column_values_to_be_unique", {"column": "email"}),
        ("column_unique_value_count_to_be_between", {"column": "email", "min_value": 3, "max_value": 3}),
        stage=MASKED,
    )

    project.complete()

    assert project.column("select email from p.s") == [hashed("bob@example.com")]
    assert quarantined(project)["3"] == ["q.email.match_like_pattern", "q.email.not_match_like_pattern_list"]
    assert project.files_holding(["@example.com", "no-address"], ["orders.csv"]) == []


def test_a_value_of_the_wrong_type_is_not_judged(project):
    set_up(
        project, ("column_values_to_not_be_null", {"column": "amount"}), stage="columns: {amount: integer},"
    )
    project.write("orders.csv", "Order ID,amount\n1,x\n2,\n3,4\n")

    assert project.complete()["s"].checks[-1].detail == "1 of 2 judged rows break it"
    assert quarantined(project) == {"1": ["amount.type"], "2": ["q.amount.not_null"]}


def test_increments_with_no_value_or_no_row_are_judged(project):
    total = ("column_sum_to_be_between", {"column": "amount", "max_value": 99})
    set_up(
        project,
        SMALL,
        total,
        ("table_row_count_to_be_between", {"min_value": 1}),
        acquire="incremental: files",
    )
    project.write("orders.csv", "Order ID,amount\n1,\n")

    assert [project.complete()["s"].rows_written for _ in range(2)] == [1, 0]
    project.write("orders2.csv", "Order ID,amount\n2,60\n")
    project.write("orders3.csv", "Order ID,amount\n3,60\n")
    assert "`q.amount.sum_between` failed" in project.error()


def test_a_changed_suite_changes_the_definition_and_replay_follows_it(project):
    address = ("column_values_to_match_regex", {"column": "email", "regex": "@"})
    size = ("table_row_count_to_equal", {"value": 4})
    set_up(project, SMALL, address, size, stage=MASKED)
    project.complete()
    prints = {project.plan().stages["s"].fingerprint}
    for change in ({"mostly": 0.5}, {"max_value": 99}):
        write_suite(project, (SMALL[0], SMALL[1] | change), address, size)
        prints.add(project.plan().stages["s"].fingerprint)

    done = quarantine.replay(project.plan(), "s", None)

    assert (len(prints), done.released, quarantined(project)) == (3, 1, {"3": ["q.email.match_regex"]})


@pytest.mark.parametrize(("new_id", "released"), [("1", 0), ("3", 1)])
def test_a_corrected_row_must_be_unique_among_the_rows_of_its_condition(project, new_id, released):
    where = {"row_condition": 'kind == "web"', "condition_parser": "pandas"}
    set_up(project, SMALL, ("column_values_to_be_unique", {"column": "Order ID", **where}))
    project.complete()

    corrections = fix(project, lambda row: {"amount": "1", "order_id": new_id})

    assert quarantine.replay(project.plan(), "s", corrections).released == released


def test_a_file_of_the_older_format_is_read(project):
    set_up(project, SMALL)
    where = {"row_condition": 'col("kind")=="shop"', "condition_parser": "great_expectations__experimental__"}
    write_suite(project, (SMALL[0], {"column": "amount", "max_value": 7, **where}), key="expectation_type")

    project.complete()

    assert list(quarantined(project)) == ["4"]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (
            "column_values_to_be_increasing",
            {"column": "amount"},
            "add `expect_column_values_to_be_increasing:amount` to",
        ),
        (SMALL[0], {"column": "amount", "min_value": {"$PARAMETER": "x"}}, "is a suite parameter"),
        (SMALL[0], SMALL[1] | {"parse_strings_as_datetimes": True}, "cannot be run with"),
        (SMALL[0], SMALL[1] | {"row_condition": "amount > amount.mean()"}, "`row_condition` does more"),
        (SMALL[0], SMALL[1] | {"mostly": 95}, "not between 0 and 1"),
        (SMALL[0], {"column": "amont", "max_value": 1}, "unknown column `amont`"),
        (SMALL[0], {"max_value": 1}, "`column` is missing"),
        ("column_values_to_be_in_set", {"column": "amount", "value_set": ["5"]}, "`amount` is integer"),
        ("column_values_to_match_regex", {"column": "email", "regex": "(?=a)"}, "look-around"),
        ("column_min_to_be_between", {"column": "email", "min_value": "a"}, "`email` is masked"),
    ],
)
def test_what_would_change_its_meaning_is_refused_at_validation(project, name, arguments, message):
    set_up(
        project,
        (name, arguments),
        stage="other_columns: drop, columns: {amount: integer, email: {type: text, mask: hash}},",
    )

    (problem,) = project.problems()

    assert problem.startswith("4:")
    assert message in problem


def test_an_inferred_type_that_would_change_the_meaning_fails_the_stage(project):
    set_up(project, ("column_values_to_be_in_set", {"column": "amount", "value_set": ["5"]}))

    assert "`q.amount.in_set` cannot be evaluated: `amount` is integer" in project.error()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "is not JSON"),
        ("[]", "is no suite"),
        ('{"expectations": []}', "no expectations"),
        (None, "cannot read"),
    ],
)
def test_a_broken_file_is_reported(project, content, message):
    set_up(project, SMALL)
    path = project.root / "gx/orders.json"
    path.write_text(content) if content else path.unlink()

    assert message in project.problems()[0]


def test_an_unknown_suite_is_reported(project):
    project.pipeline("s: {transform: select 1 as n, checks: {q: {suite: orders}}}")

    assert "unknown suite `orders`" in project.problems()[0]


def test_explain_names_each_expectation_that_is_not_left_out(project):
    typed = ("column_values_to_be_of_type", {"column": "amount", "type_": "int"})
    set_up(project, SMALL, typed, SMALL, leave_out=["expect_column_values_to_be_of_type:amount"])

    assert "q.amount.between, q.amount.between_2" in project.cli("explain", "p.yaml").stdout
    assert "3 expectations" in project.cli("doctor").stdout


def test_compiling_imports_no_engine_and_no_great_expectations(project):
    set_up(project, SMALL)
    code = "import sys, pathlib; from patternops_core.compiler.project import compile_file; compile_file(pathlib.Path('p.yaml').resolve()); print(*sys.modules)"

    loaded = set(subprocess.check_output([sys.executable, "-c", code], cwd=project.root, text=True).split())

    assert "patternops_core.providers.gx.suite" in loaded
    assert loaded.isdisjoint({"great_expectations", "pandas", "duckdb", "pyarrow"})


@pytest.mark.dagster
def test_each_expectation_is_an_asset_check(project):
    from patternops_dagster import load_definitions

    set_up(project, SMALL, ("column_to_exist", {"column": "kind"}))

    result = load_definitions(project.root).resolve_job_def("p").execute_in_process()

    found = {each.check_name: each.passed for each in result.get_asset_check_evaluations()}
    assert found == {"q__amount__between": False, "q__kind__exist": True}


def test_columns_of_different_types_are_not_compared(project):
    set_up(project, ("column_pair_values_to_be_equal", {"column_A": "amount", "column_B": "kind"}))

    assert "whose types differ" in project.error()


def test_rows_that_mostly_tolerates_count_towards_the_limit(project):
    set_up(project, (SMALL[0], SMALL[1] | {"mostly": 0.5}))
    project.pipeline(
        "s: {transform: 'select unnest([1, 50]) as amount', checks: {q: {suite: orders, on_fail: halt}}}",
        header="policy: {quarantine: {limit: 0}}",
    )

    assert "(q.amount.between: 1), over the limit" in project.error()


def test_only_rows_past_the_cursor_are_judged(project):
    total = ("column_sum_to_be_between", {"column": "amount", "max_value": 70})
    set_up(project, SMALL, total, acquire="incremental: {cursor: order_id}")
    project.complete()
    project.write("orders.csv", ORDERS + "5,70,web,eve@example.com\n")

    found = {each.name: each for each in project.complete()["s"].checks}

    assert found["q.amount.between"].detail == "1 of 1 judged rows break it"


def test_a_source_that_is_left_in_place_is_judged(project):
    set_up(project, (SMALL[0], SMALL[1] | {"mostly": 0.75}))
    project.pipeline(
        "s: {acquire: {object: orders.csv, copy: false}, checks: {q: {suite: orders, on_fail: halt}}}"
    )

    (check,) = project.complete()["s"].checks

    assert (check.passed, check.failed_rows) == (True, 1)
