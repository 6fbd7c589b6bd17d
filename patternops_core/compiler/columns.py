"""What the definitions alone tell of a stage's columns, and of the earlier names that `was` gives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from patternops_core.compiler.requests import sent_columns
from patternops_core.compiler.scope import Report, Scope
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import PlannedColumn, StagePlan
from patternops_core.definition.columns import NO_CLASS, Column
from patternops_core.definition.pipeline import PARENT_PREFIX
from patternops_core.definition.scalars import NAME_PATTERN
from patternops_core.policy.governance import class_keys, classes_after_mask
from patternops_core.sql.analysis import ParsedSql
from patternops_core.sql.field_lineage import classes_of, placed_classes, trace_classes
from patternops_core.sql.lineage import Origins, Output, Shape, classes_in_reach, trace
from patternops_core.sql.naming import match_columns, refuse_duplicate_names


def former_names(scope: Scope, name: str) -> tuple[str, ...]:
    """Every name that the stage's dataset may have had."""
    pipeline, stage = scope.pipeline, scope.pipeline.stages[name]
    pipelines, found = (pipeline.pipeline, *pipeline.was), []
    for index, old in enumerate(stage.was):
        own = old.removeprefix(f"{pipeline.pipeline}.")
        if not re.fullmatch(rf"({NAME_PATTERN}\.)?{NAME_PATTERN}", old):
            problem = "write the earlier name as `stage` or `pipeline.stage`"
        elif own in pipeline.stages:
            problem = f"`{own}` is still a stage, and would lose its data; remove `was`, or that stage"
        elif rival := next(
            (key for key, each in pipeline.stages.items() if key != name and old in each.was), None
        ):
            problem = f"`{rival}` was `{old}` too, and only one stage can take its data; remove one `was`"
        else:
            found += [old] if "." in old else [f"{each}.{old}" for each in pipelines]
            continue
        scope.document.report(("stages", name, "was", index), problem)
    found += [f"{each}.{name}" for each in pipeline.was]
    return tuple(each for each in dict.fromkeys(found) if each != f"{pipeline.pipeline}.{name}")


def renamed_columns(
    scope: Scope, name: str, columns: Sequence[PlannedColumn], inputs: Sequence[StagePlan]
) -> dict[str, tuple[str, ...]]:
    """Its own columns' earlier names, and those of its inputs' columns that it passes on."""
    stage, names = scope.pipeline.stages[name], {each.name for each in columns}
    found = {
        new: kept
        for source in inputs
        for new, earlier in source.renamed_columns.items()
        if new in names and (kept := tuple(old for old in earlier if old not in names))
    }
    for new, column in stage.columns.items():
        for index, old in enumerate(column.was):
            if old in stage.columns or any(
                old in each.was for key, each in stage.columns.items() if key != new
            ):
                message = f"another column is, or was, `{old}`, so its values cannot move here; remove `was`"
                scope.document.report(("stages", name, "columns", new, "was", index), message)
        if column.was:
            found[new] = column.was
    return found


_Upstream = dict[tuple[str, str], PlannedColumn]


@dataclass(frozen=True)
class KnownColumns:
    checked: tuple[PlannedColumn, ...]
    """As checks see them: dropped columns are still there."""
    complete: bool

    @property
    def stored(self) -> tuple[PlannedColumn, ...]:
        return tuple(column for column in self.checked if column.mask != "drop")


