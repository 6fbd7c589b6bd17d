"""PostgreSQL as the engine: only the profile changes, and the commands work as before."""

import subprocess
import sys

import pytest
import yaml

from patternops_core.intake import slices
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import bind_query
from patternops_core.sql.build import select
from tests.gate.quarantine.test_replay import corrected_file
from tests.support.engines import fail_once_to_read, payments
from tests.support.postgres_engine import ENGINE, PROFILE, server  # noqa: F401
from tests.support.project import hashed

pytestmark = [pytest.mark.postgres, pytest.mark.usefixtures("server")]

PEOPLE = """
    s:
      acquire: {object: in.csv}
      columns: {id: integer, email: {type: text%s}, age: {type: integer, max: %d}}
      write: {mode: merge, key: id}
"""
ROWS = "id,email,age\n1,ann@x.org,30\n2,bob@x.org,200\n3,cy@x.org,40\n"


def people(project, mask="", oldest=120):
    project.write("in.csv", ROWS)
    project.pipeline(PEOPLE % (mask, oldest))


def lasting_text(server):  # noqa: F811
    tables = server.execute("select tablename from pg_tables where schemaname = 'patternops'").fetchall()
    return str(
        [server.execute(f'select t::text from patternops."{name}" t').fetchall() for (name,) in tables]
    )


def test_the_payments_example_gives_the_same_datasets_and_quarantines(tmp_path):
    own = payments(tmp_path / "own", engine=yaml.safe_load(ENGINE))

    assert own == payments(tmp_path / "embedded")
    assert not (tmp_path / "own/.patternops/store").exists()


def test_outside_readers_have_a_view_that_follows_the_columns(project, server):  # noqa: F811
    project.pipeline("s: {acquire: {object: in.csv}, write: append}")
    project.write("in.csv", "id,later\n1,\n")
    project.complete()
    project.write("in.csv", "id,later,more\n2,5,x\n")
    project.complete()

    shown = server.execute('select id, later, more from patternops."p.s" order by id').fetchall()

    assert shown == project.rows("select * from p.s order by id") == [(1, None, None), (2, 5, "x")]


def test_a_store_beside_it_is_refused(project):
    project.write("patternops.yaml", f"profiles:\n  a:\n    engine: {ENGINE}\n    store: {{type: delta}}\n")
    people(project)

    assert project.problems() == [
        "4:5: the engine `postgres` keeps datasets in its own tables; remove `store`"
    ]


def test_what_would_mean_something_else_is_refused_with_its_line(project):
    project.pipeline(r"""
        s:
          acquire: {object: in.csv}
          columns:
            memo: {type: text, mask: scrub}
            name: {type: text, pattern: '\p{Greek}'}
            at_: timestamp
          checks:
            sounds: levenshtein(name, 'x') < 3
        t:
          transform: |
            select name,
                   at_ - at_ as span
            from s
    """)

    problems = project.problems()

    assert [each.partition(":")[0] for each in problems] == ["6", "7", "10", "14"]
    assert all("cannot run on this engine with the same meaning" in each for each in problems)


def test_an_undeclared_parameter_is_reported_as_on_any_engine(project):
    project.pipeline("s: {transform: select $typo * 1.5 as n}")

    (problem,) = project.problems()

    assert "typo" in problem
    assert "this engine" not in problem


def test_a_run_prepares_the_engine_for_its_joins(project, server):  # noqa: F811
    project.write("a.csv", "id\n1\n2\n")
    project.pipeline("""
      s: {acquire: {object: a.csv}}
      pairs: {transform: "select a.id from s a join s b using (id)"}
    """)

    project.complete()

    analysed = server.execute(
        "select distinct tablename from pg_stats where tablename like '%p.s'"
    ).fetchall()
    assert analysed == [("_rows_p.s",)]


def test_stale_statistics_of_datasets_are_renewed_before_a_join(project, server):  # noqa: F811
    people(project)
    project.complete()

    with Workspace(project.plan().environment).backend() as backend:
        stored = backend.read(backend.ledger.head("p.s"))
        relations = {"p.s": stored, "p.staged": backend.stage(select(["id"], stored))}
        alone, joined = (
            bind_query(parse_query(sql, "p").tree, relations)
            for sql in ("select id from s", "select id from s join staged using (id)")
        )
        steps = [backend.optimise(query, {}).steps for query in (alone, joined, joined)]
        analysed = server.execute(
            "select distinct tablename from pg_stats where schemaname not in ('pg_catalog', 'information_schema')"
        ).fetchall()

    assert steps == [(), ("renewed the statistics of p.s, by which joins are ordered",), ()]
    assert analysed == [("_rows_p.s",)]


def test_validation_imports_no_driver(project):
    people(project)
    program = (
        "import sys, pathlib; from patternops_core.compiler.project import compile_file; "
        "compile_file(pathlib.Path('p.yaml').resolve()); "
        "print([name for name in ('psycopg', 'pyarrow', 'sqlalchemy') if name in sys.modules])"
    )

    done = subprocess.run([sys.executable, "-c", program], cwd=project.root, capture_output=True, text=True)

    assert done.stdout == "[]\n", done.stderr


def test_doctor_explain_and_test_store_nothing(project, server):  # noqa: F811
    project.pipeline("""
        s:
          acquire: {object: in.csv}
          tests:
            one: {given: {source: [{id: 1}]}, expect: [{id: 1}]}
    """)

    assert "0 datasets in the schema `patternops`" in " ".join(project.cli("doctor").stdout.split())
    assert "the engine keeps datasets in its own tables" in project.cli("explain", ".", "--json").stdout
    project.cli("test", ".")

    assert not server.execute("select from pg_namespace where nspname = 'patternops'").fetchall()


