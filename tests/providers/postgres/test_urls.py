"""URLs and TLS. Only the test server and loopback sockets of the tests' own are connected to."""

import os
import socket
import threading
from contextlib import suppress
from traceback import format_exception

import pytest
from sqlalchemy import make_url

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.echo.database import Database, state_url
from patternops_core.registry import providers
from tests.support.databases import POSTGRESQL, connection_to, on

pytest.importorskip("psycopg")

from patternops_core.contracts import database_urls
from patternops_core.providers.postgres.connection import parameters


@pytest.fixture(autouse=True)
def no_libpq_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".pg_service.conf").write_text(
        "[far]\nhost=db.example\n[near]\nhost=localhost\n[decided]\nhost=db.example\nsslmode=require\n"
    )


@pytest.mark.parametrize(
    ("rest", "environment", "mode"),
    [
        ("db.example/d", {}, "verify-full"),
        ("192.0.2.1/d", {}, "verify-full"),
        ("localhost.example/d", {}, "verify-full"),
        ("localhost:1,db.example:2/d", {}, "verify-full"),
        ("localhost/d?hostaddr=192.0.2.1", {}, "verify-full"),
        ("/d?host=db.example", {}, "verify-full"),
        ("/d", {"PGHOST": "db.example"}, "verify-full"),
        ("db.example/d?sslmode=disable", {}, "disable"),
        ("db.example/d?__extra__=%7B%22sslmode%22%3A+%22verify-full%22%7D", {}, "verify-full"),
        ("db.example/d", {"PGSSLMODE": "verify-full"}, None),
        ("db.example/d", {"PGSSLMODE": "require"}, None),
        ("db.example/d?sslmode=require", {}, "require"),
        ("db.example/d?sslrootcert=system", {}, "verify-full"),
        ("localhost,db.example/d?hostaddr=127.0.0.1,", {}, "verify-full"),
        ("/d?service=far", {}, "verify-full"),
        ("/d?service=unknown", {}, "verify-full"),
        ("/d?service=near", {}, None),
        ("/d", {"PGSERVICE": "decided"}, None),
        ("localhost/d", {}, None),
        ("127.0.0.2/d", {}, None),
        ("[::1]/d", {}, None),
        ("%2Frun%2Fpostgresql/d", {}, None),
        ("/d", {}, None),
    ],
)
def test_the_certificate_is_verified_beyond_this_machine_unless_told_otherwise(
    rest, environment, mode, monkeypatch
):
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


def test_a_sqlalchemy_url_is_verified_if_any_of_its_hosts_is_another_machine():
    def mode(url):
        return database_urls.verified_url(make_url(url)).query.get("sslmode")

    assert mode("postgresql+psycopg:///d?host=localhost:1&host=db.example:2") == "verify-full"
    assert mode("postgresql+psycopg:///d?host=localhost:1&host=127.0.0.1:2") is None
    assert mode("postgresql+pg8000://localhost/d") is None
    with pytest.raises(TerminalError, match=r"would not verify.*postgresql\+psycopg://"):
        mode("postgresql+pg8000://db.example/d")


def use(user, url, root):
    """Connect in the way of one of PostgreSQL's users."""
    site = Site(root, root)
    if user == "state":
        Database(state_url(url, root, root))
    elif user == "engine":
        providers.create("engine", "postgres", {"url": url}, site).check()
    elif user == "iceberg":
        pytest.importorskip("pyiceberg")
        options = {"catalog": "sql", "url": url, "warehouse": "lake"}
        providers.create("connection", "iceberg", options, site).check()
    else:
        connection_to(user, url.replace("postgresql://", "postgresql+psycopg://"), root).check()


@on("postgres")
@pytest.mark.parametrize("user", ["postgres", "sql", "state", "engine", "iceberg"])
def test_another_machine_must_have_a_trusted_certificate(
    database, postgres_server, tmp_path, monkeypatch, user
):
    monkeypatch.setattr(database_urls, "_is_local", lambda host: False)
    certificate = postgres_server["certificate"]
    misnamed = (
        database.url.replace("127.0.0.1", "another-name") + f"?hostaddr=127.0.0.1&sslrootcert={certificate}"
    )

    with pytest.raises(TerminalError, match=r"not accepted; add `\?sslrootcert=`.*`sslmode=require`"):
        use(user, database.url, tmp_path)
    with pytest.raises(TerminalError, match="it is for another host"):
        use(user, misnamed, tmp_path)

    for query in (f"?sslrootcert={certificate}", "?sslmode=require"):
        use(user, database.url + query, tmp_path)
    for variable in ("PGSSLROOTCERT", "SSL_CERT_FILE"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, certificate)
            use(user, database.url, tmp_path)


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

    monkeypatch.setattr(database_urls, "_is_local", lambda host: False)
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
