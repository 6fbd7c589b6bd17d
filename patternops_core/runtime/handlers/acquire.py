"""Handles `acquire`: stages a source in one scan or, if the load is long and incremental, slice by slice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.connection import FileSource, KeyedSource, Part, Source, is_table
from patternops_core.contracts.endpoints import EndpointSource
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.messaging import Marks, MessageSource
from patternops_core.definition.pipeline import Acquire
from patternops_core.gate.incremental.checkpoints import Checkpoints
from patternops_core.gate.incremental.cursors import Cursor
from patternops_core.gate.incremental.slice_union import DisagreementError, SliceUnion, StagedSlice
from patternops_core.gate.incremental.superseded_rows import with_superseded_rows
from patternops_core.gate.stage import candidate_of, stage
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.gate.validate.measure import measure
from patternops_core.gate.validate.scan import compare_rows, scan_batch
from patternops_core.gate.validate.staged import Staged
from patternops_core.intake.acquire import acquire_batch
from patternops_core.intake.executor_reads import digests
from patternops_core.intake.messages import refuse_refresh, take_messages
from patternops_core.intake.open_transactions import with_horizon
from patternops_core.intake.pushdown import oldest_rows
from patternops_core.intake.selection import listing_of, reading_of, select_parts
from patternops_core.intake.slices import Slice, slices_of
from patternops_core.runtime.default_keys import NoKeyError, source_key
from patternops_core.runtime.handlers.endpoints import load_endpoint
from patternops_core.runtime.handlers.source_keys import with_source_keys
from patternops_core.runtime.reuse import SourceState
from patternops_core.sql.measures import count_rows


@dataclass(frozen=True)
class AcquireRows:
    """Reads files, a table or an endpoint."""

    acquire: Acquire
    source: Source
    reconnect: Callable[[], Source]
    whereabouts: str

    def source_state(self, attempt: Attempt) -> SourceState | None:
        """Only files can prove that they are unchanged. Their content counts, since times can be set."""
        if not isinstance(files := self.source, FileSource):
            return None
        parts, increment = select_parts(attempt, self.acquire, files)
        listing = listing_of(files, parts)
        contents = list(zip((part.name for part in parts), digests(attempt, files, parts), strict=True))

        def is_current() -> bool:
            try:
                return listing_of(files, select_parts(attempt, self.acquire, files)[0]) == listing
            except StageError:  # The files have gone since they were read.
                return False

        return SourceState(ascii(contents), increment.progress, is_current)

    def produce(self, attempt: Attempt) -> Candidate:
        staged, increment = load(attempt, self.acquire, self.source, self.whereabouts)
        if not ((incremental := self.acquire.incremental) and incremental.cursor):
            return candidate_of(attempt, staged, increment)
        cursor = Cursor(attempt, incremental, staged, increment.changed_files)
        unseen = cursor.unseen()
        cursor.refuse_restart(unseen, lambda: _load_oldest(attempt, self.acquire, self.reconnect()))
        unseen, keys = with_source_keys(attempt, self.acquire, unseen, cursor.is_passed(), self.reconnect)
        staged = compare_rows(attempt, unseen, increment)
        advanced = cursor.advance(staged, increment.horizon)
        increment = Increment(
            {**increment.progress, **advanced.progress},
            {**increment.memories, **advanced.memories},
            source_keys=keys,
            is_current=None
            if attempt.stage.definition.write.order_by
            else cache(partial(self._has_one_row_per_key, attempt)),
        )
        return Candidate(staged, measure(attempt, staged), increment)

    def _has_one_row_per_key(self, attempt: Attempt) -> bool:
        if self.acquire.query or not isinstance(source := self.reconnect(), KeyedSource):
            return False
        try:
            key = source_key(source, attempt.backend.ledger, attempt.stage)
        except NoKeyError:
            return False
        return set(key) <= set(attempt.stage.definition.write.key)


@dataclass(frozen=True)
class AcquireMessages:
    """Takes messages from a topic or a queue."""

    acquire: Acquire
    source: MessageSource
    marks: Marks
    can_rewind: bool

    def produce(self, attempt: Attempt) -> Candidate:
        if not self.can_rewind:
            refuse_refresh(attempt)
        parts, increment, skipped = take_messages(
            attempt, reading_of(attempt, self.acquire), self.source, self.marks
        )
        staged = replace(_scan(attempt, self.acquire, parts, whole_load=True), seen_before=skipped)
        return candidate_of(attempt, staged, replace(increment, irreplaceable=not self.can_rewind))


def load(
    attempt: Attempt, acquire: Acquire, source: Source, whereabouts: str = ""
) -> tuple[Staged, Increment]:
    if isinstance(source, EndpointSource):
        return load_endpoint(attempt, acquire, source, whereabouts)
    parts, increment = select_parts(attempt, acquire, source)
    of_files = isinstance(source, FileSource)
    if len(parts) == 1:
        part, horizon = with_horizon(attempt, acquire, parts[0])
        parts, increment = [part], replace(increment, horizon=horizon)
    # A changed file is read in one piece, which tells whether it has become empty.
    if acquire.incremental and parts and not (attempt.backfill or increment.replaced_files):
        checkpoints = Checkpoints(attempt, whereabouts, increment.horizon)
        slices = slices_of(attempt, acquire.incremental, source, parts, checkpoints.slices)
        if len(slices) > 1 and (staged := _by_slices(attempt, acquire, slices, checkpoints, of_files)):
            return staged, replace(increment, horizon=checkpoints.horizon)
    staged = _scan(attempt, acquire, parts, whole_load=True, of_files=of_files)
    scan_others = partial(_scan, attempt, acquire, increment.other_files, of_files=True)
    return with_superseded_rows(attempt, staged, increment, scan_others), increment


def _load_oldest(attempt: Attempt, acquire: Acquire, source: Source) -> Staged | None:
    """Stage a sample of a table's rows with the lowest cursor values. None if it is no such table."""
    if isinstance(source, FileSource | EndpointSource) or acquire.query:
        return None
    parts = [
        oldest_rows(attempt, acquire, part)
        for part in source.parts(reading_of(attempt, acquire))
        if is_table(part)
    ]
    return scan_batch(attempt, acquire_batch(attempt, acquire, parts)) if parts else None


