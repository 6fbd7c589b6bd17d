"""The URI that Airflow makes of a connection works wherever a database's URL is asked for."""

import json
from pathlib import Path

import pytest
from airflow.sdk import Connection
from sqlalchemy import make_url

from patternops_airflow.operator import connection_secret
from patternops_core.contracts.database_urls import driver_url
from patternops_core.contracts.errors import TerminalError
from patternops_core.echo.database import state_url
from patternops_core.providers.postgres.connection import parameters

pytestmark = pytest.mark.airflow

HERE = Path("/project")


def uri(extra, conn_type="postgres", **fields):
    fields = {"host": "db.example", "login": "u", "password": "p?@/ ", "schema": "d"} | fields
    return Connection(conn_id="c", conn_type=conn_type, extra=json.dumps(extra), **fields).get_uri()


@pytest.mark.parametrize(
    ("extra", "query"),
    [
        ({}, {"sslmode": "verify-full"}),
        (
            {"sslmode": "verify-full", "connect_timeout": 5},
            {"sslmode": "verify-full", "connect_timeout": "5"},
        ),
        ({"sslmode": "disable", "cursor": "dictcursor"}, {"sslmode": "disable"}),
        ({"keepalives": True, "iam": False, "sslcert": None}, {"keepalives": "1", "sslmode": "verify-full"}),
        ({"sqlalchemy_query": {"sslmode": "verify-ca"}, "sqlalchemy_scheme": "a"}, {"sslmode": "verify-ca"}),
        (
            {"options": "-c search_path=a+b", "iam": False},
            {"options": "-c search_path=a+b", "sslmode": "verify-full"},
        ),
    ],
)
def test_libpqs_options_in_the_extra_are_kept(extra, query, monkeypatch):
    monkeypatch.setenv("PGSSLROOTCERT", "ca.crt")
    url = state_url(uri(extra), HERE, HERE)

    assert (url.password, url.database, dict(url.query)) == ("p?@/ ", "d", query)
    assert query.items() <= parameters(uri(extra)).items()


def test_a_socket_and_a_sqlite_file_are_taken_from_the_host_field():
    socket = uri({}, host="/run/postgresql", port=5433)
    file = uri({}, "sqlite", host="/var/state.db", login=None, password=None, schema=None)

    assert dict(state_url(socket, HERE, HERE).query) == {"host": "/run/postgresql", "port": "5433"}
    assert parameters(socket)["host"] == "/run/postgresql"
    assert state_url(file, HERE, HERE).database == "/var/state.db"


def test_another_database_keeps_its_driver_and_its_tls_settings():
    extra = {"ssl": {"ca": "/ca.pem"}, "local_infile": False, "sqlalchemy_scheme": "mysql+pymysql"}

    url = make_url(driver_url(uri(extra, "mysql")))

    assert (url.drivername, dict(url.query)) == (
        "mysql+pymysql",
        {"ssl_ca": "/ca.pem", "local_infile": "false"},
    )


@pytest.mark.parametrize("extra", ["%5B%5D", "%7B", "%7B%22a%22%3A%5B%5D%7D"])
def test_an_extra_that_cannot_be_unpacked_is_refused(extra):
    with pytest.raises(TerminalError, match="is not a database URL"):
        state_url(f"postgres://db.example/d?__extra__={extra}", HERE, HERE)


@pytest.mark.postgres
@pytest.mark.parametrize("kind", ["postgres", "sql"])
def test_state_and_connections_reach_a_real_server_with_the_extras_options(
    project, postgres_state, monkeypatch, kind
):
    server = postgres_state
    fields = {"host": server.host, "port": server.port, "login": server.username, "schema": server.database}
    extra = {"application_name": "from extra", "connect_timeout": 9, "cursor": "dictcursor"}
    monkeypatch.setenv("PATTERNOPS_CONNECTION_DB", uri(extra, password=server.password, **fields))
    project.write(
        "patternops.yaml",
        f"""
        profiles:
          a:
            state: {{url: "${{orchestrator:db}}"}}
            connections: {{db: {{type: {kind}, url: "${{orchestrator:db}}"}}}}
        """,
    )
    project.pipeline(
        "s: {acquire: {from: db, object: pg_catalog.pg_settings}, columns: {name: text, setting: text}, other_columns: drop}"
    )

    project.complete()

    assert project.column("select setting from p.s where name = 'application_name'") == ["from extra"]
    assert len(project.history()) == 1
    assert not (project.root / ".patternops/state.db").exists()


def test_an_object_in_the_extra_is_given_as_json(monkeypatch):
    key = {"type": "service_account"}
    monkeypatch.setattr(
        Connection, "get", lambda name: Connection(conn_id=name, extra=json.dumps({"keyfile_dict": key}))
    )

    assert json.loads(connection_secret("google:keyfile_dict")) == key
