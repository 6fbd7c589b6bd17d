"""`discover`, and the drafts that `init --from` makes of what it finds."""

import json

import pytest

from patternops_core.services.authoring.discovery import connection_named, exploring
from patternops_core.services.authoring.drafting import create_draft
from patternops_core.services.project.definitions import open_project
from tests.support.databases import ALL, database, on  # noqa: F401
from tests.support.project import hashed

MESSY = """\
Export of March;;;;;;;;
;;;;;;;;
Order ID;Day;Price;Contact;Remark;Zip;Ratio;Имя;null: #x
1;13.03.2026;1.234,50 €;ann@x.org;ask for bob@x.org;00742;1.250;Аня;a
2;01.04.2026;7,25 €;cy@x.org;all is well;10115;2.500;Боря;
"""


def survey(project, connection, name, most_rows=100):
    workspace = open_project(project.root, None)
    with exploring(workspace, connection_named(workspace, connection)) as explorer:
        return explorer.survey(name, most_rows)


def test_a_messy_file_gives_a_draft_that_runs_with_types_masks_and_checks(project, tmp_path):
    (file := tmp_path / "2026 Orders.csv").write_text(MESSY, encoding="utf-16")

    pipeline, profile = create_draft(project.root, str(file), None, None).files

    assert (pipeline.name, profile.name) == ("pipeline_2026_orders.yaml", "patternops.yaml")
    for line in (
        "order_id: {type: integer, required: true, unique: true}",
        "day: date",
        'price: {type: "decimal(18,2)", min: 0}',
        "contact: {type: text, class: pii, mask: hash}",
        "remark: {type: text, class: pii, mask: scrub}",
        "zip: text",
        "ratio: text  # numbers: declare `integer` if the mark parts thousands",
    ):
        assert line in pipeline.read_text()
    (result,) = project.complete(pipeline.stem).values()
    assert (result.rows_written, result.rows_quarantined) == (2, 0)
    first = project.rows(f"select * from {pipeline.stem}.{result.stage} order by 1")[0]
    assert list(map(str, first)) == [
        "1",
        "2026-03-13",
        "1234.50",
        hashed("ann@x.org"),
        "ask for [EMAIL]",
        "00742",
        "1.250",
        "Аня",
        "a",
    ]
    assert project.files_holding(["ann@x.org", "bob@x.org"]) == []


def test_discover_lists_files_shows_no_text_and_goes_on_past_one_that_is_broken(project):
    project.write(
        "a/people.jsonl", '{"id": 1, "mail": "ann@x.org", "dob": "1980-02-03", "day": "01/02/2026"}'
    )
    project.write("b.parquet", "not Parquet")
    project.write("c.csv", "n\n1\n")
    project.write("notes.txt", "")

    found = project.json("discover", "local", "--limit", "2")

    people, broken = found["objects"]
    assert [(each["name"], each["type"], each["personal"]) for each in people["columns"]] == [
        ("id", "integer", []),
        ("mail", "text", ["email"]),
        ("dob", "date", ["birth_date"]),
        ("day", "text", []),
    ]
    assert "read.date_order" in people["columns"][3]["hint"]
    assert not [each for each in ("ann@", "1980", "01/02") if each in json.dumps(found)]
    assert ("b.parquet" in broken["error"], found["not_profiled"]) == (True, ["c.csv"])
    assert not (project.root / ".patternops").exists()


def test_only_the_first_rows_of_a_long_file_are_read(project):
    project.write("long.csv", "n\n" + "".join(f"{n}\n" for n in range(50)))

    found = survey(project, "local", "long.csv", 10)

    assert (found.rows, found.profiled_rows, found.complete, found.columns[0].range) == (
        None,
        10,
        False,
        "0 to 9",
    )


@on(*ALL)
def test_a_table_is_measured_in_its_database_and_its_draft_runs(project, database, monkeypatch):  # noqa: F811
    database.run(
        'create table "Order Lines" (id bigint, "Reach %" varchar(40), total decimal(8,2), paid boolean)'
    )
    database.run(
        """insert into "Order Lines" values (1, 'ann@x.org', 2.5, true), (2, 'bob@x.org', 10.25, null), (3, null, 2.5, false)"""
    )
    with monkeypatch.context() as patch:
        patch.delattr("patternops_core.toolkit.database.source.TableRows.read")
        found = survey(project, "db", "Order Lines")
        first = survey(project, "db", "Order Lines", 2)
        (pipeline,) = create_draft(project.root, "db", "Order*", None).files

    assert (found.error, found.rows, first.rows, first.profiled_rows) == (None, 3, 3, 2)
    assert [(each.name, each.type, each.nulls, each.distinct, each.personal) for each in found.columns] == [
        ("id", "integer", 0, 3, ()),
        ("reach", "text", 1, 2, ("email",)),
        ("total", "decimal(8,2)", 0, 2, ()),
        ("paid", "boolean", 1, 2, ()),
    ]
    assert (found.columns[0].range, found.columns[1].range, found.columns[2].high) == ("1 to 3", "", "10.25")
    project.complete(pipeline.stem)
    assert project.column("select reach from order_lines.order_lines where id = 1") == [hashed("ann@x.org")]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["init", "--from", "landin"], 2, "neither a file nor a connection; did you mean `landing`?"),
        (["init", "--from", "landing"], 2, "holds no table or file"),
        (["init", "--from", "p.csv"], 2, "would overwrite `p.yaml`"),
        (["init", "--from", "empty.csv"], 1, "nothing was written: `empty.csv` is empty"),
        (["init", "sub", "--from", "p.csv"], 2, "no connection holds p.csv"),
        (["discover", "lake"], 2, "there is no connection `lake`"),
        (["discover", "local", "--object", "../*"], 2, "--object"),
        (["discover", "api"], 2, "cannot list what it holds"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(project, arguments, status, message):
    connections = "{landing: {type: files, path: landing}, api: {type: http, url: 'http://127.0.0.1:9'}}"
    project.write("patternops.yaml", f"profiles: {{a: {{connections: {connections}}}}}")
    for name, text in {"p.csv": "a\n1\n", "empty.csv": "", "p.yaml": "mine"}.items():
        project.write(name, text)

    assert message in project.cli(*arguments, status=status).stderr
    assert len(list(project.root.iterdir())) == 4
