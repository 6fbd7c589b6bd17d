"""The process that answers one call.

So user code is imported afresh and can neither print into the protocol nor crash the server, and a call
can be stopped wherever it is. Closing the pipe stops it, which the server's death does too.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from patternops_core.mcp.calls import Offer, answer

SECONDS_TO_STOP = 10


@dataclass(frozen=True)
class Job:
    offer: Offer
    tool: str
    arguments: dict[str, Any]
    variables: dict[str, str]
    logging: Callable[[], AbstractContextManager[None]]


@dataclass(frozen=True)
class Progress:
    message: str


def work(job: Job, pipe: Connection) -> None:
    """Answer one job through the pipe, after any Progress."""
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ.clear()
    os.environ.update(job.variables)
    os.set_inheritable(pipe.fileno(), False)
    turn, answered = threading.Lock(), threading.Event()

    def send(message: object) -> None:
        with turn, suppress(OSError):
            pipe.send(message)

    def interrupt(*_: object) -> None:
        if not answered.is_set():
            answered.set()  # A second signal must not break into the tidying up.
            raise KeyboardInterrupt

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, interrupt)
    with suppress(KeyboardInterrupt), job.logging():
        threading.Thread(target=_stop_when_closed, args=(pipe,), name="patternops-watch", daemon=True).start()
        result = answer(job.offer, job.tool, job.arguments, lambda message: send(Progress(message)))
        answered.set()
        send(result)


def _stop_when_closed(pipe: Connection) -> None:
    pipe.poll(None)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    time.sleep(SECONDS_TO_STOP)
    os.kill(os.getpid(), signal.SIGKILL)
