import shutil
from datetime import UTC, datetime, timedelta

import pytest

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.definition.problems import UsageError
from patternops_core.echo import tables
from patternops_core.services.data import quarantine
from patternops_core.services.privacy.erasure import erase
from patternops_core.services.project.definitions import open_project
from tests.echo.test_audit import events, faults
from tests.support.processes import killed
from tests.support.project import Project, hashed

ADA, BOB = "ada@people.example", "bob@people.example"
INPUTS = ["a.csv", "held.csv", "all.csv"]


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("people"))
    project.pipeline(
        """
        people: {acquire: {object: a.csv}, columns: {id: integer, email: text}, checks: {ok: id > 0}, write: append}
        latest: {acquire: {object: a.csv}, columns: {id: integer, who: {type: text, source: email, mask: hash}}, checks: {ok: id > 0}}
        contacts: {transform: "select email as contact, id from people"}
        current:
          transform: select distinct email, id from people
          write: {mode: merge, key: email, order_by: id, delete_when: id = 3}
        names: {transform: "select split_part(email, '@', 2) as domain from people"}
        out: {publish: {dataset: contacts, object: all.csv}}
        """,
        header="policy: {quarantine: {limit: 100%}}",
    )
    project.write("a.csv", f"id,email\n1,{ADA}\n2,{BOB}\n-1,{ADA}\n-2,{BOB}\n{ADA},9,shifted\n")
    project.complete()
    project.write("a.csv", f"id,email\n3,{ADA}\n4,{BOB}\n5,{ADA.upper()}\n")
    project.complete()
    quarantine.export(project.plan(), "people", project.root / "held.csv")
    return project.root


@pytest.fixture
def people(project, two_runs):
    shutil.copytree(two_runs, project.root, dirs_exist_ok=True)
    return project


def erased(project, column, *values, **options):
    report = erase(open_project(project.root, None), column, values, **{"dry_run": False, **options})
    return {each.dataset: (each.columns, each.rows, each.held_rows) for each in report.datasets}


def test_a_dry_run_comes_first_and_says_what_would_go_and_what_cannot_be_reached(people):
    before = {path: path.read_bytes() for path in (people.root / ".patternops/store").rglob("*.*")}

    report = people.json("erase", "--column", "email", "--value", ADA)

    assert {
        each["dataset"]: (each["columns"], each["rows"], each["held_rows"], each["near_misses"])
        for each in report["datasets"]
    } == {
        "p.people": (["email"], 3, 2, 0),
        "p.latest": (["who"], 1, 1, 0),
        "p.contacts": (["contact"], 3, 0, 0),
        "p.current": (["email"], 1, 0, 0),
    }
    assert [(each["kind"], each["place"].rpartition("/")[2]) for each in report["unreached"]] == [
        ("dataset", "p.names"),
        ("destination", "local: all.csv"),
        ("export", "held.csv"),
        ("source", "local: a.csv"),
    ]
    assert report["exact_columns"] == ["p.latest.who"]
    assert before == {path: path.read_bytes() for path in (people.root / ".patternops/store").rglob("*.*")}


def test_nothing_of_the_person_is_left_and_everyone_else_is(people):
    assert people.files_holding([ADA], INPUTS)
    assert people.files_holding([hashed(ADA)], INPUTS)

    people.cli("erase", "--column", "email", "--value", ADA, "--reason", "request 17", "--yes")

    assert people.files_holding([ADA, ADA.upper(), hashed(ADA)], INPUTS) == []
    assert people.column("select id from p.people order by 1") == [2, 4]
    assert people.column("select id from p.people__quarantine") == ["-2"]
    assert people.column("select id from p.latest order by 1") == [4, 5]
    assert (
        events(people, dataset="p.people")[-1].detail
        == "3 rows and 2 quarantined rows, by `email`: request 17"
    )
    assert faults(people) == []
    people.write("a.csv", f"id,email\n6,{BOB}\n")
    people.complete()


def test_a_typed_column_is_matched_by_value_and_a_full_name_keeps_to_its_own_lineage(people):
    assert erased(people, "p.contacts.id", "02", "-02") == {
        "p.contacts": (["id"], 1, 0),
        "p.current": (["id"], 0, 0),
        "p.people": (["id"], 1, 1),
    }


