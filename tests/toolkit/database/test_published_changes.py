"""What a table is sent, run after run."""

import shutil
from dataclasses import replace

import pytest

from patternops_core.runtime.local import run_locally
from patternops_core.runtime.request import RunRequest
from patternops_core.services.data import quarantine
from tests.support.databases import on

pytestmark = on("sqlite")


def pipeline(project, own, published, option="", header="", least=0):
    project.pipeline(
        f"""
        s: {{acquire: {{object: '*.csv'{option}}}, columns: {{id: integer, day: date}}, checks: {{ok: id > {least}}}, write: {own}}}
        out: {{publish: {{dataset: s, to: db, object: t, write: {published}}}}}
        """,
        header=header,
    )


def send(project, *rows, file="a.csv", **arguments):
    project.write(file, "id,day,v\n" + "".join(f"{id_},2026-01-0{day},{v}\n" for id_, day, v in rows))
    return project.complete(**arguments)["out"]


def table(database):
    return database.rows("select id, v from t order by id, v")


def refresh(project, *stages):
    return run_locally(
        project.plan(), replace(RunRequest(run_id="anew", full_refresh=True), stages=stages or None)
    ).stages["out"]


def test_append_sends_what_is_new_since_it_last_succeeded(database, project):
    pipeline(project, "append", "append", ", incremental: files")
    send(project, (1, 1, "a"), run_id="first")
    project.write("b.csv", "id,day,v\n2,2026-01-01,b\n")
    project.complete(stages=["s"])

    assert send(project, (3, 1, "c"), file="c.csv").rows_read == 2
    assert project.complete(run_id="first")["out"].rows_written == 0
    assert project.complete()["out"].rows_read == 0
    assert table(database) == [(1, "a"), (2, "b"), (3, "c")]

    database.run("drop table t")
    assert project.complete()["out"].rows_written == 3


def test_append_sends_each_runs_batch_once_in_any_order_and_its_replayed_rows_later(database, project):
    pipeline(project, "replace", "append")
    project.write("a.csv", "id,day,v\n1,2026-01-01,late\n")
    project.complete(run_id="one", stages=["s"])
    send(project, (2, 1, "b"), (-3, 1, "held"), run_id="two")

    assert project.complete(run_id="one", stages=["out"])["out"].rows_written == 1
    assert project.complete(stages=["out"])["out"].already_committed
    pipeline(project, "replace", "append", least=-9)
    quarantine.replay(project.plan(), "s")
    assert project.complete(stages=["out"])["out"].rows_written == 1
    assert project.complete(run_id="two")["out"].already_committed
    assert table(database) == [(-3, "held"), (1, "late"), (2, "b")]


@pytest.mark.parametrize("cause", ["a changed file", "a full refresh"])
def test_append_refuses_what_would_double_rows_until_the_table_is_emptied(database, project, cause):
    pipeline(project, "append", "append", ", incremental: files")
    send(project, (1, 1, "a"))
    project.write("a.csv", "id,day,v\n1,2026-01-01,fixed\n")

    error = project.error("out") if cause == "a changed file" else refresh(project).error

    assert "empty the table" in error
    assert table(database) == [(1, "a")]
    database.run("delete from t")
    assert refresh(project, "out").rows_written == 1
    assert project.complete()["out"].rows_read == 0


def test_merge_sends_changes_and_the_deletions_of_a_growing_dataset(database, project):
    pipeline(
        project, "{mode: merge, key: id, order_by: day, delete_when: v = 'gone'}", "{mode: merge, key: id}"
    )
    send(project, (1, 1, "a"), (2, 1, "b"), (3, 1, "c"))
    database.run("insert into t (id, v) values (9, 'theirs')")

    result = send(project, (1, 1, "a"), (2, 2, "new"), (3, 2, "gone"))

    assert (result.rows_read, result.rows_written) == (2, 2)
    assert table(database) == [(1, "a"), (2, "new"), (9, "theirs")]


