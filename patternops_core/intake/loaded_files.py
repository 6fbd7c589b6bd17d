"""Remembers the files that an incremental stage has read, and tells new, changed and moved ones apart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import PurePosixPath

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment, LoadedFile
from patternops_core.contracts.connection import FileSource, Part
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.definition.partitions import date_in_path
from patternops_core.intake.executor_reads import digests
from patternops_core.sql.build import select
from patternops_core.sql.measures import count_rows, records
from patternops_core.sql.sources import from_files


@dataclass(frozen=True)
class _Record:
    name: str
    stamp: str
    digest: str = ""
    moved_from: str | None = None
    """The name under which it was loaded, if that was another."""
    run_id: str | None = None

    @property
    def loaded_as(self) -> str:
        return self.moved_from or self.name


_SCHEMA = pa.schema(dict.fromkeys(_Record.__annotations__, pa.string()))


def not_yet_loaded(
    attempt: Attempt, source: FileSource, parts: Sequence[Part]
) -> tuple[list[Part], Increment]:
    """For `incremental: files`: the parts that are new, or whose content has changed."""
    # The stamp is taken first: if the file changes from here on, the next run sees it.
    known, stamps = _remembered(attempt), {part.name: source.stamp(part.name) for part in parts}
    unsure = [part for part in parts if part.name not in known or known[part.name].stamp != stamps[part.name]]
    touched = {
        part.name: _Record(part.name, stamps[part.name], digest, run_id=attempt.run.id)
        for part, digest in zip(unsure, digests(attempt, source, unsure), strict=True)
    }
    if not touched:
        return [], Increment()
    _follow_moves(attempt, source, known, touched)
    namesakes = defaultdict(list)
    for each in known.values():
        namesakes[each.loaded_as].append(each)
    new, replaced = set(), []
    for name, record in touched.items():
        earlier = known.get(name)
        if earlier and earlier.digest == record.digest:
            known[name] = replace(earlier, stamp=record.stamp)
            continue
        known[name] = record
        new.add(name)
        if earlier:
            others = [each.run_id or "" for each in namesakes[earlier.loaded_as] if each is not earlier]
            replaced.append(
                LoadedFile(name, earlier.loaded_as, earlier.run_id if others else None, tuple(others))
            )
    increment = Increment(
        memories=_memory(attempt, known),
        replaced_files=replaced,
        other_files=[part for part in parts if part.name not in new],
    )
    return [part for part in parts if part.name in new], increment


def changed_under_cursor(attempt: Attempt, source: FileSource, parts: Sequence[Part]) -> Increment:
    """Under a cursor every file is read, but one that has come or changed may have rows behind the cursor."""
    known, now = (
        _remembered(attempt),
        {part.name: _Record(part.name, source.stamp(part.name)) for part in parts},
    )
    changed = [name for name, record in now.items() if known.get(name) != record]
    if attempt.backfill or not changed:
        return Increment()
    return Increment(memories=_memory(attempt, now), changed_files=changed)


def _follow_moves(
    attempt: Attempt, source: FileSource, known: dict[str, _Record], touched: dict[str, _Record]
) -> None:
    """Give a moved file's record its new name. Equal content alone does not prove a move."""
    by_content, by_name = defaultdict(list), defaultdict(list)
    for each in known.values():
        by_content[each.digest].append(each)
        if partition := _partition_of(attempt, each.name):
            by_name[partition, PurePosixPath(each.name).name].append(each)
    for name, record in touched.items():
        if name in known:
            continue
        # Within one partition, a file of the same name may have been both moved and corrected.
        namesakes = by_name.get((_partition_of(attempt, name), PurePosixPath(name).name), [])
        gone = [
            each
            for each in (*by_content[record.digest], *namesakes)
            if each.name in known
            if _partition_of(attempt, each.name) == _partition_of(attempt, name)
            if (
                touched[each.name].digest != each.digest
                if each.name in touched
                else not source.exists(each.name)
            )
        ]
        written = record.stamp.rpartition(":")[0]
        origin = next((each for each in gone if written and each.stamp.rpartition(":")[0] == written), None)
        # One whose name has other content now gives its rows back, so loading this one doubles nothing.
        doubtful = None if origin else next((each for each in gone if each.name not in touched), None)
        if doubtful and attempt.consent.keep_progress:
            origin = doubtful
        elif doubtful and not attempt.consent.yes and _has_rows(attempt, doubtful):
            likeness = "content" if doubtful.digest == record.digest else "name"
            raise TerminalError(
                f"`{name}` has the {likeness} of `{doubtful.name}`, which was loaded and is gone; run once "
                "with `--keep-progress` if it was moved, or with `--yes` if it is a new file"
            )
        if origin:
            del known[origin.name]
            known[name] = replace(origin, name=name, moved_from=origin.loaded_as)


def _partition_of(attempt: Attempt, name: str) -> object:
    acquire = attempt.stage.definition.acquire
    return acquire and acquire.partition and date_in_path(name, acquire.partition.format)


def _has_rows(attempt: Attempt, record: _Record) -> bool:
    if not attempt.head.state.total_rows:
        return False
    stored = select([exp.convert(1)], attempt.backend.read(attempt.head))
    return bool(count_rows(attempt.backend, stored.where(from_files([record.loaded_as]))))


def _remembered(attempt: Attempt) -> dict[str, _Record]:
    if not (memory := attempt.head.state.progress.memories.get("files")):
        return {}
    rows = attempt.backend.read_attachments(attempt.stage.dataset, [memory])
    return {each["name"]: _Record(**each) for each in records(attempt.backend, select(rows.columns, rows))}


def _memory(attempt: Attempt, known: dict[str, _Record]) -> dict[str, exp.Query]:
    table = pa.Table.from_pylist(list(map(asdict, known.values())), _SCHEMA)
    return {"files": select(_SCHEMA.names, attempt.backend.load(Rows(_SCHEMA, table.to_batches)))}
