"""Picks the parts of a source that this run takes: those of its window, that are ready, and that are new.

It also tells the source what the stage wants, including an endpoint's query parameters.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC
from functools import partial
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

import pyarrow as pa

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.backend import ReadsSources
from patternops_core.contracts.connection import FileSource, Part, Reading, Source, is_table
from patternops_core.contracts.context import Window
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.definition.partitions import date_in_path
from patternops_core.definition.pipeline import Acquire, Partition
from patternops_core.definition.placeholders import names_in
from patternops_core.intake.loaded_files import changed_under_cursor, not_yet_loaded
from patternops_core.intake.parent_columns import without_parent_columns
from patternops_core.intake.path_columns import WithPathColumns, folder_keys
from patternops_core.intake.pushdown import narrowed
from patternops_core.intake.renamed_columns import checked_order
from patternops_core.intake.requests import query_and_body
from patternops_core.policy.windows import joined
from patternops_core.sql.analysis import WINDOW_PARAMETERS
from patternops_core.sql.naming import has_declared_columns
from patternops_core.versions.commits import batches_of

_COPY = re.compile(
    r"(?i)(?:(?: - | )copy(?: [0-9]+)?)?(?: ?\((?:[0-9]+|copy)\))?(?=\.[^/]*$)|(?:^|(?<=/))copy of "
)
"""What browsers and file managers add to the name of a second copy."""


def select_parts(attempt: Attempt, acquire: Acquire, source: Source) -> tuple[Sequence[Part], Increment]:
    reading = reading_of(attempt, acquire)
    name = reading.acquire.object
    parts: Sequence[Part] = source.parts(reading)
    progress: dict[str, object] = {}
    if len(parts) == 1 and is_table(parts[0]):
        progress["table_columns"] = checked_order(attempt, parts[0])
    parts = [narrowed(attempt, acquire, part) if is_table(part) else part for part in parts]
    if isinstance(source, FileSource):
        keyed = ((part, folder_keys(attempt.stage.definition, part.name)) for part in parts)
        parts = [WithPathColumns(part, {}, keys) if keys else part for part, keys in keyed]
    by_files = bool(acquire.incremental and acquire.incremental.by)
    late: list[Part] = []
    if acquire.partition:
        earlier = _windows_so_far(attempt) if by_files else ()
        late = list(_within(attempt, acquire.partition, parts, earlier))
        parts = list(_within(attempt, acquire.partition, parts, [attempt.run.window]))
        progress |= {"windows": joined([*earlier, attempt.run.window])} if by_files else {}
    if not parts and not acquire.incremental:
        # The commonest cause in production is a file that is late.
        start = attempt.run.window.start.astimezone(ZoneInfo(attempt.zone))
        scope = f" for this window (from {start:%Y-%m-%d %H:%M})" if acquire.partition else ""
        raise TransientError(f"no file matches `{name}`{scope} in the connection `{acquire.from_}`")
    if not parts and (acquire.partition or not set(names_in(acquire.object)).isdisjoint(WINDOW_PARAMETERS)):
        late_one = "a later run takes it" if by_files and acquire.partition else "backfill the window"
        attempt.warn(f"no file is there for this window; if one comes late, {late_one}")
    if not isinstance(source, FileSource):
        return parts, Increment(progress)
    parts = _ready(attempt, acquire, source, parts)
    _refuse_copies(source, parts)
    if attempt.stage.watchable and not attempt.backfill:
        progress["position"] = listing_of(source, parts)
    increment = Increment()
    if by_files:
        own = {part.name for part in parts}
        others = ready_parts(acquire, source, [part for part in late if part.name not in own])
        parts, increment = not_yet_loaded(attempt, source, [*others, *parts])
    elif acquire.incremental and [part.name for part in parts] != [acquire.object]:
        increment = changed_under_cursor(attempt, source, parts)
    return parts, replace(increment, progress=progress)


def reading_of(attempt: Attempt, acquire: Acquire) -> Reading:
    dated = acquire.partition.column if acquire.partition else None
    stage = without_parent_columns(attempt)
    # With `per`, each parent has a query and a body of its own.
    query, body = ({}, None) if acquire.per else query_and_body(attempt, acquire, attempt.named_values())
    return Reading(
        acquire=acquire.model_copy(update={"object": attempt.object_name()}),
        scratch=attempt.scratch,
        exact=attempt.stage.definition.protects_values,
        declared=list(
            dict.fromkeys(
                each.source or (each.path or name).partition(".")[0]
                for name, each in stage.columns.items()
                if name != dated
            )
        ),
        known_names=set(attempt.head.state.source_names.values()),
        drops_others=stage.other_columns == "drop",
        query=query,
        body=body,
        is_record=partial(has_declared_columns, stage) if stage.columns else None,
        check_deadline=attempt.check_deadline,
        on_close=attempt.on_close,
        executors_reach=attempt.backend.reaches if isinstance(attempt.backend, ReadsSources) else None,
    )


def unready_folders(acquire: Acquire, source: FileSource, parts: Sequence[Part]) -> set[PurePosixPath]:
    folders = {PurePosixPath(part.name).parent for part in parts} if acquire.ready else ()
    return {folder for folder in folders if not source.exists(str(folder / str(acquire.ready)))}


def ready_parts(acquire: Acquire, source: FileSource, parts: Sequence[Part]) -> list[Part]:
    """Those whose folders are ready."""
    unready = unready_folders(acquire, source, parts)
    return [part for part in parts if not unready or PurePosixPath(part.name).parent not in unready]


def listing_of(source: FileSource, parts: Sequence[Part]) -> str:
    """Changes when a file comes, goes or is written to."""
    stamps = sorted((part.name, source.stamp(part.name)) for part in parts)
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:32]


def _windows_so_far(attempt: Attempt) -> tuple[Window, ...]:
    """A file that comes late for one of these is taken by whichever run finds it."""
    ledger = attempt.backend.ledger
    # A dataset that begins anew is given all those windows again, not only the run's own.
    head = ledger.head(attempt.stage.dataset) if attempt.full_refresh else attempt.head
    if head.state.progress.windows is not None or not head.state.has_data:
        return head.state.progress.windows or ()
    return joined(each.window for each in batches_of(ledger, head))


def _within(
    attempt: Attempt, partition: Partition, parts: Sequence[Part], windows: Sequence[Window]
) -> Iterator[Part]:
    for part in parts:
        wall = date_in_path(part.name, partition.format)
        if wall is None:
            raise TerminalError(
                f"`{part.name}` has no date like `{partition.format}` in its path; "
                "narrow `object`, or fix `partition.format`"
            )
        instant = wall.replace(tzinfo=ZoneInfo(attempt.zone)).astimezone(UTC)
        if any(window.start <= instant < window.end for window in windows):
            yield WithPathColumns(part, {partition.column: pa.scalar(wall.date())}, {})


def _ready(attempt: Attempt, acquire: Acquire, source: FileSource, parts: Sequence[Part]) -> list[Part]:
    waiting = unready_folders(acquire, source, parts)
    for folder in sorted(waiting):
        message = f"the folder `{folder}` is not ready: it has no `{acquire.ready}`"
        # A later run takes the folder only if files are remembered. A cursor could move past its rows.
        by_files = acquire.incremental and acquire.incremental.by
        if not by_files or acquire.partition or names_in(acquire.object):
            raise TransientError(message)
        attempt.warn(message)
    return [part for part in parts if not waiting or PurePosixPath(part.name).parent not in waiting]


def _refuse_copies(source: FileSource, parts: Sequence[Part]) -> None:
    """Refuse a file that was downloaded or pasted twice. Equal content under other names may be meant."""
    names = {part.name for part in parts}
    for name in names:
        original = _COPY.sub("", name)
        if (
            original != name
            and original in names
            and source.size(name) == source.size(original)
            and source.digest(name) == source.digest(original)
        ):
            raise TerminalError(
                f"`{name}` is a copy of `{original}`, so its rows would count twice; remove it or, if they "
                "are new rows, give it a name of its own"
            )
