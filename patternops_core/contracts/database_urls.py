"""Turns a profile's URL, or an Airflow connection's URI, into what a database's driver takes.

For PostgreSQL that includes libpq's defaults, and whether the server's certificate is verified.
"""

import json
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from configparser import ConfigParser, Error
from contextlib import suppress
from ipaddress import ip_address
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from patternops_core.contracts.errors import TerminalError

if TYPE_CHECKING:  # DAG parsing imports this module.
    from sqlalchemy import URL


_URL = re.compile(r"([\w+-]+)://([^@/]*@)?([^/?]*)([^?]*)\??(.*)", re.DOTALL)
_EXTRA = "__extra__"
_FOR_AIRFLOWS_HOOKS = frozenset(
    {
        "aws_conn_id",
        "azure_conn_id",
        "client",
        "cluster-identifier",
        "cursor",
        "iam",
        "redshift",
        "sqlalchemy_query",
        "sqlalchemy_scheme",
    }
)

# A peer that vanishes without a word is noticed after two minutes, not after two hours.
_KEEPALIVES = {"keepalives_idle": "60", "keepalives_interval": "10", "keepalives_count": "6"}
_UNVERIFIED = "add `sslmode=require` to encrypt without checking who answers"
# libpq gives no code for a failure to connect.
_TLS_REFUSALS = {
    "does not support SSL": (
        "the server offers no TLS, which is required unless it is on this machine; turn TLS on there, or "
        "add `?sslmode=disable` to `url` to send the password and the rows in the clear"
    ),
    "root certificate file": "the root certificate is missing; name its file with `sslrootcert` in `url`",
    "host name must be specified": f"the certificate needs a host's name; add it to `url`, or {_UNVERIFIED}",
    "does not match host name": (
        "the server's certificate was not accepted, since it is for another host; use that name in `url`, "
        f"or {_UNVERIFIED}"
    ),
    "certificate": (
        "a TLS certificate was not accepted; add `?sslrootcert=` and the file of the server's authority to "
        f"`url`, or {_UNVERIFIED}"
    ),
}


def driver_url(text: str) -> str:
    """Unpack `__extra__` into the query, and drop the keys that only Airflow's hooks read.

    Any other key stays, so that the driver refuses a mistyped `sslmode` instead of connecting without it.
    Raises ValueError if the extra cannot be unpacked.
    """
    found = _URL.fullmatch(text.strip())
    if not found:
        return text
    scheme, user, host, path, query = found.groups("")
    is_postgres = scheme.lower().startswith("postgres")
    pairs: list[tuple[str, Any]] = parse_qsl(query, keep_blank_values=True)
    if any(key == _EXTRA or key in _FOR_AIRFLOWS_HOOKS for key, _ in pairs):
        given = dict(pairs)
        given |= _mapping(given.pop(_EXTRA, "{}"))
        options = _mapping(given.get("sqlalchemy_query") or {}) | given
        query = urlencode(list(_flattened(options, is_postgres)), quote_via=quote)
        if not is_postgres:  # PostgreSQL's driver is ours to choose.
            scheme = str(given.get("sqlalchemy_scheme") or scheme)
    # Airflow keeps a SQLite file, or the folder of a PostgreSQL socket, in the host field.
    if scheme == "sqlite" and host and not user and path in ("", "/"):
        host, path = "", f"/{unquote(host)}"
    elif is_postgres and host.upper().startswith("%2F") and "," not in host:
        folder, _, port = host.partition(":")
        host, query = "", "&".join(filter(None, [f"host={folder}", port and f"port={port}", query]))
    return f"{scheme}://{user}{host}{path}{'?' if query else ''}{query}"


def sqlite_file(text: str) -> str | None:
    """Return the path in a SQLite URL, as it is written."""
    try:
        found = re.fullmatch(r"sqlite(?:\+\w+)?:///(?:file:)?([^?]+).*", driver_url(text), re.DOTALL)
    except ValueError:
        return None
    return found[1] if found else None


