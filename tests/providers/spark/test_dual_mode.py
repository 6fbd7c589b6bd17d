"""A transform with both SQL and a `dataframe` function, on Spark."""

import pytest

from patternops_core.services.authoring.stage_tests import run_tests
from tests.support.project import REPOSITORY
from tests.support.s3 import write_profile
from tests.support.spark import MARKS, local_engine, remote_engine
from tests.test_docs import BLOCK

pytestmark = MARKS

STAGES = """
    people:
      acquire: {object: in.csv}
      columns: {id: integer, name: text, email: {type: text, class: pii}}
    s:
      transform:
        sql: select id, levenshtein(name, $like) as distance from people
        dataframe: frames:work
      checks: {near: distance < 3}
      tests: {one: {given: {people: [{id: 1, name: anne}]}, expect: [{distance: 1}]}}
"""
RIGHT = "people.select(F.levenshtein('name', F.lit(context.parameters['like'])).alias('distance'), 'id')"


def dual(project, result, engine=local_engine):
    write_profile(project)
    project.write("in.csv", "id,name,email\n1,anne,a@x.org\n2,bartholomew,b@x.org\n3,ann,\n")
    project.pipeline(STAGES, header="parameters: {like: {type: text, default: ann}}")
    project.complete(stages=["people"])
    body = f"def work(context):\n    people = context.inputs['people']\n    return {result}\n"
    project.write("frames.py", f"from pyspark.sql import functions as F\n{body}")
    write_profile(project, engine=engine())


@pytest.mark.parametrize("engine", [local_engine, remote_engine])
def test_the_function_runs_in_the_place_of_sql_that_spark_lacks_and_passes_the_gate(project, engine):
    dual(project, RIGHT, engine)

    project.complete(stages=["s"])

    write_profile(project)
    assert project.rows("select * from p.s order by id") == [(1, 1), (3, 0)]
    assert project.rows("select id, _reasons from p.s__quarantine") == [("2", ["near"])]


@pytest.mark.parametrize(
    ("result", "error"),
    [
        ("people", "`frames:work` gives `id`, `name`, and the SQL `id`, `distance`"),
        ("people.collect()", "`frames:work`: it gave list, not a Spark DataFrame"),
        (
            "people.select('email')",
            "`frames:work` failed at frames.py:4: Spark failed with UNRESOLVED_COLUMN",
        ),
        ("int(people.first().name)", "raised ValueError at frames.py:4 (its message is withheld"),
        ("people.selectExpr('id', 'int(name) as distance')", "a value could not be converted"),
    ],
)
def test_a_faulty_function_is_named_and_no_value_is(project, result, error, capfd):
    dual(project, result)

    found = project.error(stages=["s"])

    assert error in found
    assert "anne" not in f"{found} {capfd.readouterr()}"


@pytest.mark.parametrize(
    ("result", "failures"),
    [
        (RIGHT, []),
        (
            "people.selectExpr('id', '2 as distance')",
            ["missing row: {id: 1, distance: 1}", "unexpected row: {id: 1, distance: 2}"],
        ),
        (
            "people.selectExpr('id', '1.0 as distance')",
            ["`distance` is decimal(2,1), not integer; cast it, or declare it under `columns`"],
        ),
    ],
)
def test_a_test_compares_the_two(project, result, failures):
    dual(project, result)

    (verdict,) = run_tests([project.plan()])

    assert (verdict.failures, verdict.note) == (
        [f"`frames:work` differs from the SQL: {each}" for each in failures],
        None,
    )


def test_the_example_in_the_docs_gives_the_same_rows_both_ways(project):
    for _, text in BLOCK.findall((REPOSITORY / "docs/reference/spark.md").read_text()):
        if text.startswith("# "):
            project.write(text.split()[1], text)
    write_profile(project, engine=local_engine())

    (verdict,) = run_tests([project.plan("orders")])

    assert (verdict.failures, verdict.note) == ([], None)
