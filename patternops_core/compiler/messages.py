"""What a topic, or change events, imply for a stage; and what cannot go with them."""

from collections.abc import Iterator
from dataclasses import replace

from patternops_core.compiler.columns import KnownColumns
from patternops_core.compiler.connections import abilities
from patternops_core.compiler.environment import Settings
from patternops_core.compiler.places import queue_at
from patternops_core.compiler.rules import unknown_column
from patternops_core.compiler.scope import Scope
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.plan import Plan
from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.columns import Column
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import (
    CHANGE_DELETES,
    CHANGE_OPERATION,
    CHANGE_POSITION,
    Acquire,
    Incremental,
    Publish,
    Stage,
)
from patternops_core.definition.reader import Reading
from patternops_core.definition.reading import FILE_KEYS

_Problems = Iterator[tuple[Place, str]]
_FOR_FILES = (*FILE_KEYS, "records")


def with_implied(reading: Reading, settings: Settings) -> Reading:
    """Messages are always taken once, and change events bring their own order and deletions."""
    stages = dict(reading.pipeline.stages)
    for name, stage in stages.items():
        if not (acquire := stage.acquire):
            continue
        connection = settings.environment.connections.get(acquire.from_)
        if connection and "messages" in abilities(connection) and not acquire.incremental:
            acquire = acquire.model_copy(update={"incremental": Incremental(by="messages")})
            stages[name] = stage = stage.model_copy(update={"acquire": acquire})
        if acquire.read.format == "debezium":
            for place, message in _change_problems(stage, acquire):
                reading.document.report(("stages", name, *place), message)
            stages[name] = _taking_changes(stage)
    return replace(reading, pipeline=reading.pipeline.model_copy(update={"stages": stages}))


def topic_problems(use: Acquire | Publish, provider: ConnectionProvider) -> _Problems:
    if "messages" not in provider.can:
        for key in ("key", "changes") if isinstance(use, Publish) else ():
            if getattr(use, key):
                yield (
                    (key,),
                    f"`{key}` is for a topic, and a `{provider.name}` connection has none; remove it",
                )
    elif isinstance(use, Publish):
        if use.write.model_fields_set - {"mode"} or (
            use.write.model_fields_set and use.write.mode != "append"
        ):
            yield ("write",), "a topic is only ever added to; remove `write`, and give `key` or `changes`"
    else:
        if use.incremental and use.incremental.cursor:
            yield ("incremental",), "each message is taken once in any case; remove `incremental`"
        if use.read.format not in (None, "json", "jsonl", "debezium"):
            yield ("read", "format"), "a message holds one JSON object, or a `debezium` event; remove this"
        for key in (key for key in _FOR_FILES if getattr(use.read, key) is not None):
            yield ("read", key), f"`{key}` is for files, and a message is one JSON object; remove it"


def review_posting(scope: Scope, name: str, inputs: list[str], known: KnownColumns) -> None:
    if not (publish := scope.pipeline.stages[name].publish):
        return
    place: Place = ("stages", name, "publish")
    masks = {each.name: each.mask for each in known.checked}
    for index, column in enumerate(publish.key):
        if problem := unknown_column(column, known):
            scope.document.report((*place, "key", index), problem)
        elif masks.get(column) not in (None, "hash"):
            message = f"`{masks[column]}` makes different keys equal; mask a key with `hash`"
            scope.document.report((*place, "key", index), message)
    for source in (scope.planned[each] for each in inputs if each in scope.planned and publish.changes):
        if source.definition.in_place:
            scope.document.report((*place, "changes"), "a `copy: false` dataset keeps no changes; copy it")
        elif not publish.key and source.definition.write_mode != "merge":
            message = f"nothing says which rows of {source.dataset} are the same row; add `key`"
            scope.document.report((*place, "changes"), message)


def review_rivals(scope: Scope, name: str, acquire: Acquire, connection: Binding) -> None:
    """Two stages on one queue would each store a part of it, and both complete."""
    environment = scope.settings.environment
    if not (queue := queue_at(connection, acquire.object, environment.root)):
        return
    first = next(
        other
        for other, stage in scope.pipeline.stages.items()
        if stage.acquire
        and (source := environment.connections.get(stage.acquire.from_))
        and queue_at(source, stage.acquire.object, environment.root) == queue
        and not scope.leaves_out(other)
    )
    if first != name:
        message = f"`{first}` acquires this queue too, so each would get a part; transform `{first}`"
        scope.document.report(("stages", name, "acquire", "object"), message)


def review_arrival(scope: Scope, plan: Plan) -> None:
    schedule = scope.pipeline.schedule
    whole = plan.stages.keys() == scope.pipeline.stages.keys() and not scope.document.problems
    if schedule.on_arrival and (schedule.cron or schedule.after):
        message = "a schedule has one of `cron`, `after` and `on_arrival`; remove the others"
        scope.document.report(("schedule", "on_arrival"), message, at_key=True)
    elif schedule.on_arrival and whole and not any(each.watchable for each in plan.stages.values()):
        message = (
            "no stage takes messages, a `log`, or files with no `partition`, so nothing arrives; use `cron`"
        )
        scope.document.report(("schedule", "on_arrival"), message, at_key=True)
    if schedule.poll and not schedule.on_arrival:
        scope.document.report(("schedule", "poll"), "only `on_arrival` polls; add it, or remove this")


def _taking_changes(stage: Stage) -> Stage:
    own = dict.fromkeys((CHANGE_OPERATION, CHANGE_POSITION), Column(type="text"))
    applied = {"order_by": CHANGE_POSITION, "delete_when": CHANGE_DELETES}
    write = stage.write.model_copy(update=applied) if stage.write.mode == "merge" else stage.write
    return stage.model_copy(update={"columns": stage.columns | own, "write": write})


def _change_problems(stage: Stage, acquire: Acquire) -> _Problems:
    for name in stage.columns.keys() & {CHANGE_OPERATION, CHANGE_POSITION}:
        yield ("columns", name), f"change events bring the column `{name}`; give yours another name"
    if stage.write.mode == "history":
        yield ("write", "mode"), "`history` would not see deletions; use `merge`, or `append` for every event"
    if stage.write.mode != "merge":
        return
    for key in stage.write.model_fields_set & {"order_by", "delete_when"}:
        yield ("write", key), f"change events have their own order and deletions; remove `{key}`"
    if acquire.where:
        yield (
            ("acquire", "where"),
            "a row that an update took out of `where` would stay; filter in a transform",
        )
    unique: list[Place] = [("columns", name, "unique") for name, each in stage.columns.items() if each.unique]
    for place in [
        *unique,
        *(("checks", name, "unique") for name, each in stage.checks.items() if each.unique),
    ]:
        yield place, "one row's events would count as copies; check `unique` in a later stage"
