"""Change events go in and out, and stored state follows changes, the same on every engine."""

import json
from datetime import date
from decimal import Decimal

import pytest

from patternops_core.compiler.project import compile_file
from patternops_core.runtime.local import new_run_id, run_locally
from patternops_core.runtime.request import RunRequest
from patternops_core.services.data.diff import diff
from patternops_core.services.data.dropping import drop
from patternops_core.services.data.history import restore
from patternops_core.services.project.definitions import open_project
from tests.gate.publish.test_change_events import event
from tests.support import spark
from tests.support.kafka import Topic
from tests.support.postgres_engine import new_database
from tests.support.s3 import write_profile
from tests.support.snowflake import account  # noqa: F401
from tests.support.tables import sql

ENGINES = [
    pytest.param("postgres", marks=pytest.mark.postgres),
    pytest.param("spark", marks=spark.MARKS),
    pytest.param("snowflake", marks=[pytest.mark.snowflake, pytest.mark.xdist_group("snowflake")]),
]


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    if request.param != "postgres":
        yield (
            spark.local_engine() if request.param == "spark" else request.getfixturevalue("account").options()
        )
        return
    with new_database(request.getfixturevalue("postgres_server")) as url:
        monkeypatch.setenv("ENGINE_URL", url)
        yield {"type": "postgres", "url": "${env:ENGINE_URL}"}


@pytest.mark.kafka
def test_events_are_applied_and_their_net_changes_published(project, engine, kafka_server):
    source, sink = Topic(kafka_server["servers"]), Topic(kafka_server["servers"])
    write_profile(project, engine=engine, connections={"events": {"type": "kafka", "servers": sink.servers}})
    project.pipeline(f"""
      s:
        acquire: {{from: events, object: {source.name}, read: {{format: debezium}}}}
        columns: {{id: integer, name: {{type: text, required: true}}}}
        write: {{mode: merge, key: id}}
      out: {{publish: {{dataset: s, to: events, object: {sink.name}, changes: true}}}}
    """)
    source.send(event("c", 9, id=1, name="a"), event("c", 10, id=2, name="b"))
    project.complete()
    source.send(event("u", 100, id=1, name="z"), event("u", 99, id=1, name="y"), event("d", 12, id=2), None)
    project.complete()

    assert project.rows("select id, name from p.s") == [(1, "z")]
    sent = [(each["op"], (each["after"] or each["before"])["id"]) for each in sink.values(4)]
    assert sorted(sent) == [("c", 1), ("c", 2), ("d", 2), ("u", 1)]


def test_a_dataset_is_renamed_widened_corrected_and_dropped(project, engine):
    write_profile(project, engine=engine, connections={"db": {"type": "sql", "url": "sqlite:///d.db"}})
    stages = """
      {s}:
        was: {was}
        acquire: {{object: "in/*.csv", incremental: files}}
        columns: {{mail: {{type: text, unique: true}}, {label}}}
        write: {{mode: merge, key: id}}
      t: {{transform: {{sql: "select mail, n from {s}", incremental: {{changes: {s}}}}}}}
      out: {{publish: {{dataset: {s}, to: db, object: t, write: {{mode: merge, key: id, missing: delete}}}}}}
    """
    project.pipeline(stages.format(s="s", was=[], label="segment: text"))
    project.write("in/1.csv", "id,mail,segment,city,n\n1,a,x,Ulm,1\n2,b,y,Bonn,2\n")
    project.write("in/2.csv", "id,mail,segment,city,n\n3,c,z,Kiel,3\n")
    project.complete()

    project.pipeline(stages.format(s="people", was="s", label="tier: {type: text, was: segment}"))
    project.write("in/2.csv", "id,mail,tier,n\n1,a,w,1.25\n")
    project.complete()

    expected = [(1, "w", "Ulm", 1.25), (2, "y", "Bonn", 2)]
    assert project.rows("select id, tier, city, n from p.people order by id") == expected
    assert sql(project, "select id, tier, city, n from t order by id") == expected
    assert project.rows("from p.t order by mail") == [("a", 1.25), ("b", 2)]
    assert [each.rows for each in drop(open_project(project.root, None), "p.t", dry_run=False).datasets] == [
        2
    ]
    assert project.complete(stages=["t"])["t"].rows_written == 2


def test_old_runs_late_files_and_late_rows(project, engine):
    write_profile(project, engine=engine)
    project.pipeline("""
      s: {acquire: {object: "in/*.csv", incremental: {cursor: day}}, write: {mode: history, key: id, order_by: day}}
      batch: {acquire: {object: in/1.csv}}
      top: {transform: select max(id) as id from batch}
      log: {transform: from top, write: append}
    """)
    project.write("in/1.csv", "id,day\n1,30.09.2025\n")
    project.complete(run_id="old", stages=["s", "batch"])
    project.write("in/1.csv", "id,day\n1,01.10.2025\n3,02.10.2025\n")
    project.write("in/2.csv", "id,day\n2,15.09.2025\n")
    project.complete()

    project.complete(run_id="old", stages=["top", "log"])

    assert project.rows("select id, month(day) from p.s order by id") == [(1, 9), (2, 9), (3, 10)]
    assert (project.column("from p.top"), project.column("from p.log order by id")) == ([3], [1, 3])


@pytest.mark.parametrize("engine", [each for each in ENGINES if each.values != ("spark",)], indirect=True)
def test_local_formats_are_inferred_and_a_second_currency_is_refused(project, engine):
    write_profile(project, engine=engine)
    project.pipeline("s: {acquire: {object: a.csv}, write: append}")
    project.write("a.csv", "fee;day;note\n1.234,50 €;31/01/2026;a b\n7;01/02/2026;c\n")
    project.complete()
    project.write("a.csv", "fee;day;note\n$8;02/02/2026;d\n")

    assert "amounts in `EUR`, `USD`" in project.error()
    assert project.rows("select fee, day from p.s order by day") == [
        (Decimal("1234.5"), date(2026, 1, 31)),
        (7, date(2026, 2, 1)),
    ]


def test_versions_are_compared_restored_and_deferred_to(project, engine):
    other = engine if engine["type"] == "spark" else engine | {"schema": "other"}
    profiles = {"prod": {"home": "prod", "engine": engine}, "dev": {"home": "dev", "engine": other}}
    project.write("patternops.yaml", json.dumps({"default": "prod", "profiles": profiles}))
    project.pipeline("""
      s: {acquire: {object: "in/*.csv", incremental: files}, write: {mode: merge, key: id}}
      t: {transform: "select id, n from s"}
    """)
    project.write("in/1.csv", "id,n\n1,5\n2,6\n")
    project.complete(run_id="good")
    project.write("in/2.csv", "id,n\n1,500\n9,900\n")
    project.complete(run_id="bad")
    workspace = open_project(project.root, None)

    found = diff(workspace, "p.s", as_of="good", examples=2)
    assert (found.added, found.changed, found.same, found.examples.added) == (1, 1, 1, [{"id": 9, "n": 900}])

    restore(workspace, "p.s", "bad", dry_run=False)
    assert project.rows("select id, n from p.s order by 1") == [(1, 5), (2, 6)]

    plan = compile_file(project.root / "p.yaml", "dev")
    for reused in (False, True):
        result = run_locally(plan, RunRequest(run_id=new_run_id(), stages=["t"], defer="prod")).stages["t"]
        assert (result.error, result.rows_written, result.reused) == (None, 2, reused)
    found = diff(open_project(project.root, "dev"), "p.t", against="prod")
    assert (found.added, found.removed, found.same) == (1, 2, 1)
