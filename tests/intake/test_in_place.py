import pytest

ORDERS = """
    orders:
      acquire: {object: a.csv, copy: false, where: id >= $least}
      columns: {id: {type: integer, unique: true}, note: {type: text, class: pii}}
    s: {transform: select sum(id) as total from orders}
"""


@pytest.fixture
def orders(project):
    project.pipeline(ORDERS, header="parameters: {least: {type: integer, default: 0}}")
    project.write("a.csv", "id,note\n1,left-in-place\n2,b\n3,c\n")


@pytest.mark.usefixtures("orders")
def test_rows_are_checked_and_read_but_never_stored(project):
    result = project.complete(least="1")["orders"]

    assert (result.rows_read, result.rows_written, result.total_rows) == (3, 3, 3)
    assert project.column("from p.s") == [6]
    assert project.files_holding(["left-in-place"], inputs=["a.csv"]) == []


@pytest.mark.usefixtures("orders")
def test_other_pipelines_and_queries_read_it_as_its_last_run_did(project):
    project.complete(least="2")
    project.write("a.csv", "id,note\n1,a\n2,b\n40,c\n")
    project.pipeline(
        "s: {transform: from p.orders}", name="other", header="parameters: {least: {type: text, default: x}}"
    )

    assert project.complete("other")["s"].columns[1].classes == ("pii",)
    assert (
        project.column("select id from other.s order by 1")
        == project.column("select id from p.orders order by 1")
        == [2, 40]
    )


@pytest.mark.usefixtures("orders")
def test_a_row_that_has_gone_bad_since_the_check_is_never_read(project):
    project.complete()
    project.write("a.csv", "id,note\n1,a\n1,b\n2,c\n3,d\n4,e\n")

    assert "p.orders has changed since it was checked: 2 of 5 rows fail (id.unique: 2)" in project.error(
        stages=["s"]
    )
    assert "has changed since it was checked" in project.cli("query", "from p.orders", status=1).stderr
    assert "`copy: false` holds none back" in project.error("orders")
    assert project.column("select count(*) from p.orders__quarantine") == [0]


def test_what_needs_stored_rows_is_refused(project):
    project.pipeline("""
        s:
          acquire: {object: a.csv, copy: false, incremental: files}
          columns: {a: {type: text, mask: hash}}
          checks: {c: {expect: a > '', on_fail: quarantine}}
        t: {transform: {sql: from s, incremental: {changes: s}}}
    """)

    assert [each.partition(":")[0] for each in project.problems() if "`copy: false`" in each] == [
        "4",
        "5",
        "6",
        "7",
    ]
