"""Starts the dbt process, talks to it through pipes, and ends it."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.providers.dbt.messages import Message, decode, encode

POLL_SECONDS = 0.05


class DbtProcess:
    def __init__(self, module: str, scratch: Path, folder: Path) -> None:
        """Start a process that serves one module of this package, and works in `folder`."""
        environment = {key: value for key, value in os.environ.items() if key != "PATTERNOPS_MASK_KEY"}
        # dbt would load a `.env` from any folder above, with its flags and values that no cache knows of.
        environment["PYTHON_DOTENV_DISABLED"] = "1"
        self.child = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.child", module, str(os.getpid()), str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # Whatever dbt prints may quote a value.
            cwd=folder,
            env=environment | {"DO_NOT_TRACK": "1", "TMPDIR": str(scratch)},
            start_new_session=True,  # One signal then ends all that it has started.
        )
        assert self.child.stdin
        assert self.child.stdout
        self.asks, self.answers = self.child.stdin, self.child.stdout

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # It has stopped reading, and its answer says why.
            self.asks.write(encode(message))
            self.asks.flush()

    def receive(self, kind: type[Message]) -> Message:
        line = self.answers.readline()
        if not line.endswith(b"\n"):
            raise self.lost()
        return decode(kind, line)

    def kill(self) -> None:
        if self.child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.child.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.child.wait()
        for pipe in (self.asks, self.answers):
            with suppress(OSError):
                pipe.close()

    def lost(self) -> StageError:
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(timeout=5)
        self.kill()
        status = self.child.wait()
        if status < 0:
            return TransientError(f"dbt was ended by signal {-status} before it had finished")
        return TerminalError(f"dbt ended with status {status} before it had finished")

    @contextmanager
    def ended_when_late(self, check_deadline: Callable[[], None]) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            try:
                while not done.wait(POLL_SECONDS):
                    check_deadline()
            except (StageError, KeyboardInterrupt):
                self.kill()

        try:
            threading.Thread(target=watch, name="patternops-dbt-clock", daemon=True).start()
            yield
        finally:
            done.set()
