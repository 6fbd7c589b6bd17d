"""Looking at a dataset's past, comparing it, and bringing it back."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from patternops_core import read_dataset
from patternops_core.definition.problems import UsageError
from patternops_core.providers.delta.store import DeltaStore
from patternops_core.services.data.diff import diff
from patternops_core.services.data.history import history, restore
from patternops_core.services.plan.planner import plan_path
from patternops_core.services.privacy.erasure import erase
from patternops_core.services.project.definitions import open_project

DATABASE = "profiles: {dev: {connections: {db: {type: sql, url: 'sqlite:///d.db'}}}}"
FILES = "{object: 'in/*.csv', incremental: files}"


def undo(project, run_id, dataset="p.s"):
    return restore(open_project(project.root, None), dataset, run_id, dry_run=False)


def published(project, columns="id, price"):
    with closing(sqlite3.connect(project.root / "d.db")) as database:
        return database.execute(f"select {columns} from t order by 1, 2").fetchall()


def good_then_bad(project, stages, good="id,price\n1,5\n2,6\n", bad="id,price\n1,500\n9,900\n"):
    project.write("patternops.yaml", DATABASE)
    project.pipeline(stages)
    project.write("in/1.csv", good)
    project.complete(run_id="good")
    project.write("in/2.csv", bad)
    project.complete(run_id="bad")
    (project.root / "in/2.csv").unlink()


@pytest.mark.parametrize(
    ("write", "publish"),
    [
        ("append", "append"),
        ("append", "replace"),
        ("append", "{mode: merge, key: id, order_by: price}"),
        ("{mode: merge, key: id}", "{mode: merge, key: id}"),
        ("{mode: merge, key: id, order_by: price}", "{mode: merge, key: id, order_by: price}"),
    ],
)
def test_readers_and_destinations_follow_a_restore(project, write, publish):
    good_then_bad(
        project,
        f"""
        s: {{acquire: {FILES}, write: {write}}}
        doubled: {{transform: {{sql: "select id, price * 2 as price from s", incremental: {{changes: s}}}}}}
        total: {{transform: select sum(price) as total from s}}
        out: {{publish: {{dataset: s, to: db, object: t, write: {publish}}}}}
        """,
    )

    undo(project, "bad")
    project.write("in/2.csv", "id,price\n3,7\n")
    project.complete()

    assert (
        published(project) == project.rows("select id, price from p.s order by 1") == [(1, 5), (2, 6), (3, 7)]
    )
    assert project.column("select price from p.doubled order by 1") == [10, 12, 14]
    assert project.column("select total from p.total") == [18]
    project.cli("audit", "verify")


def test_a_replaced_dataset_is_restored_as_the_newest_batch_and_not_appended_again(project):
    good_then_bad(
        project,
        """
        s: {acquire: {object: 'in/*.csv'}}
        out: {publish: {dataset: s, to: db, object: t, write: {mode: merge, key: id, missing: delete}}}
        log: {publish: {dataset: s, to: db, object: log, write: append}}
        """,
        bad="id,price\n9,900\n",
    )
    undo(project, "bad")
    stages = project.complete(stages=["out", "log"])
    assert published(project) == [(1, 5), (2, 6)]
    assert stages["log"].rows_written == 0


def test_an_appended_table_with_rows_of_others_is_not_replaced(project):
    good_then_bad(
        project,
        f"s: {{acquire: {FILES}}}\nout: {{publish: {{dataset: s, to: db, object: t, write: append}}}}",
    )
    with closing(sqlite3.connect(project.root / "d.db")) as database, database:
        database.execute("insert into t values (77, 7)")
    undo(project, "bad")
    assert "has replaced rows" in project.error("out")
    assert (77, 7) in published(project)


def test_the_cursor_and_the_quarantine_go_back_and_the_undone_run_can_be_run_again(project):
    project.pipeline(
        "s: {acquire: {object: a.csv, incremental: {cursor: id}}, columns: {id: integer, n: integer}}"
    )
    project.write("a.csv", "id,n\n1,1\n")
    project.complete(run_id="good")
    project.write("a.csv", "id,n\n1,1\n2,x\n99,9\n100,9\n")
    project.complete(run_id="bad")

    done = undo(project, "bad")

    assert (done.rows_removed, done.rows_added, [each.run_id for each in done.undone]) == (2, 0, ["bad"])
    assert project.rows("select * from p.s__quarantine") == []
    project.write("a.csv", "id,n\n1,1\n2,2\n")
    assert not project.complete(run_id="bad")["s"].already_committed
    assert project.rows("select id, n from p.s order by 1") == [(1, 1), (2, 2)]


def test_a_restore_can_be_undone_and_so_can_a_full_refresh(project):
    good_then_bad(project, f"s: {{acquire: {FILES}, write: {{mode: history, key: id}}}}")
    rows = "select * from p.s order by all"
    before = project.rows(rows)

    undo(project, undo(project, "bad").run_id)
    assert project.rows(rows) == before

    project.cli("run", "p.yaml", "--full-refresh", "--yes", "--run-id", "oops")
    undo(project, "oops")
    assert project.rows(rows) == before


def test_a_restore_takes_back_a_new_column_and_keeps_a_new_name(project):
    good_then_bad(project, f"s: {{acquire: {FILES}}}", bad="id,price,extra\n9,9.5,x\n")
    project.pipeline(f"s: {{acquire: {FILES}, columns: {{cost: {{type: 'decimal(30,2)', was: price}}}}}}")
    project.complete()

    undo(project, "bad")

    assert project.records("select id, cost from p.s where id = 1") == [{"id": 1, "cost": 5}]
    assert read_dataset("p.s", project=project.root).column_names == ["id", "cost"]
    project.complete()


@pytest.mark.parametrize("prunes", [True, False])
def test_an_erased_person_is_never_brought_back_or_shown(project, monkeypatch, prunes):
    good_then_bad(project, f"s: {{acquire: {FILES}}}")
    if not prunes:  # As after a kill between the erasure's commit and its clean-up.
        monkeypatch.setattr(DeltaStore, "prune", lambda *arguments: 0)
    erase(open_project(project.root, None), "id", ["2"], dry_run=False)

    with pytest.raises(UsageError, match="a person has been erased since"):
        undo(project, "bad")
    with pytest.raises(UsageError, match="a person has been erased since"):
        read_dataset("p.s", project=project.root, as_of="good")


def test_an_unmasked_value_is_never_brought_back(project):
    good_then_bad(project, f"s: {{acquire: {FILES}}}")
    project.pipeline(f"s: {{acquire: {FILES}, columns: {{price: {{type: integer, mask: hash}}}}}}")
    project.cli("remask", "p.yaml", "--yes")
    with pytest.raises(UsageError, match="have been masked"):
        undo(project, "bad")


def test_what_cannot_be_restored_names_the_cause(project):
    good_then_bad(project, f"s: {{acquire: {FILES}}}\nw: {{transform: select $window_start as day}}")
    for dataset, run_id, said in [
        ("p.s", "good", "had no rows before"),
        ("p.s", "never", "has committed no rows"),
        ("p.w", "bad", "run the bad window again"),
        ("p.x", "bad", "is unknown"),
        ("s", "bad", "like `p.s`"),
    ]:
        assert said in project.cli("restore", dataset, "--before-run", run_id, "--yes", status=2).stderr
    project.cli("maintain", "--keep", "0s")
    assert "has removed it" in project.cli("restore", "p.s", "--before-run", "bad", status=2).stderr
    assert [each.available for each in history(open_project(project.root, None), "p.s", 9)] == [
        True,
        False,
        False,
    ]


def test_a_dry_run_changes_nothing(project):
    good_then_bad(project, f"s: {{acquire: {FILES}}}")
    assert "removes 2 of today's rows, and brings back 0" in " ".join(
        project.cli("restore", "p.s", "--before-run", "bad").stdout.split()
    )
    assert [each["run_id"] for each in project.json("history", "p.s")["versions"]] == ["bad", "good"]


def test_as_of_takes_a_time_or_the_run_of_another_pipeline(project):
    project.pipeline("s: {acquire: {object: a.csv}}")
    project.pipeline("s: {transform: select 1 as n}", name="q")
    project.write("a.csv", "n\n1\n")
    project.complete()
    project.complete("q", run_id="other")
    between = datetime.now(UTC)
    project.write("a.csv", "n\n2\n")
    project.complete()

    for as_of in ("other", between, between.isoformat()):
        assert read_dataset("p.s", project=project.root, as_of=as_of).to_pylist() == [{"n": 1}]
    assert "did not exist yet" in project.cli("query", "from p.s", "--as-of", "2020-01-01", status=2).stderr
    assert "neither a run" in project.cli("query", "from p.s", "--as-of", "yesterday", status=2).stderr


def compared(project, before, after, columns="{}", write="replace", **arguments):
    project.pipeline(f"s: {{acquire: {{object: a.csv}}, columns: {columns}, write: {write}}}")
    for run_id, rows in (("before", before), ("after", after)):
        project.write("a.csv", rows)
        project.complete(run_id=run_id)
    return diff(open_project(project.root, None), "p.s", as_of="before", examples=5, **arguments)


def test_diff_counts_cells_and_shows_no_classified_value(project):
    found = compared(
        project,
        "id,n,name,old\n1,5,Ada,x\n2,,Bob,x\n3,7,Cy,x\n,1,Di,x\n",
        "id,n,name,new\n1,5.5,Ada,y\n2,,Eve,y\n4,8,Flo,y\n,1,Di,y\n",
        "{name: {type: text, class: pii}}",
        key=["id"],
    )

    assert (found.added, found.removed, found.changed, found.same) == (1, 1, 2, 1)
    assert found.columns == {"n": 1, "name": 1}
    changes = found.schema_changes
    assert (changes.added, changes.removed, list(changes.retyped)) == (
        {"new": "text"},
        {"old": "text"},
        ["n"],
    )
    assert [each["id"] for each in (*found.examples.added, *found.examples.removed)] == [4, 3]
    assert [(each.key, list(each.after)) for each in found.examples.changed] == [
        ({"id": 1}, ["n"]),
        ({"id": 2}, []),
    ]
    shown = project.cli("diff", "p.s", "--as-of", "before", "--key", "id").stdout
    assert "1 added, 1 removed, 2 changed, 1 same" in shown
    assert not any(name in shown + found.model_dump_json() for name in ("Ada", "Bob", "Cy", "Eve", "Flo"))


def test_diff_without_a_key_counts_copies(project):
    found = compared(project, "n\n1\n1\n2\n", "n\n1\n3\n3\n")
    assert (found.added, found.removed, found.changed, found.same) == (2, 2, 0, 1)
    with pytest.raises(UsageError, match="have the same `n`"):
        diff(open_project(project.root, None), "p.s", as_of="before", key=["n"])


def test_diff_takes_the_key_of_a_history(project):
    found = compared(project, "id,n\n1,1\n", "id,n\n1,2\n", write="{mode: history, key: id}")
    assert (found.key, found.added, found.columns) == (["id", "valid_from"], 1, {"valid_to": 1})


def test_a_restore_reaches_tables_further_down_and_stops_stages_that_keep_its_rows(project):
    write = "{mode: merge, key: id, order_by: price"
    good_then_bad(
        project,
        f"""
        s: {{acquire: {FILES}, write: {write}}}}}
        copy: {{transform: "select id, price from s"}}
        out: {{publish: {{dataset: copy, to: db, object: t, write: {write}, missing: delete}}}}}}
        kept: {{transform: "select id, price from copy", write: {write}}}, policy: {{on_failure: continue}}}}
        """,
    )
    undo(project, "bad")

    assert "`patternops restore p.kept --before-run bad`" in project.error("kept")
    assert published(project) == [(1, 5), (2, 6)]
    assert plan_path(project.root, None).datasets["p.kept"].change == "refused"

    undo(project, "bad", "p.kept")
    project.complete()
    assert project.rows("select id, price from p.kept order by 1") == [(1, 5), (2, 6)]


def test_a_cleared_run_does_not_take_its_undone_batch(project):
    good_then_bad(project, "s: {acquire: {object: 'in/*.csv'}}\nlog: {transform: from s, write: append}")
    undo(project, "bad")
    undo(project, "bad", "p.log")
    assert "was undone by a restore" in project.error("log", run_id="bad", stages=["log"])


def test_a_row_that_was_quarantined_before_the_restore_is_replayed(project):
    stage = f"s: {{acquire: {FILES}, columns: {{n: {{type: integer, max: %d}}}}, write: {{mode: merge, key: id}}}}"
    project.pipeline(stage % 100)
    for number, rows in enumerate(["1,10", "1,500\n3,30", "1,99"]):
        project.write(f"in/{number}.csv", f"id,n\n{rows}\n")
        project.complete(run_id=f"run{number}")
    undo(project, "run2")
    project.pipeline(stage % 1000)
    project.cli("quarantine", "replay", "p.yaml", "--stage", "s")
    assert project.column("select n from p.s where id = 1") == [500]


@pytest.mark.parametrize("then", ["reuse", "restore", "restore and follow"])
def test_an_erasure_finds_derived_rows_in_every_version(project, then):
    source, reader = FILES, "{sql: 'select id, name from s', incremental: {changes: s}}"
    if then == "reuse":
        source, reader = "{object: 'in/*.csv'}", "'select id, name from s'"
    project.pipeline(
        f"s: {{acquire: {source}, columns: {{email: {{type: text, class: pii}}}}}}\nd: {{transform: {reader}}}"
    )
    for run_id, row in (("first", "2,bo@x.org,Bo"), ("second", "1,ada@x.org,Adalind")):
        project.write(f"in/{run_id}.csv", f"id,email,name\n{row}\n")
        project.complete(run_id=run_id)
    if then != "reuse":
        undo(project, "second")
        (project.root / "in/second.csv").unlink()
    if then != "restore":
        project.complete()

    erase(open_project(project.root, None), "email", ["ada@x.org"], dry_run=False)

    assert [path for path, _ in project.files_holding(["Adalind"]) if "/store/" in path] == []


def test_a_version_from_before_a_mask_that_was_not_recorded_is_barred(project):
    good_then_bad(project, "s: {acquire: {object: 'in/*.csv'}}")
    for file in project.root.glob(".patternops/store/p/s/_patternops/manifests/*.json"):
        manifest = json.loads(file.read_text())
        del manifest["state"]["masks"]
        manifest["state"]["columns"][1]["mask"] = "hash" if manifest["run_id"] == "bad" else None
        file.write_text(json.dumps(manifest | {"format": 1}))
    with pytest.raises(UsageError, match="masked or dropped since"):
        undo(project, "bad")
