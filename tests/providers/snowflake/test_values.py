"""What is spelt out for Snowflake at length gives DuckDB's values, also in the corners."""

import pytest

from patternops_core.testing.conformance.bench import Bench
from tests.support.snowflake import account, engine, faults_of  # noqa: F401

pytestmark = [pytest.mark.snowflake, pytest.mark.xdist_group("snowflake")]

_TEXTS = [
    "12", " 1.5 ", "-2.5", "1e3", "99999999999999999999", "a]b^c-d\\e", "it's", "ΟΔΟΣ ß", "2024-10-27 02:30:00", "2024-02-30",
    "2024-03-31T02:30:00.25-0330", "2024-01-01 10:00Z", "true", "[1, {}]",
]  # fmt: skip
_QUERY = r"""
    select id, try_cast(t as integer) as whole, try_cast(t as decimal(4,1)) as exact, try_cast(t as boolean) as truth,
        try_cast(t as date) as day, try_cast(t as timestamptz) as instant, cast(try_cast(t as json) as text) as doc,
        substr(t, id - 5, 4) as ahead, substr(t, 4, -id) as back, right(t, -2) as rest, lower(t) as quiet, upper(t) as loud,
        regexp_replace(t, '[\]^\\-]', '.', 'g') as marks, regexp_replace(t, '(?:\d)(\d)', '<\1\0>') as once,
        regexp_extract(t, '(?:[a-z])(\W)', 1) as sign, regexp_matches(t, '^\d+?$|\\') as digits, t like '%\%' as slash,
        (id - 3) / (id % 3) as ratio, sqrt(id - 2) as root, cast(id / 2 as integer) as even, round(id * 55, -1) as tens,
        exists (select 1 from s b where b.id = s.id + 1 and b.t like '2%') or id = 1 as followed,
        nullif(id, 2) in (select id + 5 from s) as later, id not in (select nullif(id, 3) from s) as unsure,
        cast('2024-01-01T10:00:0' || id % 10 || '-03:30' as timestamp) as wall, regexp_matches(t, '^[[:word:]]+$') as word,
        case when t ~ '.*' then try_cast(t as timestamptz) end as matched
    from s
"""
_SPELT = """id,day,clock,at_,amount
1,31st Jan 2024,12:05 AM,"Wed, 31 January 2024 8:05 PM",($1.50)
2,"Sept 1, 2024",1:05:09.5 pm,20240229,"1,234.50 USD"
3,2024/2/9,13:05 PM,1.2.2024 10:00 +01:00,€5€
4,30 Feb 2024,9:05,13/01/2024 10:00 GMT,7-
"""


def test_expressions_and_local_formats(account, tmp_path):  # noqa: F811
    columns = {"id": "integer", "day": "date", "clock": "time", "at_": "timestamp", "amount": "decimal(8,2)"}
    stages = {
        "s": {"acquire": {"object": "a.csv"}, "columns": {"id": "integer", "t": "text"}},
        "computed": {"transform": _QUERY},
        "spelt": {"acquire": {"object": "b.csv"}, "columns": columns},
    }
    outcomes = []
    for name, profile in {"own": {"engine": account.options()}, "embedded": {}}.items():
        bench = Bench(tmp_path / name, profile)
        bench.write(
            "p/a.csv", "id,t\n" + "".join(f'{number},"{text}"\n' for number, text in enumerate(_TEXTS))
        )
        bench.write("p/b.csv", _SPELT)
        plan = bench.plan("p", stages)
        results = bench.run(plan)
        assert [each.error for each in results.values()] == [None] * 3
        outcomes.append([bench.outcome(plan, results[stage]) for stage in ("computed", "spelt")])

    for own, embedded in zip(*outcomes, strict=True):
        assert own["rows"] == embedded["rows"]
        assert own == embedded
    assert [len(each["rows"]) for each in outcomes[0]] == [len(_TEXTS), 2]


@pytest.mark.parametrize(
    "sql",
    [
        "select strftime(a, 'x')",
        "select count(a) filter (where b)",
        "select a is true",
        "select [1]",
        "select regexp_like(a, '(?:b)')",
        "select regexp_like(a, 'b+?')",
    ],
)
def test_the_front_notices_what_only_the_emulator_takes(sql):
    assert faults_of(sql)


def test_a_float_as_text_is_refused_in_the_run_if_its_type_was_not_declared(project, engine):  # noqa: F811
    project.write("in.csv", "x\n1e-7\n")
    project.pipeline("""
        s: {acquire: {object: in.csv}}
        t: {transform: "select concat(x * 1e0, '%') as y from s"}
    """)

    assert project.plan()
    assert "a float as text cannot run on this engine" in project.error("t")


def test_the_front_notices_ddl_in_a_transaction(account):  # noqa: F811
    account.rows("begin", "create table t (n int)", "rollback")

    assert account.faults == ["DDL in a transaction: create table t (n int)"]
    account.faults.clear()
