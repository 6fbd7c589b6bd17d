"""Works out how dbt is started: its variables, and a target that is the project's own or our connection's."""

import base64
import binascii
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from patternops_core.contracts.database_urls import driver_url, verification
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.model_project import ProjectView
from patternops_core.contracts.provider import Site
from patternops_core.definition.problems import listed, shown_path
from patternops_core.definition.profile import REFERENCE
from patternops_core.providers.dbt.provider import DEFAULT_TARGET, Options
from patternops_core.providers.dbt.variables import inert_variables, typed_variables
from patternops_core.providers.dbt.warehouse.messages import Setup

SECRET_PREFIX = "DBT_ENV_SECRET_"
"""dbt keeps the values of such variables out of its messages and files."""
UNKNOWN = "patternops_unknown"
"""It stands for a setting that only the orchestrator can resolve, while the graph is read."""

_DEFAULT_THREADS = 4
_TARGET_VARIABLES = ("DBT_TARGET", "DBT_ENGINE_TARGET", "DBT_PROFILE", "DBT_ENGINE_PROFILE")
_SECRET_KEYS = ("password", "private_key", "private_key_passphrase")
_POSTGRES_KEYS = (
    *("host", "user", "password", "dbname", "application_name"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert"),
)
_POSTGRES_NUMBERS = ("port", "connect_timeout", "keepalives_idle")

_Target = tuple[dict[str, Any], dict[str, str]]
"""The keys of a dbt target, and the variables of the environment that its driver reads."""


def setup_of(options: Options, site: Site, view: ProjectView) -> Setup:
    for value in (options.path, options.schema_, options.profiles_dir, options.manifest, options.target):
        if reference := REFERENCE.search(value or ""):
            raise TerminalError(
                f"`{reference[0]}` is needed to list the project's models, and has no value here; "
                "set it wherever pipelines are read, or write the value into the profile"
            )
    project, output, environment = site.folder(options.path), None, dict[str, str]()
    if options.profiles_dir and options.schema_:
        raise TerminalError(
            "with `profiles_dir`, the schema is the target's own; remove the project's `schema`"
        )
    if not options.profiles_dir:
        output, environment = _made_target(view.connection, options.schema_)
    # Of dbt's flags only these are kept, since they say where to build.
    environment |= {name: os.environ[name] for name in _TARGET_VARIABLES if name in os.environ}
    return Setup(
        project=project,
        profiles_dir=_profiles_folder(site, project, options.profiles_dir) if options.profiles_dir else None,
        target=options.target or (DEFAULT_TARGET if output else None),
        output=output,
        environment=environment,
        threads=options.threads or (_DEFAULT_THREADS if output else None),
        variables=typed_variables(options.vars),
        defaults=inert_variables(view.defaults),
        manifest=site.folder(options.manifest) if options.manifest else None,
        freshness=options.freshness,
    )


def _profiles_folder(site: Site, project: Path, given: str) -> Path:
    for folder in (site.folder(given), project / given):
        if (folder / "profiles.yml").is_file():
            return folder
    missing = shown_path(site.folder(given) / "profiles.yml")
    raise TerminalError(f"there is no {missing}; fix the project's `profiles_dir` in the profile")


def _made_target(connection: Binding | None, schema: str | None) -> _Target:
    """Make a target whose texts are all in the environment, so that none is written or rendered."""
    if connection is None:
        raise TerminalError(
            "`models` builds in a warehouse; in the profile, give the project a `connection`, "
            "or the `profiles_dir` of its own `profiles.yml`"
        )
    if connection.type not in _TARGETS:
        raise TerminalError(
            f"a dbt target is made only from a {listed(_TARGETS)} connection, and `{connection.name}` is "
            f"`{connection.type}`; add the `profiles_dir` of the project's own `profiles.yml`"
        )
    if not _has_adapter(connection.type):
        raise TerminalError(f"dbt's adapter is missing; run: pip install dbt-{connection.type}")
    keys, environment = _TARGETS[connection.type](connection.options)
    output: dict[str, Any] = {"type": connection.type}
    for key, value in (keys | ({"schema": schema} if schema else {})).items():
        output[key] = value
        if isinstance(value, str):
            name = f"{SECRET_PREFIX if key in _SECRET_KEYS else ''}PATTERNOPS_TARGET_{key.upper()}"
            output[key], environment[name] = f"{{{{ env_var('{name}') }}}}", value
    return output, environment


def _has_adapter(name: str) -> bool:
    """Look without importing dbt."""
    spec = find_spec("dbt")
    folders = spec.submodule_search_locations if spec else None
    return any(Path(each, "adapters", name).is_dir() for each in folders or ())


def _postgres(options: Mapping[str, Any]) -> _Target:
    text = options["url"]
    if REFERENCE.search(text):
        text = f"postgresql://{UNKNOWN}@localhost/{UNKNOWN}"
    try:
        url = urlsplit(driver_url(text))
        parts = {"host": url.hostname, "user": url.username, "password": url.password, "dbname": url.path[1:]}
        given = {key: unquote(value) for key, value in parts.items() if value}
        given |= {"port": str(url.port or 5432), **dict(parse_qsl(url.query))}
        numbers = {key: int(given.pop(key)) for key in _POSTGRES_NUMBERS if key in given}
        if not url.scheme.startswith("postgres") or "@" in url.path or not given.keys() >= {"user", "dbname"}:
            raise ValueError
    except ValueError:  # Its message may quote the password.
        raise TerminalError(
            "dbt needs the connection's `url` like postgresql://user:password@host:5432/database, with one "
            "host, and special characters percent-encoded"
        ) from None
    given |= verification(given)
    keys = {"host": "", "password": "", "schema": "public", "retries": 0, **numbers}  # Retries are ours.
    keys |= {key: value for key, value in given.items() if key in _POSTGRES_KEYS}
    # dbt has no key for libpq's other parameters.
    others = {f"PG{key.replace('_', '').upper()}": value for key, value in given.items() if key not in keys}
    return keys, others


def _snowflake(options: Mapping[str, Any]) -> _Target:
    keys: dict[str, Any] = {
        key: UNKNOWN if REFERENCE.search(value) else value
        for key, value in {"schema": "public", **options}.items()
        if value
    }
    if (url := urlsplit(keys.pop("url", ""))).hostname:
        keys |= {"host": url.hostname, "protocol": url.scheme, **({"port": url.port} if url.port else {})}
    with suppress(KeyError, binascii.Error, UnicodeError):  # dbt takes PEM, or DER in base64.
        if (decoded := base64.b64decode(keys["private_key"]).decode()).lstrip().startswith("-----"):
            keys["private_key"] = decoded.strip()
    return keys | {"connect_retries": 0}, {}


_TARGETS: dict[str, Callable[[Mapping[str, Any]], _Target]] = {"postgres": _postgres, "snowflake": _snowflake}
