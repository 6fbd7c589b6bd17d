"""What Flink cannot run with DuckDB's meaning is refused, without a cluster."""

import pytest

from patternops_core.services.authoring.stage_tests import engine_for_tests
from tests.providers.flink.support import refusals
from tests.support.s3 import write_profile

ENGINE = {"type": "flink", "gateway": "http://127.0.0.1:8083", "cluster": "http://127.0.0.1:8081"}


@pytest.mark.parametrize(
    ("query", "what"),
    [
        ("select levenshtein(s, u) as n from t", "`levenshtein()`"),
        ("select [i, 1] as n from t", "a list of anything but texts"),
        ("select list_filter([s], lambda x: x is null) as n from t", "`list_filter()`"),
        ("select rank() over () as n from t", "`rank()` in no order"),
        ("select sum(i) over (order by i range 1 preceding) as n from t", "a RANGE with a distance"),
        ("select median(i) over () as n from t", "`median(integer)` over a window"),
        ("select id from t limit (select 1)", "a computed LIMIT"),
        ("select id from t order by id offset 1", "OFFSET without LIMIT"),
        (
            "select (select b.s from t b where b.id = t.i) as s from t",
            "a correlated subquery that is no aggregate",
        ),
        ("select id from t where i in (select i from t b where b.s = t.s)", "a correlated subquery under IN"),
        (
            "select id from t where exists (select 1 from t b where b.s = t.s limit 1)",
            "more than FROM and WHERE",
        ),
        ("select s from t group by s having max(i) in (select id from t)", "beside an aggregate"),
        ("select a.id from t a join t b on a.i in (select id from t)", "this subquery in a join"),
        ("select a.id from t a semi join t b on a.i = b.i right join t c on c.i = a.i", "SEMI JOIN before"),
        ("select distinct f from t order by f", "DISTINCT with this ORDER BY"),
        ("select a.id from t a anti join t b on a.i is not distinct from b.i", "this condition of ANTI JOIN"),
        ("select count(*) as n from t group by ()", "only empty sets"),
        ("select count(*) as n from t group by grouping sets ((), ())", "only empty sets"),
        ("select strftime(day, '%U') as w from t", "this format"),
    ],
)
def test_sql_is_refused(query, what):
    (message,) = refusals(query)

    assert what in message


def test_a_refusal_names_its_line_and_what_runs_on_the_worker_is_not_refused(project):
    write_profile(project, engine=ENGINE)
    project.pipeline("""
        a: {acquire: {object: a.csv}, columns: {memo: {type: text, mask: scrub}, name: text}}
        s:
          transform: |
            select name,
                   levenshtein(name, 'x') as n
            from a
    """)

    (function,) = project.problems()

    assert function.split(":")[0] == "7"
    assert "`levenshtein()` cannot run on this engine" in function


def test_a_stages_tests_run_on_the_embedded_engine(project):
    write_profile(project, engine=ENGINE)
    project.pipeline("s: {transform: select 1 as n}")

    assert engine_for_tests(project.plan().environment).type == "duckdb"


def test_an_address_with_a_password_is_refused(project):
    write_profile(project, engine=ENGINE | {"gateway": "http://ann:hunter2@127.0.0.1:8083"})
    project.pipeline("s: {transform: select 1 as n}")

    (problem,) = project.problems()

    assert "with no password" in problem
    assert "hunter2" not in problem
