"""Stored rows survive a change of definition, an old run and an old window, or the run is refused."""

from decimal import Decimal
from pkgutil import resolve_name

import pytest

from tests.support import processes
from tests.support.tables import PROFILE, sql

HISTORY = "{acquire: {object: a.csv}, write: {mode: history, key: id}%s}"
PUBLISH = "out: {publish: {dataset: %s, to: db, object: t, write: {mode: merge, key: [id, valid_from]}}}"


@pytest.fixture
def history(project):
    """Two versions of one key, published."""
    project.write("patternops.yaml", PROFILE)
    project.pipeline(f"s: {HISTORY % ''}\n{PUBLISH % 's'}")
    for tier in ("basic", "gold"):
        project.write("a.csv", f"id,tier\n1,{tier}\n")
        project.complete()
    return project


@pytest.mark.parametrize(
    "kill_at",
    [
        None,
        ("patternops_core.providers.delta.store:_write_log_entry", "before"),
        ("patternops_core.gate.maintenance.rename:rename", "after"),
        ("patternops_core.gate.maintenance.rename:clear_files", "before"),
        ("patternops_core.toolkit.database.connection:_write", "after"),
    ],
    ids=str,
)
def test_a_pipeline_a_stage_and_a_column_are_renamed_at_once_even_under_a_kill(history, kill_at):
    (history.root / "p.yaml").unlink()
    renamed = HISTORY % ", was: s, columns: {plan: {type: text, was: tier}}"
    history.pipeline(f"dim: {renamed}\n{PUBLISH % 'dim'}", name="q", header="was: p")
    history.write("a.csv", "id,tier\n1,silver\n")
    if kill_at:
        processes.killed(history.root, *kill_at, "run", "q.yaml")

    history.complete("q")

    versions = [("basic", False), ("gold", False), ("silver", True)]
    assert history.rows("select plan, valid_to is null from q.dim order by valid_from") == versions
    assert sql(history, "select plan, valid_to is null from t order by valid_from") == versions
    assert "p.s was renamed to q.dim" in history.cli("query", "from p.s", status=2).stderr
    assert not list((history.root / ".patternops/store/p/s").glob("part-*"))
    history.cli("audit", "verify")


def test_a_rename_without_was_is_refused_at_the_table_and_its_advice_works(history):
    history.pipeline(f"dim: {HISTORY % ''}\n{PUBLISH % 'dim'}")
    assert "`was: p.s`" in history.error("out")

    history.pipeline(f"dim: {HISTORY % ', was: p.s'}\n{PUBLISH % 'dim'}")
    assert "patternops drop p.dim" in history.error("dim")
    history.cli("drop", "p.dim")
    assert history.column("select tier from p.dim") == ["gold"]
    history.cli("drop", "p.dim", "--yes")
    history.complete()

    assert sql(history, "select tier, valid_to is null from t order by valid_from") == [
        ("basic", 0),
        ("gold", 1),
    ]


def test_a_history_is_wiped_only_when_that_is_confirmed(history):
    history.pipeline("s: {acquire: {object: a.csv}}")

    assert "written by `history`" in history.error()
    assert "--yes" in history.cli("run", "p.yaml", "--full-refresh", status=2).stderr
    assert history.column("select count(*) from p.s") == [2]
    history.cli("run", "p.yaml", "--full-refresh", "--yes")
    assert history.rows("from p.s") == [(1, "gold")]


def test_a_wider_type_is_applied_and_a_narrower_one_refused(project):
    project.write("patternops.yaml", PROFILE)
    stages = """
        s: {acquire: {object: "in/*.csv", incremental: files}, columns: {n: "%s"}}
        out: {publish: {dataset: s, to: db, object: t, write: append}}
    """
    project.pipeline(stages % "integer")
    project.write("in/1.csv", "n\n12345\n")
    project.complete()
    project.write("in/2.csv", "n\n0.5\n")

    project.pipeline(stages % "decimal(5,2)")
    assert "too large for decimal(5,2)" in project.error()
    project.pipeline(stages % "decimal(9,2)")
    project.complete()
    project.pipeline(stages % "decimal(9,1)")
    assert "is stored as decimal(9,2)" in project.error()

    assert project.column("select n from p.s order by n") == [Decimal("0.5"), 12345]
    assert sql(project, "select n from t order by n") == [(0.5,), (12345,)]


