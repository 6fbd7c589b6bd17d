"""Parameters as Dagster's run config."""

from decimal import Decimal

import dagster as dg
import pytest

from patternops_dagster import load_definitions

pytestmark = pytest.mark.dagster

LONG = 9007199254740993


def job_with(project, declared):
    project.pipeline("s: {transform: select $x as x}", header=f"parameters:\n  x: {declared}")
    return load_definitions(project.root).resolve_job_def("p")


def config(value):
    return {"resources": {"p_parameters": {"config": {"x": value}}}}


@pytest.mark.parametrize(
    ("type_", "given", "stored"),
    [
        ("decimal(8,2)", 1.5, Decimal("1.5")),
        ("decimal(8,2)", 2, Decimal(2)),
        ("decimal(38,20)", "1.23456789012345678901", Decimal("1.23456789012345678901")),
        ("integer", 7, 7),
        ("integer", LONG, LONG),
        ("integer", {"exact": "1000000000000000000"}, 10**18),
        ("json", {"a": [1.5, 2]}, '{"a": [1.5, 2]}'),
    ],
)
def test_a_value_is_used_exactly(project, type_, given, stored):
    assert job_with(project, type_).execute_in_process(config(given)).success
    assert project.column("from p.s") == [stored]


@pytest.mark.parametrize(
    ("type_", "given", "fix"),
    [
        ("decimal(38,20)", 1.2345678901234567, "in quotes"),
        ("decimal(38,0)", 12345678901234567000, "in quotes"),
        ("integer", LONG - 1, '{exact: "123"}'),
        ("json", {"ids": [12345678901234567000]}, "in quotes"),
        ("json", {"rate": 1.2345678901234567}, "in quotes"),
    ],
)
def test_a_number_that_may_have_been_rounded_is_refused_and_recorded(project, type_, given, fix):
    assert not job_with(project, type_).execute_in_process(config(given), raise_on_error=False).success

    (record,) = project.history()
    assert record.status == "failed"
    assert fix in record.stages["s"].error


@pytest.mark.parametrize(
    ("type_", "given"),
    [("integer", "many"), ("integer", 1.5), ("date", 20260101), ("time", 45000), ("timestamp", True)],
)
def test_the_schema_refuses_a_value_of_the_wrong_kind(project, type_, given):
    with pytest.raises(dg.DagsterInvalidConfigError):
        dg.validate_run_config(job_with(project, type_), config(given))


@pytest.mark.parametrize(
    ("type_", "default", "shown", "stored"),
    [
        ("decimal(38,20)", "1.23456789012345678901", "1.23456789012345678901", "1.23456789012345678901"),
        ("integer", "7", 7, "7"),
        ("integer", LONG, {"exact": str(LONG)}, str(LONG)),
        ("text", "shop", "shop", "shop"),
        ("text", "007", "007", "007"),
        ("date", "2026-01-01", "2026-01-01", "2026-01-01"),
        ("text", "NO", None, "NO"),
        ("text", "1e5", None, "1e5"),
        ("time", "12:30:00", None, "12:30:00"),
        ("float", "0.0000001", None, "1e-07"),
    ],
)
def test_a_default_is_shown_only_in_a_form_that_the_launchpad_keeps(project, type_, default, shown, stored):
    job = job_with(project, f'{{type: "{type_}", default: "{default}"}}')

    assert dg.validate_run_config(job)["resources"]["p_parameters"]["config"].get("x") == shown
    assert job.execute_in_process().success
    assert list(map(str, project.column("from p.s"))) == [stored]


def test_force_recomputes_a_stage_that_would_be_reused(project):
    project.pipeline("s: {transform: select 1 as x}")
    job = load_definitions(project.root).resolve_job_def("p")

    for given in ({}, {"resources": {"p_parameters": {"config": {"_force": True}}}}, {}):
        assert job.execute_in_process(given).success

    assert [each.stages["s"].reused for each in project.history()] == [True, False, False]
