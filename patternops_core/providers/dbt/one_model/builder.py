"""Builds one model in a private database: streams the inputs to dbt, and the model's rows back."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import pyarrow as pa

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.model_project import BuildRequest, Built
from patternops_core.contracts.relation import Rows
from patternops_core.providers.dbt.messages import Failure
from patternops_core.providers.dbt.one_model.messages import Answer, Job
from patternops_core.providers.dbt.process import DbtProcess

_ABOUT_THE_CODE = re.compile(r"\b(Compilation|Parser|Binder|Catalog|Permission) Error\b")


@contextmanager
def build_model(job: Job, request: BuildRequest) -> Iterator[Built]:
    with _asked(job, request, [each.rows for each in request.inputs.values()]) as (process, answer):
        if answer.build:
            yield Built(_rows(process), answer.checks, answer.build, answer.warnings)
            return
    assert answer.failure
    raise TerminalError(_told(answer.failure, job, request))


@contextmanager
def _asked(job: Job, request: BuildRequest, inputs: Sequence[Rows]) -> Iterator[tuple[DbtProcess, Answer]]:
    with (
        closing(DbtProcess("one_model.build", job.scratch, job.scratch)) as process,
        process.ended_when_late(request.check_deadline),
    ):
        process.send(job)
        with suppress(BrokenPipeError):  # It has stopped reading, and its answer says why.
            for rows in inputs:
                # Not closed on an error, which would pass the rows so far off as all of them.
                writer = pa.ipc.new_stream(process.asks, rows.schema)
                for batch in rows.open():
                    writer.write_batch(batch)
                writer.close()
            process.asks.close()
        yield process, process.receive(Answer)


def _rows(process: DbtProcess) -> Rows:
    with _reading(process):
        reader = pa.ipc.open_stream(process.answers)

    def batches() -> Iterator[pa.RecordBatch]:
        with _reading(process):
            yield from reader
        if process.child.wait():  # A stream that is cut between two batches looks whole.
            raise process.lost()

    once = batches()
    return Rows(reader.schema, lambda: (batch for batch in once))


@contextmanager
def _reading(process: DbtProcess) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException):
        raise process.lost() from None


def _told(failure: Failure, job: Job, request: BuildRequest) -> str:
    if "Out of Memory Error" in failure.said:
        why = " (a stage that masks cannot spill to disk)" if job.masked else ""
        return f"{failure.what}: it ran out of memory{why}; raise the project's `memory_limit` in the profile"
    withheld = request.protected and failure.saw_rows and not _is_in_the_code(failure, job, request)
    return str(failure.as_error(withheld=withheld))


def _is_in_the_code(failure: Failure, job: Job, request: BuildRequest) -> bool:
    """Tell whether a compile error recurs with no rows. Otherwise a macro may have put a row into it."""
    if not _ABOUT_THE_CODE.search(failure.said):
        return False
    empty = [Rows(each.rows.schema, tuple) for each in request.inputs.values()]
    with _asked(job, request, empty) as (_, answer):
        return answer.failure == failure
