"""Expression by expression and value by value, Flink answers as DuckDB does."""

import pyarrow as pa
import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.sql import local_formats
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import bind_query
from patternops_core.sql.build import column, named, select
from patternops_core.sql.conversion import as_text, from_text, trimmed
from patternops_core.sql.measures import records
from tests.providers.flink.support import TYPES, refusals
from tests.providers.postgres import test_engine_values as common
from tests.providers.postgres.test_engine_values import cases
from tests.support.mixed_types import MixedTypes, comparable
from tests.support.remote_engines import sessions_of

pytestmark = pytest.mark.flink

ZONE = "Europe/Berlin"
ROWS = common.ROWS | {
    "g": [float("nan"), float("inf"), -0.0, None, 2e23],
    "u": ["😀", "\uff21", "a ", "a", None],
}
EXPRESSIONS = r"""
    g = g; g <> f; g > f; g >= 1; g between 0 and g; greatest(g, f); least(g, i); nullif(g, g); sign(g); g in (0, 1); g = 0
    g::text; (f / 3e9)::text; (f * 1e13)::text; try_cast(g as bigint); try_cast(g as decimal(9, 1)); trunc(f); round(g, 1); -f
    u < 'ｱ'; u = 'a'; 'a' = 'a '; u in ('a', '😀'); greatest(u, 'ｱ'); case when id = 1 then 'a' else 'abc' end || '|'; u like '_'
    repeat(s, id - 2); replace(s, '', 'x'); translate(s, 'ßaa', 'xy'); left(s, i); right(s, i); substr(s, i); rpad(s, i::int, 'ab')
    s like 'S!t%' escape '!'; s || chr(0) || '\'; '\u0041"*/ \'';-- $x' || chr(10) || u; rtrim(s, '5-.]'); decode(encode(s)); strlen(s)
    regexp_matches(s, 'STRASSE', 'i'); regexp_extract(s, '\pL\p{Ll}'); regexp_replace(s, '(a)|(e)', '$1\2\01\\'); regexp_replace(u, '', '-', 'g')
    regexp_extract(s, '[[:punct:]]+.'); regexp_full_match(s, '.*', 's'); regexp_extract(s, '(?P<x>a)(z)?', 2); regexp_replace(s, '^.|a*', '-', 'g')
    at_ at time zone 'Australia/Lord_Howe'; at_::timestamp at time zone 'America/St_Johns'; (at_ - interval 900 year)::text
    to_timestamp(f); at_ + to_seconds(f); make_date(2020 + id, id, 28); microsecond(at_); week(at_); monthname(at_); day - id::int
    try_cast(id || ':5' || id as time); try_cast('2024-02-' || (27 + id) || ' 0' || id || ':00:00.1234569+05:3' || id as timestamptz)
    strftime(at_, '%d %b %y %j %I%p %f %a %%'); try_strptime(' ' || i || '  feb ' || (66 + id), '%d %b %y'); d * 100 = i; d > 0.004
    case when id > 9 then 1 // 0 else 2 end; case when s = '12.5' then s::double end; coalesce(id, s::bigint); -d; 0.1e0 + 0.2e0 = 0.3e0
    id = 1 or id = 2 or i is null; not (i = 7 or i = null); i <> 7 and i <> 0; (i > 0 and i < 0) is null; d <> 1.251; d = 1.251
    id::hugeint = d; id::hugeint <> d; d::decimal(38, 2) = 1.251; id::hugeint in (select d from t); -id::hugeint < d; (d * 0.0000000000000000000000000000001)::boolean
    count(*) over (partition by g); at_ + to_months(id::int - id::int); date_trunc('minute', at_ - interval 200 year); try_cast('2024-02-29T10:0' || id || 'Z' as timestamp)
    max(g) over (); min(g) over (); max(u) over (); rank() over (order by g desc); rank() over (order by u); sum(i) over () // 2
    lag(i, 1, id) over (order by id); lead(i, 2, -1) over (order by id); cume_dist() over (order by i); ntile(2) over (order by id)
    first_value(d) over (order by id rows between 1 following and 2 following); last_value(f) over (order by id); count(i) over (order by i)
    (select max(b.i) from t b where b.id < t.id); exists (select 1 from t b where b.i = t.i + 14); i > any (select id from t)
    (select count(*) from t b where b.i = t.i + 14); not exists (select 1 from t b where b.i is not distinct from t.i and b.id > 3)
    i in (select i from t where id < 0); i not in (select i from t where i > 0); i <> all (select 7); (select i from t where id = 9)
"""
QUERIES = """
    select upper(s) as u, f::text as t, i + 1 as n, count(*) as c from t group by 1, 2, 3 having i + 1 <> 8 order by 1
    select date_trunc('day', at_) as d, sum(i) + 1 as n from t group by all order by sum(i), 1 limit 3
    select distinct i + 1 as k from t order by k desc limit 2 offset 1
    select 1 as one, 'a' as a, count(*) as n from t group by 1, 2
    select id from t order by u desc limit 2 offset 1
    select id from t order by g, id limit 3
    select f * 2 as f from t group by t.f having f > 2 and f < 3
    select id from t order by g desc, id limit 2
    select g * 0 as z, count(*) as n from (select f as g from t) group by 1
    select distinct f * 0 as z from t
    select distinct on (g) id from t where id <> 2 order by g, id
    select count(*) as n, max(m) as m from (select max(s) as m from (select repeat('x', 30) || (a.id > 2) as k, case when b.id = 2 then 0 / (b.id - 2) else b.f end as z, a.s from t a, (from t union all from t) b) group by k, z)
    select g, s, grouping(g, s) as level, count(*) as n from t group by rollup (g, s)
    select grouping(f, i) as level, count(*) as n from t where id < 0 group by cube (f, i)
    select g, 'group by (' as a, rank() over (partition by g order by count(*)) as r from t group by 1 order by g limit 5
    select g is null as z, count(*) as n from t group by g is null
    select id from t group by id having sum(id) = 2.4
    select a.id, b.id as other from t a join t b on a.id::hugeint = b.d
    select distinct * from (select f * 0 as z from t)
    (select * from (select f * 0 as z from t)) union select 0
    select *, count(*) as n from (select f * 0 as z from t) group by z
    select a.id, b.id as other from t a join t b using (g)
    select distinct on (f * 0) id from t order by f * 0, g
    select sum(d::decimal(38, 30)) as total, avg(i::hugeint) as mean from t
    select min(u) as a, max(u) as b, max(g) as c, count(distinct f * 0) as n, avg(f) as m, string_agg(distinct s order by s) as j from t
    select sum(i) as a, avg(d) as b, stddev(f) as c, median(i) as e, string_agg(s) as f, bit_or(i) as g, count(*) as n from t where id < 0
    select a.id, b.id as other from t a join t b on a.d = b.f or a.d = b.i
    select a.id, b.id as other from t a left join t b on a.d = b.i
    select unnest(['a', null, '']) as s
    select 1 in (select id from t) as found where exists (select 1 from t)
    select id, row_number() over (partition by id) as n from t
    select i > 0 as up, sum(d) as total, sum(sum(d)) over () as whole from t group by 1 having count(*) < (select count(*) from t)
    select a.id from t a anti join t b on a.i = b.i and b.id > 1
    select a.id from t a semi join t b using (i) left join t c on c.id = a.id + 3 where c.id is null
    select id, row_number() over (order by 1) > 0 as r, sum(id) over (partition by 1) as s, rank() over (order by 'a') as k from t
    select id, lag(s) over (order by id) as a, lag(s, 2) over (order by id) as b, lead(day) over (partition by id % 2 order by id) as c, lead(i > 0) over (order by id) as d from t
    select a.id from t a anti join t b on a.id = b.id and b.i > 0
    select a.id from t a anti join t b on a.id = b.id and a.i > 0
    select a.id from t a anti join t b on a.id = b.id and a.i = 7
    select a.id from t a anti join t b on a.i = b.i + a.id - a.id
    select a.id from t a anti join t b on a.i = b.i
    select a.id from t a anti join t b on a.i > 0
    select a.id, b.id as o from t a full join t b on a.i is not distinct from b.i and a.s = b.s
    select a.id, b.id as o from t a left join t b on a.i is not distinct from b.i and a.id = b.id and a.s is not distinct from b.s
    select a.id, b.id as o from t a join t b on a.id = b.id and (a.i = b.i or (a.i is null and b.i is null))
    select id, max(3) over (order by id) as a, lag(5, 2, 9) over (order by i) as b, ntile(2) over (partition by i > 0 order by id) as c, min(7) over (partition by s) as d, ntile(3) over (order by d) as e, sum(id) over (order by f, id rows 1 preceding) as f, first_value(4) over (order by day) as g from t
    select id, max(k) over (order by id) as a, lag(k, 2) over (order by i) as b, min(m) over (partition by s) as d, count(m) over (order by d rows 3 preceding) as e from (select *, 3 as k, 8 as m from t)
    select id, lag(i, 2) over (order by id) as a, lead(i, 3) over (order by id desc) as b, lead(d) over (order by u) as c, lag(f, 4, 1) over (order by d) as e from t
    select id, ntile(2) over (order by id) as a, ntile(4) over (order by id desc) as b, sum(id) over (order by u rows between 1 preceding and 3 following) as c, sum(id) over (order by d rows 2 preceding) as e from t
    select id, rank() over (order by k) as r from (select id, 1 as k from t)
    select i > 0 as up, rank() over (order by count(*)) as r from t group by 1
    select a.id from t a anti join t b on a.id > b.id and a.i <> b.i and b.s is not null
    select id, sum(id) over (order by k) as r, lag(k) over (order by k) is null as z from (select id, 1 as k from t where id = 1)
    select id from t a where exists (select 1 from t c where c.id = a.id + 1 and exists (select 1 from t d where d.id = c.id + 1))
    select id from t a where not exists (select 1 from t b where (b.i = a.i or (a.i is null and b.i is null)) and b.id > 3)
    select id, (select count(*) from t b where b.id < a.id and b.i is not null) as n, (select sum(b.d) + 1 from t b where b.s = a.s) as m from t a
    select a.id, b.k from t a left join (select id, coalesce(s, 'n') as k from t where id > 3) b on a.id = b.id
    select max(null) as a, count(null) as b, sum(null) as c, min('x') as d, sum(1) as e, avg(2.5) as f from t
    select id from t qualify row_number() over (order by i desc) <= 2
    select * from (values (1, 'a', 1.5, null), (2, 'abc ', 22.25, null), (null, null, null, null)) v(a, b, c, d)
    select s, sum(d) as x, string_agg(u order by id) as y, median(i) as m, stddev(i) as v from t group by rollup (s)
    select id, u from t where u = 'a' and u <> 'a '
    select id, i not in (select i from t where id < 4) as a, f > all (select g from t where id = 3) as b, s < any (select u from t) as c from t
"""


