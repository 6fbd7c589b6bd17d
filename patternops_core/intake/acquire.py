"""Brings a source's parts together as one batch, each column under its final name."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Part, SparsePart, is_table
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.relation import (
    MALFORMED,
    NOT_DATA,
    QUOTED,
    SOURCE,
    UNTYPED,
    Batch,
    Coverage,
    Relation,
    Rows,
    SeeksHeader,
)
from patternops_core.definition.pipeline import (
    CHANGE_OPERATION,
    CHANGE_POSITION,
    HISTORY_COLUMNS,
    Acquire,
    Stage,
)
from patternops_core.definition.problems import listed
from patternops_core.definition.reading import Read
from patternops_core.intake.executor_reads import ExecutorReads, executor_reads
from patternops_core.intake.parent_columns import (
    WithParents,
    inherited_from_parent,
    parent_columns,
    without_parent_columns,
)
from patternops_core.intake.paths import follow_paths
from patternops_core.sql.analysis import columns_in
from patternops_core.sql.build import column, fill, named, select
from patternops_core.sql.conversion import as_text
from patternops_core.sql.local_formats import is_number, unmistakable
from patternops_core.sql.naming import Origin, has_declared_columns, locate_columns, loose_name, snake_case

_ALIKE = 0.8


_Signature = tuple[tuple[str, "pa.DataType | str", Origin | None], ...]
"""The dataset columns that a part has, with their types there and, for those that share a parent, how."""

_PERSONAL = re.compile(
    r"\w@[\w-]+\.[A-Za-z]|^[3-6]\d{3}([ -]?\d{4}){3}$|^\d{3}-\d\d-\d{4}$|^\+\d[\d ()-]{8,}$"
)
_MARKS = ((SOURCE, pa.string()), (MALFORMED, pa.bool_()))


@dataclass(frozen=True)
class _MatchedPart:
    part: Part
    origins: dict[str, Origin]


def acquire_batch(
    attempt: Attempt, acquire: Acquire, parts: Sequence[Part], *, of_files: bool = False
) -> Batch:
    stage, coverage = (
        attempt.stage.definition,
        Coverage(empty={part.name for part in parts} if of_files else set()),
    )
    groups: dict[_Signature, list[_MatchedPart]] = defaultdict(list)
    known = known_names(attempt)
    inherited = {}
    executors = executor_reads(attempt, parts) if of_files else None
    for part in parts:
        attempt.check_deadline()
        if stage.columns and isinstance(part, SeeksHeader):
            part.expect(partial(has_declared_columns, stage))
        if not part.columns:
            attempt.warn(f"`{part.name}` is empty")
            continue
        names = [name for name, _ in part.columns]
        origins = (
            _locate_beside_parent(attempt, part, names, known)
            if isinstance(part, WithParents)
            else _locate(attempt, stage, part, names, known)
        )
        for name, origin in origins.items():
            if attempt.inherited:
                inherited[name] = attempt.inherited(names[origin.index])
            if not origin.steps and (not known.get(name) or name in stage.columns):
                known[name] = coverage.source_names[name] = names[origin.index]
        if of_files or is_table(part) or stage.reads_log:
            coverage.columns[part.name] = frozenset(origins)
        if lacking := [name for name in _expected(attempt) if name not in origins]:
            groups[tuple((name, UNTYPED, None) for name in lacking)] = []
        parents = {origin.index for origin in origins.values() if origin.steps}
        kinds = [kind for _, kind in part.columns]
        signature = tuple(
            (name, kinds[origin.index], origin if origin.index in parents else None)
            for name, origin in origins.items()
        )
        groups[signature].append(_MatchedPart(part, origins))
    if not groups:
        groups[tuple((name, UNTYPED, None) for name in columns_of_no_rows(attempt))] = []
    relations = {
        signature: _load(attempt, signature, group, acquire.read, coverage, executors)
        for signature, group in groups.items()
    }
    types = _common_types(relations)
    union = reduce(
        lambda left, right: left.union(right, distinct=False, copy=False),
        [_aligned(relation, types, stage, acquire.read) for relation in relations.values()],
    )
    relation = attempt.backend.view(union, [*types, SOURCE, MALFORMED])
    inherited |= inherited_from_parent(attempt)
    return Batch(relation, acquire.read.timezone, types, inherited, coverage)


def _refuse_values_as_names(stage: Stage, names: Sequence[str], where: str) -> None:
    """A column's name goes into messages and the audit log, from which nothing can be erased."""
    declared = {each.source for each in stage.columns.values()}
    for place, name in enumerate(names if stage.other_columns != "drop" else (), start=1):
        if name not in declared and _PERSONAL.search(name):
            raise TerminalError(
                f"the name of column {place} of {where} looks like personal data; give the source a header, "
                "declare the column with that `source`, or set `other_columns: drop`"
            )


