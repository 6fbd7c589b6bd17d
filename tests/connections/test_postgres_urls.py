"""URLs and TLS. Only the test server and loopback sockets of the tests' own are connected to."""

import os
import socket
import threading
from contextlib import suppress
from traceback import format_exception

import pytest

from patternops_core.contracts.errors import TerminalError, TransientError
from tests.support.databases import POSTGRESQL, connection_to, on

pytest.importorskip("psycopg")

from patternops_core.providers.postgres.url import parameters
from patternops_core.providers.tables import libpq


@pytest.fixture(autouse=True)
def no_libpq_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("rest", "environment", "mode"),
    [
        ("db.example/d", {}, "require"),
        ("192.0.2.1/d", {}, "require"),
        ("localhost.example/d", {}, "require"),
        ("localhost:1,db.example:2/d", {}, "require"),
        ("localhost/d?hostaddr=192.0.2.1", {}, "require"),
        ("/d?host=db.example", {}, "require"),
        ("/d", {"PGHOST": "db.example"}, "require"),
        ("db.example/d?sslmode=disable", {}, "disable"),
        ("db.example/d?__extra__=%7B%22sslmode%22%3A+%22verify-full%22%7D", {}, "verify-full"),
        ("db.example/d", {"PGSSLMODE": "verify-full"}, None),
        ("db.example/d?sslrootcert=system", {}, None),
        ("localhost/d", {}, None),
        ("127.0.0.2/d", {}, None),
        ("[::1]/d", {}, None),
        ("%2Frun%2Fpostgresql/d", {}, None),
        ("/d", {}, None),
    ],
)
def test_tls_is_required_beyond_this_machine_unless_told_otherwise(rest, environment, mode, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    assert parameters(f"postgresql://u:p@{rest}").get("sslmode") == mode


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2", "postgresql+psycopg"])
def test_urls_are_read_as_airflow_writes_them(scheme):
    found = parameters(f"{scheme}://u:p%40%2F@localhost:1/d?options=-c+search_path%3Ds&cursor=dictcursor")

    wanted = {"password": "p@/", "dbname": "d", "options": "-c search_path=s", "connect_timeout": "10"}
    assert wanted.items() <= found.items()


@pytest.mark.parametrize(
    "rest", ["u:a@hunter22@localhost/d", "u:hunter22%zz@localhost/d", "u:hunter22@localhost/d?sslmod=require"]
)
def test_a_url_that_cannot_be_read_is_not_quoted(rest):
    with pytest.raises(TerminalError, match="write it like") as caught:
        parameters(f"postgresql://{rest}")
    assert "hunter22" not in "".join(format_exception(caught.value))


@on(*POSTGRESQL)
def test_the_servers_certificate_can_be_verified(database, postgres_server):
    verified = f"?sslmode=verify-full&sslrootcert={postgres_server['certificate']}"
    database.reach_by(database.url + verified)
    assert database.connection.check().endswith("with TLS")

    database.reach_by(database.url.replace("127.0.0.1", "another-name") + verified + "&hostaddr=127.0.0.1")
    with pytest.raises(TerminalError, match="certificate was not accepted"):
        database.connection.check()
    database.reach_by(database.url + "?sslmode=disable")
    assert database.connection.check().endswith("without TLS")


@on(*POSTGRESQL)
def test_a_wrong_password_or_database_is_terminal_and_not_quoted(database):
    wrong = "hunter" + "22"
    database.reach_by(f"postgresql://postgres:{wrong}@{database.url.rpartition('@')[2]}")
    with pytest.raises(TerminalError, match="the user or the password was refused") as caught:
        database.part()
    assert wrong not in "".join(format_exception(caught.value))

    database.reach_by(database.url + "_absent")
    with pytest.raises(TerminalError, match="does not exist"):
        database.part()


@pytest.mark.parametrize("type_", ["postgres", "sql"])
def test_a_server_without_tls_is_refused_with_the_way_to_opt_out(type_, tmp_path, monkeypatch):
    def decline():
        with suppress(OSError), listener.accept()[0] as client:
            while client.recv(8):
                client.sendall(b"N")

    monkeypatch.setattr(libpq, "_is_local", lambda host: False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=decline, daemon=True).start()
        url = f"postgresql+psycopg://u:p@127.0.0.1:{listener.getsockname()[1]}/d"
        with pytest.raises(TerminalError, match=r"offers no TLS.*`\?sslmode=disable`"):
            connection_to(type_, url, tmp_path).check()


def test_a_server_that_is_down_or_silent_is_transient(tmp_path):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        url = f"postgresql://u:p@127.0.0.1:{own.getsockname()[1]}/d?connect_timeout=2"
        with pytest.raises(TransientError, match="nothing listens"):
            connection_to("postgres", url, tmp_path).check()
        own.listen()
        with pytest.raises(TransientError, match="did not answer"):
            connection_to("postgres", url, tmp_path).check()
