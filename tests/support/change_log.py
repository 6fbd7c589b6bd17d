"""Pipelines that read PostgreSQL's change log, and what they are compared with."""

LONG = "(select string_agg(md5(n || '%s'), '') from generate_series(1, 400) n)"
"""SQL for a text that is too long and too random to stay in its row."""


def stage(table="t", *, mode="merge", more="", acquire=""):
    source = f"{{from: db, object: {table}, incremental: log{acquire}}}"
    return f"{table}: {{acquire: {source}, write: {mode}{', ' * bool(more)}{more}}}\n"


def each_committed(database, *statements):
    for each in statements:
        database.run(each)


def assert_mirrored(project, database, table="t", columns="*"):
    query = f"select {columns} from %s{table} order by 1"
    assert project.rows(query % "p.") == database.rows(query % "")


def slots(database):
    own = "pg_replication_slots where database = current_database()"
    return dict(database.rows(f"select slot_name, confirmed_flush_lsn - '0/0' from {own}"))


def log_end(database):
    return database.column("select pg_current_wal_flush_lsn() - '0/0'")[0]
