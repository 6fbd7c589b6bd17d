"""Batches derived from datasets in the engine: by SQL, a `dataframe` function, or passing through."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment, Input
from patternops_core.contracts.backend import RemoteQueries, RunsDataFrames
from patternops_core.contracts.context import FrameContext
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.relation import Batch, Inheritance, Relation
from patternops_core.definition.columns import NO_CLASS
from patternops_core.definition.problems import listed
from patternops_core.pathway.increments import changed_rows
from patternops_core.pathway.raised import as_stage_error, kept_from_alerts
from patternops_core.pathway.remote import fetched, remote_query, why_on_worker
from patternops_core.policy.governance import class_keys
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import bind_query
from patternops_core.sql.build import cast, column, named, select
from patternops_core.sql.field_lineage import classes_of, placed_classes, trace_classes
from patternops_core.sql.lineage import Output, Shape, classes_in_reach, may_read, trace
from patternops_core.sql.measures import count_rows
from patternops_core.sql.naming import match_columns, refuse_duplicate_names

log = logging.getLogger("patternops")


def dataframe_query(
    attempt: Attempt,
    function: Callable[..., Any],
    tree: exp.Expr,
    inputs: Mapping[str, Relation],
    shape: Shape,
) -> tuple[exp.Query, list[str]]:
    """The function's rows, and their columns. The SQL, whose `shape` this is, says what those must be."""
    backend, transform = attempt.backend, attempt.stage.definition.transform
    assert isinstance(backend, RunsDataFrames)
    assert transform
    frames = {}
    for dataset, relation in inputs.items():
        # It cannot pass on a classified value that it is not given.
        given = [
            each.name
            for each in attempt.inputs[dataset].columns
            if not each.classes or may_read(tree, each.name)
        ]
        frames[dataset.removeprefix(f"{attempt.stage.pipeline}.")] = backend.as_frame(select(given, relation))
    run, who = attempt.run, f"`{transform.dataframe}`"
    context = FrameContext(inputs=frames, parameters=attempt.parameters, window=run.window, now=run.now)
    try:
        rows, found = backend.from_frame(function(context))
    except TerminalError as error:
        raise TerminalError(f"{who}: {kept_from_alerts(attempt, 'it', error)}") from None
    except StageError as error:
        raise kept_from_alerts(attempt, who, error) from None
    except Exception as error:
        engines = backend.own_error(error, quoting=attempt.may_quote_values)
        raise as_stage_error(attempt, who, error, engines) from None
    refuse_duplicate_names(found, who)
    wanted = [each.name for each in shape.columns] if shape.complete else found
    places = dict(zip(map(str.lower, found), rows.columns, strict=True))
    if places.keys() != set(map(str.lower, wanted)):
        raise TerminalError(f"{who} gives {listed(found)}, and the SQL {listed(wanted)}; make them the same")
    return select((named(column(places[name.lower()]), name) for name in wanted), rows), wanted


def transform_batch(
    attempt: Attempt, sql: str, function: Callable[..., Any] | None = None
) -> tuple[Batch, Increment]:
    """With a `dataframe` function, the SQL only says what is read and where each column comes from."""
    tree = parse_query(sql, attempt.stage.pipeline).tree
    assert tree is not None
    feeds, increment = changed_rows(attempt)
    changes = {name: feed.changed for name, feed in feeds.items()}
    inputs = {name: attempt.inputs[name].relation for name in attempt.stage.inputs} | changes
    shape, _ = trace(tree, input_shapes(attempt))
    query, found = (
        dataframe_query(attempt, function, tree, inputs, shape)
        if function
        else _sql_query(attempt, tree, inputs)
    )
    lineage, remote = shape.outputs_for(found), None
    if any(not count_rows(attempt.backend, relation) for relation in changes.values()):
        # Of no rows, an aggregate would still make one.
        query = select([exp.Star()], query).where(exp.false())
    elif attempt.open_remote and not any(attempt.inputs[name].profile for name in inputs):
        snapshots = [attempt.inputs[name].snapshot for name in inputs]
        if reason := why_on_worker(attempt.stage.definition, snapshots, found, lineage):
            log.info("%s: %s", attempt.stage.dataset, reason)
        else:
            remote = attempt.open_remote()
            since = {name: feed.changed_after for name, feed in feeds.items()}
            query = remote_query(attempt, remote, tree, since)
    batch = derived_batch(attempt, query, "the SQL", found, lineage, tree, remote)
    if attempt.stage.definition.dataframe:
        batch = _with_classes_in_reach(attempt, tree, batch)
    return replace(batch, from_datasets=True), increment


def _sql_query(
    attempt: Attempt, tree: exp.Expr, inputs: Mapping[str, Relation]
) -> tuple[exp.Query, list[str]]:
    query = bind_query(tree, inputs)
    try:
        found = [name for name, _ in attempt.backend.describe(query)]
    except TerminalError as error:
        raise TerminalError(f"the SQL cannot run: {error}") from None
    refuse_duplicate_names(found, "the SQL")
    # The changed rows of an input are at most all of them.
    sizes = {each.name: attempt.inputs[name].snapshot.state.total_rows for name, each in inputs.items()}
    return attempt.backend.optimise(query, sizes).query, found


