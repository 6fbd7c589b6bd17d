"""Reviews how a stage takes its rows and writes them: increments, partitions and write modes."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from patternops_core.compiler.columns import KnownColumns
from patternops_core.compiler.rules import unknown_column
from patternops_core.compiler.scope import Scope
from patternops_core.contracts.plan import Plan, PlannedColumn, StagePlan, dataset_name
from patternops_core.definition.document import Place
from patternops_core.definition.fields import field_masks
from patternops_core.definition.partitions import format_problem
from patternops_core.definition.pipeline import HISTORY_COLUMNS, Acquire, Incremental, Stage, Write
from patternops_core.definition.problems import listed
from patternops_core.definition.types import TEMPORAL, parse_value
from patternops_core.sql.analysis import parse_predicate
from patternops_core.sql.binding import fix_clock
from patternops_core.sql.row_by_row import is_plain_view

_Problems = Iterator[tuple[Place, str]]

# For each mode, the keys that it needs and those that it may have.
_KEYS = {
    "replace": ((), ("allow_empty",)),
    "append": ((), ("allow_empty",)),
    "merge": (("key",), ("order_by", "delete_when", "missing", "allow_empty")),
    "window": (("column",), ("allow_empty",)),
    "history": (("key",), ("order_by", "allow_empty")),
}


def added_columns(stage: Stage) -> tuple[PlannedColumn, ...]:
    return tuple(
        PlannedColumn(name=name, type="timestamp")
        for name in HISTORY_COLUMNS
        if stage.write.mode == "history"
    )


def review_writing(
    scope: Scope, name: str, inputs: list[str], known: KnownColumns, *, from_table: bool
) -> None:
    """`from_table` says that the stage acquires from a connection that knows its tables' keys."""
    stage, schedule = scope.pipeline.stages[name], scope.pipeline.schedule
    if stage.publish:
        write = stage.publish.write
        sources = [scope.planned[each].definition.write_mode for each in inputs if each in scope.planned]
        has_key = all(each in ("merge", "history") for each in sources)
        found = [
            *_key_problems(write, write.mode, has_default=has_key),
            *_column_problems(write, None, known),
        ]
        found += _doubling_problems(scope, write, inputs)
        problems = [(("publish", *place), message) for place, message in found]
    else:
        problems = [
            *_key_problems(stage.write, stage.write_mode, has_default=from_table),
            *_column_problems(stage.write, stage.cursor, known),
        ]
        problems += _increment_problems(scope, stage, inputs, from_table=from_table)
    if stage.acquire:
        problems += _acquire_problems(stage, stage.acquire, scope.pipeline.pipeline, schedule.timezone)
    if stage.acquire and stage.reads_log:
        problems += _log_problems(stage, stage.acquire)
    if stage.in_place:
        problems += _in_place_problems(stage)
    for place, message in problems:
        scope.document.report(("stages", name, *place), message)


def growing_input(tree: exp.Expr | None, sources: Sequence[StagePlan]) -> StagePlan | None:
    """The input that keeps earlier runs' rows, if the SQL is a plain view of it."""
    return next((each for each in sources if tree and each.grows and is_plain_view(tree, each.dataset)), None)


def review_repeats(
    scope: Scope, name: str, tree: exp.Expr | None, sources: Sequence[StagePlan], *, to_topic: bool
) -> None:
    """Refuse to append, in every run, all rows of a dataset that grows."""
    stage = scope.pipeline.stages[name]
    if publish := stage.publish:
        views = [each for each in sources if each.grows and each.definition.write_mode == "replace"]
        if (
            views
            and (publish.write.mode == "append" or (to_topic and not publish.changes))
            and not views[0].per_window
        ):
            scope.document.report(
                ("stages", name, "publish", "dataset"),
                f"{views[0].dataset} is a view of a dataset that grows, so each run would send all rows "
                "again; "
                "give its transform `incremental: {changes: ...}`"
                + ("" if to_topic else ", or publish by `replace`"),
            )
    elif stage.write_mode == "append" and not stage.incremental and (source := growing_input(tree, sources)):
        scope.document.report(
            ("stages", name, "write"),
            f"{source.dataset} grows, so each run would append all its rows again; "
            f"add `incremental: {{changes: {source.name}}}` to the transform, or remove `write`",
        )


