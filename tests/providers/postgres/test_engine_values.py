"""Expression by expression and value by value, PostgreSQL answers as DuckDB does."""

import math
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Rows
from patternops_core.registry import providers
from patternops_core.sql import local_formats, nested
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import bind_query
from patternops_core.sql.build import cast, column, named, select
from patternops_core.sql.conversion import as_text, from_text, trimmed
from patternops_core.sql.measures import records
from tests.support.mixed_types import MixedTypes, comparable
from tests.support.postgres_engine import new_database

pytestmark = [pytest.mark.postgres, pytest.mark.xdist_group("postgres engine values")]

ROWS = {
    "id": [1, 2, 3, 4, 5],
    "i": [7, -7, 0, None, 125],
    "d": pa.array(map(Decimal, ["1.25", "-0.05", "0", "2.50", "99.99"]), pa.decimal128(12, 2)),
    "f": [2.5, -0.5, 0.0, None, 1234.5675],
    "s": ["Straße İΣ", "\xa0 a,b\\c%\n", "", None, "12.5"],
    "j": [
        r'{"a": 2.50, "b": {"c": "\u00e9\/"}, "l": [1, {"k": null, "t": "\u001f\\u001f"}], "0": true}',
        '{"a": "7", "a": 8, "a b": null}',
        "[1e21, 1e20, 1e-6, 1e-7, -0, 1e400, 0.1234567890123456789, 12345678901234567890123]",
        None,
        '{"a": null, "b": "c"}',
    ],
    "day": [date(2026, 1, 31), date(2021, 1, 3), date(1969, 12, 31), None, date(2024, 2, 29)],
    "at_": [
        *(datetime(2026, 3, 28, 23, 30, 1, 500, UTC), datetime(2026, 10, 25, 0, 30, tzinfo=UTC)),
        *(datetime(2026, 10, 25, 1, 30, tzinfo=UTC), None, datetime(1969, 7, 1, 12, 0, 59, 999999, UTC)),
    ],
}
EXPRESSIONS = r"""
    i / 0; f / i; i // -2; d // 2; f // 2; d % 0.3; f % 0.3; -i % 4; d * d * d; d + i; 2 ** i; -2 ** 2; i - -1
    coalesce(i, d); coalesce(f, d); nullif(d, 1.25); if(i > 0, 'a', s); case i when 7 then 1.5 else i end; null
    round(d, 1); round(d, -1); round(i, -1); round(f); round(f, 3); round(f, -2); floor(i); ceil(d); trunc(d)
    f::bigint; f::decimal(8, 3); d::int; try_cast(d as decimal(2, 1)); try_cast(d as decimal(2, 2))::text
    try_cast(s as int); try_cast(s as double); try_cast(s as date); try_cast(s as boolean); (i > 0)::int; i::boolean
    sqrt(f); ln(f); log2(f); sign(d); abs(i); i between 0 and d; i not in (7, null); i is not null; d = f
    substring(s, 0, 3); substring(s, -20, 13); substring(s, 3, -2); substring(s, -2, -3); substring(s from 2 for 2)
    split_part(s, '', 2); split_part(s, ',', -1); split_part(s, ',', 0); trim(s); trim(leading 'S' from s)
    upper(s); lower(s); s ilike 'STRAẞE%'; s not like '%\c%'; s similar to '.*5'; position('a' in s); s || i || d || f
    lpad(s, 3, '*'); concat_ws(null, s); concat(f, day, at_); ends_with(s, ''); hex(s); ascii(s); right(s, -2)
    regexp_matches(s, '%.$'); regexp_matches(s, '[^\d.]'); regexp_matches(s, '\bİ'); regexp_extract(s, '(\d+)\.(\d*)', 2)
    regexp_replace(s, '[a-e]+', '<\0>', 'g'); regexp_extract(s, 'x'); regexp_replace(s, '^\s*', '-')
    day + interval 1 month; at_ - interval '1 day'; at_ - interval 2 hour; at_ + interval (i) day; day < at_; day > '2024-01-01'
    date_trunc('week', at_); date_trunc('day', at_); date_trunc('hour', at_); date_trunc('month', day); at_::text
    date_diff('day', day, at_); date_diff('month', day, at_); date_diff('hour', day, at_); date_diff('year', at_, day)
    date_diff('week', day, date '2026-01-05'); date_diff('minute', at_::timestamp, timestamp '2026-01-01 00:00:30')
    date_diff('quarter', day, date '2026-04-01'); date_diff('second', at_, timestamptz '2026-01-01 00:00:00.4')
    date_trunc('minute', at_); date_trunc('second', at_); date_diff('minute', day, at_); string_split(s, '')
    string_split(s, ','); unnest([i, 2]); (select quantile_disc(d, 0.3) from t); at_ - interval 1 month
    millisecond(at_); epoch(day); dayname(day); last_day(at_); at_ at time zone 'CET'; day at time zone 'UTC'
    strftime(at_, '%-d %b %Y "%j" %I%p %f'); strftime(day, '%Y%m%d %A'); cast(at_::timestamp as time)
    sum(i) over (order by id) * d; count_if(i > 0) over (order by id); min(s) over (order by id desc)
    lag(d, 1, 0) over (order by id); max(i > 0) over (order by id); sum(d) over (order by i range 7 preceding)
    first_value(id) over (order by i desc nulls first); count(*) filter (where i > 0) over (); stddev(f) over (order by id)
    (select arg_max(s, i) from t); (select last(i order by id) from t); (select string_agg(i, '' order by id) from t)
    (select median(i) from t); (select list(s order by id) from t); (select count(distinct d) from t); i in (select d from t)
    round(2.675::double * id, 2); round(-1.005e0 * id, 2); round(f / 7, 17); f::decimal(38, 20); try_cast(' true' as boolean)
    avg(d + 0.1) over (order by id rows 2 preceding)::text; (select quantile_disc(n, 0.28) from (select a.id * 5 + b.id as n from t a, t b))
    timestamptz '2026-10-24 00:30:00Z' + interval (id) day; timestamptz '2027-07-01 00:30:00Z' - interval (247 + id) day
    list_contains(['', null], s); string_split(s, null); string_split(s, ',')[2]; string_split(s, ',')[-1]; date(at_)
    regexp_matches(s, '^[\d-.]+$'); extract(dow from day); count(*) over (order by day range 800 preceding)
    last_value(i ignore nulls) over (order by id); first_value(s ignore nulls) over (order by id rows between 3 following and 9 following)
    lag(f ignore nulls) over (order by id); lead(day, 1 ignore nulls) over (order by id); (select any_value(i order by id % 4) from t)
    (select percentile_cont(0.9) within group (order by i) from t); (select list(day order by id) from t)
    try_strptime((27 + id) || '/2/2024 8:05', '%d/%m/%Y %H:%M'); try_strptime(' ' || i || '  feb ' || (66 + id), '%-d %b %y')
    try_strptime((9 + id) || ':01:02.5 pm', '%I:%M:%S.%f %p'); try_strptime(id || '11', '%d%m%y'); strptime('May ' || id, '%B %d')
    j ->> 'a'; j -> 'a'; j -> 'b' ->> 'c'; j ->> '$.l[#-1]'; j -> 0; j ->> '$'; json_extract(j, '/0'); j -> '$."a b"'
    json_extract_string(j, 'a b'); json_type(j, '$.a'); json_keys(j); json_valid(s)
"""
QUERIES = """
    select * from t a full join (select id + 2 as id, d as e from t) b using (id)
    select * from (select id, i from t) natural left join (select i, s from t)
    select id, s from t union all by name select d, id from t
    select id from t union select i from t order by 1 desc limit 3 offset 1
    select i > 0 as id, sum(d) as d from t group by 1 having d > 1
    select i > 0 as up, count(*) as n from t group by cube (up) qualify rank() over (order by n) = 1
    select s, f, count(*) as n from t group by grouping sets ((s), (s, f), ())
    select distinct i > 0 as up from t qualify lag(id) over w > 1 window w as (order by id)
    select 'all' as what, count(*) as n from t where id < 0 group by all
    select a.* rename (s as words) from t a semi join t b on a.id = b.i + 14 or a.id = b.id + 3
    select id from t union select i from t intersect select 7
    select 'a b'::blob as b, 'x' || null as n
    select -id as id from t order by id + 0 limit 2
    select -id as id from t order by (id) limit 2
    with t as (select id * 2 as id from t), u(n) as (select id from t) select n from u where n not in (select 4)
    from t select "ID", s order by s desc, id limit 2
"""
REFUSED = """
    select a.id from t a, t b right join t c on b.id = c.i
    select a.id from t a asof join t b on a.id >= b.id
    select id from t order by id limit 50 percent
    select s collate nocase as s from t
    select id from t where s = 1
    select cast(f as real) as f from t
    select at_ + interval '1 day 2 hours' as later from t
    select regexp_replace(s, 'x*', '-', 'g') as s from t
    select count(distinct i) over () as n from t
    select columns('i.*') from t
    select count(t.*) as n from t
    select median(cast(i as decimal(9, 2))) as m from t
    select a.id from t a full join t b on a.id > b.id
    select distinct s from t order by id limit 1
    select count(*) over (order by i range 0.5 preceding) as n from t
    select count(*) over (order by i::decimal(38, 0) range 0.5 preceding) as n from t
    select string_agg(s, null) as s from t
    select 1.5 + null as n
    select lag(null, 1, 'a') over (order by id) as s from t
    select lag(i, 2 ignore nulls) over (order by id) as i from t
    select s -> '$.l[*]' as s from t
    select json_merge_patch(s, '{"a": null}') as s from t
    select strptime(s, '%Y %z') as s from t
"""
SPELT = """
    1; +1; -0; 1.; 1.00; 1.5; .5; .; 007; 1e3; 1E-2; 1e400; 1e-400; 1.005; 999.995; 9223372036854775807; 9223372036854775808
    1,234; 1.234,5; 1 234; (12.50); 12.50-; $1,234.50; 12 EUR; -€3; 1_0; 0x10; nan; yes; F; on; 1e22; 1e23; 123456789012345678
    2026-01-31; 2026-02-30; 0000-01-01; 2026-1-5; 2026-01-31T00:00; 2026-01-31 08:00:01.1234560; 2026-01-31T08:00Z
    2026-01-31 08:00:00 +01; 2026-01-31 08:00:00-0330; 2026-01-31 08:00:00 UTC; 2026-01-31 08:00:00UTC; 2026-01-31 08:00 Z
    2026-01-31T08:00+01:00; 2026-03-29 02:30:00; 2026-10-25 02:30:00; 31/01/2026; 01/02/2026 3:04 pm; 5.1.2026; 20260131
    Sat, 31st Jan 2026 08:00:00 GMT; September 5, 2026; 5-Sept-2026; 5 Janu 2026; 2026/1/5; 12:00 AM; 0:30 PM; 8:05; 24:00
    23:59:59,5; 1:02:03.25PM; {"a": [1, 2.50]}; [1,]; [,]; {a: 1}; "\\u0000"; NaN; null; "x
"""


