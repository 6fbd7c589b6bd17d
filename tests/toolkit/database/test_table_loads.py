"""What the core asks of a table as a source: filters, and slices."""

import pytest

from patternops_core.contracts.errors import TransientError
from patternops_core.gate.incremental.checkpoints import Checkpoints
from patternops_core.intake import selection, slices
from tests.support.databases import on, records

pytestmark = on("postgres")

ROWS = """
    create table t as select n as id, lpad(n::text, 3, '0') as code, (n / 4.0)::numeric(6,2) as amount,
        date '2026-03-27' + n / 4 as day, timestamp '2026-03-28 22:30' + n * interval '30 minutes' as wall
    from generate_series(1, 12) as n;
    insert into t values (null, null, null, null, null)
"""
# Each with the number of rows that the server must send.
FILTERS = {
    "id >= 3 and 6 > id and code <> '004'": 3,
    "id > 1.5": 13,
    "id between $least and $least + 1": 2,
    "code = 7": 13,
    "code in ('007', 'x''; drop table t; --')": 1,
    "code < '003'": 13,
    "amount <= 0.5 or id = 9": 13,
    "amount > 2.499": 13,
    "day = cast($window_start as date)": 4,
    "wall >= $window_end and wall < timestamptz '2026-03-29 01:00Z'": 12,
}


def test_a_filter_gives_the_same_rows_pushed_down_or_not(database, project, monkeypatch):
    database.run(ROWS)
    stages = [
        f"""s{n}: {{acquire: {{from: db, object: t, where: "{where}", read: {{timezone: Europe/Berlin}}}}, columns: {{wall: timestamp}}}}"""
        for n, where in enumerate(FILTERS)
    ]
    project.pipeline(
        "\n".join(stages),
        header="schedule: {timezone: Europe/Berlin}\nparameters: {least: {type: integer, default: 5}}",
    )
    rows = " union all ".join(f"select {n}, id from p.s{n}" for n in range(len(FILTERS))) + " order by all"
    sent, narrowed = {}, selection.narrowed

    def counted(attempt, acquire, table):
        part = narrowed(attempt, acquire, table)
        sent[acquire.where] = len(records(part))
        return part

    monkeypatch.setattr(selection, "narrowed", counted)
    project.complete(window="2026-03-28")
    pushed = project.rows(rows)
    monkeypatch.setattr(selection, "narrowed", lambda attempt, acquire, table: table)
    project.complete(window="2026-03-28")

    assert sent == FILTERS
    assert (pushed, len({n for n, _ in pushed})) == (project.rows(rows), len(FILTERS))


@pytest.mark.parametrize("lookback", ["", ", lookback: 1d"])
def test_a_first_load_resumes_on_a_table_that_has_changed_meanwhile(database, project, monkeypatch, lookback):
    database.run(ROWS)
    monkeypatch.setattr(slices, "SLICE_ROWS", 4)
    project.pipeline(f"""
        s:
          acquire: {{from: db, object: t, incremental: {{cursor: day{lookback}}}}}
          columns: {{id: {{type: integer, unique: true}}}}
          write: {{mode: merge, key: id}}
          policy: {{retry: {{max: 0}}}}
    """)
    keep = Checkpoints.keep

    def last_words(*arguments):
        keep(*arguments)
        raise TransientError("the worker was lost")

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "keep", last_words)
        project.error()
    database.run(
        "update t set code = 'moved', day = '2026-04-01' where id = 1; update t set code = 'unseen' where id = 2"
    )

    result = project.complete()["s"]

    assert result.warnings[0].startswith("resumed: 1 of")
    assert (result.rows_read, result.rows_written, result.rows_quarantined, result.rows_skipped) == (
        14,
        12,
        1,
        1,
    )
    assert project.column("select code from p.s order by id") == ["moved", *(f"{n:03}" for n in range(2, 13))]
    assert project.complete()["s"].rows_written == 0


def test_a_load_does_not_resume_from_what_it_read_elsewhere(database, project, monkeypatch):
    database.run(f"{ROWS}; create schema other; create table other.t as select id, 'wrong' as code from t")
    monkeypatch.setattr(slices, "SLICE_ROWS", 4)
    project.write("patternops.yaml", "profiles: {a: {connections: {db: {type: postgres, url: '${env:DB}'}}}}")
    project.pipeline("s: {acquire: {from: db, object: t, incremental: {cursor: id}}}")
    monkeypatch.setenv("DB", f"{database.url}?options=-csearch_path%3Dother")
    with monkeypatch.context() as patch:
        patch.setattr("patternops_core.gate.incremental.slice_union.SliceUnion.finish", None)
        project.error()
    assert list(project.root.rglob("checkpoints/*.json"))
    monkeypatch.setenv("DB", database.url)

    project.complete()

    assert project.column("select count(*) from p.s where code <> 'wrong'") == [12]
