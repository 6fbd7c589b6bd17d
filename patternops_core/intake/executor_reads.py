"""Has an engine's executors read a source's files, where that gives the rows that the worker would read.

A file whose pieces cannot be read apart is read whole, by one executor. After any other failure the worker
reads, so that errors are its reader's too.
"""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, cast

import pyarrow as pa

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import ReadsSources
from patternops_core.contracts.connection import DivisiblePart, FileSource, Part
from patternops_core.contracts.errors import StageError, StageTimeoutError
from patternops_core.contracts.relation import Coverage, Relation, SeeksHeader
from patternops_core.definition.pipeline import Stage
from patternops_core.intake.path_columns import WithPathColumns
from patternops_core.sql.naming import has_declared_columns

log = logging.getLogger("patternops")

LEAST_BYTES = 32 << 20
"""The worker reads less than this sooner than Python starts on the executors."""

_BatchesOf = Callable[[Part, Coverage, Callable[[str], None]], Iterator[pa.RecordBatch]]
_Reads = Sequence[tuple[Part, _BatchesOf]]


@dataclass(frozen=True)
class _Report:
    rows: int
    not_data: int
    warnings: list[str]


def executor_reads(attempt: Attempt, parts: Sequence[Part]) -> "ExecutorReads | None":
    """Have the executors survey the files. None if the worker is to read them."""
    if not parts or not isinstance(attempt.backend, ReadsSources):
        return None
    reads = ExecutorReads(attempt, attempt.backend)
    return reads if reads.survey(list(map(_file_of, parts))) else None


def digests(attempt: Attempt, source: FileSource, parts: Sequence[Part]) -> Iterator[str]:
    """Yield each file's digest. Executors take those of a large source, or the worker would read it all."""
    files, found = list(map(_file_of, parts)), [None] * len(parts)
    if isinstance(attempt.backend, ReadsSources) and _are_divisible(files) and _are_large(files):
        tasks = [task for each in files if (task := each.digest_task())]
        try:
            found = attempt.backend.run_tasks(tasks) if tasks else found
        except StageTimeoutError:
            raise
        except StageError as error:
            log.info("%s: the worker takes the files' digests, since %s", attempt.stage.dataset, error)
    for part, digest in zip(parts, found, strict=True):
        attempt.check_deadline()
        yield digest or source.digest(part.name)


class ExecutorReads:
    def __init__(self, attempt: Attempt, backend: ReadsSources) -> None:
        self._attempt, self._backend = attempt, backend

    def survey(self, files: Sequence[DivisiblePart]) -> bool:
        if not _are_divisible(files):
            return self._leave_to_worker("the session has no credentials for it")
        if not _are_large(files):
            return self._leave_to_worker("it is small")
        surveys = []
        for file in files:
            self._attempt.check_deadline()
            if (tasks := file.surveys()) is None:
                return self._leave_to_worker(f"`{file.name}` is not CSV, JSON Lines or Parquet")
            surveys.append(tasks)
        try:
            results = self._backend.run_tasks([*chain(*surveys)]) if any(surveys) else []
        except StageError as error:
            return self._leave_after(error)
        for file, own in zip(files, _grouped(results, surveys), strict=True):
            file.take_surveys(own)
        return True

    def load(self, schema: pa.Schema, reads: _Reads, coverage: Coverage) -> Relation | None:
        """None if the worker is to read them after all."""
        files, whole = [_file_of(part) for part, _ in reads], set[str]()
        stage = self._attempt.stage.definition
        while files:
            tasks = [
                [
                    partial(_read, stage, _in_place_of(part, piece), batches_of)
                    for piece in file.pieces(whole=file.name in whole)
                ]
                for file, (part, batches_of) in zip(files, reads, strict=True)
            ]
            try:
                relation, results = self._backend.load_tasks(schema, [*chain(*tasks)])
            except StageError as error:
                self._leave_after(error)
                break
            reports = dict(zip(files, _grouped(results, tasks), strict=True))
            if not (failed := [file for file in files if None in reports[file]]):
                self._account_for(reports, coverage)
                return relation
            for file in failed:
                file.refuse_changed()
            if unread := [file.name for file in failed if len(reports[file]) == 1]:
                self._leave_to_worker(f"the executors could not read `{unread[0]}`")
                break
            whole.update(file.name for file in failed)
            self._log(f"`{failed[0].name}` cannot be read in pieces, so one executor reads it whole")
        return None

    def _account_for(self, reports: dict[DivisiblePart, list[_Report]], coverage: Coverage) -> None:
        for file, own in reports.items():
            warnings = [warning for each in own for warning in each.warnings]
            for warning in file.joined_warnings(warnings) if own[1:] else warnings:
                self._attempt.warn(warning)
            if not_data := sum(each.not_data for each in own):
                coverage.not_data[file.name] = not_data
            if any(each.rows for each in own):
                coverage.empty.discard(file.name)
        pieces = [*chain(*reports.values())]
        self._attempt.progress(sum(each.rows for each in pieces))
        self._log(f"the executors read the source (files: {len(reports):,}, pieces: {len(pieces):,})")

    def _leave_after(self, error: StageError) -> bool:
        if isinstance(error, StageTimeoutError):
            raise error
        return self._leave_to_worker(str(error))

    def _leave_to_worker(self, reason: str) -> bool:
        self._log(f"the worker reads the source, since {reason}")
        return False

    def _log(self, message: str) -> None:
        log.info("%s: %s", self._attempt.stage.dataset, message)


def _read(stage: Stage, piece: Part, batches_of: _BatchesOf) -> Generator[pa.RecordBatch, None, _Report]:
    """Read a piece, on an executor."""
    if stage.columns and isinstance(piece, SeeksHeader):
        piece.expect(partial(has_declared_columns, stage))
    rows, coverage, warnings = 0, Coverage(), list[str]()
    for batch in batches_of(piece, coverage, warnings.append):
        rows += len(batch)
        yield batch
    return _Report(rows, sum(coverage.not_data.values()), warnings)


def _are_divisible(files: Sequence[Part]) -> bool:
    # Not `isinstance`, which would ask a file for its columns, and so read it.
    return all(hasattr(each, "pieces") for each in files)


def _are_large(files: Sequence[DivisiblePart]) -> bool:
    return sum(each.size for each in files) >= LEAST_BYTES


def _file_of(part: Part) -> DivisiblePart:
    return _file_of(part.part) if isinstance(part, WithPathColumns) else cast(DivisiblePart, part)


def _in_place_of(part: Part, piece: Part) -> Part:
    """Give the piece with the columns that the file takes from its path."""
    return replace(part, part=_in_place_of(part.part, piece)) if isinstance(part, WithPathColumns) else piece


def _grouped(results: Sequence[Any], tasks: Sequence[Sequence[object]]) -> list[list[Any]]:
    remaining = iter(results)
    return [list(islice(remaining, len(each))) for each in tasks]
