import getpass
import hashlib
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from patternops_core.echo.audit import AuditFilter, link_hash
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.data import quarantine
from patternops_core.services.privacy import audit
from tests.guarantees.test_kill_it_anywhere import killed
from tests.support.project import COMMAND, Project

PIPELINE = """
    s: {acquire: {object: a.csv}, checks: {ok: id > %s}, write: append}
    t: {transform: select sum(id) as total from s}
    out: {publish: {dataset: t, object: out/t.csv}}
"""


def events(project, **wanted):
    return [
        each.event
        for each in audit.entries(Workspace(project.plan().environment), AuditFilter(**wanted), 100)
    ]


def faults(project, first=1, expected=None):
    return list(audit.verify(Workspace(project.plan().environment), first, expected).faults)


def tamper(project, *statements):
    with closing(sqlite3.connect(project.root / ".patternops/state.db")) as database, database:
        database.create_function("link_hash", 3, link_hash)
        for statement in statements:
            database.execute(statement)


@pytest.fixture(scope="module")
def one_run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("audited"))
    project.pipeline(PIPELINE % 0)
    project.write("a.csv", "id\n1\n2\n-3\n")
    project.complete(run_id="first")
    return project.root


@pytest.fixture
def audited(project, one_run):
    shutil.copytree(one_run, project.root, dirs_exist_ok=True)
    return project


def test_every_act_is_entered_with_who_what_and_which_versions(audited):
    quarantine.export(audited.plan(), "s", audited.root / "held.csv")
    audited.pipeline(PIPELINE % -5)
    quarantine.replay(audited.plan(), "s")
    audited.pipeline(PIPELINE % 5)
    audited.error()

    found = events(audited)

    assert [(each.action, each.dataset, each.version, each.inputs) for each in found] == [
        ("commit", "p.s", 1, {}),
        ("commit", "p.t", 1, {"p.s": 1}),
        ("publishing", "p.t", 1, {"p.t": 1}),
        ("published", "p.t", 1, {"p.t": 1}),
        ("export", "p.s", 1, {}),
        ("replay", "p.s", 2, {}),
        ("rejection", "p.s", 3, {}),
    ]
    assert {each.identity.user for each in found} == {getpass.getuser()}
    assert [each.place for each in found[:4]] == [
        "local: a.csv",
        None,
        "local: out/t.csv",
        "local: out/t.csv",
    ]
    assert faults(audited) == []


def test_a_denial_is_entered_with_its_reason(project):
    project.code("def leak(context):\n    return context.inputs['s'].table()")
    project.pipeline("""
        s: {transform: select 'x' as name, columns: {name: {type: text, class: pii}}}
        t: {use: leak, inputs: [s]}
        out: {publish: {dataset: t, object: t.csv}}
    """)

    error = project.error("out")

    assert [(each.stage, each.detail) for each in events(project, actions=["denial"])] == [("p.out", error)]
    assert events(project, actions=["published"]) == []


def test_a_row_leads_to_its_run_source_and_the_definition_of_its_day(audited):
    audited.pipeline(PIPELINE % -5)
    audited.complete()
    ((run_id, source),) = audited.rows("select _run_id, _source from p.s where id = 2 and _run_id = 'first'")

    (entry,) = audited.json("audit", "show", "--dataset", "p.s", "--run-id", run_id)["entries"]
    definition = audited.json("audit", "definition", entry["definition"])

    assert (source, entry["place"]) == ("a.csv:3", "local: a.csv")
    assert definition["stage"]["checks"] == {"ok": {"expect": "id > 0"}}
    assert hashlib.sha256(json.dumps(definition).encode()).hexdigest().startswith(entry["definition"])


def test_filters(audited):
    at = events(audited)[1].at

    assert [
        len(events(audited, **wanted))
        for wanted in ({"dataset": "p"}, {"dataset": "q"}, {"since": at}, {"until": at}, {"user": "nobody"})
    ] == [4, 0, 3, 1, 0]


