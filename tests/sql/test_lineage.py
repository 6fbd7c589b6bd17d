import pytest

from patternops_core.sql.analysis import parse_query
from patternops_core.sql.lineage import Shape, trace

DATASETS = {"p.s": Shape.of("p.s", ["id", "email"]), "p.t": Shape.of("p.t", ["id", "note"])}


@pytest.mark.parametrize(
    ("sql", "derived"),
    [
        ("select id, upper(email) as e from s", {"id": False, "e": True}),
        ("select count(email) as n, max(email) as m from s", {"n": False, "m": True}),
        ("select id from s where email like '%a' order by email", {"id": False}),
        (
            "select rank() over (partition by email) as r, lag(email) over () as l from s",
            {"r": False, "l": True},
        ),
        ("select case when email = 'a' then 1 end as c from s", {"c": True}),
        ("with c(a, b) as (select * from s) select a, b from c", {"a": False, "b": True}),
        ("select * from t union all select * from s", {"id": False, "note": True}),
        ("select * from t union all by name select * from s", {"id": False, "note": False, "email": True}),
        ("select * from t join s using (id)", {"id": False, "note": False, "email": True}),
        ("select * replace (email as id) from s", {"id": True, "email": True}),
        ("select * exclude (email) from s", {"id": False}),
        ("select * rename (email as e) from s", {"id": True, "e": True}),
        ("select email as a, a || 'x' as b from s", {"a": True, "b": True}),
        ("select (select email from s where s.id = t.id) as e from t", {"e": True}),
        ("select to_json(s) as j, #2 as k, email.upper() as u from s", {"j": True, "k": True, "u": True}),
        ("select x from s, unnest([email]) as u(x)", {"x": True}),
        ("select value from s, json_each(to_json([email]))", {"value": True}),
        ("select x from s, lateral (select email as x)", {"x": True}),
        ("select unnest({'a': email, 'b': id}) from s", {"a": True, "b": True}),
        ("select list_transform([1], x -> email) as l from s", {"l": True}),
        ("select columns('e.*') from s", {"email": True}),
        ("select v from (unpivot s on email into name k value v)", {"v": True}),
        ("select b from s as x(a, b)", {"b": True}),
        (
            "with recursive r(a, b, c) as (select email, '', '' from s union select a, a, b from r) select c from r",
            {"c": True},
        ),
    ],
)
def test_lineage_follows_a_column_wherever_its_values_can_go(sql, derived):
    shape, issues = trace(parse_query(sql, "p").tree, DATASETS)

    assert issues == []
    outputs = shape.outputs_for(list(derived))
    assert {
        name: ("p.s", "email") in each.origins for name, each in zip(derived, outputs, strict=True)
    } == derived