def with_flows(scope: Scope, plan: Plan) -> Plan:
    """Mark the stages whose batches a later one accumulates, and warn where `missing` is open."""
    feeding, warnings = set[str](), list(plan.warnings)
    for stage in reversed(plan.stages.values()):
        if stage.accumulates_batches or (stage.name in feeding and stage.definition.write_mode == "replace"):
            feeding.update(set(stage.stages_read) - set(stage.table_writers))
        publish, source = stage.definition.publish, scope.planned.get(next(iter(stage.inputs), ""))
        merges = publish and publish.write.mode == "merge" and not publish.write.missing
        if merges and source and source.definition.write_mode == "replace" and not source.per_window:
            warnings.append(
                f"`{stage.name}` fails once a key has gone from {source.dataset}; "
                "say what becomes of such keys, with `missing: keep` or `missing: delete` in its `write`"
            )
    stages = {
        name: each.model_copy(update={"feeds_accumulator": True}) if name in feeding else each
        for name, each in plan.stages.items()
    }
    return plan.model_copy(update={"stages": stages, "warnings": tuple(warnings)})


def _key_problems(write: Write, mode: str, *, has_default: bool) -> _Problems:
    needed, allowed = _KEYS[mode]
    for key in needed:
        if not (getattr(write, key) or (key == "key" and has_default)):
            yield ("write",), f"`{mode}` needs `{key}`; add it"
    for key in write.model_fields_set - {"mode", *needed, *allowed}:
        modes = [other for other, keys in _KEYS.items() if key in keys[0] + keys[1]]
        yield ("write", key), f"`{key}` has no meaning under `{mode}`; remove it, or use {listed(modes)}"


def _doubling_problems(scope: Scope, write: Write, inputs: list[str]) -> _Problems:
    for source in (scope.planned[dataset] for dataset in inputs if dataset in scope.planned):
        mode = source.definition.write_mode
        if write.mode == "append" and mode in ("window", "history"):
            fix = "use `window`" if mode == "window" else "use `merge`, with `valid_from` in the key"
            yield (
                ("write", "mode"),
                f"{source.dataset} rewrites its rows, so `append` would double them; {fix}",
            )


def _column_problems(write: Write, cursor: str | None, known: KnownColumns) -> _Problems:
    named: dict[Place, str | None] = {("write", "key", index): name for index, name in enumerate(write.key)}
    named |= {("write", "order_by"): write.order_by, ("write", "column"): write.column}
    named[("acquire", "incremental", "cursor")] = cursor
    columns = {each.name: each for each in known.checked}
    for place, name in named.items():
        if name is None:
            continue
        column = columns.get(name, PlannedColumn(name=name))
        needs_time = place[1] == "column" or (place[1] == "order_by" and write.mode == "history")
        if problem := unknown_column(name, known):
            yield place, problem
        elif place[1] == "key" and column.mask not in (None, "hash"):
            yield (
                place,
                f"`{column.mask}` would make different keys equal; mask a key with `hash`",
            )
        elif place[1] != "key" and column.mask:
            yield place, f"`{name}` is masked, so its values have no order; choose an unmasked column"
        elif needs_time and column.type not in (None, *TEMPORAL):
            yield place, f"`{name}` is {column.type}; choose a column of type {listed(TEMPORAL)}"
    for name in columns.keys() & HISTORY_COLUMNS if write.mode == "history" else ():
        yield ("write", "mode"), f"`history` adds the column `{name}`; give the stage's own another name"


