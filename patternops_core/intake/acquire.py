"""Brings a source's parts together as one batch, each column under its final name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Part
from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.relation import MALFORMED, QUOTED, SOURCE, UNTYPED, Batch, Relation, Rows
from patternops_core.definition.pipeline import HISTORY_COLUMNS, Acquire
from patternops_core.sql.build import column, fill, named, select
from patternops_core.sql.conversion import as_text
from patternops_core.sql.naming import match_columns

_Layout = tuple[tuple[str, "pa.DataType | str"], ...]
"""The dataset columns that a part has, with their types there."""

_MARKS = ((SOURCE, pa.string()), (MALFORMED, pa.bool_()))


@dataclass(frozen=True)
class _MatchedPart:
    part: Part
    indexes: dict[str, int]


def acquire_batch(attempt: Attempt, acquire: Acquire, parts: Sequence[Part]) -> Batch:
    stage = attempt.stage.definition
    groups: dict[_Layout, list[_MatchedPart]] = defaultdict(list)
    for part in parts:
        attempt.check_deadline()
        if not part.columns:
            attempt.warn(f"`{part.name}` is empty")
            continue
        indexes = match_columns(stage, [name for name, _ in part.columns], f"`{part.name}`")
        layout = tuple((name, part.columns[index][1]) for name, index in indexes.items())
        groups[layout].append(_MatchedPart(part, indexes))
    if not groups:
        stored = attempt.head.state.columns
        added = HISTORY_COLUMNS if stage.write.mode == "history" else ()
        kept = [each.name for each in stored if stage.other_columns == "keep" and each.name not in added]
        groups[tuple((name, UNTYPED) for name in dict.fromkeys([*kept, *stage.columns]))] = []
    relations = {layout: _load(attempt, layout, group) for layout, group in groups.items()}
    types = _common_types(relations)
    union = reduce(
        lambda left, right: left.union(right, distinct=False, copy=False),
        [_aligned(relation, types, acquire.read.nulls) for relation in relations.values()],
    )
    relation = attempt.backend.view(union, [*types, SOURCE, MALFORMED])
    return Batch(relation, acquire.read.timezone, source_types=types)


def _load(attempt: Attempt, layout: _Layout, parts: Sequence[_MatchedPart]) -> Relation:
    declared = attempt.stage.definition.columns
    schema = pa.schema(
        [*((name, pa.string() if isinstance(kind, str) else kind) for name, kind in layout), *_MARKS]
    )

    def batches() -> Iterator[pa.RecordBatch]:
        rows = 0
        for each in parts:
            wanted = {
                index: declared[name].type if name in declared else None
                for name, index in each.indexes.items()
            }
            order = [
                *(list(wanted).index(index) for index in each.indexes.values()),
                len(wanted),
                len(wanted) + 1,
            ]
            for batch in each.part.read(wanted, attempt.warn):
                attempt.check_deadline()
                renamed = batch.select(order).rename_columns(schema.names)
                if renamed.schema.types != schema.types:
                    raise TransientError(f"`{each.part.name}` changed while it was being read")
                attempt.progress(rows := rows + len(batch))
                yield pa.record_batch(renamed.columns, schema=schema)

    loaded = attempt.backend.load(Rows(schema, batches))
    return attempt.backend.view(select(loaded.columns, loaded), schema.names)


def _common_types(relations: dict[_Layout, Relation]) -> dict[str, str]:
    """Where parts disagree on a column's type, it goes on as text, and the gate settles it."""
    seen: dict[str, set[str]] = defaultdict(set)
    for layout, relation in relations.items():
        for name, kind in layout:
            seen[name].add(
                kind if isinstance(kind, str) else UNTYPED if kind == pa.null() else relation.columns[name]
            )
    return {name: _common_type(kinds) for name, kinds in seen.items()}


def _common_type(kinds: set[str]) -> str:
    if len(kinds) == 1:
        return next(iter(kinds))
    if kinds & {"text", "json"}:
        return "text"
    return QUOTED if QUOTED in kinds else UNTYPED


def _aligned(relation: Relation, types: dict[str, str], nulls: Sequence[str]) -> exp.Query:
    items = []
    for name, common in types.items():
        own = relation.columns.get(name)
        value = exp.null() if own is None else column(name) if own == common else as_text(column(name), own)
        if nulls and own == "text":
            value = fill("case when not $is_null then $value end", is_null=value.isin(*nulls), value=value)
        items.append(named(value, name))
    return select([*items, SOURCE, MALFORMED], relation)