def _with_classes_in_reach(attempt: Attempt, tree: exp.Expr, batch: Batch) -> Batch:
    """Whichever form ran, so that a dataset has the same classes on every engine."""
    read = (each for name in attempt.stage.inputs for each in attempt.inputs[name].columns)
    classes = classes_in_reach(tree, ((each.name, each.classes) for each in read))
    cleared = {name for name, each in attempt.stage.definition.columns.items() if each.class_ == NO_CLASS}
    inherited = {
        name: each
        if name in cleared
        else replace(each, classes=each.classes | classes, field_classes=frozenset())
        for name, each in batch.inherited.items()
    }
    return replace(batch, inherited=inherited)


def pass_through_batch(attempt: Attempt) -> Batch:
    """The stage's one input in its place. Declared columns that only the stage would have made are NULL."""
    ((dataset, shape),) = input_shapes(attempt).items()
    stage, names = attempt.stage.definition, [output.name for output in shape.columns]
    # If a masked column is missing, the input may hold its values under another name, in the clear.
    unmasked = {name for name, column in stage.columns.items() if not column.masking}
    matched = match_columns(stage, names, f"the input {dataset}", may_lack=unmasked)
    lacking = {
        column.source or name: column.type for name, column in stage.columns.items() if name not in matched
    }
    nulls = [named(cast(exp.null(), type_), name) for name, type_ in lacking.items()]
    query = select([*names, *nulls], attempt.inputs[dataset].relation)
    batch = derived_batch(
        attempt, query, f"the input {dataset}", [*names, *lacking], [*shape.columns, *map(Output, lacking)]
    )
    return replace(batch, from_datasets=True)


def input_shapes(attempt: Attempt) -> dict[str, Shape]:
    return {
        name: Shape.of(name, (each.name for each in attempt.inputs[name].columns))
        for name in attempt.stage.inputs
    }


def untraced(attempt: Attempt, names: Sequence[str]) -> list[Output]:
    """Nothing is known of what outside code did, so each column may hold anything that it was given."""
    everything = frozenset().union(*(shape.origins for shape in input_shapes(attempt).values()))
    return [Output(name, everything) for name in names]


def derived_batch(
    attempt: Attempt,
    query: exp.Query,
    where: str,
    found: Sequence[str],
    lineage: Sequence[Output],
    sql: exp.Expr | None = None,
    remote: RemoteQueries | None = None,
) -> Batch:
    """With `remote`, the query is that session's, and only the columns that the stage keeps are fetched."""
    matched = match_columns(attempt.stage.definition, found, where)
    if not matched:
        raise TerminalError(f"{where} gives no column to store; declare the stage's `columns`")
    session = remote or attempt.backend
    positional = session.view(query, [f"c{index}" for index in range(len(found))])
    relation = session.view(select((f"c{index}" for index in matched.values()), positional), list(matched))
    if remote:
        relation = fetched(attempt.backend, remote, relation)
    inherited = {name: _inheritance(lineage[index], attempt.inputs) for name, index in matched.items()}
    placed = {
        name: {each.name: placed_classes(each.classes, each.field_classes) for each in source.columns}
        for name, source in attempt.inputs.items()
    }
    if sql and any(each.field_classes for source in attempt.inputs.values() for each in source.columns):
        outputs = trace_classes(sql, placed, input_shapes(attempt)).outputs_for(found)
        for name, index in matched.items():
            keys = {key: frozenset(value) for key, value in class_keys(classes_of(outputs[index])).items()}
            inherited[name] = replace(
                inherited[name], classes=keys["classes"], field_classes=keys["field_classes"]
            )
    return Batch(relation, attempt.zone, inherited=inherited)


def _inheritance(output: Output, inputs: Mapping[str, Input]) -> Inheritance:
    origins = [
        each for dataset, name in output.origins for each in inputs[dataset].columns if each.name == name
    ]
    masks = {origin.mask for origin in origins}
    known = not (output.copied and origins) or any(origin.settled for origin in origins)
    mask = masks.pop() if output.copied and len(masks) == 1 else None
    classes = frozenset(name for origin in origins for name in origin.classes)
    detected = frozenset(name for origin in origins for name in origin.detected)
    return Inheritance(classes, mask, known, _origin_names(output, inputs), output.copied, detected)


def _origin_names(output: Output, inputs: Mapping[str, Input]) -> tuple[str, ...]:
    names = []
    for dataset, source in inputs.items():
        own = sorted(name for origin, name in output.origins if origin == dataset)
        every = not output.copied and len(own) > 1 and set(own) >= {each.name for each in source.columns}
        names += [f"{dataset}.{name}" for name in (["*"] if every else own)]
    return tuple(names)
