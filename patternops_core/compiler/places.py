"""Tells when two stages use one place. A cached parse needs it, so it imports no SQL parser."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from patternops_core.contracts.environment import Binding
from patternops_core.contracts.plan import StagePlan, Table
from patternops_core.contracts.provider import Site
from patternops_core.contracts.telemetry import Location
from patternops_core.registry import providers


def queue_at(connection: Binding, name: str, root: Path) -> Location | None:
    """Where it is, through whichever connection, if each of its messages goes to only one reader."""
    has_one_reader = "one_consumer" in providers.described("connection", connection.type).can
    return _located(connection, name, root) if has_one_reader else None


def destination_of(stage: StagePlan, root: Path) -> Location | None:
    """The file or table that a stage publishes to, through whichever connection."""
    publish = stage.definition.publish
    return (
        _located(stage.connection, publish.object, root)
        if publish and stage.connection and not stage.to_topic
        else None
    )


def table_at(connection: Binding, name: str, root: Path) -> Table | None:
    """Name a connection's table in full, as far as its options tell. None if it has no tables."""
    if "tables" not in providers.described("connection", connection.type).can:
        return None
    *above, table = (each.strip('"') for each in _located(connection, name, root).name.split("."))
    # A brace ends a reference that could not be resolved.
    database = above[-2] if above[1:] and "}" not in above[-2] else None
    return Table(database=database, schema_name=above[-1] if above else "public", name=table)


def table_of(
    stage: StagePlan, root: Path, resolve: Callable[[Any], Any] = lambda options: options
) -> Table | None:
    """Give the table that a stage builds, acquires or publishes to."""
    use, binding = stage.definition.acquire or stage.definition.publish, stage.connection
    if not (use and binding and "tables" in providers.described("connection", binding.type).can):
        return stage.model.table if stage.model else None
    return table_at(binding.model_copy(update={"options": resolve(binding.options)}), use.object, root)


def server_of(connection: Binding, root: Path) -> str:
    """It is the same for two connections that are known to reach one server."""
    return _located(connection, "table", root).namespace


def _located(connection: Binding, name: str, root: Path) -> Location:
    provider = providers.described("connection", connection.type)
    with suppress(ValueError, LookupError):  # Secrets are not read yet.
        if provider.locator:
            found: Location = resolve_name(provider.locator)(connection.options, Site(root, root), name)
            return found
    return Location(json.dumps([connection.type, connection.options], sort_keys=True), name)
