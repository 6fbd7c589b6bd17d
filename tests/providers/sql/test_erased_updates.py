"""A stored row does not stay stale once the source has made it an erased person's."""

import pytest

from tests.support.databases import on

CURSOR = ", incremental: {cursor: changed}"


@on("sqlite")
@pytest.mark.parametrize(
    ("acquire", "write"),
    [(CURSOR, "merge"), (CURSOR, "{mode: merge, missing: delete}"), (CURSOR, "history"), ("", "merge")],
)
def test_a_row_that_becomes_an_erased_persons_goes(project, database, acquire, write):
    database.run("""
        create table items (id integer primary key, email text, note text, changed integer);
        insert into items values (1, 'a@example.com', '', 1), (2, 'b@example.com', '', 2), (3, 'c@example.com', '', 3)
    """)
    project.pipeline(f"""
        s:
          acquire: {{from: db, object: items{acquire}}}
          columns: {{email: {{type: text, mask: hash}}}}
          write: {write}
        out: {{publish: {{dataset: s, to: db, object: mirror, write: {"replace" if write == "history" else "merge"}}}}}
    """)
    project.complete()
    project.cli("erase", "--column", "email", "--value", "a@example.com", "--yes")
    database.run("""
        update items set email = 'a@example.com', note = 'of Ada', changed = 4 where id = 2;
        insert into items values (4, 'a@example.com', 'of Ada', 5)
    """)
    current = "select id from %s where id > 1" + " and valid_to is null" * (write == "history")
    for _ in range(2):
        project.complete()
        assert project.column(current % "p.s") == database.column(current % "mirror") == [3]
    assert project.files_holding(["of Ada"], inputs=["shop.db"]) == []

    database.run("update items set email = 'b@example.com', changed = 6 where id = 2")
    project.complete()
    assert sorted(project.column(current % "p.s")) == [2, 3]
