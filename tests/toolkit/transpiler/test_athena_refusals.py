"""What Athena cannot do with DuckDB's meaning is refused at validation, which reaches no server."""

import pytest

from tests.support.s3 import write_profile

ENGINE = {"type": "athena", "database": "work"}
STORE = {"type": "delta", "path": "s3://lake/store"}
SOURCE = "t: {acquire: {object: a.csv}, columns: {id: integer, s: text, day: date, j: json}}\n"


def test_a_refusal_names_its_line_and_what_runs_on_the_worker_is_not_refused(project):
    write_profile(project, engine=ENGINE, store=STORE)
    project.pipeline("""
        s:
          transform: |
            select 'a' as word, 'b' as memo,
                   levenshtein(word, 'b') as distance
          columns:
            word: {type: text, pattern: '(?m)^a$'}
            memo: {type: text, mask: scrub}
    """)

    assert [each.partition(" cannot run on this engine")[0] for each in project.problems()] == [
        "6:14: `levenshtein()`",
    ]


@pytest.mark.parametrize(
    ("sql", "what"),
    [
        (
            "with recursive r(n) as (select 1 union all select n + 1 from r where n < 20) select n from r",
            "ten steps",
        ),
        ("select j ->> 'a' as a from t", "j ->>"),
        ("select regexp_replace(s, 'x*|^', '-', 'g') as s from t", "can match nothing"),
        ("select regexp_matches(s, 'σ', 'i') as s from t", "ignoring the case"),  # noqa: RUF001
        ("select id % 2 as k, count(*) as n from t group by rollup (k)", "a computed key of ROLLUP"),
        ("select lag(id, -1) over (order by id) as n from t", "from 0 up"),
        (
            "select count(*) over (order by day range 3 preceding) as n from t",
            "a RANGE over anything but numbers",
        ),
        (
            "select day + case when id > 1 then interval 1 day else interval 2 day end as d from t",
            "an interval in this place",
        ),
        ("select unnest([1, 2]) as k, count(*) as n from t", "beside a grouping"),
        ("select (select max(b.id + a.id) from t b) as n from t a", "anywhere but in the WHERE"),
        (
            "select (select b.id from t b where b.id > a.id order by 1 limit 1) as n from t a",
            "picks among its rows",
        ),
        ("select id > all (select b.id from t b where b.s = a.s) as n from t a", "under ANY or ALL"),
    ],
)
def test_sql_that_would_mean_something_else_is_refused(project, sql, what):
    write_profile(project, engine=ENGINE, store=STORE)
    project.pipeline(f'{SOURCE}s: {{transform: "{sql}"}}')

    (found,) = project.problems()

    assert found.startswith("4:")
    assert what in found


@pytest.mark.parametrize(
    ("profile", "problem"),
    [
        ({"engine": ENGINE}, "cannot reach a disk; give `store` an `s3://` path"),
        ({"engine": ENGINE, "store": {"type": "delta", "path": "data"}}, "cannot reach a disk"),
        ({"engine": {"type": "athena"}, "store": STORE}, "`database`"),
        ({"engine": ENGINE | {"database": 'a"b'}, "store": STORE}, "database"),
        ({"engine": ENGINE | {"access_key": "a"}, "store": STORE}, "give both `access_key` and `secret_key`"),
    ],
)
def test_a_wrong_profile_is_refused(project, profile, problem):
    write_profile(project, **profile)
    project.pipeline("s: {transform: select 1 as n}")

    (found,) = project.problems()

    assert problem in found


def test_a_store_that_turns_out_to_be_a_disk_fails_the_stage(project, monkeypatch):
    monkeypatch.setenv("STORE", "data")
    write_profile(project, engine=ENGINE, store={"type": "delta", "path": "${env:STORE}"})
    project.pipeline("s: {transform: select 1 as n}")

    assert "Athena reaches only a store in S3" in project.error()


def test_the_tests_of_a_stage_run_on_the_embedded_engine(project):
    write_profile(project, engine=ENGINE, store=STORE)
    project.pipeline(
        f"{SOURCE}s: {{transform: select id + 1 as n from t, tests: {{adds: {{given: {{t: [{{id: 1}}]}}, expect: [{{n: 2}}]}}}}}}"
    )

    assert "adds" in project.cli("test", ".").stdout
