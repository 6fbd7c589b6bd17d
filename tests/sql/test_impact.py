"""What a change to a query can change in its result."""

import pytest

from patternops_core.sql.analysis import parse_query
from patternops_core.sql.dialect import as_written
from patternops_core.sql.impact import dependencies, normalised
from patternops_core.sql.lineage import Shape

SHAPES = {name: Shape.of(name, "abc") for name in ("p.s", "p.r")}


def traced(sql):
    return dependencies(normalised(parse_query(sql, "p").tree), SHAPES)


@pytest.mark.parametrize(
    ("sql", "rows", "x"),
    [
        ("select a as x, b from s where c > 1", "c", "a"),
        ("select count(a) as x, count(*) as y from s", "", "a"),
        ("select a as y, count(*) as x from s group by 1", "a", ""),
        ("select a, sum(b) as x from s group by all", "a", "b"),
        ("select distinct a as x, b from s", "ab", "a"),
        ("select distinct on (c) a as x from s", "c", "a"),
        ("select a as x, b from s order by 2 limit 1", "b", "a"),
        ("select a as x, b from s order by all limit 1", "ab", "a"),
        ("select b + 1 as a, c as x from s order by a limit 1", "ab", "c"),
        ("select sum(a) over (partition by b) as x from s", "", "ab"),
        ("select sum(a) over w as x from s window w as (order by c)", "", "ac"),
        ("select sum(a) filter (where b > 1) as x from s", "", "ab"),
        ("select (select max(a) from s where b > 1) as x", "", "ab"),
        ("select s.a as x from s join r using (b)", "b", "a"),
        ("select s.a as x from s natural join r", "abc", "a"),
        ("select a as x from r where exists (select 1 from s where s.b = 1)", "b", ""),
        ("select a as x from r except select b from s", "b", ""),
        ("select a as x from s union all select b from s", "", "ab"),
        ("(select a as x, b from s union all select a, b from r) order by b limit 1", "ab", "a"),
        ("select a as x, unnest([b]) as y from s", "ab", "a"),
        ("select s.a as x from s, unnest([b]) as t(y)", "b", "a"),
        ("with w as (select a + 1 as k, b from s) select b as x from w where k > 1", "a", "b"),
    ],
)
def test_rows_and_values_depend_on_these_columns(sql, rows, x):
    found = traced(sql)

    def own(origins):
        return "".join(sorted(name for dataset, name in origins if dataset == "p.s"))

    assert (own(found.rows), own(found.shape.matching("x")[0].origins)) == (rows, x)


@pytest.mark.parametrize(
    ("sql", "old", "new", "changed"),
    [
        ("select a + 1 as x, b as y from s", "+ 1", "+ 2", {"x"}),
        ("select a as x, b as y from s", "a as x", "c as x", {"x"}),
        ("select * from s", "*", "a, b, c", set()),
        ("select * replace (a + 1 as a) from s", "+ 1", "+ 2", {"a"}),
        ("with w as (select a + 1 as k, b from s) select k as x, b from w", "+ 1", "+ 2", {"x"}),
        (
            "with w as (select a as k, b as l from s) select k - l as x from w",
            "a as k, b",
            "b as k, a",
            {"x"},
        ),
        ("select one.a as x from s one join s two on one.b = two.c", "one.a", "two.a", {"x"}),
        ("select a.f as x from s", "a.f", "a.g", {"x"}),
        ("select a as x from s union all select b from s", "b from", "c from", {"x"}),
        ("select 'a' as x from s", "'a'", "'A'", {"x"}),
        ("with w as (select a + 1 as k, b from s) select b from w where k > 1", "+ 1", "+ 2", None),
        ("select distinct a + 1 as x, b from s", "+ 1", "+ 2", None),
        ("select 1 as x from s", "1 as x", "1 as x, count(*) as y", None),
        ("select s.a from s join r on s.a = r.a", "join", "left join", None),
        ("select a from s where b in (select a from r)", "select a from r", "select c from r", None),
        ("select a from s where 1 in (select a + 1 from r)", "+ 1", "+ 2", None),
    ],
)
def test_an_edit_changes_these_columns_or_else_the_rows(sql, old, new, changed):
    before, after = traced(sql), traced(sql.replace(old, new, 1))

    differing = {each.name for each in after.shape.columns if each not in before.shape.columns}

    assert (differing if before.rows == after.rows else None) == changed


def test_what_a_formatter_changes_has_no_meaning():
    plain = (
        "select s.a, extract(year from s.b) y from s join r on s.a != r.a left join s t using (c) order by 1"
    )
    formal = """SELECT "s"."a" AS a, (EXTRACT(YEAR FROM S.B)) AS "y" FROM p.s INNER JOIN r ON s.a <> r.a
        LEFT OUTER JOIN s AS t USING (C) ORDER BY 1 ASC -- by the key"""

    assert len({as_written(normalised(parse_query(each, "p").tree)) for each in (plain, formal)}) == 1
