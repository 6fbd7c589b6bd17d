"""`patternops lineage`, before and after the pipelines have run."""

import pytest

from patternops_core.services.project.project_lineage import project_lineage


@pytest.fixture
def shop(project):
    project.write("in.csv", "id,Net Amount,tax\n1,10,2\n")
    project.pipeline(
        """
        raw: {acquire: {object: in.csv}, columns: {net: {type: integer, source: Net Amount}}}
        all_of_it: {transform: select * from raw}
        """
    )
    project.pipeline(
        """
        totals: {transform: 'select id, net + tax as gross from p.all_of_it'}
        sent: {publish: {dataset: totals, object: out.csv}}
        """,
        name="q",
    )
    project.pipeline("back: {acquire: {object: out.csv}, columns: {gross: integer}}", name="r")
    return project


def walk(project, name, direction):
    graph, _ = project_lineage(project.root, None)
    steps = graph.walk(graph.named(name), direction)
    return [(each.depth, str(each.link.end(direction)), each.link.how, each.link.run_id) for each in steps]


@pytest.mark.parametrize("run_id", [None, "monday"])
def test_a_column_is_followed_from_its_source_to_where_it_is_published_and_beyond(shop, run_id):
    for name in "pqr" if run_id else ():
        shop.complete(name, run_id=run_id)

    assert walk(shop, "q.totals.gross", "upstream") == [
        (1, "p.all_of_it.net", "derived", run_id),
        (2, "p.raw.net", "copied", run_id),
        (3, "local: in.csv (Net Amount)", "acquired", run_id),
        (1, "p.all_of_it.tax", "derived", run_id),
        (2, "p.raw.tax", "copied", run_id),
        (3, "local: in.csv (tax)", "acquired", run_id),
    ]
    assert [each[1:3] for each in walk(shop, "p.raw.tax", "downstream")] == [
        ("p.all_of_it.tax", "copied"),
        ("q.totals.gross", "derived"),
        ("local: out.csv (gross)", "published"),
        ("r.back.gross", "acquired"),
    ]


def test_what_ran_counts_for_more_than_a_changed_or_broken_definition(project):
    project.pipeline("a: {transform: 'select 1 as x, 2 as y'}\nb: {transform: select x as z from a}")
    project.complete(run_id="old")
    project.pipeline("a: {transform: 'select 1 as x, 2 as y'}\nb: {transform: select y as z from a}")
    project.complete(run_id="new")
    project.pipeline("a: {transform: 'select 1 as x, 2 as y'}\nb: {transform: select x as z from a}")
    assert walk(project, "p.b.z", "upstream") == [(1, "p.a.y", "copied", "new")]

    project.pipeline("b: {transfrom: x}")
    assert walk(project, "p.b.z", "upstream") == [(1, "p.a.y", "copied", "new")]


def test_user_code_may_derive_any_column_from_any(project):
    project.code("def same(context): return []")
    project.pipeline(
        "a: {transform: 'select 1 as x, 2 as y'}\nb: {use: same, inputs: [a], columns: {z: text}}"
    )

    assert [each[1] for each in walk(project, "p.b.z", "upstream")] == ["p.a.x", "p.a.y"]
    assert walk(project, "p.a.y", "downstream") == [(1, "p.b.z", "derived", None)]


def test_a_ring_through_a_published_place_ends(project):
    stages = "got: {acquire: {object: %s.csv}}\nsent: {publish: {dataset: got, object: %s.csv}}"
    project.pipeline(stages % ("a", "b"))
    project.pipeline(stages % ("b", "a"), name="q")

    assert [each[1] for each in walk(project, "p.got", "downstream")] == [
        "local: b.csv",
        "q.got",
        "local: a.csv",
        "p.got",
    ]


def test_the_command_prints_json_and_names_a_mistake(shop):
    document = shop.json("lineage", "q.totals")

    assert document["of"] == {"dataset": "q.totals", "column": None}
    assert document["upstream"][-1] == {
        "from": {"place": "local: in.csv", "column": None},
        "to": {"dataset": "p.raw", "column": None},
        "how": "acquired",
        "stage": "p.raw",
        "run_id": None,
    }
    assert "write it like `q.totals`" in shop.cli("lineage", "totals", status=2).stderr
    assert "did you mean `gross`?" in shop.cli("lineage", "q.totals.gros", status=2).stderr