def test_merge_of_batches_keeps_absent_keys_and_goes_by_its_own_order(database, project):
    pipeline(
        project, "replace", "{mode: merge, key: id, order_by: day, delete_when: v = 'gone', missing: keep}"
    )
    send(project, (1, 5, "a"), (2, 5, "b"), (3, 5, "c"), (4, 5, "d"))

    result = send(project, (1, 4, "older"), (2, 6, "x"), (2, 7, "newest"), (3, 6, "gone"))

    assert (result.rows_read, result.rows_written, result.rows_skipped) == (4, 2, 2)
    assert table(database) == [(1, "a"), (2, "newest"), (4, "d")]
    project.write("a.csv", "id,day,v\n1,2026-01-09,x\n1,2026-01-09,y\n")
    assert "1 keys have differing rows with the same `id`, `day`" in project.error("out").replace(
        " and", ",", 1
    )


def test_window_replaces_the_days_of_the_schedules_zone(database, project):
    pipeline(project, "replace", "{mode: window, column: day}", header="schedule: {timezone: Asia/Tokyo}")
    send(project, (1, 1, "a"), (2, 2, "b"), window="2026-01-01")
    send(project, (2, 2, "b"), window="2026-01-02")

    result = send(project, (3, 1, "again"), (4, 2, "outside"), window="2026-01-01")

    assert (result.rows_written, result.rows_skipped) == (1, 1)
    assert table(database) == [(2, "b"), (3, "again")]


@pytest.mark.parametrize(
    ("own", "published", "message"),
    [
        ("{mode: window, column: day}", "append", "`append` would double them"),
        ("replace", "{mode: window, column: id}", "`id` is integer"),
        ("replace", "{mode: merge}", "`merge` needs `key`"),
    ],
)
def test_what_cannot_be_published_correctly_is_refused_at_validation(
    database, project, own, published, message
):
    pipeline(project, own, published)

    assert message in project.problems()[0]


def test_renaming_the_publishing_stage_sends_nothing_again(database, project):
    pipeline(project, "append", "append", ", incremental: files")
    send(project, (1, 1, "a"))
    project.write("p.yaml", (project.root / "p.yaml").read_text().replace("out:", "renamed:"))

    assert project.complete()["renamed"].rows_written == 0


@pytest.mark.parametrize("published", ["append", "{mode: merge, key: id}"])
def test_receipts_of_a_store_that_was_lost_stop_nothing(database, project, published):
    pipeline(project, "append", published, ", incremental: files")
    for id_ in (1, 2, 3):
        send(project, (id_, 1, "a"), file=f"{id_}.csv")
    shutil.rmtree(project.root / ".patternops")
    database.run("delete from t")

    assert project.complete()["out"].rows_written == 3


def test_a_key_that_an_update_has_changed_leaves_the_table(database, project):
    pipeline(project, "{mode: merge, key: id}", "{mode: merge, key: v}")
    send(project, (1, 1, "old"), (2, 1, "same"))

    send(project, (1, 1, "new"))

    assert table(database) == [(1, "new"), (2, "same")]


@pytest.mark.parametrize(
    ("option", "left"), [("--yes", [(2, "b")]), ("--keep-progress", [(1, "a"), (2, "b")])]
)
def test_another_dataset_does_not_leave_the_first_ones_keys_behind_unasked(database, project, option, left):
    stages = """
        s: {acquire: {object: a.csv}}
        cleaned: {transform: from s where id > 1}
        out: {publish: {dataset: %s, to: db, object: t, write: {mode: merge, key: id, missing: delete}}}
        """
    project.pipeline(stages % "s")
    send(project, (1, 1, "a"), (2, 1, "b"))
    project.pipeline(stages % "cleaned")

    assert "was sent p.s before, and has 1 keys that p.cleaned lacks" in project.error("out")
    project.cli("run", "p.yaml", "--stage", "out", option)
    send(project, (2, 1, "b"), (3, 1, "c"))
    send(project, (2, 1, "b"))
    assert table(database) == left
