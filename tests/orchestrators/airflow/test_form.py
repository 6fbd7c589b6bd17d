"""The fields of Airflow's trigger form, checked by Airflow's own `Param`."""

from collections import defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from patternops_airflow import build_dag
from patternops_airflow.parameters import form_fields
from patternops_core.definition.types import parse_value

pytestmark = pytest.mark.airflow

TEXTS = [
    *(
        "",
        ".",
        "abc",
        "1,5",
        "0",
        "-7",
        " +7 ",
        "7.0",
        "0099.50",
        "100",
        "1.234",
        ".5",
        "5.",
        "1e1",
        "1.5000",
    ),
    *("08:00", "24:00", "08:00:59.5", "2026-01-31", "31/01/2026", "2026-01-31 08:00", "2026-01-31T08:00:00Z"),
    "2026-01-31T08:00+02:00",
]


def takes(convert, *arguments):
    try:
        convert(*arguments)
    except ValueError:
        return False
    return True


def field(project, type_):
    project.pipeline("s: {transform: select $x as x}", header=f"parameters: {{x: '{type_}'}}")
    return form_fields(project.plan())["x"]


@pytest.mark.parametrize(
    "type_", ["integer", "decimal(4,2)", "date", "time", "datetime", "timestamp", "text"]
)
def test_the_form_takes_the_same_texts_as_the_core(project, type_):
    param = field(project, type_)

    assert [each for each in TEXTS if takes(param.resolve, each)] == [
        each for each in TEXTS if takes(parse_value, each, type_)
    ]


@pytest.mark.parametrize(
    ("type_", "good", "bad"),
    [("decimal(4,2)", 1.5, 100), ("integer", 2**63 - 1, 2**63), ("integer", -3, 1.5)],
)
def test_conf_may_give_a_number_within_the_types_range(project, type_, good, bad):
    assert [takes(field(project, type_).resolve, each) for each in (good, bad)] == [True, False]


def test_force_recomputes_a_stage_that_would_be_reused(project):
    dag = build_dag(project.pipeline("s: {transform: select 1 as x}"))

    def is_reused(run_id, conf):
        run = SimpleNamespace(dag_id="p", run_id=run_id, run_type="manual", conf=conf, logical_date=None)
        run.run_after = datetime.now(UTC)
        context = {"dag": dag, "dag_run": run, "params": dag.params.dump() | conf}
        context |= {"ti": SimpleNamespace(max_tries=0, try_number=1), "outlet_events": defaultdict(Mock)}
        return dag.get_task("s").execute(context)["reused"]

    assert [is_reused("a", {}), is_reused("b", {"_force": True}), is_reused("c", {})] == [False, False, True]
