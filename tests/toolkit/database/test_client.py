"""The database that a `use` stage is given."""

import json

from tests.support.databases import KNOWN, on, soon

CODE = """
    def fill(context):
        db = context.connection
        db.execute("create table t (n integer primary key, word varchar(30))")
        db.execute("insert into t values (:n, :word)", [{"n": 1, "word": "'; drop table t; --"}, {"n": 2, "word": "5%"}])
        db.execute("insert into t values (:n, :word)", [])
        with db.transaction():
            db.execute("insert into t values (3, 'kept')")
        try:
            with db.transaction():
                db.execute("insert into t values (4, 'undone')")
                raise KeyError
        except KeyError:
            db.execute("insert into t values (5, 'a :b %s')")
        return db.execute("select n from t where word like '5%' or n = :n order by n", {"n": 1})

    def run(context, sql: str):
        context.connection.execute(sql, {"n": 1, "word": "row-value"})
"""


def with_code(project):
    profile = json.loads((project.root / "patternops.yaml").read_text())
    project.code(CODE, f"profiles: {json.dumps(profile['profiles'])}")


@on(*KNOWN, "mysql")
def test_statements_commit_alone_or_together_and_errors_hold_no_value(project, database):
    with_code(project)
    project.pipeline(
        """
        filled: {use: fill, connection: db}
        doubled: {use: run, connection: db, after: filled, with: {sql: "insert into t values (:n, :word)"}}
        unbound: {use: run, connection: db, after: filled, with: {sql: "select :word, :absent"}}
    """,
        header="policy: {on_failure: continue}",
    )

    stages = project.run().stages

    assert (stages["filled"].error, project.column("select n from p.filled")) == (None, [1, 2])
    assert database.column("select word from t order by n") == [
        "'; drop table t; --",
        "5%",
        "kept",
        "a :b %s",
    ]
    assert stages["doubled"].error.startswith("cannot run a statement on `db`")
    assert ("row-value" in stages["doubled"].error, project.waits) == (False, [])
    assert "has `:absent`" in stages["unbound"].error


@on("postgres")
def test_a_procedure_may_commit_is_retried_after_a_deadlock_and_ends_at_the_timeout(
    project, database, caplog
):
    with_code(project)
    database.run("""
        create sequence tries; create table t (word text);
        create procedure work(word text) language plpgsql as $$ begin
            if nextval('tries') = 1 then raise 'try again' using errcode = 'deadlock_detected'; end if;
            insert into t values (word); commit;
        end $$
    """)
    project.pipeline("""
        called: {use: run, connection: db, with: {sql: "call work(:word)"}}
        slow: {use: run, connection: db, with: {sql: select pg_sleep(600)}, policy: {timeout: 1s, retry: {max: 0}}}
    """)

    stages = project.run().stages

    assert (stages["called"].attempts, database.column("select word from t")) == (2, ["row-value"])
    assert "`db` said: try again" in caplog.text
    assert stages["slow"].error_kind == "timeout"
    soon(lambda: not database.ours())