REHASH = "update patternops_audit set hash = link_hash(number, previous, event) where number = %s"
EDIT = (
    """update patternops_audit set event = replace(event, '"written":1', '"written":9') where number = %s"""
)


@pytest.mark.parametrize(
    ("statements", "fault"),
    [
        ([EDIT % 2], "entry 2 was edited"),
        ([EDIT % 2, REHASH % 2], "entry 3 does not follow"),
        ([EDIT % 4, REHASH % 4], "entry 4 is not the one that the store's audit anchor names"),
        (["update patternops_audit set action = 'hidden' where number = 3"], "entry 3 was edited"),
        (["update patternops_audit set event = 'x' where number = 3"], "entry 3 was edited"),
        (["delete from patternops_audit where number = 1"], "entry 1 was removed"),
        (["delete from patternops_audit where number = 3"], "entry 3 was removed"),
        (["delete from patternops_audit where number > 2"], "entries 3 to 4 were removed"),
        (["delete from patternops_audit"], "entries 1 to 4 were removed"),
        (
            [
                "update patternops_audit set number = 105 - number where number in (2, 3)",
                "update patternops_audit set number = number - 100 where number > 100",
            ],
            "entry 2 was edited, or moved",
        ),
        (
            ["update patternops_definitions set text = replace(text, 'id > 0', 'true')"],
            "the definition of entry 1 was edited",
        ),
    ],
)
def test_tampering_is_found_and_later_runs_do_not_cover_it(audited, statements, fault):
    tamper(audited, *statements)

    assert any(each.startswith(fault) for each in faults(audited))
    audited.complete(stages=["t"])
    assert faults(audited)


def test_a_lost_state_database_is_reported_and_the_commits_are_entered_again(audited):
    (audited.root / ".patternops/state.db").unlink()

    assert "entries 1 to 4 were removed" in audited.cli("audit", "verify", status=1).stdout
    assert [each.dataset for each in events(audited)] == ["p.s", "p.t"]
    assert "nothing was checked" in faults(audited, first=99)[0]
    audited.complete()
    assert (faults(audited), faults(audited, first=5)) == (["entries 1 to 4 were removed"], [])


def test_a_hash_that_was_noted_down_shows_a_log_that_was_rebuilt_with_its_anchor(audited):
    noted = audited.json("audit", "verify")["end"]["hash"]
    assert faults(audited, expected=noted) == []

    shutil.rmtree(audited.root / ".patternops")
    audited.complete()

    assert (faults(audited), faults(audited, expected=noted)) == ([], [f"no entry has the hash {noted}"])


@pytest.mark.parametrize(
    "target", ["echo.audit:AuditLog.append", "providers.delta.store:DeltaStore.set_audit_anchor"]
)
def test_a_kill_between_a_commit_and_its_entry_loses_none_and_doubles_none(audited, target):
    killed(audited, f"patternops_core.{target}", "before")
    audited.complete(run_id="next", stages=["s"])

    assert [(each.run_id, each.version) for each in events(audited, dataset="p.s")] == [
        ("first", 1),
        ("r", 2),
        ("next", 3),
    ]
    assert faults(audited) == []


@pytest.mark.parametrize("state", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def test_the_chain_stays_whole_under_parallel_runs(project, request, state):
    if state == "postgres":
        request.getfixturevalue("postgres_state")
    project.pipeline("\n".join(f"s{n}: {{transform: select 1 as n, write: append}}" for n in range(4)))

    runs = [subprocess.Popen([COMMAND, "run", project.root], stdout=subprocess.DEVNULL) for _ in range(3)]

    assert [run.wait() for run in runs] == [0, 0, 0]
    assert sorted((each.dataset, each.version) for each in events(project)) == [
        (f"p.s{n}", v) for n in range(4) for v in (1, 2, 3)
    ]
    assert faults(project) == []
