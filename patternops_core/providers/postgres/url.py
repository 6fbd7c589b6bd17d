"""Reads a PostgreSQL URL as libpq, SQLAlchemy or Airflow would write it."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.tables import libpq

_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://((?:[^@/]*@)?[^?]*)\??(.*)", re.IGNORECASE | re.DOTALL)
_FOR_AIRFLOWS_HOOK = ("cursor", "sqlalchemy_scheme", "sqlalchemy_query")
_FORM = "write it like postgresql://user:password@host:5432/database, with special characters percent-encoded"


def parameters(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, so none is passed on."""
    found = _URL.fullmatch(url.strip())
    # A second @ is part of a password, the rest of which would be looked up as a host.
    if not found or "@" in found[1].partition("@")[2]:
        raise TerminalError(f"`url` is not a PostgreSQL URL; {_FORM}")
    try:
        query = dict(parse_qsl(found[2]))
        query |= json.loads(query.pop("__extra__", "{}"))
        wanted = {name: value for name, value in query.items() if name not in _FOR_AIRFLOWS_HOOK}
        given = conninfo_to_dict(make_conninfo(f"postgresql://{found[1]}", **wanted))
    except (psycopg.Error, TypeError, ValueError):
        raise TerminalError(
            f"`url` cannot be read, or has a parameter that libpq does not know; {_FORM}"
        ) from None
    return given | libpq.defaults(given)
