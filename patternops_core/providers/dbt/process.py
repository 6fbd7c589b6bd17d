"""Starts the dbt process, talks to it through pipes, and ends it."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.contracts.relation import Rows
from patternops_core.providers.dbt.messages import Answer, Job

_POLL_SECONDS = 0.05


class DbtProcess:
    def __init__(self, scratch: Path) -> None:
        environment = {key: value for key, value in os.environ.items() if key != "PATTERNOPS_MASK_KEY"}
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.child", str(os.getpid()), str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # Whatever dbt prints may quote a value.
            cwd=scratch,
            env=environment | {"DO_NOT_TRACK": "1", "TMPDIR": str(scratch)},
            start_new_session=True,  # One signal then ends all that it has started.
        )
        assert self._child.stdin
        assert self._child.stdout
        self._to, self._from = self._child.stdin, self._child.stdout

    def ask(self, job: Job, inputs: Sequence[Rows]) -> Answer:
        with suppress(BrokenPipeError):  # It has stopped reading, and its answer says why.
            self._to.write(job.model_dump_json().encode() + b"\n")
            for rows in inputs:
                # Not closed on an error, which would pass the rows so far off as all of them.
                writer = pa.ipc.new_stream(self._to, rows.schema)
                for batch in rows.open():
                    writer.write_batch(batch)
                writer.close()
            self._to.close()
        line = self._from.readline()
        if not line.endswith(b"\n"):
            raise self._lost()
        return Answer.model_validate_json(line)

    def rows(self) -> Rows:
        with self._reading():
            reader = pa.ipc.open_stream(self._from)

        def batches() -> Iterator[pa.RecordBatch]:
            with self._reading():
                yield from reader
            if self._child.wait():  # A stream that is cut between two batches looks whole.
                raise self._lost()

        once = batches()
        return Rows(reader.schema, lambda: (batch for batch in once))

    def kill(self) -> None:
        if self._child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._child.wait()
        for pipe in (self._to, self._from):
            with suppress(OSError):
                pipe.close()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException):
            raise self._lost() from None

    def _lost(self) -> StageError:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout=5)
        self.kill()
        status = self._child.wait()
        if status < 0:
            return TransientError(f"dbt was ended by signal {-status} before it had finished")
        return TerminalError(f"dbt ended with status {status} before it had finished")


@contextmanager
def dbt_process(scratch: Path, check_deadline: Callable[[], None]) -> Iterator[DbtProcess]:
    process, done = DbtProcess(scratch), threading.Event()

    def end_when_late() -> None:
        try:
            while not done.wait(_POLL_SECONDS):
                check_deadline()
        except StageError:
            process.kill()

    clock = threading.Thread(target=end_when_late, name="patternops-dbt-clock", daemon=True)
    try:
        clock.start()
        yield process
    finally:
        done.set()
        process.close()