def _mapping(value: Any) -> dict[str, Any]:
    parsed = json.loads(value) if isinstance(value, str) else value
    if not isinstance(parsed, dict):
        raise ValueError("the extra is not a JSON object")
    return parsed


def _flattened(options: Mapping[str, Any], is_postgres: bool) -> Iterator[tuple[str, str]]:
    for key, value in options.items():
        if key in _FOR_AIRFLOWS_HOOKS or value is None:
            continue
        if isinstance(value, dict):  # MySQL's `ssl: {ca: ...}` is `ssl_ca` in a URL.
            yield from _flattened({f"{key}_{inner}": each for inner, each in value.items()}, is_postgres)
        elif isinstance(value, list):
            raise ValueError("a list cannot be a URL's parameter")
        elif isinstance(value, bool):  # libpq reads only 0 and 1.
            yield key, str(int(value)) if is_postgres else str(value).lower()
        else:
            yield key, str(value)


def libpq_defaults(given: Mapping[str, object]) -> dict[str, str]:
    added = {"fallback_application_name": "patternops", **_KEEPALIVES}
    if not _setting(given, "connect_timeout"):
        added["connect_timeout"] = "10"
    unsaid = {name: value for name, value in added.items() if name not in given}
    return unsaid | verification(given) | {"client_encoding": "utf8"}


def verification(given: Mapping[str, object]) -> dict[str, str]:
    """Give the parameters that have another machine's certificate verified, unless `sslmode` is set."""
    places = zip_longest(*(_setting(given, name).split(",") for name in ("hostaddr", "host")), fillvalue="")
    if _setting(given, "sslmode") or all(_is_local(address or host) for address, host in places):
        return {}
    if _setting(given, "sslrootcert") or os.path.exists(os.path.expanduser("~/.postgresql/root.crt")):  # noqa: PTH110, PTH111
        return {"sslmode": "verify-full"}
    # The libpq in psycopg's wheels seeks the system's authorities where they were when it was built.
    return {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}


def verified_url(url: "URL") -> "URL":
    """Add `verification` to a SQLAlchemy URL, if it is one of PostgreSQL."""
    if url.get_backend_name() != "postgresql":
        return url
    hosts = url.normalized_query.get("host") or [url.host or ""]
    # SQLAlchemy takes `?host=a:5432&host=b:5433` for several servers.
    names = (re.sub(r"^([^:]*):[0-9]+$", r"\1", each) for each in hosts)
    added = verification({**url.query, "host": ",".join(names)})
    if added and not url.get_driver_name().startswith("psycopg"):
        raise TerminalError(
            f"`{url.drivername}` would not verify the server's certificate; "
            "start `url` with postgresql+psycopg://"
        )
    return url.update_query_dict(added)


def tls_refusal(message: str) -> str | None:
    """Explain libpq's message, if it is about TLS."""
    return next((text for sign, text in _TLS_REFUSALS.items() if sign in message), None)


def _setting(given: Mapping[str, object], name: str) -> str:
    """Look a parameter up as libpq does: in the URL, then in its service, then in the environment."""
    service = given.get("service") or os.environ.get("PGSERVICE")
    value = given.get(name) or (service and _service(str(service)).get(name))
    return str(value or os.environ.get(f"PG{name.upper()}", ""))


def _service(name: str) -> Mapping[str, str]:
    own = os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")  # noqa: PTH111
    shared = Path(os.environ.get("PGSYSCONFDIR", "/etc/postgresql-common"), "pg_service.conf")
    for file in (own, shared):
        services = ConfigParser(interpolation=None, strict=False, delimiters=("=",))
        with suppress(Error, UnicodeError):
            services.read(file, "utf-8")
        if services.has_section(name):
            return services[name]
    return {"host": "unknown"}  # It may be in a file that only libpq finds, and lead to another machine.


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("", "localhost") or host.startswith(("/", "@"))