def known_names(attempt: Attempt) -> dict[str, str | None]:
    """The columns that the dataset has had, each with its name in the source if that was recorded."""
    # A full refresh keeps them, or SQL downstream might read another column under an old name.
    head = attempt.backend.ledger.head(attempt.stage.dataset) if attempt.full_refresh else attempt.head
    return {each.name: None for each in head.state.columns} | head.state.source_names


def _locate(
    attempt: Attempt, stage: Stage, part: Part, names: Sequence[str], known: Mapping[str, str | None]
) -> dict[str, Origin]:
    where = f"`{part.name}`"
    _refuse_values_as_names(stage, names, where)
    seen = {each.name for each in attempt.head.state.columns} | set(
        attempt.head.state.progress.digest_columns
    )
    if stage.takes_messages:
        return _locate_in_messages(attempt, names, where, known)
    # A key that an earlier increment had is no misspelling. But beside a new key, it may have been renamed.
    if (
        stage.incremental
        and attempt.head.state.total_rows
        and isinstance(part, SparsePart)
        and part.omits_nulls
    ):
        origins = locate_columns(stage, names, where, may_lack=seen, known=known)
        if origins.keys() <= seen | stage.columns.keys():
            return origins
    return locate_columns(stage, names, where, known=known)


def _locate_beside_parent(
    attempt: Attempt, part: WithParents, names: Sequence[str], known: Mapping[str, str | None]
) -> dict[str, Origin]:
    """The source's own columns are found first, since a record may have a `parent_id` of its own."""
    own, stage = len(part.part.columns), without_parent_columns(attempt)
    origins = _locate(attempt, stage, part, names[:own], known)
    for index, name in enumerate(names[own:], own):
        if name in origins:
            raise TerminalError(
                f"`{part.name}` has a `{name}` of its own, beside the parent's; declare it under another "
                f"name, like `own_{name}: {{type: text, source: {names[origins[name].index]}}}`"
            )
        origins[name] = Origin(index)
    return origins


def _locate_in_messages(
    attempt: Attempt, keys: Sequence[str], where: str, known: Mapping[str, str | None]
) -> dict[str, Origin]:
    stage, state = attempt.stage.definition, attempt.head.state
    origins = locate_columns(stage, keys, where, may_lack=stage.columns, known=known)
    absent = [name for name in stage.columns if name not in origins]
    stored = {each.name for each in state.columns} if state.total_rows else set()
    used = {origins[name].index for name in stage.columns if name in origins}
    strangers = [
        loose_name(key) for at, key in enumerate(keys) if at not in used and snake_case(key, at) not in stored
    ]
    keeps = stage.other_columns == "keep"
    # The broker and the change event's envelope give these, whatever a message holds.
    any_found = any(
        keys[at] not in (CHANGE_OPERATION, CHANGE_POSITION) and not keys[at].startswith("message.")
        for at in used
    )

    def may_be_a_stranger(name: str) -> bool:
        column = stage.columns[name]
        if not strangers or (name in stored and not keeps):
            return False
        if keeps and column.is_protected:
            return True  # Under another name it would be stored in the clear.
        wanted = loose_name(column.source or (column.path or name).partition(".")[0])
        return not (keeps or any_found) or bool(difflib.get_close_matches(wanted, strangers, 1, _ALIKE))

    if doubtful := set(filter(may_be_a_stranger, absent)):
        return locate_columns(stage, keys, where, may_lack=stage.columns.keys() - doubtful, known=known)
    if unseen := [name for name in absent if name not in stored]:
        attempt.warn(f"no message of {where} has had {listed(unseen)} so far, which is taken as NULL")
    return origins


def _expected(attempt: Attempt) -> list[str]:
    """The columns that are NULL in a part that lacks them."""
    stage = attempt.stage.definition
    if not stage.takes_messages:
        return list(stage.columns)
    stored = {each.name for each in attempt.head.state.columns}
    needed = [name for name in _named_by(stage) if name in stored and stage.other_columns == "keep"]
    return list(dict.fromkeys([*stage.columns, *needed]))


def _named_by(stage: Stage) -> list[str]:
    in_predicates = sorted(name for text in stage.predicates.values() for name in columns_in(text))
    return [*stage.named_columns, *in_predicates]


