"""Snowflake as the engine, on its emulator: only the profile changes, and the guarantees hold."""

import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import pytest
from sqlglot import parse_one

from patternops_core.intake import slices
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.masks import key_values
from tests.support import processes, snowflake
from tests.support.engines import fail_once_to_read, payments
from tests.support.project import MASK_KEY, hashed
from tests.support.snowflake import account, engine  # noqa: F401

pytestmark = [pytest.mark.snowflake, pytest.mark.usefixtures("engine"), pytest.mark.xdist_group("snowflake")]

ENGINE = "patternops_core.providers.snowflake.engine"
PEOPLE = """
    s:
      acquire: {object: in.csv}
      columns: {id: integer, email: {type: text%s}, age: {type: integer, max: 120}}
      write: {mode: merge, key: id}
"""


@pytest.fixture
def seen(engine):  # noqa: F811
    return engine


def people(project, mask=""):
    project.write("in.csv", "id,email,age\n1,ann@x.org,30\n2,bob@x.org,200\n3,cy@x.org,40\n")
    project.pipeline(PEOPLE % mask)


def lasting_text(seen):
    query = "select table_name from information_schema.tables where table_schema = 'PATTERNOPS' and table_type = 'BASE TABLE'"
    return str([seen.rows(f'select * from "{name}"') for (name,) in seen.rows(query)])


def two_batches(project, write="append"):
    """The first is committed, and the second waits."""
    project.pipeline(f"s: {{acquire: {{object: in.csv}}, columns: {{id: integer}}, write: {write}}}")
    project.write("in.csv", "id\n1\n")
    project.complete()
    project.write("in.csv", "id,more\n2,a\n3,b\nx,c\n")


def visible(project, seen):
    rows = project.column("select id from p.s order by id")
    assert [id_ for (id_,) in seen.rows('select id from "p.s" order by id')] == rows
    return rows, project.column("select id from p.s__quarantine")


def test_the_payments_example_gives_the_same_datasets_and_quarantines(tmp_path, seen):
    own = payments(tmp_path / "own", engine=seen.options())

    assert own == payments(tmp_path / "embedded")
    assert not (tmp_path / "own/.patternops/store").exists()
    committing = [each.tag for each in seen.history if each.sql.startswith("insert into _commits")]
    assert {each["stage"] for each in committing} == {"merchants", "received", "daily"}
    assert {(each["application"], each["pipeline"], each["run"]) for each in committing} == {
        ("patternops", "payments", "r")
    }


@pytest.mark.parametrize(
    ("target", "write", "after", "landed"),
    [
        (f"{ENGINE}.backend:SnowflakeBackend._attach", "replace", [2, 3], False),
        (f"{ENGINE}.backend:record", "{mode: merge, key: id}", [1, 2, 3], False),
        (f"{ENGINE}.backend:SnowflakeBackend.commit", "append", [1, 2, 3], True),
    ],
)
def test_kill_it_around_the_commit_and_run_it_again(project, seen, target, write, after, landed):
    two_batches(project, write)

    processes.killed(project.root, target, "after", "run", ".", "--run-id", "r")
    assert visible(project, seen) == ((after, ["x"]) if landed else ([1], []))
    seen.abort_open_transactions()

    project.complete(run_id="r")
    assert visible(project, seen) == (after, ["x"])


@pytest.mark.parametrize("landed", [True, False])
def test_a_commit_that_gets_no_answer_is_looked_up(project, seen, landed):
    two_batches(project)

    def lose_the_answer(statement):
        if statement.sql != "commit":
            return None
        seen.interfere = lambda statement: None
        if landed:
            seen.carry_out(statement)
        return snowflake.refusal(603, "XX000", "SQL execution internal error")

    seen.interfere = lose_the_answer
    project.complete()

    assert len(project.waits) == (0 if landed else 1)
    assert visible(project, seen) == ([1, 2, 3], ["x"])