def _increment_problems(scope: Scope, stage: Stage, inputs: list[str], *, from_table: bool) -> _Problems:
    if stage.incremental and stage.write_mode in ("replace", "window") and not stage.reads_log:
        yield (
            ("write", "mode"),
            (
                f"an incremental batch has only new rows, so `{stage.write_mode}` would lose the others; "
                "use `append`, `merge` or `history`"
            ),
        )
    if (
        stage.write.missing == "delete"
        and stage.acquire
        and stage.incremental
        and not (from_table or stage.acquire.per)
    ):
        yield (
            ("write", "missing"),
            "an increment does not show which keys have gone; remove `incremental`, or use `delete_when`",
        )
    if stage.transform and not stage.project and (incremental := stage.transform.incremental):
        changed = dataset_name(incremental.changes, scope.pipeline.pipeline)
        if changed in scope.planned and scope.planned[changed].definition.in_place:
            yield ("transform", "incremental", "changes"), "a `copy: false` dataset keeps no changes; copy it"
        if changed not in inputs:
            yield (
                ("transform", "incremental", "changes"),
                f"the SQL does not read this; use one of {listed(inputs)}",
            )
        if (stage.policy.on_failure or scope.pipeline.policy.on_failure) == "pass_through":
            yield (
                ("transform", "incremental"),
                "`pass_through` would send the whole input again; use `continue`",
            )


def _log_problems(stage: Stage, acquire: Acquire) -> _Problems:
    if stage.write_mode not in ("merge", "history"):
        place: Place = ("write", "mode") if stage.write.model_fields_set else ("acquire", "incremental")
        yield place, "a change log updates and deletes rows; write it by `merge` or `history`"
    if stage.write.order_by:
        yield ("write", "order_by"), "a change log has its own order; remove `order_by`"
    where = parse_predicate(acquire.where) if acquire.where else None
    if where and where.tree and (where.parameters or fix_clock(where.tree.copy()) != where.tree):
        yield (
            ("acquire", "where"),
            "a row is judged only when it changes, so this may not depend on the run; filter in a transform",
        )
    if stage.write_mode == "history":
        unique = [("columns", name) for name, each in stage.columns.items() if each.unique]
        for owner in [*unique, *(("checks", name) for name, each in stage.checks.items() if each.unique)]:
            yield (*owner, "unique"), "a row's versions would count as copies; check this in a later stage"


def _in_place_problems(stage: Stage) -> _Problems:
    asked: dict[Place, object] = {
        ("acquire", "incremental"): stage.incremental,
        ("write",): stage.write.model_fields_set,
        ("policy", "quarantine"): stage.policy.quarantine.limit,
        **{("columns", name, "mask"): each.mask for name, each in stage.columns.items()},
        **{("columns", name, "fields"): field_masks(each.masking) for name, each in stage.columns.items()},
        **{("checks", name, "on_fail"): each.on_fail == "quarantine" for name, each in stage.checks.items()},
    }
    for place in (place for place, value in asked.items() if value):
        yield (
            place,
            "with `copy: false` no row is stored, masked or quarantined; remove this, or copy the rows",
        )


def _acquire_problems(stage: Stage, acquire: Acquire, pipeline: str, zone: str) -> _Problems:
    if partition := acquire.partition:
        if problem := format_problem(partition.format):
            yield ("acquire", "partition", "format"), problem
        if stage.other_columns != "keep" and partition.column not in stage.columns:
            yield (
                ("acquire", "partition", "column"),
                f"only declared columns are kept; add `{partition.column}: date`",
            )
    if not (incremental := acquire.incremental):
        return
    place: Place = ("acquire", "incremental")
    if incremental.changes:
        yield from _changes_problems(acquire.per, incremental, pipeline)
    elif bool(incremental.by) == bool(incremental.cursor) or (
        incremental.by and len(incremental.model_fields_set) > 1
    ):
        yield place, "`incremental` is `files`, `log`, or a mapping with a `cursor`; give one of them"
    if declared := stage.columns.get(incremental.cursor or ""):
        if incremental.lookback and declared.type not in TEMPORAL:
            yield (*place, "lookback"), f"`lookback` needs a cursor of type {listed(TEMPORAL)}; remove it"
        try:
            if incremental.start is not None:
                parse_value(incremental.start, declared.type, zone)
        except ValueError as error:
            yield (*place, "start"), str(error)


def _changes_problems(per: str | None, incremental: Incremental, pipeline: str) -> _Problems:
    place: Place = ("acquire", "incremental")
    if not per or dataset_name(str(incremental.changes), pipeline) != dataset_name(per, pipeline):
        yield (*place, "changes"), "here `changes` names the dataset of `per`; give both the same one"
    if len(incremental.model_fields_set) > 1:
        yield place, "`changes` takes no other key; remove the others"
