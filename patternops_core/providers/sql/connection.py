"""Chooses what is known of a database by its SQLAlchemy URL."""

from functools import partial
from importlib.util import find_spec

import sqlalchemy as sa

from patternops_core.contracts import database_urls
from patternops_core.contracts.database_urls import driver_url
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.sql.mysql import MySQL
from patternops_core.providers.sql.mysql_session import mysql_engine
from patternops_core.providers.sql.oracle import Oracle
from patternops_core.providers.sql.provider import Options
from patternops_core.providers.sql.sqlite import SQLiteConnection
from patternops_core.providers.sql.sqlserver import SQLServer
from patternops_core.toolkit.database.connection import TableConnection
from patternops_core.toolkit.database.database import Database
from patternops_core.toolkit.database.postgresql import PostgreSQL
from patternops_core.toolkit.database.session import make_engine

_MYSQL = ("mysql", "mariadb")
_DIALECTS = {"mssql": SQLServer, "oracle": Oracle}
_FORM = "write it like dialect+driver://user:password@host/database, with special characters percent-encoded"


def connect(options: Options, site: Site) -> TableConnection:
    url = _parsed(options.url)
    if url.drivername in ("sqlite", "sqlite+pysqlite"):
        return SQLiteConnection(url, site)
    try:
        if url.get_dialect().is_async:
            raise TerminalError(f"`{url.drivername}` is an asynchronous driver; name another in `url`")
        if url.get_backend_name() == "postgresql" and url.get_driver_name() in ("psycopg", "psycopg2"):
            _, given = make_engine(url).dialect.create_connect_args(url)
            return TableConnection(
                partial(PostgreSQL, make_engine(url, connect_args=database_urls.libpq_defaults(given)))
            )
        if url.get_backend_name() in _MYSQL:
            return TableConnection(partial(MySQL, mysql_engine(url)))
        return TableConnection(
            partial(
                _DIALECTS.get(url.get_backend_name(), Database), make_engine(database_urls.verified_url(url))
            )
        )
    except sa.exc.NoSuchModuleError:
        raise TerminalError(
            f"SQLAlchemy has no dialect `{url.drivername}`; install its package, or fix `url`"
        ) from None
    except ImportError as error:
        install = "run: pip install 'patternops[mysql]'" if error.name == "pymysql" else "install it"
        raise TerminalError(
            f"`{url.drivername}` needs the driver `{error.name or url.get_driver_name()}`, which is missing; "
            f"{install}, or name another in `url`"
        ) from None
    except (sa.exc.ArgumentError, TypeError, ValueError):
        raise TerminalError(f"`url` has a parameter that `{url.drivername}` cannot use; fix it") from None


def _parsed(text: str) -> sa.URL:
    """Parse a URL. SQLAlchemy's own errors quote it, so none is passed on."""
    try:
        url = sa.make_url(driver_url(text.strip()))
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # An @ in the host is part of a password, the rest of which would be looked up.
    if url is None or "@" in (url.host or ""):
        raise TerminalError(f"`url` is not a SQLAlchemy URL; {_FORM}")
    dialect, plus, driver = url.drivername.partition("+")
    if url.drivername in _MYSQL and not find_spec("MySQLdb"):  # Airflow's URIs name no driver.
        return url.set(drivername=f"{dialect}+pymysql")
    return url.set(drivername=f"postgresql{plus}{driver}") if dialect == "postgres" else url