def test_of_racing_commits_each_lands_once(project, seen):
    two_batches(project)
    together, begun = Barrier(2), []

    def at_the_same_moment(statement):
        if statement.sql.startswith("begin"):
            begun.append(statement.tag["run"])
            if begun.count(statement.tag["run"]) == 1:
                together.wait(120)

    seen.interfere = at_the_same_moment
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda run_id: project.complete(run_id=run_id), "ab"))

    assert len(begun) == 3
    assert visible(project, seen) == ([1, 2, 2, 3, 3], ["x"] * 2)


def test_protected_values_reach_neither_the_query_history_nor_a_lasting_table(project, seen):
    source, invalid, plain = (f"{name}{secrets.token_hex(6)}" for name in ("mail", "pin", "note"))
    project.write("in.csv", f"email,pin,note\n{source},1,{plain}\n{source}b,{invalid},x\n")
    stages = """
        s:
          acquire: {object: in.csv}
          columns: {email: {type: text, mask: hash, unique: true}, pin: {type: integer, mask: redact}}
          checks: {other: %s}
    """

    project.pipeline(stages % "email <> note")
    project.complete()
    project.pipeline(stages % "cast(email as date) is not null")
    error = project.error()

    assert project.column("select email from p.s") == [hashed(source)]
    assert "could not be converted to DATE" in error
    history, lasting = (
        str([(each.sql, each.bindings) for each in seen.history] + seen.errors),
        lasting_text(seen),
    )
    assert "sha2(" in history
    assert plain in lasting
    padded_keys = [value[: len(MASK_KEY)] for value, _ in key_values(MASK_KEY.encode()).values()]
    for secret in (
        source,
        invalid,
        MASK_KEY,
        *(each.hex() for each in padded_keys),
        *(str(each)[2:-1] for each in padded_keys),
    ):
        assert not any(secret.lower() in place.lower() for place in (history, lasting, error))
    assert project.files_holding([source, invalid], inputs=["in.csv"]) == []
    assert all(
        each.sql.startswith("create temporary stage") for each in seen.history if " stage " in each.sql
    )


def test_nothing_is_hashed_if_bytes_would_be_hashed_as_text(project, seen):
    from patternops_core.providers.snowflake.engine import backend

    people(project, ", mask: hash")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "_DIGEST_OF_BYTES", "select sha2('00FF', 256)")

        assert "would not equal" in project.error()


def test_erasing_and_remasking_leave_no_row_with_the_value(project, seen):
    people(project)
    project.complete()

    project.cli("erase", "--column", "email", "--value", "ann@x.org", "--yes")
    lasting = lasting_text(seen)
    assert [name in lasting for name in ("ann@", "bob@", "cy@")] == [False, True, True]
    assert "ann@" not in str([(each.sql, each.bindings) for each in seen.history])

    people(project, ", mask: hash")
    project.cli("remask", ".", "--yes")
    assert "@x.org" not in lasting_text(seen)


def test_quarantined_rows_are_replayed(project):
    people(project, ", mask: hash")
    project.complete()

    project.pipeline(PEOPLE.replace("120", "300") % ", mask: hash")
    project.cli("quarantine", "replay", ".", "--stage", "s")

    assert project.rows("select email, age from p.s where id = 2") == [(hashed("bob@x.org"), 200)]
    assert project.rows("select * from p.s__quarantine") == []


def test_an_append_reads_its_runs_version_until_that_is_pruned(project, seen):
    project.pipeline("""
        s: {acquire: {object: in.csv}, columns: {id: integer}}
        t: {transform: select id from s, write: append}
        late: {transform: select id from s, write: append}
    """)
    for number in (1, 2):
        project.write("in.csv", f"id\n{number}\n")
        project.complete(run_id=f"r{number}", stages=["s"])
    project.complete(run_id="r1", stages=["t"])
    assert project.column("select id from p.t") == [1]

    project.cli("maintain", "--keep", "0s")

    assert "no longer kept" in project.error("late", run_id="r1", stages=["late"])
    seen.rows("update _store set format_ = 2")
    assert "upgrade PatternOps" in project.error()


