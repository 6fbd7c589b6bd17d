"""What would fail in a run on an engine, or give other rows there, is refused at validation."""

import pytest

from patternops_core.sql.analysis import parse_query
from patternops_core.toolkit.transpiler.dialects import databricks
from patternops_core.toolkit.transpiler.dialects.athena import compiler as athena
from patternops_core.toolkit.transpiler.dialects.flink import compiler as flink
from patternops_core.toolkit.transpiler.dialects.postgres import compiler as postgres
from patternops_core.toolkit.transpiler.dialects.snowflake import compiler as snowflake
from patternops_core.toolkit.transpiler.dialects.spark import compiler as spark

COLUMNS = {"id": "integer", "m": "integer", "tag": "text", "day": "date", "ratio": "float"}
ON_BOTH = {
    "select regexp_matches(tag, '[[:^alpha:]]') from t": "a class like",
    "select regexp_extract(tag, '(?:a)(b)', 2) from t": "that the pattern lacks",
    "select quantile_disc(m, -0.3) from t": "computed or negative",
    "select quantile_cont(m, 1 / 4) from t": "computed or negative",
    "select nth_value(m, 0) over (order by id) from t": "a place before the first",
    "select sum(m) over (order by id rows between 2 following and 1 following) from t": "ends before",
}
ON_SPARK = {
    "select lag(m) over (order by id rows 1 preceding) from t": "a window frame for `lag()`",
    "select count(*) from t group by ()": "`()` as a key",
    "select rank() over (order by m) from t group by rollup (m) having m > 1": "HAVING of a ROLLUP",
    "select unnest(string_split(tag, ',')) from t qualify rank() over (order by id) = 1": "beside QUALIFY",
    "select unnest(string_split(tag, ',')) as u, upper(u) from t": "used again by its name",
    "select (select sum(b.m * a.m) from t b) from t a": "in or beside a subquery's aggregate",
    "select (select max(k) + m from (select 1 as k) b) from t": "in or beside a subquery's aggregate",
    "select (select max(m) from t b where b.tag = a.tag) from t a group by tag": "beside an aggregate",
    "select 1 from t a join t b on b.id = (select max(id) from t c where c.m = a.m)": "a join's condition",
    "select 1 from t a where exists (select 1 from t where exists (select a.m))": "two queries up",
    "with recursive r(k) as (select 1 union all select max(k) from r) select k from r": "a recursive CTE",
}
ON_SNOWFLAKE = {
    "select concat(ratio, '%') from t": "a float as text",
    "select string_agg((ratio), ',' order by id) from t": "a float as text",
    "select tag || ratio from t": "a float as text",
    "select ratio::text from t": "a float as text",
    "select unhex(tag) from t": "`unhex()`",
    "select tag ilike 'Aa' escape 'A' from t": "a letter as the ESCAPE",
    "select sum(m) in (select id from t) from t": "seeking an aggregate",
    "select sum(m) over (order by day range 1 preceding) from t": "a RANGE of days",
}


def refusals(engine, sql):
    return [message for _, message in engine.review_sql(parse_query(sql, "p").tree, {"p.t": COLUMNS}, {})]


@pytest.mark.parametrize(
    ("engine", "cases"),
    [(spark, ON_BOTH | ON_SPARK), (snowflake, ON_BOTH | ON_SNOWFLAKE)],
    ids=["spark", "snowflake"],
)
def test_it_is_refused(engine, cases):
    for sql, cause in cases.items():
        assert [cause in each for each in refusals(engine, sql)] == [True], sql


@pytest.mark.parametrize("engine", [spark, snowflake], ids=["spark", "snowflake"])
def test_what_only_looks_like_it_is_taken(engine):
    for sql in (
        "select (select count(*) from t b where b.id < a.id), sum(m) over () from t a",
        "select sum((select max(m) from t b where b.id = a.id)) from t a group by tag",
        "select 1 from t a where exists (select 1 from (select * from t b where b.m = a.m) x)",
        "select string_agg(tag, ',' order by ratio), sum(m) in (1, 2) from t",
        "select sum(m) over (order by id range between 2 preceding and 1 preceding) from t",
    ):
        assert refusals(engine, sql) == [], sql


@pytest.mark.parametrize("engine", [athena, databricks, flink, postgres, snowflake, spark])
@pytest.mark.parametrize(
    "call",
    [
        "coalesce([count(*)], 'a')",
        "coalesce(string_split(tag, ','), 'a')",
        "try_strptime(tag, [])",
        "strptime(tag, [])",
        "strftime(day, 2)",
        "nth_value(m) over (order by id)",
        "grouping()",
    ],
)
def test_a_call_with_the_wrong_arguments_is_refused_where_it_stands(engine, call):
    sql = f"select 1, {call} from t"

    ((offset, message),) = engine.review_sql(parse_query(sql, "p").tree, {"p.t": COLUMNS}, {})

    assert "cannot run on this engine" in message
    assert sql.index(call) <= offset < sql.index(" from t")


def test_snowflake_refuses_a_text_in_the_place_of_a_list_column():
    tables = {"p.t": {"reasons": "list(text)"}}
    tree = parse_query("select coalesce(reasons, 'a') from t", "p").tree

    ((_, message),) = snowflake.review_sql(tree, tables, {})

    assert "a cast from text to list(text)" in message
