"""On PostgreSQL too: kill it anywhere and run it again, and protected values do not leak."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from patternops_core.contracts.errors import TransientError
from patternops_core.sql.masks import key_values
from tests.support import processes
from tests.support.postgres_engine import server  # noqa: F401
from tests.support.project import MASK_KEY, hashed

pytestmark = [pytest.mark.postgres, pytest.mark.usefixtures("server")]

ENGINE = "patternops_core.providers.postgres.engine"
BACKEND = f"{ENGINE}.backend:PostgresBackend"


def two_batches(project, write="append"):
    """The first is committed, and the second waits."""
    project.pipeline(f"s: {{acquire: {{object: in.csv}}, columns: {{id: integer}}, write: {write}}}")
    project.write("in.csv", "id\n1\n")
    project.complete()
    project.write("in.csv", "id,more\n2,a\n3,b\nx,c\n")


def visible(project, server):  # noqa: F811
    rows = project.column("select id from p.s order by id")
    assert [id_ for (id_,) in server.execute('select id from patternops."p.s" order by id')] == rows
    return rows, project.column("select id from p.s__quarantine")


@pytest.mark.parametrize(
    ("target", "write", "after", "landed"),
    [
        (f"{ENGINE}.versions:Revision.add_columns", "append", [1, 2, 3], False),
        (f"{ENGINE}.versions:Revision.write", "replace", [2, 3], False),
        (f"{ENGINE}.versions:Revision.refresh_view", "{mode: merge, key: id}", [1, 2, 3], False),
        (f"{BACKEND}.commit", "append", [1, 2, 3], True),
    ],
)
def test_kill_it_around_the_commit_and_run_it_again(project, server, target, write, after, landed):  # noqa: F811
    two_batches(project, write)

    processes.killed(project.root, target, "after", "run", ".", "--run-id", "r")
    assert visible(project, server) == ((after, ["x"]) if landed else ([1], []))

    project.complete(run_id="r")
    assert visible(project, server) == (after, ["x"])


@pytest.mark.parametrize("landed", [True, False])
def test_a_commit_that_gets_no_answer_is_looked_up(project, server, monkeypatch, landed):  # noqa: F811
    from patternops_core.providers.postgres.engine.backend import PostgresBackend

    two_batches(project)
    record = PostgresBackend._record

    def then_lose_the_answer(backend, manifest):
        def commit():
            if landed:
                backend._session.run("commit")
            backend._session.close()
            raise TransientError("the connection to the engine was lost")

        record(backend, manifest)
        backend._session.commit = commit
        monkeypatch.setattr(PostgresBackend, "_record", record)

    monkeypatch.setattr(PostgresBackend, "_record", then_lose_the_answer)

    project.complete()

    assert len(project.waits) == (0 if landed else 1)
    assert visible(project, server) == ([1, 2, 3], ["x"])


def test_of_racing_commits_each_lands_once(project, server, monkeypatch):  # noqa: F811
    from patternops_core.providers.postgres.engine.backend import PostgresBackend

    two_batches(project)
    commit, together, parents = PostgresBackend.commit, Barrier(3), []

    def at_the_same_moment(backend, head, manifest, change):
        parents.append(head.manifest.version)
        if head.manifest.version == 1:
            together.wait(120)
        commit(backend, head, manifest, change)

    monkeypatch.setattr(PostgresBackend, "commit", at_the_same_moment)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda run_id: project.complete(run_id=run_id), "abc"))

    assert parents.count(1) == 3
    assert visible(project, server) == ([1, 2, 2, 2, 3, 3, 3], ["x"] * 3)


def test_protected_values_reach_neither_the_log_nor_the_write_ahead_log(
    project,
    server,  # noqa: F811
    postgres_server,
):
    source, invalid, word, plain = (
        f"{name}{secrets.token_hex(6)}" for name in ("mail", "pin", "word", "note")
    )
    server.execute(f"alter database {server.info.dbname} set log_statement = 'all'")
    log = Path(postgres_server["log"])
    logged_before = log.stat().st_size
    # Keeps the segments from being recycled meanwhile.
    server.execute("select pg_create_physical_replication_slot(%s, true, true)", [server.info.dbname])
    (first_segment,) = server.execute("select pg_walfile_name(pg_current_wal_lsn())").fetchone()
    project.write("in.csv", f"email,pin,note\n{source},1,{plain}\n{source}b,{invalid},x\n")
    stages = """
        s:
          acquire: {object: in.csv}
          columns: {email: {type: text, mask: hash, unique: true}, pin: {type: integer, mask: redact}}
          checks: {other: %s}
    """
    header = "parameters: {word: {type: text, default: x}}"

    project.pipeline(stages % "email <> $word", header=header)
    project.complete(word=word)
    project.pipeline(stages % "cast(email as date) is not null", header=header)
    error = project.error()

    assert project.column("select email from p.s") == [hashed(source)]
    assert "could not be converted to DATE" in error
    logged = log.read_bytes()[logged_before:]
    segments = Path(postgres_server["data"], "db/pg_wal").glob("0*")
    (last_segment,) = server.execute("select pg_walfile_name(pg_current_wal_lsn())").fetchone()
    written = b"".join(each.read_bytes() for each in segments if first_segment <= each.name <= last_segment)
    assert b"sha256" in logged
    assert plain.encode() in written
    padded_keys = [value[: len(MASK_KEY)] for value, _ in key_values(MASK_KEY.encode()).values()]
    for secret in [
        *map(str.encode, (source, invalid, MASK_KEY)),
        *padded_keys,
        *(each.hex().encode() for each in padded_keys),
    ]:
        assert not any(secret in place for place in (logged, written, error.encode()))
    assert word.encode() not in logged


def test_json_that_cannot_be_read_stays_out_of_the_log(project, postgres_server):
    log, value = Path(postgres_server["log"]), f"mail{secrets.token_hex(6)}"
    logged_before = log.stat().st_size
    project.write("in.csv", f'who\n"{{""mail"": ""{value}"",}}"\n')
    project.pipeline(
        "s: {acquire: {object: in.csv}, columns: {mail: {type: text, path: who.mail, mask: hash}}}"
    )

    error = project.error()

    assert "a trailing comma" in error
    assert value.encode() not in error.encode() + log.read_bytes()[logged_before:]


def test_a_value_that_the_server_would_refuse_is_not_sent(project):
    project.write("in.jsonl", '{"email": "hush\\u0000"}\n')
    project.pipeline("s: {acquire: {object: in.jsonl}}")

    assert project.error().startswith("`email` has a NUL character")