def test_a_load_goes_on_from_checkpoints_that_hold_no_source_value(project, seen, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_FILES", 1)
    project.pipeline("""
        s:
          acquire: {object: in/*.csv, incremental: files}
          columns: {id: integer, email: {type: text, mask: hash}}
          policy: {retry: {max: 0}}
    """)
    for number in (1, 2):
        project.write(f"in/{number}.csv", f"id,email\n{number},{number}@x.org\n")
    opened = fail_once_to_read(monkeypatch, "in/2.csv")

    assert project.error() == "the share went away"
    lasting = lasting_text(seen)
    assert (hashed("1@x.org") in lasting, "@x.org" in lasting) == (True, False)

    assert not any("profile" in each for each in project.complete()["s"].warnings)

    assert opened == ["in/1.csv", "in/2.csv", "in/2.csv"]
    assert project.column("select id from p.s order by id") == [1, 2]
    assert seen.rows("select count(*) from _parts where note is not null or columns_ is null") == [(0,)]


def test_a_timeout_cancels_the_query(project, seen):
    project.pipeline("s: {transform: select 1 as n, policy: {timeout: 3s, retry: {max: 0}}}")
    cancelled = Event()

    def hang_until_cancelled(statement):
        if "system$cancel_all_queries(" in statement.sql:
            cancelled.set()
        elif not statement.sql.startswith("create temporary table"):
            return None
        cancelled.wait(60)
        return snowflake.refusal(604, "57014", "SQL execution canceled")

    seen.interfere = hang_until_cancelled

    assert "timeout" in project.error()
    assert cancelled.is_set()


def test_a_plan_shows_operations_and_no_expression(project):
    with Workspace(_environment(project)).backend() as backend:
        tuned = backend.optimise(parse_one("select n / 2 from (select 1 as n order by n) t order by 1"), {})
        kept = backend.optimise(parse_one("select n from (select 1 as n order by n limit 1) t"), {})
        explained = backend.explain(tuned.query)

    assert (tuned.query.sql().count("ORDER BY"), len(tuned.steps), kept.steps) == (1, 1, ())
    assert "as double" in explained.sql
    assert explained.plan == "GlobalStats (2 of 8 partitions)\n0 TableScan T (2 of 8 partitions)"


def _environment(project):
    project.pipeline("s: {transform: select 1 as n}")
    return project.plan().environment


def test_what_would_mean_something_else_is_refused_with_its_line_and_no_driver(project):
    project.pipeline(r"""
        s:
          acquire: {object: in.csv}
          columns:
            ratio: {type: float, mask: hash}
            name: {type: text, pattern: '\p{Greek}'}
            rate: decimal(12,8)
          checks:
            sounds: levenshtein(name, 'x') < 3
        t:
          transform: |
            select name,
                   rate * rate as square
            from s
    """)
    program = """
import pathlib, sys
from patternops_core.compiler.project import compile_file
try: compile_file(pathlib.Path('p.yaml').resolve())
except Exception: print([name for name in ('snowflake', 'pyarrow', 'sqlalchemy') if name in sys.modules])
"""

    problems = project.problems()
    done = subprocess.run([sys.executable, "-c", program], cwd=project.root, capture_output=True, text=True)

    assert [each.partition(":")[0] for each in problems] == ["6", "7", "10", "14"]
    assert all("cannot run on this engine with the same meaning" in each for each in problems)
    assert done.stdout == "[]\n", done.stderr


def test_doctor_stores_nothing(project, seen):
    people(project)

    assert "0 datasets in the schema `patternops`" in " ".join(project.cli("doctor").stdout.split())
    assert lasting_text(seen) == "[]"
