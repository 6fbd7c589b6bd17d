"""The fields of Airflow's trigger form, checked by Airflow's own `Param`."""

import pytest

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
