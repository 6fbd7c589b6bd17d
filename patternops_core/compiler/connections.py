"""Reviews what a stage asks of its connection."""

import re
from collections.abc import Iterator

from patternops_core.compiler.scope import Scope
from patternops_core.contracts.plan import Binding
from patternops_core.contracts.provider import Ability, ConnectionProvider
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.placeholders import PLACEHOLDER, format_problem, names_in
from patternops_core.definition.problems import advice
from patternops_core.registry import providers
from patternops_core.sql.analysis import WINDOW_PARAMETERS

_LACKS = {
    "files": "has no files",
    "query": "takes no parameters",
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


def review_query(scope: Scope, name: str) -> None:
    acquire, known = scope.pipeline.stages[name].acquire, [*scope.pipeline.parameters, *WINDOW_PARAMETERS]
    for key, parameter in acquire.query_parameters.items() if acquire else ():
        if parameter not in known:
            fix = advice(parameter, known, "declare it under `parameters`")
            scope.document.report(
                ("stages", name, "acquire", "query", key), f"unknown parameter `${parameter}`; {fix}"
            )


def review_placeholders(scope: Scope, name: str) -> None:
    stage = scope.pipeline.stages[name]
    use = stage.acquire or stage.publish
    if use and "parameters" not in scope.reading.damaged_keys:
        for message in _placeholder_problems(scope, use):
            scope.document.report(
                ("stages", name, "acquire" if stage.acquire else "publish", "object"), message
            )


def _placeholder_problems(scope: Scope, use: Acquire | Publish) -> Iterator[str]:
    types = {name: each.type for name, each in scope.pipeline.parameters.items()}
    types |= dict.fromkeys(WINDOW_PARAMETERS, "timestamp")
    # Any other word after a dollar sign is part of the name, as in OData's `$metadata`.
    for name in (each for each in re.findall(r"\$(\w+)", use.object) if each in types):
        example = f"{name}:%Y-%m-%d" if types[name] == "timestamp" else name
        yield f"`${name}` is not replaced in `object`; write it in braces, like `{{{example}}}`"
    for found in PLACEHOLDER.finditer(use.object):
        name, format_ = found[1], found[2]
        if name not in types:
            yield f"unknown placeholder `{{{name}}}`; {advice(name, types, 'declare it under `parameters`')}"
        elif format_ is not None and (problem := format_problem(format_, types[name])):
            yield f"in `{found[0]}`, {problem}"
    edges = set(names_in(use.object)).intersection(WINDOW_PARAMETERS)
    if len(edges) == 1 and scope.pipeline.schedule.lookback and isinstance(use, Acquire):
        yield (
            "with a `lookback` a run covers several periods, and this would read only one; "
            "use `partition` for files or `query` for an endpoint, or remove `lookback`"
        )