def cases(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split("; ")]


@pytest.fixture(scope="module")
def backends(postgres_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    site, zone = Site(folder, folder), "Europe/Berlin"
    store = providers.create("store", "delta", {}, site)
    with (
        new_database(postgres_server) as url,
        closing(providers.create("engine", "postgres", {"url": url}, site).open(zone)) as own,
        closing(
            providers.create("engine", "duckdb", {"threads": 1}, site).open(store, folder, zone)
        ) as embedded,
    ):
        yield own, embedded


def answers(backends, columns, query_of):
    table = pa.table(columns)
    for backend in backends:
        query = query_of(backend.load(Rows(table.schema, table.to_batches)))
        staged = backend.stage(
            select(names := [name for name, _ in backend.describe(query)], backend.view(query, names))
        )
        rows = records(backend, select(names, staged))
        yield staged.columns, sorted(([comparable(each) for each in row.values()] for row in rows), key=str)


@pytest.mark.parametrize("expression", cases(EXPRESSIONS))
def test_an_expression_has_the_same_type_and_values(backends, expression):
    tree = parse_query(f"select id, {expression} as x from t", "p").tree

    found, expected = answers(backends, ROWS, lambda rows: bind_query(tree, {"p.t": rows}))

    assert found == expected


@pytest.mark.parametrize(
    "type_", ["integer", "decimal(5,2)", "float", "boolean", "date", "datetime", "timestamp", "time", "json"]
)
def test_text_is_read_as_the_same_values(backends, type_):
    text = trimmed(column("t"))

    def query_of(rows):
        tidy = select(["t", named(local_formats.tidied(text, type_), "tidy")], rows)
        conventions = (
            ".," if local_formats.is_number(type_) else () if type_ in ("boolean", "json") else ("dmy", "mdy")
        )
        ways = [
            column("t"),
            *(local_formats.standardised(column("tidy"), type_, each) for each in conventions),
        ]
        spelt = select(["t", *(named(way, f"w{at}") for at, way in enumerate(ways))], tidy)
        read = (
            as_text(from_text(column(f"w{at}"), type_, "Europe/Berlin"), type_) for at in range(len(ways))
        )
        return select(["t", *(named(each, f"r{at}") for at, each in enumerate(read))], spelt)

    (_, found), (_, expected) = answers(backends, {"t": cases(SPELT)}, query_of)

    assert [(own, other) for own, other in zip(found, expected, strict=True) if own != other] == []


@pytest.mark.parametrize("query", cases(QUERIES))
def test_a_query_has_the_same_columns_and_rows(backends, query):
    tree = parse_query(query, "p").tree

    found, expected = answers(backends, ROWS, lambda rows: bind_query(tree, {"p.t": rows}))

    assert found == expected


@pytest.mark.parametrize("query", cases(REFUSED))
def test_what_has_not_been_made_equal_is_refused(query):
    types = {"id": "integer", "i": "integer", "f": "float", "s": "text", "at_": "timestamp"}
    review = providers.resolve("engine", "postgres").review_sql

    ((_, message),) = review(parse_query(query, "p").tree, {"p.t": types}, {})

    assert "with the same meaning" in message


@pytest.mark.parametrize("steps", [["b", "c"], ["l", "1", "k"], ["a"]])
def test_nested_values_are_taken_out_and_left_out_alike(backends, steps):
    def query_of(rows):
        marked = select([named(cast(nested.with_marked_numbers(column("j")), "json"), "d")], rows)
        document = column("d")
        values = {
            "cell": nested.as_cell(nested.at(document, steps), numeric=True, decimal_mark=","),
            "rest": nested.as_json(nested.without(document, steps[:1] if "1" in steps else steps)),
            "unsafe": nested.may_lie_elsewhere(document, steps),
        }
        return select(map(named, values.values(), values), marked)

    others = [
        '{"B": {"c": 1}}',
        r'{"b": {"x": "1.5 \" 2e3", "c": 1.10, "y": [1.0]}, "z": 1E+2}',
        "null",
        "7.0",
    ]

    found, expected = answers(backends, {"j": ROWS["j"] + others}, query_of)

    assert found == expected


def test_floats_round_alike_where_they_are_close_to_a_half(backends):
    floats = [each / 2000 for each in range(-999, 3000, 2)]
    tree = parse_query("select f, round(f, 3) as fine, round(f * 10, 2) as coarse from t", "p").tree

    found, expected = answers(backends, {"f": floats}, lambda rows: bind_query(tree, {"p.t": rows}))

    assert found == expected


def test_floats_are_spelt_alike_so_that_they_hash_alike(backends):
    pick = Random(3)
    floats = [
        float(f"{pick.uniform(-9, 9):.{pick.randrange(17)}f}e{pick.randrange(-30, 30)}") for _ in range(3000)
    ]

    found, expected = answers(
        backends, {"f": floats}, lambda rows: select([named(as_text(column("f"), "float"), "x")], rows)
    )

    assert found == expected


def test_every_letter_changes_case_alike(backends):
    letters = [each for each in map(chr, range(1, 0x1F000)) if each.lower() != each.upper()]
    tree = parse_query("select s, lower(s) as l, upper(s) as u from t", "p").tree

    (_, found), (_, expected) = answers(
        backends, {"s": letters}, lambda rows: bind_query(tree, {"p.t": rows})
    )

    assert [(own, other) for own, other in zip(found, expected, strict=True) if own != other] == []


def test_values_of_every_arrow_type_arrive_alike(backends):
    columns = {
        "small": pa.array([1, None], pa.int8()),
        "huge": pa.array([2**64 - 1, 0], pa.uint64()),
        "single": pa.array([0.1, None], pa.float32()),
        "odd": [math.inf, math.nan],
        "bytes": [b"\0\xff", b""],
        "text": ['\\.\r\n"x",', ""],
        "coded": pa.array(["a", None]).dictionary_encode(),
        "fine": pa.array([1_000_000_999, None], pa.timestamp("ns")),
        "fine_zoned": pa.array([1_000_000_999, -999], pa.timestamp("ns", "UTC")),
        "zoned": pa.array([0, 1], pa.timestamp("s", "Asia/Kolkata")),
        "clock": pa.array([1, None], pa.time32("ms")),
        "nested": [{"a": [1, None], "b": 'é"'}, None],
        "listed": [["a", None, '"\\'], []],
    }

    found, expected = answers(backends, columns, lambda rows: select(columns, rows))

    assert found == expected


@pytest.mark.parametrize("type_", ["int", "double", "date", "timestamptz", "time", "boolean", "json"])
def test_a_failed_cast_shows_no_value(backends, type_):
    tree = parse_query(f"select cast(s as {type_}) as x from t", "p").tree

    with pytest.raises(TerminalError, match="could not be converted") as caught:
        next(answers(backends, {"s": ["hush"]}, lambda rows: bind_query(tree, {"p.t": rows})))

    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("call", ["s ->> 'a'", "json_keys(s)", "json_type(s)", "strptime(s, '%Y')"])
def test_text_that_cannot_be_read_is_not_shown(backends, call):
    tree = parse_query(f"select {call} as x from t", "p").tree

    with pytest.raises(TerminalError, match=r"not valid JSON|could not be converted") as caught:
        next(answers(backends, {"s": ['{"a": hush']}, lambda rows: bind_query(tree, {"p.t": rows})))

    assert "hush" not in str(caught.value)


class TestMixedTypes(MixedTypes):
    engine = "postgres"