def _scan(
    attempt: Attempt,
    acquire: Acquire,
    parts: Sequence[Part],
    *,
    whole_load: bool = False,
    of_files: bool = False,
) -> Staged:
    return stage(attempt, acquire_batch(attempt, acquire, parts, of_files=of_files), whole_load=whole_load)


def _by_slices(
    attempt: Attempt, acquire: Acquire, slices: Sequence[Slice], checkpoints: Checkpoints, of_files: bool
) -> Staged | None:
    """None if the slices cannot be read apart as they would be together."""
    union = SliceUnion(attempt)
    warnings: list[str] = []
    rows = resumed = 0

    def warn(message: str) -> None:
        warnings.append(message)
        attempt.warn(message)

    own = replace(attempt, warn=warn, progress=lambda read: attempt.progress(rows + read))
    for each in slices:
        last = each is slices[-1]
        if not last and (staged := checkpoints.resume(each.name)):
            resumed += 1
        else:
            warnings.clear()
            try:
                scanned = _scan(own, acquire, each.parts, of_files=of_files)
            except TerminalError:  # What one slice leaves open, such as a date order, another may show.
                return None
            staged = (
                StagedSlice(scanned, attempt.id) if last else checkpoints.keep(each.name, scanned, warnings)
            )
        rows += count_rows(attempt.backend, staged.staged.relation)
        try:
            union.add(staged)
        except DisagreementError as reason:
            attempt.warn(
                f"{reason}, so this load was read again in one piece, which cannot resume; "
                "declare the column, and its format under `read`"
            )
            return None
    return union.finish(f"{resumed} of {len(slices)} slices" if resumed else None)
