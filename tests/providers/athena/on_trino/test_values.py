"""Expression by expression and value by value, Athena's SQL answers on Trino as DuckDB does."""

import pyarrow as pa
import pytest

from patternops_core.contracts.relation import Rows
from patternops_core.registry import providers
from patternops_core.sql import local_formats
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import bind_query
from patternops_core.sql.build import column, named, select
from patternops_core.sql.conversion import as_text, from_text, trimmed
from patternops_core.sql.measures import records
from tests.providers.postgres import test_engine_values as common
from tests.providers.postgres.test_engine_values import cases
from tests.support.mixed_types import MixedTypes, comparable
from tests.support.remote_engines import sessions_of

pytestmark = pytest.mark.trino

ZONE = "Europe/Berlin"
ROWS = common.ROWS | {"g": [float("nan"), float("inf"), -0.0, None, 2e23]}
TYPES = {
    "id": "integer",
    "i": "integer",
    "d": "decimal(12,2)",
    "f": "float",
    "g": "float",
    "s": "text",
    "j": "text",
    "day": "date",
    "at_": "timestamp",
}
EXPRESSIONS = r"""
    g = g; g <> f; g > f; g < f; g >= 1; 1 <= g; g between 0 and g; greatest(g, f); least(g, i); nullif(g, g); sign(g)
    max(g) over (); min(g) over (); rank() over (order by g desc); rank() over (order by g); g::text; (f / 3e9)::text
    try_cast(g as bigint); try_cast(g as decimal(9, 1)); (f + 1)::int; g in (0, 1); (f * 1e13)::text; trunc(f); round(g, 1)
    repeat(s, id - 2); replace(s, '', 'x'); translate(s, 'ßaa', 'xy'); left(s, i); right(s, i); substr(s, i); rpad(s, i::int, 'ab')
    s like 'S!t%' escape '!'; s || chr(0) || '\'; rtrim(s, '5-.]'); unhex(hex(s)) = encode(s); decode(encode(s)); strlen(s)
    regexp_matches(s, 'STRASSE', 'i'); regexp_matches(s, '(?i)[r-t]TRA'); regexp_extract(s, '\w+'); regexp_extract(s, '\pL\p{Ll}')
    regexp_replace(s, '(a)|(e)', '$1\2\01\\'); regexp_matches(s, '^\s'); regexp_extract(s, '[[:punct:]]+.'); regexp_extract(s, '[\W\d]+')
    regexp_replace(s || 's} ', '^\p{Zs}+|\p{Zs}+$', '', 'g'); regexp_extract(s, '\PL+'); regexp_extract(s, '[\pP\pS]+')
    regexp_matches(s, 'a{,2}[[]?'); regexp_full_match(s, '.*', 's'); regexp_extract(s, '(?P<x>a)(z)?', 2); regexp_extract(s, '\x{df}\x65')
    at_ at time zone 'Australia/Lord_Howe'; at_::timestamp at time zone 'America/St_Johns'; (at_ - interval 900 year)::text
    to_timestamp(f); at_ + to_seconds(f); make_date(2020 + id, id, 28); microsecond(at_); week(at_); monthname(at_); day - id::int
    try_cast(id || ':5' || id as time); try_cast('2024-02-' || (27 + id) || ' 0' || id || ':00:00.1234569+05:3' || id as timestamptz)
    sum(i) over () // 2; sum(i) over () % 4; sum(i) over (order by id groups 1 preceding); bit_or(i) over (order by id)
    string_agg(s) over (order by id); list_transform(string_split(s, ','), lambda x: x || id); list_filter([i, id], lambda x: x > 2)
    (select max(b.i) from t b where b.id < t.id); exists (select 1 from t b where b.i = t.i + 14); i > any (select id from t)
"""
QUERIES = """
    select upper(s) as u, f::text as t, i + 1 as n, count(*) as c from t group by 1, 2, 3 having i + 1 <> 8 order by 1
    select date_trunc('day', at_) as d, sum(i) + 1 as n from t group by all order by sum(i), 1 limit 3
    select distinct i + 1 as k from t order by k desc limit 2 offset 1
    select 1 as one, 'a' as a, count(*) as n from t group by 1, 2
    select unnest([1, 2]) as n
"""


def refusals(query):
    return list(
        providers.resolve("engine", "athena").review_sql(parse_query(query, "p").tree, {"p.t": TYPES}, {})
    )


@pytest.fixture(scope="module")
def backends(shared_profile, tmp_path_factory):
    with sessions_of(tmp_path_factory.mktemp("values"), shared_profile, ZONE) as both:
        yield both


@pytest.fixture(scope="module")
def tables(backends):
    table = pa.table(ROWS)
    return [each.stage(select(ROWS, each.load(Rows(table.schema, table.to_batches)))) for each in backends]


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


@pytest.mark.parametrize(
    "expression", [*cases(EXPRESSIONS), *accepted(cases(common.EXPRESSIONS), "select id, {} as x from t")]
)
def test_an_expression_has_the_same_type_and_values(backends, tables, expression):
    found, expected = answers(backends, tables, f"select id, {expression} as x from t")

    assert found == expected


@pytest.mark.parametrize("query", [*cases(QUERIES), *accepted(cases(common.QUERIES) + cases(common.REFUSED))])
def test_a_query_has_the_same_columns_and_rows(backends, tables, query):
    found, expected = answers(backends, tables, query)

    assert found == expected


@pytest.mark.parametrize(
    "type_", ["integer", "decimal(5,2)", "float", "boolean", "date", "datetime", "timestamp", "time", "json"]
)
def test_text_is_read_as_the_same_values(backends, type_):
    def query_of(rows):
        tidy = select(["t", named(local_formats.tidied(trimmed(column("t")), type_), "tidy")], rows)
        conventions = (
            ".," if local_formats.is_number(type_) else () if type_ in ("boolean", "json") else ("dmy", "mdy")
        )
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
    engine = "athena"