@pytest.mark.parametrize("ran_then", [True, False])
def test_an_old_run_adds_its_own_batch_and_puts_nothing_back(project, ran_then):
    project.pipeline(
        """
        s: {acquire: {object: a.csv}}
        totals: {transform: "select 1 as id, sum(n) as total from s"}
        log: {transform: from totals, write: append}
        latest: {transform: from totals, write: {mode: merge, key: id}}
        file: {publish: {dataset: totals, object: out.csv}}
        """
    )
    project.write("a.csv", "n\n1\n")
    project.complete(run_id="monday", stages=None if ran_then else ["s"])
    project.write("a.csv", "n\n77\n")
    project.complete(run_id="tuesday")

    project.complete(run_id="monday", stages=["totals", "log", "latest", "file"])

    assert [
        project.column(f"select total from p.{each} order by 1") for each in ("totals", "log", "latest")
    ] == [
        [77],
        [1, 77],
        [77],
    ]
    assert (project.root / "out.csv").read_text() == "id,total\n1,77\n"


def test_windows_are_merged_by_their_time_in_whatever_order_they_run(project):
    project.write("patternops.yaml", PROFILE)
    project.write("a.csv", "id,v,on\n1,A,1\n1,B,2\n2,B,2\n1,A,3\n")
    project.pipeline(
        """
        all: {acquire: {object: a.csv}}
        day: {transform: 'select id, v from "all" where "on" = day($window_start)'}
        s: {transform: from day, write: {mode: merge, key: id}}
        table: {publish: {dataset: day, to: db, object: t, write: {mode: merge, key: id}}}
        file: {publish: {dataset: day, object: out.csv}}
        """
    )
    project.complete(window="2025-01-01")
    project.complete(window="2025-01-03")

    project.cli("backfill", "p.yaml", "--from", "2025-01-02", "--to", "2025-01-02")

    assert (
        project.rows("from p.s order by id")
        == sql(project, "select * from t order by id")
        == [(1, "A"), (2, "B")]
    )
    assert (project.root / "out.csv").read_text() == "id,v\n1,A\n"


def test_a_late_row_does_not_beat_a_newer_one_that_changed_nothing(project):
    project.pipeline(
        's: {acquire: {object: "in/*.csv", incremental: files}, write: {mode: history, key: id, order_by: day}}'
    )
    for index, (plan, month) in enumerate([("basic", 1), ("basic", 3), ("gold", 2)]):
        project.write(f"in/{index}.csv", f"id,plan,day\n1,{plan},2025-0{month}-01\n")
        project.complete()

    assert project.column("select plan from p.s where valid_to is null") == ["basic"]


def test_an_older_snapshot_changes_nothing_that_is_current_in_a_history(project):
    project.pipeline(
        """
        s:
          acquire: {object: "in/*.csv", partition: {column: day, format: "%Y-%m-%d"}}
          write: {mode: history, key: id, order_by: since}
        """
    )
    for day, ids in (("2025-01-03", "13"), ("2025-01-01", "12")):
        project.write(f"in/{day}.csv", "id,since\n" + "".join(f"{each},2024-06-01\n" for each in ids))
        project.complete(window=day)

    assert project.rows("select id, day(valid_to) from p.s order by id") == [(1, None), (2, 2), (3, None)]


@pytest.mark.parametrize(
    ("target", "slow"),
    [
        ("patternops_core.runtime.lifecycle.commit", "total"),
        ("patternops_core.gate.publish.dataset.govern", "file"),
        ("patternops_core.gate.publish.table.govern", "table"),
    ],
)
def test_a_run_that_another_overtakes_does_not_have_the_last_word(project, monkeypatch, target, slow):
    project.write("patternops.yaml", PROFILE)
    project.pipeline(
        """
        s: {transform: "select cast($window_start as date) as day", write: {mode: window, column: day}}
        total: {transform: select count(*) as n from s}
        file: {publish: {dataset: total, object: out.csv}}
        table: {publish: {dataset: total, to: db, object: t, write: replace}}
        """
    )
    project.complete(window="2025-01-01", stages=["s", "total"])
    original = resolve_name(target)

    def overtaken(*arguments):
        monkeypatch.setattr(target, original)
        project.complete(window="2025-01-02")
        return original(*arguments)

    monkeypatch.setattr(target, overtaken)
    project.complete(window="2025-01-01", stages=[slow], force=True)

    assert project.rows("from p.total") == sql(project, "select n from t") == [(2,)]
    assert (project.root / "out.csv").read_text() == "n\n2\n"
