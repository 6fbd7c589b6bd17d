"""A window that is appended a second time, as by a backfill that was stopped and started again."""

import pytest

from patternops_core.services.data import quarantine
from tests.support.databases import database, on

__all__ = ["database"]
DAY, NEXT = "2026-03-01", "2026-03-02"
GOT = "got: {acquire: {object: '{window_start:%Y-%m-%d}.csv'}, columns: {n: integer}}"


def define(project, write="append", header=""):
    stage = f"s: {{transform: from got, columns: {{n: {{type: integer, min: 0}}}}, write: {write}}}"
    project.pipeline(f"{GOT}\n{stage}", header="schedule: {window: day}\n" + header)


def source(project, day, *values):
    project.write(f"{day}.csv", "n,day\n" + "".join(f"{each},{day}\n" for each in values))


def stored(project):
    return project.column("select n from p.s order by n")


def test_a_backfill_that_is_run_again_adds_only_the_rows_that_have_come_since(project):
    define(project)
    source(project, DAY, 1, 1, 2)
    source(project, NEXT, 7)
    project.cli("backfill", "p.yaml", "--from", DAY, "--to", NEXT)
    project.cli("backfill", "p.yaml", "--from", DAY, "--to", NEXT)
    assert stored(project) == [1, 1, 2, 7]

    source(project, DAY, 1, 1, 1, 2, 3)
    late = project.complete(window=DAY)["s"]
    assert (late.rows_read, late.rows_written, late.rows_skipped) == (5, 2, 3)
    source(project, DAY, 3)
    project.complete(window=DAY)
    assert stored(project) == [1, 1, 1, 2, 3, 7]


def test_a_corrected_batch_is_refused_and_each_fix_works(project):
    define(project)
    source(project, DAY, 10)
    project.complete(window=DAY)
    source(project, DAY, 12)

    assert "write by `window` or `merge`" in project.error(window=DAY)
    assert stored(project) == [10]
    project.cli("run", "p.yaml", "--window", DAY, "--yes")
    project.complete(window=DAY)
    assert stored(project) == [10, 12]
    define(project, "{mode: window, column: day}")
    project.complete(window=DAY)
    assert stored(project) == [12]


def test_other_parameters_bring_other_rows(project):
    define(project, header="parameters: {region: {type: text, default: north}}")
    source(project, DAY, 1)
    for region in ("north", "south", "north", "south"):
        project.complete(window=DAY, region=region)

    assert stored(project) == [1, 1]


def test_a_row_that_both_runs_quarantined_is_replayed_once_and_not_added_by_a_third(project):
    define(project)
    source(project, DAY, 1, 2, 3, -4)
    project.complete(window=DAY)
    project.complete(window=DAY)
    path = project.root / "p.yaml"
    path.write_text(path.read_text().replace("min: 0", "min: -9"))

    quarantine.replay(project.plan(), "s")
    assert stored(project) == [-4, 1, 2, 3]
    project.complete(window=DAY)
    assert stored(project) == [-4, 1, 2, 3]


CHANGES = {
    "a stage's name": [
        ("got: {", "new: {was: got, "),
        ("from got", "from new"),
        ("dataset: got", "dataset: new"),
    ],
    "a column's name": [("{n: integer}", "{m: {type: integer, source: n, was: n}}")],
    "a new parameter": [("parameters: {", "parameters: {y: {type: integer, default: 1}, ")],
    "a parameter's format": [("default: 1.0", "default: 1")],
    "the table's mode": [("{mode: window, column: day}", "append")],
    "a refresh": [["run", "p.yaml", "--window", NEXT, "--full-refresh"]],
    "a restore": [["restore", "p.s", "--before-run", "first", "--yes"]],
    "an undone refresh": [
        ["run", "p.yaml", "--window", DAY, "--full-refresh", "--run-id", "slip"],
        ["restore", "p.s", "--before-run", "slip", "--yes"],
    ],
    "pruning": [["maintain", "--keep", "0s"]],
}


@on("sqlite")
@pytest.mark.parametrize("change", CHANGES)
def test_a_window_is_known_through_other_changes(database, project, change):
    write = "{mode: window, column: day}" if "mode" in change else "append"
    out = f"out: {{publish: {{dataset: got, to: db, object: t, write: {write}}}}}"
    header = "schedule: {window: day}\nparameters: {x: {type: float, default: 1.0}}"
    path = project.pipeline(f"{GOT}\ns: {{transform: from got, write: append}}\n{out}", header=header)
    source(project, DAY, 1)
    source(project, NEXT, 2)
    project.complete(window=NEXT)
    project.complete(window=DAY, run_id="first")
    for step in CHANGES[change]:
        if isinstance(step, list):
            project.cli(*step)
        else:
            path.write_text(path.read_text().replace(*step))

    for day in (DAY, NEXT):
        project.complete(window=day)
    assert project.column("select count(*) from p.s") == database.column("select count(*) from t") == [2]


@on("sqlite")
def test_a_table_is_appended_each_windows_rows_once(database, project):
    out = "out: {publish: {dataset: got, to: db, object: t, write: append}}"
    project.pipeline(f"{GOT}\n{out}", header="schedule: {window: day}")
    source(project, DAY, 1, 2)
    source(project, NEXT, 7)
    for day in (DAY, NEXT, DAY, NEXT):
        project.complete(window=day)
    source(project, DAY, 1, 2, 3)
    for _ in range(2):
        project.complete(window=DAY)
    assert database.column("select n from t order by n") == [1, 2, 3, 7]

    source(project, DAY, 4)
    assert "publish by `window` or `merge`" in project.error("out", window=DAY)
    database.run("delete from t where n < 7")
    project.cli("run", "p.yaml", "--window", DAY, "--stage", "out", "--yes")
    assert database.column("select n from t order by n") == [4, 7]
    database.run("delete from t")
    for day in (NEXT, DAY):
        project.complete(window=day)
    assert database.column("select n from t order by n") == [4, 7]


@on("sqlite")
@pytest.mark.parametrize("change", ["lookback: 1d", "timezone: Asia/Tokyo"])
def test_windows_that_overlap_may_append_totals_but_not_the_same_rows(database, project, change):
    project.write("a.csv", "at\n2026-02-01T01:00:00Z\n2026-03-01T20:00:00Z\n2026-03-02T01:00:00Z\n")
    stages = """
        got: {acquire: {object: a.csv, where: at >= $window_start and at < $window_end}, columns: {at: timestamp}}
        s: {transform: from got, write: %s, policy: {on_failure: continue}}
        out: {publish: {dataset: got, to: db, object: t, write: %s}, policy: {on_failure: continue}}
        total: {transform: "select $window_end as until, count(*) as n from got", write: append}
        """
    project.pipeline(stages % ("append", "append"), header="schedule: {window: day}")
    project.complete(window=DAY)
    project.complete(window="2026-02-01")
    header = f"schedule: {{window: day, {change}}}"
    project.pipeline(stages % ("append", "append"), header=header)

    errors = {name: each.error for name, each in project.run(window=NEXT).stages.items() if each.error}
    assert (
        {name for name, each in errors.items() if "would double 1 rows" in each} == {*errors} == {"s", "out"}
    )
    project.pipeline(stages % (("{mode: window, column: at}",) * 2), header=header)
    project.complete(window=NEXT)
    assert project.column("select count(*) from p.s") == database.column("select count(*) from t") == [3]
    assert project.column("select n from p.total order by until") == [1, 1, 2]