def columns_of_no_rows(attempt: Attempt) -> list[str]:
    """With no file to say what there is, every column that is stored or that the definition names."""
    stage = attempt.stage.definition
    added = HISTORY_COLUMNS if stage.write.mode == "history" else ()
    stored = [each.name for each in attempt.head.state.columns if each.name not in added]
    others = [
        name for name in (*stored, *_named_by(stage)) if stage.other_columns == "keep" and name != SOURCE
    ]
    return list(dict.fromkeys([*others, *stage.columns, *parent_columns(attempt)]))


def _load(
    attempt: Attempt,
    signature: _Signature,
    parts: Sequence[_MatchedPart],
    read: Read,
    coverage: Coverage,
    executors: ExecutorReads | None,
) -> Relation:
    declared = _known_types(attempt)
    schema = pa.schema(
        [*((name, pa.string() if isinstance(kind, str) else kind) for name, kind, _ in signature), *_MARKS]
    )

    reads = [(each.part, partial(_batches_of, each.origins, declared, schema)) for each in parts]

    def batches() -> Iterator[pa.RecordBatch]:
        rows = 0
        for part, batches_of in reads:
            for batch in batches_of(part, coverage, attempt.warn):
                attempt.check_deadline()
                attempt.progress(rows := rows + len(batch))
                yield batch

    loaded = executors.load(schema, reads, coverage) if executors else None
    loaded = loaded or attempt.backend.load(Rows(schema, batches))
    relation = attempt.backend.view(select(loaded.columns, loaded), schema.names)
    return (
        follow_paths(attempt, relation, parts[0].origins, f"`{parts[0].part.name}`", read.decimal)
        if parts
        else relation
    )


def _batches_of(
    origins: Mapping[str, Origin],
    declared: Mapping[str, str],
    schema: pa.Schema,
    part: Part,
    coverage: Coverage,
    warn: Callable[[str], None],
) -> Iterator[pa.RecordBatch]:
    """Yield a part's data rows under their final names. This runs on the worker, or on an executor."""
    wanted: dict[int, str | None] = {origin.index: None for origin in origins.values()}
    wanted |= {
        origin.index: declared[name]
        for name, origin in origins.items()
        if name in declared and not origin.steps
    }
    order = [*(list(wanted).index(origin.index) for origin in origins.values()), len(wanted), len(wanted) + 1]
    not_data = 0
    for batch in part.read(wanted, warn):
        if NOT_DATA in batch.schema.names and (count := batch[NOT_DATA].true_count):
            coverage.not_data[part.name] = not_data = not_data + count
            batch = batch.filter(pc.invert(batch[NOT_DATA]))
        renamed = batch.select(order).rename_columns(schema.names)
        if renamed.schema.types != schema.types:
            raise TransientError(f"`{part.name}` changed while it was being read")
        if len(batch):
            coverage.empty.discard(part.name)
        yield pa.record_batch(renamed.columns, schema=schema)


def _known_types(attempt: Attempt) -> dict[str, str]:
    """The declared types, and the numbers that earlier batches have given a type."""
    stored = attempt.head.state.columns
    numbers = {each.name: each.type for each in stored if is_number(each.type)}
    return numbers | {name: each.type for name, each in attempt.stage.definition.columns.items()}


def _common_types(relations: dict[_Signature, Relation]) -> dict[str, str]:
    """Where parts disagree on a column's type, it goes on as text, and the gate infers it."""
    seen: dict[str, set[str]] = defaultdict(set)
    for signature, relation in relations.items():
        for name, kind, origin in signature:
            if origin and origin.steps:
                seen[name].add(QUOTED if relation.columns[name] == "text" else relation.columns[name])
            elif isinstance(kind, str):
                seen[name].add(kind)
            else:
                seen[name].add(UNTYPED if kind == pa.null() else relation.columns[name])
    return {name: _common_type(kinds) for name, kinds in seen.items()}


def _common_type(kinds: set[str]) -> str:
    if len(kinds) == 1:
        return next(iter(kinds))
    if kinds & {"text", "json"}:
        return "text"
    return QUOTED if QUOTED in kinds else UNTYPED


def _aligned(relation: Relation, types: dict[str, str], stage: Stage, read: Read) -> exp.Query:
    items = []
    for name, common in types.items():
        own = relation.columns.get(name)
        value = exp.null() if own is None else column(name) if own == common else as_text(column(name), own)
        read_as_number = (
            is_number(stage.columns[name].type)
            if name in stage.columns
            else common == UNTYPED and read.decimal == ","
        )
        if own != common and is_number(own) and read_as_number:
            value = unmistakable(value, read.decimal)
        if read.nulls and own == "text":
            value = fill(
                "case when not $is_null then $value end", is_null=value.isin(*read.nulls), value=value
            )
        items.append(named(value, name))
    return select([*items, SOURCE, MALFORMED], relation)