def test_quarantined_rows_are_exported_corrected_and_replayed(project):
    people(project, ", mask: hash")
    project.complete()
    project.cli("quarantine", "export", ".", "--stage", "s", "--to", "held.csv")
    project.write(
        "held.csv", (project.root / "held.csv").read_text().replace(",200,", ",20,").replace('"200"', "20")
    )

    project.cli("quarantine", "replay", ".", "--stage", "s", "--from", "held.csv")

    assert project.rows("select email, age from p.s where id = 2") == [(hashed("bob@x.org"), 20)]
    assert project.rows("select * from p.s__quarantine") == []
    project.cli("audit", "verify")


def test_erasing_and_remasking_leave_no_row_with_the_value(project, server):  # noqa: F811
    people(project)
    project.complete()

    project.cli("erase", "--column", "email", "--value", "ann@x.org", "--yes")
    assert [name in lasting_text(server) for name in ("ann@", "bob@", "cy@")] == [False, True, True]

    people(project, ", mask: hash")
    project.cli("remask", ".", "--yes")
    assert "@x.org" not in lasting_text(server)
    assert project.rows("select id, email from p.s") == [(3, hashed("cy@x.org"))]
    assert project.column("select email from p.s__quarantine") == [hashed("bob@x.org")]


def test_an_append_reads_its_runs_version_until_that_is_pruned(project, server):  # noqa: F811
    project.pipeline("""
        s: {acquire: {object: in.csv}}
        t: {transform: select id from s, write: append}
        late: {transform: select id from s, write: append}
    """)
    for number in (1, 2):
        project.write("in.csv", f"id\n{number}\n")
        project.complete(run_id=f"r{number}", stages=["s"])

    project.complete(run_id="r1", stages=["t"])
    assert project.column("select id from p.t") == [1]

    project.cli("maintain", "--keep", "0s")
    assert server.execute('select count(*) from patternops."_rows_p.s"').fetchone() == (1,)
    assert "no longer kept" in project.error("late", run_id="r1", stages=["late"])


def test_undeclared_personal_data_is_still_found(project):
    project.write("in.csv", ROWS)
    project.pipeline("s: {acquire: {object: in.csv}}")

    assert "`email`" in " ".join(project.complete()["s"].warnings)


def test_code_can_read_its_input_while_its_rows_are_loaded(project):
    project.write("in.csv", ROWS)
    source = """
        def twice(context):
            for _ in range(5):
                yield from context.inputs["s"].batches()
    """
    project.code(source, PROFILE)
    project.pipeline("s: {acquire: {object: in.csv}}\nu: {use: twice, inputs: [s]}")

    assert project.complete()["u"].rows_written == 15


def test_a_newer_format_is_refused(project, server):  # noqa: F811
    people(project)
    project.complete()
    server.execute("update patternops._store set format = 2")

    assert "upgrade PatternOps" in project.error()


def test_a_load_goes_on_from_checkpoints_that_hold_no_source_value(project, server, monkeypatch):  # noqa: F811
    monkeypatch.setattr(slices, "SLICE_FILES", 1)
    project.pipeline("""
        s:
          acquire: {object: in/*.csv, incremental: files}
          columns: {id: integer, email: {type: text, mask: hash}}
          policy: {retry: {max: 0}}
    """)
    for number in (1, 2, 3):
        project.write(f"in/{number}.csv", f"id,email\n{number},{number}@x.org\n")
    opened = fail_once_to_read(monkeypatch, "in/3.csv")

    assert project.error() == "the share went away"
    assert hashed("1@x.org") in lasting_text(server)
    assert "@x.org" not in lasting_text(server)

    project.complete()

    assert opened == ["in/1.csv", "in/2.csv", "in/3.csv", "in/3.csv"]
    assert project.column("select id from p.s order by id") == [1, 2, 3]
    assert server.execute("select count(note) from patternops._parts").fetchone() == (0,)


def test_a_role_needs_only_the_rights_that_the_manual_names(project, server, monkeypatch):  # noqa: F811
    role, info = server.info.dbname, server.info
    server.execute(f"create role {role} login password 'only-for-this-test'")
    try:
        server.execute(
            f"revoke all on database {role} from public; grant connect on database {role} to {role}"
        )
        server.execute(f"create schema patternops authorization {role}")
        monkeypatch.setenv(
            "ENGINE_URL", f"postgresql://{role}:only-for-this-test@{info.host}:{info.port}/{role}"
        )
        people(project, ", mask: hash")
        assert "TEMPORARY" in project.cli("doctor", status=1).stdout

        server.execute(f"grant temporary on database {role} to {role}")

        assert project.complete()["s"].rows_written == 2
    finally:
        server.execute(f"drop owned by {role} cascade; drop role {role}")


def test_a_timeout_stops_the_query(project):
    project.pipeline("""
        s:
          transform: with recursive r(n) as (select 1 union all select n from r) select count(*) as n from r
          policy: {timeout: 2s, retry: {max: 0}}
    """)

    assert "timeout" in project.error()


def test_a_changed_file_does_not_undo_a_correction(project):
    corrected_file(project, "append")
    project.write("in/a.csv", "id,n\n1,5\n2,two\n3,three\n4,8\n")
    assert "would undo the corrections of 1 row" in project.error()

    project.write("in/a.csv", "id,n\n1,5\n2,2\n3,three\n4,8\n")
    project.complete()

    assert project.column("select n from p.s order by id") == [5, 2, 8]