def test_a_kill_before_the_old_versions_have_gone_is_fixed_by_erasing_again(people):
    target = "patternops_core.providers.delta.store:DeltaStore.prune"
    killed(people.root, target, "before", "erase", "--column", "email", "--value", "-", "--yes", stdin=ADA)

    erased(people, "email", ADA)

    assert people.files_holding([ADA, hashed(ADA)], INPUTS) == []


def test_what_would_erase_too_little_or_keep_the_value_is_refused(people, monkeypatch):
    with pytest.raises(UsageError, match="did you mean `email`"):
        erased(people, "emial", ADA)
    with pytest.raises(UsageError, match="leave the value out"):
        erased(people, "email", ADA, reason=f"asked by {ADA}")
    with pytest.raises(UsageError, match="value 2 is not"):
        erased(people, "id", "7", "7x")
    monkeypatch.setenv("PATTERNOPS_MASK_KEY", "another-key-altogether")
    with pytest.raises(TerminalError, match="another mask key"):
        erased(people, "email", ADA)
    assert events(people, actions=["erasure"]) == []


def test_a_cursor_does_not_take_an_erased_row_again(project):
    project.pipeline("s: {acquire: {object: a.csv, incremental: {cursor: day}}}")
    project.write("a.csv", f"email,day\n{ADA},2026-01-01\n{BOB},2026-01-01\n")
    project.complete()

    erased(project, "email", ADA)
    project.complete()

    assert project.column("from p.s select email") == [BOB]


def test_a_union_does_not_lead_to_the_rows_of_other_things(project):
    project.pipeline("""
        customers: {transform: select 2 as id}
        suppliers: {transform: select 2 as id}
        parties: {transform: select id as party from customers union all select id from suppliers}
    """)
    project.complete()

    assert erased(project, "p.customers.id", "2").keys() == {"p.customers"}
    assert erased(project, "party", "2", dry_run=True).keys() == {"p.parties"}
    assert erased(project, "id", "2", dry_run=True).keys() == {"p.customers", "p.suppliers", "p.parties"}


def test_a_hash_is_found_by_any_format_of_its_typed_value(project):
    project.pipeline("s: {acquire: {object: a.csv}, columns: {n: {type: integer, mask: hash}}}")
    project.write("a.csv", "n\n007\n8\n")
    project.complete()

    assert erased(project, "n", "007") == {"p.s": (["n"], 1, 0)}


def test_what_stays_in_a_searched_dataset_is_reported(project):
    project.pipeline("""
        s: {acquire: {object: a.csv, incremental: {cursor: email}}, columns: {email: text}}
        past: {transform: from s, write: {mode: history, key: id, order_by: day}}
        pairs: {transform: "select email, lag(email) over (order by day) as before from s"}
    """)
    project.write("a.csv", f"id,email,day\n1,{ADA},2026-01-01\n1,{BOB},2026-01-02\n")
    project.complete()

    report = erase(open_project(project.root, None), "email", [ADA])

    assert [each.place for each in report.unreached if each.kind == "column"] == ["p.pairs.before", "p.s"]
    assert [each.dataset for each in report.datasets if each.other_versions] == ["p.past"]


def test_the_work_folder_is_cleared_once_no_stage_runs_and_its_owner_is_told(people):
    workspace = open_project(people.root, None)

    def unreached_with_leases(minutes):
        lease = datetime.now(UTC) + timedelta(minutes=minutes)
        with workspace.state.transaction() as connection:
            connection.execute(tables.stages.update().values(lease_until=lease))
        return [each.kind for each in erase(workspace, "email", [ADA], dry_run=False).unreached]

    with workspace.staging_area.folder() as folder:
        with workspace.staging_area.creating(file := f"{folder}/0/part.parquet") as stream:
            stream.write(ADA.encode())

        assert "work" in unreached_with_leases(5)
        assert workspace.staging_area.parquet_files(f"{folder}/0") == [file]

        assert "work" not in unreached_with_leases(-5)
        assert people.files_holding([ADA], inputs=INPUTS) == []
        with pytest.raises(TransientError, match="was cleared"):
            workspace.staging_area.parquet_files(f"{folder}/0")