def known_columns(
    scope: Scope, name: str, inputs: list[str], sql: ParsedSql | None, report: Report
) -> KnownColumns:
    stage = scope.pipeline.stages[name]
    planned = {dataset: scope.planned[dataset] for dataset in inputs if dataset in scope.planned}
    upstream = {
        (dataset, column.name): column for dataset, plan in planned.items() for column in plan.columns
    }
    placed = {
        dataset: {each.name: placed_classes(each.classes, each.field_classes) for each in plan.columns}
        for dataset, plan in planned.items()
    }
    by_field: Shape | None = None
    if sql and sql.tree:
        shapes = {
            dataset: Shape.of(
                dataset, (column.name for column in plan.columns), complete=plan.columns_complete
            )
            for dataset, plan in planned.items()
        }
        shape, issues = trace(sql.tree, shapes)
        for issue in issues:
            report(issue.offset, issue.message)
        if any(each.field_classes for each in upstream.values()):
            by_field = trace_classes(sql.tree, placed, shapes)
    else:
        # User code may put any input into any column.
        shape = Shape(complete=False, rest=frozenset(upstream))
    names = [output.name for output in shape.columns]
    complete = name not in scope.reading.damaged_stages and (shape.complete or stage.other_columns != "keep")
    try:
        if shape.complete:
            refuse_duplicate_names(names, "the SQL")
        matched = match_columns(stage, names, "the SQL", may_lack=() if shape.complete else stage.columns)
    except TerminalError as error:
        if name not in scope.reading.damaged_stages:
            report(0, str(error))
        matched, complete = {}, False
    outputs = {target: shape.columns[index] for target, index in matched.items()}
    for target in stage.columns:
        # Only a run can tell which input feeds it, and the gate decides then.
        outputs.setdefault(target, Output(target, shape.rest if stage.runs_outside_code else frozenset()))
    outputs |= _added_by_acquire(scope, name, upstream)
    in_reach: frozenset[str] = frozenset()
    if stage.dataframe and sql and sql.tree:
        in_reach = classes_in_reach(sql.tree, ((each.name, each.classes) for each in upstream.values()))
        _refuse_cleared_classes(scope, name, outputs, upstream)

    def inherited(target: str) -> Origins:
        if by_field and target in matched and (same := by_field.matching(names[matched[target]])):
            found = frozenset().union(*map(classes_of, same))
        else:
            origins = (upstream[origin] for origin in outputs[target].origins if origin in upstream)
            found = placed_classes((each for origin in origins for each in origin.classes), ())
        return found | placed_classes(in_reach, ())

    columns = (
        _plan(target, output, stage.columns.get(target), upstream, inherited(target))
        for target, output in outputs.items()
    )
    return KnownColumns(tuple(columns), complete)


def _added_by_acquire(scope: Scope, name: str, upstream: _Upstream) -> dict[str, Output]:
    """Give the columns that are not the source's own: a partition's date, and those of a parent."""
    stage, sent, added = scope.pipeline.stages[name], sent_columns(scope, name), {}
    if stage.acquire and stage.acquire.partition and stage.other_columns == "keep":
        added[stage.acquire.partition.column] = Output(stage.acquire.partition.column)
    for own in stage.parent_columns(sent):
        origins = frozenset(each for each in upstream if each[1] == own)
        if origins or own in sent:
            added[f"{PARENT_PREFIX}{own}"] = Output(f"{PARENT_PREFIX}{own}", origins, copied=True)
    return added


def published_columns(scope: Scope, inputs: list[str]) -> KnownColumns:
    source = next((scope.planned[dataset] for dataset in inputs if dataset in scope.planned), None)
    return KnownColumns(source.columns, source.columns_complete) if source else KnownColumns((), False)


def _refuse_cleared_classes(scope: Scope, name: str, outputs: dict[str, Output], upstream: _Upstream) -> None:
    """`class: none` speaks for the `dataframe` function, and not against what the SQL shows."""
    for key, column in scope.pipeline.stages[name].columns.items():
        if column.class_ == NO_CLASS and any(
            upstream[each].classes for each in outputs[key].origins if each in upstream
        ):
            message = f"the SQL derives `{key}` from a classified column; remove `class: none`, or mask it"
            scope.document.report(("stages", name, "columns", key, "class"), message)


def _plan(
    name: str, output: Output, declared: Column | None, upstream: _Upstream, inherited: Origins
) -> PlannedColumn:
    origins = [upstream[origin] for origin in sorted(output.origins) if origin in upstream]
    classes = class_keys(classes_after_mask(declared, inherited))
    original = origins[0] if output.copied and len(origins) == 1 else PlannedColumn(name=name)
    if declared is None:
        return original.model_copy(update={"name": name, **classes})
    return PlannedColumn(
        name=name,
        type="text" if declared.mask else declared.type,
        **classes,
        mask=declared.masking or original.mask,
        description=declared.description or original.description,
    )
