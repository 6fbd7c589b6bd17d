"""Hands each call to a worker, and waits for it without holding up the protocol."""

import multiprocessing
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import anyio
from anyio import to_thread

from patternops_core.mcp import worker
from patternops_core.mcp.calls import Offer
from patternops_core.mcp.replies import Document
from patternops_core.mcp.worker import SECONDS_TO_STOP, Job, Progress
from patternops_core.registry import providers

READS_AT_ONCE = 4
_HEARTBEAT_SECONDS = 10  # Clients give up on a call that stays silent.
_FORKS = multiprocessing.get_context("forkserver")

Report = Callable[[str], Awaitable[None]]


def preload(offer: Offer, command_module: str) -> None:
    """Have workers fork from one process that has done the imports, which take a second.

    Each runs the command's script again, whose imports Python 3.11 does not preload under `__main__`.
    """
    environment = offer.environment
    kind, keeper = environment.keeper
    needed = [providers.described("engine", environment.engine.type), providers.described(kind, keeper.type)]
    modules = [each.factory.partition(":")[0] for each in needed if each.side_by_side]
    _FORKS.set_forkserver_preload([command_module, worker.__name__, *modules])


class Dispatcher:
    """Runs calls in workers. Changes take turns, so that no run commits rows that an erasure missed."""

    def __init__(self, offer: Offer, logging: Callable[[], AbstractContextManager[None]]) -> None:
        self._offer, self._logging = offer, logging
        self._reads, self._changes = anyio.Semaphore(READS_AT_ONCE), anyio.Semaphore(1)

    async def call(self, name: str, arguments: dict[str, Any], report: Report) -> Document | str:
        tool = self._offer.tools.get(name)
        job = Job(self._offer, name, arguments, dict(os.environ), self._logging)
        state = "waiting for its turn"

        async def tell(message: str) -> None:
            nonlocal state
            state = message
            await report(message)

        async def keep_telling() -> None:
            while True:
                await anyio.sleep(_HEARTBEAT_SECONDS)
                await report(state)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep_telling)
            async with self._changes if tool and tool.safety != "read" else self._reads:
                state = "working"
                result = await _in_worker(job, tell)
            tasks.cancel_scope.cancel()
        return result


async def _in_worker(job: Job, report: Report) -> Document | str:
    ours, theirs = _FORKS.Pipe()
    process = _FORKS.Process(target=worker.work, args=(job, theirs), name=f"patternops-{job.tool[:40]}")
    try:
        with theirs:
            await to_thread.run_sync(process.start)
        result = await _answer_from(ours, report)
    except OSError as error:
        result = f"failed: no process could be started for the call ({error.strerror})"
    finally:
        ours.close()
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(_end, process)
    if result is None:
        return (
            f"failed: the call's process ended without an answer (exit status {process.exitcode}); "
            "what it had committed stays, and the call can be made again"
        )
    return result


async def _answer_from(pipe: Connection, report: Report) -> Document | str | None:
    while True:
        await anyio.wait_readable(pipe.fileno())
        try:
            message: Progress | Document | str = pipe.recv()
        except (EOFError, OSError):
            return None
        if not isinstance(message, Progress):
            return message
        await report(message.message)


def _end(process: BaseProcess) -> None:
    """Wait for a worker, and then kill it. It ends by itself unless its code blocks all other threads."""
    if process.pid is not None:
        process.join(SECONDS_TO_STOP)
        if process.is_alive():
            process.kill()
            process.join()
