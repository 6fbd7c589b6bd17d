"""Reviews what a stage asks of its connection."""

from collections.abc import Iterator

from patternops_core.contracts.environment import Binding
from patternops_core.contracts.provider import Ability, ConnectionProvider
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.placeholders import names_in
from patternops_core.registry import providers

_LACKS = {
    "files": "has no files",
    "query": "takes no parameters",
    "requests": "sends no requests",
    "messages": "has no messages",
    "log": "has no change log",
}


def unmet_needs(use: Acquire | Publish, provider: ConnectionProvider) -> Iterator[tuple[Place, str]]:
    if names_in(use.object) and not {"files", "query"} & set(provider.can):
        yield ("object",), f"placeholders are for files and endpoints; `{provider.name}` takes a fixed name"
    if not isinstance(use, Acquire):
        return
    incremental = use.incremental
    by, fix = (
        incremental and incremental.by,
        "remove it" if "messages" in provider.can else "give a `cursor`",
    )
    needs: list[tuple[Place, object, Ability, str]] = [
        (("partition",), use.partition, "files", "filter with `where`"),
        (("ready",), use.ready, "files", "remove `ready`"),
        (("incremental",), by == "files", "files", fix),
        (("incremental",), by == "log", "log", "use a `postgres` connection, or give a `cursor`"),
        (("incremental",), by == "messages", "messages", "use `files`, or give a `cursor`"),
        (("query",), use.query, "query", "filter with `where`"),
        (("body",), use.body is not None, "requests", "remove `body`"),
        (("per",), use.per, "requests", "acquire all rows, and join them in a transform"),
        (("incremental", "parameter"), incremental and incremental.parameter, "query", "remove `parameter`"),
    ]
    for place, asked, ability, instead in needs:
        if asked and ability not in provider.can:
            yield place, f"a `{provider.name}` connection {_LACKS[ability]}; {instead}"
    if use.read.format == "debezium" and not {"files", "messages"} & set(provider.can):
        yield ("read", "format"), f"a `{provider.name}` connection has no change events; remove this"


def abilities(connection: Binding) -> tuple[Ability, ...]:
    return providers.described("connection", connection.type).can


def is_watchable(acquire: Acquire | None, connection: Binding | None) -> bool:
    """What a `partition` or a placeholder selects depends on the run, which has not started yet."""
    if not (acquire and connection) or acquire.partition or names_in(acquire.object):
        return False
    reads_log = acquire.incremental and acquire.incremental.by == "log"
    return reads_log or not {"files", "messages"}.isdisjoint(abilities(connection))
