"""A query gives what DuckDB itself gives for it, though it is parsed and written again on its way."""

import runpy

import duckdb
import pytest

from patternops_core.sql import dialect
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import bind_query
from patternops_core.sql.dialect import as_written

ROWS = """(values (1, 1, 'a-B c', date '2024-01-31', [3, 1], 1.25), (2, null, 'é', date '2024-03-03', [2], -2.5),
    (3, 7, null, null, [], 0.5)) t(id, n, s, d, l, x)"""
EXPRESSIONS = r"""
    lag(n ignore nulls) over (order by id)
    last_value(n ignore nulls) over (order by id rows between unbounded preceding and current row)
    first_value(n respect nulls) over (order by id desc)
    nth_value(n, 2 ignore nulls) over (order by id rows between unbounded preceding and unbounded following)
    sum(n) over (order by id range between 1 preceding and 1 following exclude current row)
    rank() over (order by n desc)
    rank() over (order by n nulls first)
    rank() over (order by n desc nulls first)
    percentile_cont(0.5) within group (order by x)
    percentile_disc(0.25) within group (order by x desc)
    mode() within group (order by id % 2)
    string_agg(s, '|' order by id desc)
    string_agg(distinct s, '|' order by s)
    listagg(s, ',' order by id)
    array_agg(n order by id)
    list(distinct id % 2 order by id % 2)
    arg_max(s, id) || arg_min(s, id)
    max_by(id, x, 2)
    count(*) filter (where n > 1) + count(distinct n) + count_if(x > 0)
    sum(distinct id % 2) + median(x) + quantile_cont(x, 0.1)
    bool_and(n > 0)
    any_value(n order by id)
    corr(id, x)
    date_add(d, 1)
    date_trunc('week', d)
    date_diff('month', d, date '2025-01-01')
    date_part('dow', d) + extract(isodow from d) + extract('epoch' from d)
    d + interval 1 month
    d - interval '1 year 2 days'
    d + interval (id) day
    d + interval '2' week
    strftime(d, '%-d %b %y %j')
    strptime('01/02/2024', '%d/%m/%Y')
    (d::timestamp at time zone 'Asia/Tokyo')::text
    time_bucket(interval 2 week, d)
    id / 2 + id // 2 + id % 2 + id ** 2 + id ^ 2 + -id
    log(100) + ln(id) + log(2, 8) + round(x, 1) + ceil(x) + floor(x) + trunc(x)
    (id & 1) | (id << 2) | xor(id, 1)
    s || null
    concat(s, null, id) || concat_ws('-', s, null, id)
    s[2:3] || s[-1]
    substring(s from 2 for 2) || substr(s, -2)
    trim(both 'a' from s) || ltrim(s, 'a') || trim(s, 'c')
    position('B' in s) + strpos(s, 'c') + length(s) + len(l)
    split_part(s, '-', 2) || string_split(s, ' ')[1]
    regexp_replace(s, '(\w)', '<\1>', 'g') || regexp_extract(s, '(\w)-(\w)', 2)
    s ~ 'a.*' or s !~ 'é'
    s ~ 'B'
    s similar to '.-.*' and s not ilike 'X%' and s glob 'a*'
    s like 'a!-%' escape '!'
    s ^@ 'a'
    s collate nocase = 'A-B C'
    e'a\tb' || 'a\tb' || $$it's$$
    format('{:03d}', id) || printf('%5.2f', x) || lpad(s, 7, '*')
    l[1] + l[-1]
    l[1:1] || [9]
    list_sort(l, 'desc')
    list_transform(l, lambda v: v + id)
    list_reduce(list_append(l, 1), lambda a, b: a + b)
    [v * 2 for v in l if v > 1]
    1 in l
    l @> [1] or l && [2]
    {'a': id, 'b': {'c': s}}.b.c
    struct_pack(a := id).a + (row(id, 2))[2]
    map {'k': id}['k']
    '{"a": [1, {"b": 2}]}'::json -> 'a' -> 1 ->> 'b'
    json_extract_string('{"a b": [5]}', '$."a b"[0]')
    '{"a": [1, 2]}'::json ->> '$.a[#-1]'
    json_object('k', id, 'n', n)
    try_cast(s as integer) is not distinct from n
    x::decimal || ' ' || x::decimal(5) || ' ' || x::float || ' ' || x::int8 || ' ' || x::numeric(4, 1)
    typeof(1e2) || typeof(1.0) || typeof(1_000) || typeof(id::hugeint) || typeof(d::datetime)
    greatest(n, id) + least(n, id) + coalesce(n, 0) + ifnull(n, 0) + nullif(id, 1)
    case n when 1 then 'one' else if(n is null, 'none', 'many') end
    n not between 2 and 9 or n not in (1, null)
    not n is null and n notnull
    id = any([1, 3]) or id > all(select 1)
    s.upper().replace('A', 'z')
    decode(encode(s))
    n not in [1, null]
    n in [] or n in [id, 7]
    id not in (1) < false
    timestamp '2024-01-31 10:00'::date
    timestamp(3) '2024-01-31 10:00'::date
    json '{"a":  1}'
    (id,)
    1e3+1e3-2e1-1
    x::float(53) || typeof(x::float(8))
    d + interval '1 mon' + interval '2 yrs'
    extract(year from d::timestamptz)
    '{"a": {"b": 1}}'::json -> '$..b'
    '{"a\\b": 1}'::json -> '$."a\\b"'
    (select coalesce(j -> 'a', '0') || len(j -> '$.a') from (select '{"a": 12}'::json as j))
    (select count(*) from (values (1), (2)) a, unnest([1, 2]) u(i) right join (values (9)) b(i) on u.i = b.i)
""".strip().splitlines()


@pytest.mark.parametrize("expression", [each.strip() for each in EXPRESSIONS])
def test_a_query_means_what_it_means_to_duckdb(expression):
    sql = f"select {expression} as v from {ROWS}"
    parsed = parse_query(sql, "p")

    assert parsed.issues == ()
    with duckdb.connect() as connection:
        ours, theirs = (
            connection.execute(f"select v::text, typeof(v) from ({text}) order by all").fetchall()
            for text in (as_written(bind_query(parsed.tree, {})), sql)
        )
    assert ours == theirs


def test_a_call_of_any_duckdb_function_is_written_back_unchanged():
    with duckdb.connect() as connection:
        names = connection.execute(
            """select distinct function_name from duckdb_functions()
               where function_type in ('scalar', 'aggregate', 'macro') and function_name ~ '^[a-z][a-z_0-9]+$'"""
        ).fetchall()
    own_syntax = {"if", "apply", "position", "substring", "trim", "overlay", "map", "unnest"}
    calls = [f"select {name}(a, b)" for (name,) in names if name not in own_syntax]

    trees = {call: parse_query(call, "p").tree for call in calls}

    assert len(calls) > 500
    assert [call for call, tree in trees.items() if tree is None or as_written(tree).lower() != call] == []


def test_sqlglots_compiled_build_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setattr("sqlglot.generator.__file__", "generator.cpython-311-x86_64-linux-gnu.so")

    with pytest.raises(RuntimeError, match="pip uninstall sqlglotc"):
        runpy.run_path(dialect.__file__)