@pytest.fixture(scope="module")
def backends(engine, tmp_path_factory):
    with sessions_of(tmp_path_factory.mktemp("values"), {"engine": engine}, ZONE) as both:
        yield both


@pytest.fixture(scope="module")
def tables(backends):
    table = pa.table(ROWS)
    staged = [each.stage(select(ROWS, each.load(Rows(table.schema, table.to_batches)))) for each in backends]
    assert staged[0].columns == TYPES
    return staged


def answers(backends, tables, sql):
    for backend, table in zip(backends, tables, strict=True):
        query = bind_query(parse_query(sql, "p").tree, {"p.t": table})
        rows = backend.view(query, [name for name, _ in backend.describe(query)])
        if backend is backends[1]:  # DuckDB would stream a view in UTC.
            rows = backend.stage(select(rows.columns, rows))
        found = records(backend, select(rows.columns, rows))
        yield rows.columns, sorted(([comparable(each) for each in row.values()] for row in found), key=str)


def accepted(texts, template="{}"):
    return [each for each in texts if not refusals(template.format(each))]


def lines():
    """A job is slow to start, so each takes a line of expressions."""
    own = [cases(line) for line in EXPRESSIONS.strip().splitlines()]
    shared = (
        accepted(cases(line), "select {} as x from t") for line in common.EXPRESSIONS.strip().splitlines()
    )
    return [*own, *filter(None, shared)]


