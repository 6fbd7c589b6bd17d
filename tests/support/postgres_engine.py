"""A project whose engine is PostgreSQL, in a database of its own."""

import secrets
from contextlib import contextmanager

import pytest

ENGINE = "{type: postgres, url: '${env:ENGINE_URL}'}"
PROFILE = f"profiles: {{a: {{engine: {ENGINE}}}}}\n"


@contextmanager
def new_database(server, options=""):
    psycopg = pytest.importorskip("psycopg")
    name = f"engine_{secrets.token_hex(6)}"
    with psycopg.connect(f"{server['url']}/postgres", autocommit=True) as admin:
        admin.execute(f"create database {name} {options}")
        try:
            yield f"{server['url']}/{name}"
        finally:
            admin.execute(f"drop database {name} with (force)")


@pytest.fixture
def server(project, postgres_server, monkeypatch):
    """A connection to the database that `project` now runs on."""
    psycopg = pytest.importorskip("psycopg")
    with new_database(postgres_server) as url, psycopg.connect(url, autocommit=True) as connection:
        monkeypatch.setenv("ENGINE_URL", url)
        project.write("patternops.yaml", PROFILE)
        yield connection