@pytest.mark.parametrize("expressions", lines(), ids=lambda each: each[0])
def test_expressions_have_the_same_types_and_values(backends, tables, expressions):
    items = ", ".join(f"{each} as x{at}" for at, each in enumerate(expressions))

    found, expected = (
        {text: (types[f"x{at}"], [row[at + 1] for row in rows]) for at, text in enumerate(expressions)}
        for types, rows in answers(backends, tables, f"select id, {items} from t")
    )

    assert found == expected


@pytest.mark.parametrize("query", [*cases(QUERIES), *accepted(cases(common.QUERIES) + cases(common.REFUSED))])
def test_a_query_has_the_same_columns_and_rows(backends, tables, query):
    found, expected = answers(backends, tables, query)

    assert found == expected


@pytest.mark.parametrize("text", ["+-1", "1e1_0", "nan(1)"])
def test_a_rare_float_that_duckdb_reads_fails_and_is_not_null(backends, tables, text):
    with pytest.raises(TerminalError, match="may read otherwise than DuckDB"):
        next(answers(backends, tables, f"select try_cast('{text}' as double) as x from t"))


@pytest.mark.parametrize(
    "type_", ["integer", "decimal(5,2)", "float", "boolean", "date", "datetime", "timestamp", "time", "json"]
)
def test_text_is_read_as_the_same_values(backends, type_):
    conventions = (
        ".," if local_formats.is_number(type_) else () if type_ in ("boolean", "json") else ("dmy", "mdy")
    )

    def query_of(rows):
        tidy = select(["t", named(local_formats.tidied(trimmed(column("t")), type_), "tidy")], rows)
        ways = [
            column("t"),
            *(local_formats.standardised(column("tidy"), type_, each) for each in conventions),
        ]
        spelt = select(["t", *(named(way, f"w{at}") for at, way in enumerate(ways))], tidy)
        read = (as_text(from_text(column(f"w{at}"), type_, ZONE), type_) for at in range(len(ways)))
        return select(["t", *(named(each, f"r{at}") for at, each in enumerate(read))], spelt)

    (_, found), (_, expected) = common.answers(backends, {"t": cases(common.SPELT)}, query_of)

    assert [(own, other) for own, other in zip(found, expected, strict=True) if own != other] == []


class TestMixedTypes(MixedTypes):
    engine = "flink"
